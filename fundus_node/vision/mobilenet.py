"""MobileNetV3-Large in Keras, with layers named so that timm's ImageNet weights load into it."""

from typing import Any

import keras
from keras import layers

Tensor = Any

# Per block: kernel, expanded channels, output channels, squeezed channels, activation, stride.
_STAGES = (
    ((3, 16, 16, 0, "relu", 1),),
    ((3, 64, 24, 0, "relu", 2), (3, 72, 24, 0, "relu", 1)),
    ((5, 72, 40, 24, "relu", 2), (5, 120, 40, 32, "relu", 1), (5, 120, 40, 32, "relu", 1)),
    (
        (3, 240, 80, 0, "hard_swish", 2),
        (3, 200, 80, 0, "hard_swish", 1),
        (3, 184, 80, 0, "hard_swish", 1),
        (3, 184, 80, 0, "hard_swish", 1),
    ),
    ((3, 480, 112, 120, "hard_swish", 1), (3, 672, 112, 168, "hard_swish", 1)),
    (
        (5, 672, 160, 168, "hard_swish", 2),
        (5, 960, 160, 240, "hard_swish", 1),
        (5, 960, 160, 240, "hard_swish", 1),
    ),
)


def backbone(image: Tensor) -> dict[int, Tensor]:
    """Return the last feature map at each stride, from 2 to 32."""
    x = layers.ZeroPadding2D(1)(image)
    x = layers.Conv2D(16, 3, 2, use_bias=False, name="conv_stem")(x)
    x = normalise(x, "bn1", "hard_swish")
    features, stride = {}, 2
    for s, stage in enumerate(_STAGES):
        for b, block in enumerate(stage):
            x = _block(x, f"blocks_{s}_{b}", *block)
            stride *= block[-1]
            features[stride] = x
    x = layers.Conv2D(960, 1, use_bias=False, name="blocks_6_0_conv")(x)
    features[32] = normalise(x, "blocks_6_0_bn1", "hard_swish")
    return features


class _BatchNormalization(layers.BatchNormalization):  # type: ignore[misc]
    """Uses TensorFlow's fused kernel, which doubles the speed of training on a CPU."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not (training and self.trainable and keras.backend.backend() == "tensorflow"):
            return super().call(inputs, training=training)
        import tensorflow as tf

        outputs, *moments = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma, self.beta, epsilon=self.epsilon
        )
        for moving, batch in zip((self.moving_mean, self.moving_variance), moments, strict=True):
            moving.assign(moving * self.momentum + batch * (1 - self.momentum))
        return outputs


def normalise(x: Tensor, name: str, activation: str | None, epsilon: float = 1e-5) -> Tensor:
    # Keras's default momentum of 0.99 lags too far behind in runs of a few thousand steps.
    x = _BatchNormalization(momentum=0.9, epsilon=epsilon, name=name)(x)
    return layers.Activation(activation)(x) if activation else x


def _block(
    source: Tensor,
    name: str,
    kernel: int,
    expanded: int,
    out: int,
    squeezed: int,
    activation: str,
    stride: int,
) -> Tensor:
    x = source
    expands = expanded != source.shape[-1]
    norms = iter(f"{name}_bn{n}" for n in (1, 2, 3))
    if expands:
        x = layers.Conv2D(expanded, 1, use_bias=False, name=f"{name}_conv_pw")(x)
        x = normalise(x, next(norms), activation)
    if stride > 1:  # "same" would pad one side only, unlike the network that the weights came from
        x = layers.ZeroPadding2D(kernel // 2)(x)
    padding = "valid" if stride > 1 else "same"
    x = layers.DepthwiseConv2D(kernel, stride, padding, use_bias=False, name=f"{name}_conv_dw")(x)
    x = normalise(x, next(norms), activation)
    if squeezed:
        gate = layers.GlobalAveragePooling2D(keepdims=True)(x)
        gate = layers.Conv2D(squeezed, 1, activation="relu", name=f"{name}_se_conv_reduce")(gate)
        gate = layers.Conv2D(expanded, 1, activation="hard_sigmoid", name=f"{name}_se_conv_expand")(
            gate
        )
        x = x * gate
    projection = f"{name}_conv_pwl" if expands else f"{name}_conv_pw"
    x = normalise(layers.Conv2D(out, 1, use_bias=False, name=projection)(x), next(norms), None)
    return x + source if stride == 1 and out == source.shape[-1] else x
