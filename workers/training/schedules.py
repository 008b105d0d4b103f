"""Learning rate schedules, and the tracking of a monitored metric from epoch to epoch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fitd.protocol.training import Scores
from fitd.spec.job import ResolvedSpec
from fitd.spec.schedule import Cosine, Exponential, Plateau, Watch


class BestScore(BaseModel):
    """The best value of a monitored metric so far, and the number of epochs since then."""

    best: float | None = None
    epochs_since: int = 0

    def update(self, watch: Watch, scores: Scores) -> bool:
        """Take in an epoch's scores, and return whether the metric improved."""
        value, sign = scores[watch.monitor], 1 if watch.mode == "max" else -1
        if value is not None and (
            self.best is None or sign * (value - self.best) > watch.min_delta
        ):
            self.best, self.epochs_since = value, 0
            return True
        self.epochs_since += 1
        return False

    def is_out_of_patience(self, watch: Watch) -> bool:
        return self.epochs_since >= max(watch.patience, 1)


class PlateauState(BaseModel):
    """The state of a plateau schedule. It changes as Keras's ReduceLROnPlateau does."""

    factor: float = 1.0
    cooldown: int = 0
    record: BestScore = BestScore()

    def update(self, schedule: Plateau, scores: Scores) -> None:
        if self.cooldown:
            self.cooldown, self.record.epochs_since = self.cooldown - 1, 0
        self.record.update(schedule, scores)
        if self.cooldown:
            self.record.epochs_since = 0
        elif self.record.is_out_of_patience(schedule):
            self.factor *= schedule.factor
            self.cooldown, self.record.epochs_since = schedule.cooldown, 0


@dataclass(frozen=True)
class LearningRateSchedule:
    spec: ResolvedSpec
    batch_size: int
    steps_per_epoch: int

    def __call__(self, steps: NDArray[np.int64], plateau: PlateauState) -> NDArray[np.float32]:
        """Return the learning rate for each of the `(n,)` step numbers."""
        schedule = self.spec.schedule
        peak = self.spec.optimizer.learning_rate
        if schedule.base_batch_size:
            peak *= self.batch_size / schedule.base_batch_size
        warmup = schedule.warmup_epochs * self.steps_per_epoch
        epochs = np.maximum(steps - warmup, 0) / self.steps_per_epoch

        rates = np.full(len(steps), peak)
        match schedule:
            case Cosine(alpha=alpha):
                progress = epochs / max(self.spec.epochs - schedule.warmup_epochs, 1e-9)
                rates *= alpha + (1 - alpha) * (1 + np.cos(np.pi * progress)) / 2
            case Exponential():
                decays = epochs / schedule.decay_epochs
                rates *= schedule.decay_rate ** (np.floor(decays) if schedule.staircase else decays)
            case Plateau():
                rates = np.maximum(rates * plateau.factor, min(schedule.min_lr, peak))
        if warmup:
            rates *= np.minimum((steps + 1) / warmup, 1)
        return rates.astype(np.float32)
