"""Trains a job with `folds`: which rows each member gets, and how the members are scored.

Member `i` trains on all rows but those of fold `i`. Validation rows are predicted *out of fold*, by
the one member that left them out. All other rows get the mean of the members' outputs.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fitd.protocol.training import Fold, Folds, Scores
from workers.data.dataset import PADDING, Array, Dataset, Rows, input_key
from workers.data.sampling import BatchSampler
from workers.engines.feeding import Feed
from workers.engines.members import member_seed, run_members
from workers.engines.step_runner import AfterCall, CallResult, StepRunner
from workers.modeling.loss_and_metrics import MetricState
from workers.modeling.tensors import on_host

_VALUES_PER_CHUNK = 2**22
"""Rows are predicted in chunks whose outputs, over all members, hold about this many values."""
_MAX_ROWS_PER_HOST_BATCH = 2048


@dataclass(frozen=True)
class FoldAssignment:
    count: int
    rows: Rows
    """The validation rows, in ascending order."""
    folds: Array
    """The fold of each of them."""

    @classmethod
    def without_rows(cls, count: int) -> Self:
        """Return the assignment for data that none of the members has trained on."""
        return cls(count, np.empty(0, np.int32), np.empty(0, np.uint8))

    def rows_of(self, fold: int) -> Rows:
        return np.compress(self.folds == fold, self.rows)

    def folds_of(self, rows: Rows) -> Array:
        return self.folds[np.searchsorted(self.rows, rows)]


class FoldSampler:
    """A `BatchSampler` for each member. Its batches are `(steps, batch_size, members)`."""

    def __init__(
        self, rows: Rows, assignment: FoldAssignment, batch_size: int, seed: int, *, shuffle: bool
    ) -> None:
        self._rows = rows
        self._samplers = [
            BatchSampler(
                rows[~np.isin(rows, assignment.rows_of(member))],
                batch_size,
                member_seed(seed, member),
                shuffle=shuffle,
            )
            for member in range(assignment.count)
        ]
        self.steps_per_pass = max(sampler.steps_per_pass for sampler in self._samplers)

    def batches(self, start: int, stop: int) -> Rows:
        by_member = [sampler.batches(start, stop) for sampler in self._samplers]
        steps = min(map(len, by_member))
        return np.stack([batches[:steps] for batches in by_member], axis=-1)

    def upcoming_shards(self, step: int) -> list[int]:
        return []

    def representative_rows(self) -> Rows:
        return self._rows


class FoldRunner:
    """Stands in for a `StepRunner`. `after_call` is called after each call of an evaluation."""

    def __init__(
        self, runner: StepRunner, assignment: FoldAssignment, after_call: AfterCall
    ) -> None:
        members = run_members(runner, assignment.count)
        self.assignment, self._members, self._after_call = assignment, members, after_call
        self.train_step, self.loss_and_metrics = runner.train_step, runner.loss_and_metrics
        self.description = runner.description
        self.restore, self.train = members.restore, members.train
        self.weights, self.optimizer_state = members.weights, members.optimizer_state
        values = sum(map(math.prod, self.train_step.config.output_shapes.values()))
        self._chunk_rows = max(_VALUES_PER_CHUNK // (values * assignment.count), 1)

    def validate(self, feed: Feed) -> tuple[MetricState, Array]:
        """Return the out-of-fold metric state, and each member's mean loss on its own fold."""
        rows, _ = self._by_fold(feed.dataset.rows)
        results = self._members.evaluate(feed, rows, self._after_call, outputs=False)
        return results.metric_state, results.loss_sums / (rows != PADDING).sum(axis=0)

    def evaluate(self, feed: Feed, *, outputs: bool = False) -> Iterator[CallResult]:
        """Evaluate all of the feed's rows, in order. `after_call` has had the time that it took."""
        evaluate = self._out_of_fold if feed.part == "validation" else self._averaged
        for rows in self._chunks(feed.dataset.rows):
            state, values = evaluate(feed, rows)
            yield CallResult(0, state, values if outputs else {}, 0, 0, compiled=False)

    def score_members(self, feed: Feed, epochs: list[int]) -> Folds:
        """Return each member's scores on its own fold of the validation feed."""
        count, (rows, _), scores = self.assignment.count, self._by_fold(feed.dataset.rows), []
        for fold in range(count):
            lines = rows[rows[:, fold] != PADDING]
            own = np.where(np.arange(count) == fold, lines, PADDING).astype(np.int32)
            results = self._members.evaluate(feed, own, self._after_call, outputs=False)
            scores.append(self.loss_and_metrics.result(results.metric_state, unscaled=True))
        members = [
            Fold(rows=len(self.assignment.rows_of(fold)), epoch=epochs[fold], scores=scores[fold])
            for fold in range(count)
        ]
        return Folds(members=members, std=_standard_deviations(scores))

    def _chunks(self, rows: Rows) -> list[Rows]:
        return np.array_split(rows, -(-len(rows) // self._chunk_rows))

    def _out_of_fold(self, feed: Feed, rows: Rows) -> tuple[MetricState, dict[str, Array]]:
        by_fold, places = self._by_fold(rows)
        results = self._members.evaluate(feed, by_fold, self._after_call, outputs=True)
        return results.metric_state, {name: v[places] for name, v in results.outputs.items()}

    def _averaged(self, feed: Feed, rows: Rows) -> tuple[MetricState, dict[str, Array]]:
        for_all = np.repeat(rows[:, None], self.assignment.count, axis=1)
        results = self._members.evaluate(feed, for_all, self._after_call, outputs=True)
        means = {name: values.mean(axis=1) for name, values in results.outputs.items()}
        return self._measure(feed.dataset, rows, means), means

    def _by_fold(self, rows: Rows) -> tuple[Rows, tuple[Array, Array]]:
        """Return the rows with a padded column for each fold, and the index of each in that."""
        folds, lines = self.assignment.folds_of(rows), np.zeros(len(rows), np.int64)
        for fold in range(self.assignment.count):
            lines[folds == fold] = np.arange(np.sum(folds == fold))
        by_fold = np.full((lines.max() + 1, self.assignment.count), PADDING, np.int32)
        by_fold[lines, folds] = rows
        return by_fold, (lines, folds)

    def _measure(self, dataset: Dataset, rows: Rows, outputs: Mapping[str, Array]) -> MetricState:
        """Return the metric state of outputs that are on the host.

        Batches have one size, since JAX compiles each operation again for each new shape.
        """
        step, metrics = self.train_step, self.loss_and_metrics
        names = dataset.fields.keys() - set(map(input_key, step.config.inputs))
        size = min(self._chunk_rows, _MAX_ROWS_PER_HOST_BATCH)
        size += -size % self.assignment.count
        total = metrics.initial_state().astype(np.float64)
        for start in range(0, len(rows), size):
            wanted = np.arange(start, start + size)
            taken = np.minimum(wanted, len(rows) - 1)
            with on_host():
                batch = step.cast(dataset.take(rows[taken], names) | {"mask": wanted == taken})
                values = step.cast({name: array[taken] for name, array in outputs.items()})
                state = metrics.batch_state(batch, values, metrics.loss_sums(batch, values))
            total += np.asarray(state)
        return total


def _standard_deviations(scores: list[Scores]) -> Scores:
    by_key = {key: np.array([own[key] for own in scores], float) for key in scores[0]}
    return {k: None if np.isnan(v).any() else float(v.std(ddof=1)) for k, v in by_key.items()}
