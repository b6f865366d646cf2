"""The training loop that every recipe shares: one-cycle AdamW, checkpoints, and resuming."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import keras

from fundus_node.errors import DataError
from fundus_node.training.photos import Progress
from fundus_node.training.sampling import Samples, batches

Losses = Mapping[str, tuple[Callable[..., Any], float]]  # by output: the loss and its weight

_CHECKPOINT_STEPS = 100


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    rate: float
    seed: int = 0


def fit(
    model: keras.Model,
    losses: Losses,
    samples: Callable[[], Samples],
    schedule: Schedule,
    run: Mapping[str, object],
    folder: Path,
    progress: Progress,
) -> None:
    """Train, or go on from the checkpoint in `folder`, which must be of the same `run`."""
    warm_up = math.ceil(schedule.steps * 0.08)
    rate = keras.optimizers.schedules.CosineDecay(
        schedule.rate / 25,
        max(schedule.steps - warm_up, 1),
        alpha=0.003,
        warmup_target=schedule.rate,
        warmup_steps=warm_up,
    )
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.02, global_clipnorm=5.0)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    model.compile(
        optimizer,
        loss={name: loss for name, (loss, _) in losses.items()},
        loss_weights={name: weight for name, (_, weight) in losses.items()},
    )
    optimizer.build(model.trainable_variables)

    checkpoint = folder / "checkpoint.weights.h5"
    _claim(folder / "run.json", checkpoint, {**run, **asdict(schedule)})
    if checkpoint.exists():
        model.load_weights(checkpoint)
    done = int(optimizer.iterations.numpy())
    if done >= schedule.steps:
        return

    recent = []
    for inputs, targets in batches(samples(), schedule.batch, schedule.seed, done, schedule.steps):
        targets = {name: targets[name] for name in losses}
        model.reset_metrics()
        recent.append(model.train_on_batch(inputs, targets, return_dict=True))
        done += 1
        progress("Training", done, schedule.steps)
        if done % _CHECKPOINT_STEPS == 0 or done == schedule.steps:
            unfinished = folder / "unfinished.weights.h5"
            model.save_weights(unfinished)
            unfinished.replace(checkpoint)
            means = {k: round(fmean(float(step[k]) for step in recent), 4) for k in recent[0]}
            with (folder / "losses.jsonl").open("a") as log:
                print(json.dumps({"step": done, **means}), file=log)
            recent.clear()


def _claim(record: Path, checkpoint: Path, run: Mapping[str, object]) -> None:
    if checkpoint.exists():
        earlier = json.loads(record.read_text())
        if changed := [key for key in run if earlier.get(key) != run[key]]:
            raise DataError(
                f"{record.parent} holds a run with another {changed[0]}; repeat that run's"
                " options to resume it, or choose another --out"
            )
    record.write_text(json.dumps(run, indent=2))
