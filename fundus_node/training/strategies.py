"""Keras callbacks that steer a run by its validation figures.

Both work in `model.fit` too. Given the `history` of an interrupted run, they go on where it ended.
"""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import keras
import numpy as np

Logs = Mapping[str, float]


class _KeepsBest(keras.callbacks.Callback):  # type: ignore[misc]
    def __init__(self, file: Path, history: Iterable[Logs]) -> None:
        super().__init__()
        self._file = file
        self.kept_epoch: int | None = None  # counted from 1
        for epoch, logs in enumerate(history, 1):
            if self._note(logs):
                self.kept_epoch = epoch

    def _note(self, logs: Logs) -> bool:
        """Take in an epoch's figures, and say whether its weights are the ones to keep."""
        raise NotImplementedError

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._note(logs):
            unfinished = self._file.with_suffix(".unfinished.npz")
            np.savez(unfinished, *self.model.get_weights())
            unfinished.replace(self._file)
            self.kept_epoch = epoch + 1

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._load_best()

    def _load_best(self) -> None:
        if self.kept_epoch:
            with np.load(self._file) as stored:
                self.model.set_weights(list(stored.values()))


def monitor(logs: Logs) -> float:
    """The laterality paper's M."""
    return (1 - logs["val_accuracy"]) * logs["val_loss"]


class SelfAdaptive(_KeepsBest):
    """Liu et al. 2019: halve the rate when M stalls, pool the best model, and return to it."""

    PATIENCE, FACTOR, RELOAD_EVERY = 5, 0.5, 10
    MOST_M, LEAST_ACCURACY, MOST_LOSS = 0.005, 0.95, 0.1

    def __init__(self, pool: Path, history: Iterable[Logs] = ()) -> None:
        self._least, self._pooled, self._stalled = math.inf, self.MOST_M, 0
        super().__init__(pool, history)

    def _note(self, logs: Logs) -> bool:
        m = monitor(logs)
        self._stalled = 0 if m < self._least else self._stalled + 1
        self._least = min(self._least, m)
        good = logs["val_accuracy"] >= self.LEAST_ACCURACY and logs["val_loss"] <= self.MOST_LOSS
        if better := good and m <= self._pooled:
            self._pooled = m
        return better

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        super().on_epoch_end(epoch, logs)
        if self._stalled and self._stalled % self.PATIENCE == 0:
            optimizer = self.model.optimizer
            optimizer.learning_rate = float(optimizer.learning_rate) * self.FACTOR
        if (epoch + 1) % self.RELOAD_EVERY == 0:
            self._load_best()


class StopWhenLossRises(_KeepsBest):
    """Ahn et al. 2018. The run ends with the weights of its lowest validation loss."""

    def __init__(self, best: Path, patience: int, history: Iterable[Logs] = ()) -> None:
        self._patience, self._least, self._risen = patience, math.inf, 0
        super().__init__(best, history)

    def _note(self, logs: Logs) -> bool:
        self._risen = 0 if logs["val_loss"] < self._least else self._risen + 1
        self._least = min(self._least, logs["val_loss"])
        return not self._risen

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.model.stop_training = self._risen >= self._patience

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        super().on_epoch_end(epoch, logs)
        self.model.stop_training = self._risen >= self._patience
