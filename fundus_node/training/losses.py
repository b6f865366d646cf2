"""Losses whose targets are NaN wherever a photograph has no label."""

from keras import ops

from fundus_node.vision.mobilenet import Tensor
from fundus_node.vision.outputs import FAULTS, Gate


def _known(target: Tensor) -> tuple[Tensor, Tensor]:
    missing = ops.isnan(target)
    return ops.where(missing, 0.0, target), 1 - ops.cast(missing, "float32")


def _binary(target: Tensor, logit: Tensor) -> Tensor:
    target, known = _known(target)
    return known * (ops.softplus(logit) - target * logit)


def mean_of_map(target: Tensor, logits: Tensor) -> Tensor:
    return _binary(target, ops.mean(logits, axis=(1, 2)))[:, 0]


def gate(target: Tensor, logits: Tensor) -> Tensor:
    answers = _binary(target[:, : Gate.DARK], logits[:, : Gate.DARK])
    faults = _known(target[:, FAULTS])[0] * ops.log_softmax(logits[:, FAULTS])
    return ops.sum(answers, axis=1) - 0.5 * ops.sum(faults, axis=1)


def disc_place(target: Tensor, output: Tensor) -> Tensor:
    """The first plane of the target sums to one, or to zero where the disc's place is unknown."""
    cells = output.shape[1] * output.shape[2]
    target, output = ops.reshape(target, (-1, cells, 2)), ops.reshape(output, (-1, cells, 2))
    heat = target[..., 0]
    divergence = ops.log(heat + 1e-9) - ops.log_softmax(output[..., 0])
    width, known = _known(target[..., 1])
    return ops.sum(heat * (divergence + 2 * known * ops.abs(output[..., 1] - width)), axis=1)


def outlines(target: Tensor, logits: Tensor) -> Tensor:
    """The third plane of the target says how far each pixel's outlines are to be trusted."""
    return ops.mean(_binary(target[..., :2], logits) * target[..., 2:], axis=(1, 2, 3))
