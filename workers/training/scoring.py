"""Running a model over a whole part of the data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fitd.preprocessing.outputs import Classes, Numbers
from fitd.protocol import Scores
from workers.engines.trainer import Trainer
from workers.training.examples import Array, Examples
from workers.training.objective import Tally


def total_tally(trainer: Trainer, examples: Examples, pulse: Callable[[], None]) -> Tally:
    total = trainer.objective.empty_tally().astype(np.float64)
    for batch in trainer.evaluate(examples):
        total += batch.tally
        pulse()
    return total


@dataclass(frozen=True)
class Outcome:
    """A model's answers on held-out rows, beside the truth."""

    scores: Scores
    truth: Array
    """Class numbers, or values in own units, shaped as the answers are."""
    answers: Array
    """What the output's `decode` gives; but for a map of classes, only the likeliest."""
    latest: Array | None
    """In a forecast, the last known value of each target."""

    @property
    def guesses(self) -> Array:
        """Class numbers."""
        return self.answers.argmax(axis=-1) if self.answers.ndim > self.truth.ndim else self.answers


def outcome(
    trainer: Trainer, examples: Examples, output: Classes | Numbers, pulse: Callable[[], None]
) -> Outcome:
    total = trainer.objective.empty_tally().astype(np.float64)
    truths, answers, latest = [], [], []
    for batch in trainer.evaluate(examples):
        total += batch.tally
        if isinstance(output, Classes):
            chances, compact = output.decode(batch.outputs), np.min_scalar_type(len(output.labels))
            is_map = output.shape and not output.multi_label
            truths.append(batch.y.astype(compact))
            answers.append(chances.argmax(axis=-1).astype(compact) if is_map else chances)
        else:
            answers.append(output.decode(batch.outputs, batch.x))
            y = batch.y[:, -1] if output.horizon and output.horizon.every_step else batch.y
            truths.append(output.in_own_units(y.reshape(answers[-1].shape)))
            if output.horizon:
                latest.append(output.in_own_units(batch.x[:, -1:, : len(output.sources)]))
        pulse()
    return Outcome(
        scores=trainer.objective.scores(total, own_units=True),
        truth=np.concatenate(truths),
        answers=np.concatenate(answers),
        latest=np.concatenate(latest) if latest else None,
    )
