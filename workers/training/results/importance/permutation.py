"""Permutation importance: how much worse a model does when one of a table's columns is shuffled.

All the encoded values of a column are shuffled together, in every input that reads it. The score is
R², of the numbers or of the probabilities, averaged over the targets.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.inputs import ImageColumn, Table
from fitd.preprocessing.outputs import Classes, Numbers
from fitd.protocol.plan import Backbone
from workers.data.dataset import Array, Dataset, Rows, input_key, target_key
from workers.training.results.importance.budget import Budget

Predict = Callable[[dict[str, Array], Rows], dict[str, Array]]
"""Maps encoded inputs, and the stored rows that they came from, to raw outputs. Both are by name.

Every call of one measurement has the same number of rows.
"""
Positions = dict[str, Array]
"""For each input that reads a column, the column's indices on the axis after the rows."""

_MIN_SAMPLES, _MAX_SAMPLES = 16, 4096
"""A sample is a held-out row, paired with the row that it takes the shuffled values from."""
_MIN_UNSCREENED_SAMPLES, _SCREENING_SAMPLES = 32, 64
_MAX_REPEATS = 10
_MAX_VALUES = 2**23
"""The most values of targets, or of inputs, to hold at once."""
_MIN_GROUPS, _KEPT_SHARE = 8, 4
"""Screening divides the columns into groups, and keeps one group in `_KEPT_SHARE`."""


class Importance(NamedTuple):
    values: dict[str, float]
    """By column, largest first. Columns that screening dropped are absent."""
    rows: int
    """How many different rows it was measured on."""


def find_columns(
    preprocessing: Preprocessing, backbone: Backbone | None = None
) -> dict[str, Positions]:
    """Return where each column's values are. Arrays, images and forecasts have no columns.

    The values of a column that goes through a `backbone` are its features.
    """
    columns: dict[str, Positions] = {}
    for name, model_input in ({} if preprocessing.series else preprocessing.inputs).items():
        if backbone and name in backbone.inputs:
            for source in model_input.sources:
                own = columns.setdefault(source.column, {})
                own[name] = np.arange(backbone.architecture.features)
        elif isinstance(model_input, ImageColumn):
            own = columns.setdefault(model_input.source.column, {})
            own[name] = np.arange(model_input.shape[0])
        elif isinstance(model_input, Table):
            start = 0
            for feature in model_input.features:
                own = columns.setdefault(feature.column, {})
                own[name] = np.arange(start, start := start + feature.width)
    return columns


def permutation_importance(
    predict: Predict,
    dataset: Dataset,
    columns: Mapping[str, Positions],
    outputs: Mapping[str, Classes | Numbers],
    budget: Budget,
    seed: int,
    rows: Rows | None = None,
    member_of: Callable[[Rows], Array] | None = None,
) -> Importance | None:
    """Measure the columns on the dataset's held-out `rows`, which by default are all of them.

    Return None if the budget allows too little. If it cannot cover every column, groups of columns
    are screened first, and only those that the model reacts to most are measured one by one.

    If rows go to different models, `member_of` says which, so that a call's rows go to few of them.
    """
    rows = dataset.rows if rows is None else rows
    inputs = list(dict.fromkeys(name for own in columns.values() for name in own))
    width = sum(math.prod(dataset.fields[input_key(name)].shape) for name in inputs)
    groups = _count_groups(len(columns), budget.rows)
    affordable = budget.rows // _count_passes(len(columns), groups)
    if affordable < _MIN_SAMPLES or len(rows) < 2:
        return None
    count = min(
        affordable, _MAX_SAMPLES, _MAX_REPEATS * len(rows), max(_MAX_VALUES // width, _MIN_SAMPLES)
    )
    random = np.random.default_rng(seed)
    samples = _draw_samples(dataset, rows, inputs, outputs, count, random, member_of)
    shuffler = _Shuffler(predict, samples, outputs, budget.batch_size)

    names = list(columns)
    while len(names) > groups:
        grouped = [
            [names[i] for i in own]
            for own in np.array_split(random.permutation(len(names)), groups)
        ]
        changes = shuffler.changes([_join([columns[n] for n in group]) for group in grouped])
        # Gains and losses must not cancel here: a few rows show a reaction, but not its sign.
        order = np.argsort(-np.abs(changes) @ samples.weights, kind="stable")
        names = [name for index in order for name in grouped[index]]
        names = names[: _count_kept(len(names), groups)]
    values = shuffler.changes([columns[name] for name in names]) @ samples.weights
    ranked = {names[i]: float(values[i]) for i in np.argsort(-values, kind="stable")}
    return Importance(ranked, len(np.unique(samples.rows))) if np.isfinite(values).all() else None


def _count_groups(columns: int, budget_rows: int) -> int:
    """Return how many columns, or groups of them, to shuffle in each round."""
    if columns <= 2 * _MIN_GROUPS or budget_rows >= (columns + 1) * _MIN_UNSCREENED_SAMPLES:
        return columns
    passes = budget_rows // _SCREENING_SAMPLES
    sizes = range(passes, _MIN_GROUPS, -1)
    return next((size for size in sizes if _count_passes(columns, size) <= passes), _MIN_GROUPS)


def _count_passes(columns: int, groups: int) -> int:
    """Return how often the samples are predicted. The first time, nothing is shuffled."""
    passes = 1
    while columns > groups:
        passes, columns = passes + groups, _count_kept(columns, groups)
    return passes + columns


def _count_kept(columns: int, groups: int) -> int:
    """Return how many columns go on to the next round. The last round is always a full one."""
    return max(math.ceil(columns / groups) * (groups // _KEPT_SHARE), groups)


def _join(columns: Sequence[Positions]) -> Positions:
    inputs = dict.fromkeys(name for own in columns for name in own)
    return {name: np.concatenate([own[name] for own in columns if name in own]) for name in inputs}


class _Samples(NamedTuple):
    rows: Rows
    inputs: dict[str, Array]
    donors: dict[str, Array]
    """The inputs of other rows, which supply the shuffled values."""
    targets: dict[str, Array]
    scales: dict[str, Array]
    """For each output, what turns the squared errors of a row into its share of 1 - R²."""
    weights: Array
    """They sum to 1, and undo the preference with which the rows were drawn."""


def _draw_samples(
    dataset: Dataset,
    rows: Rows,
    inputs: Sequence[str],
    outputs: Mapping[str, Classes | Numbers],
    count: int,
    random: np.random.Generator,
    member_of: Callable[[Rows], Array] | None,
) -> _Samples:
    """Draw half of the rows evenly, and half by how unusual their targets are.

    An even sample might have no row of a rare class, which is where the columns matter.
    """
    width = sum(math.prod(output.shape) for output in outputs.values())
    if len(rows) * width > _MAX_VALUES:
        rows = np.sort(random.choice(rows, max(_MAX_VALUES // width, 2), replace=False))
    stored = dataset.take(rows, map(target_key, outputs))
    chances, scales = np.ones(len(rows)), {}
    for name, output in outputs.items():
        deviations = _squared_deviations(output, stored[target_key(name)])
        variances = deviations.mean(axis=0)
        scales[name] = 1 / np.where(variances > 0, variances, 1) / len(variances) / len(outputs)
        chances += deviations @ scales[name]

    steps = (np.arange(count) + random.random()) / count
    chosen = (chances.cumsum() / chances.sum())[:-1].searchsorted(steps)
    if member_of:
        chosen = chosen[np.argsort(member_of(rows[chosen]), kind="stable")]
    donors = np.resize(random.permutation(len(rows)), count)
    needed, places = np.unique(
        np.concatenate([chosen, random.permutation(donors)]), return_inverse=True
    )
    batch = dataset.take(rows[needed], map(input_key, inputs))
    return _Samples(
        rows=rows[chosen],
        inputs={name: batch[input_key(name)][places[:count]] for name in inputs},
        donors={name: batch[input_key(name)][places[count:]] for name in inputs},
        targets={name: stored[target_key(name)][chosen] for name in outputs},
        scales=scales,
        weights=1 / chances[chosen] / (1 / chances[chosen]).sum(),
    )


def _squared_deviations(output: Classes | Numbers, y: Array) -> Array:
    """Return what `_squared_errors` gives for a model that always predicts the mean."""
    if isinstance(output, Classes) and not output.multi_label:
        shares = np.bincount(y) / len(y)
        return np.asarray(shares @ shares - 2 * shares[y] + 1)[:, None]
    y = y.reshape(len(y), -1).astype(np.float64)
    squares: Array = np.square(y - y.mean(axis=0))
    return squares if isinstance(output, Numbers) else squares.sum(axis=1, keepdims=True)


def _squared_errors(output: Classes | Numbers, y: Array, raw: Array) -> Array:
    """Return `(rows, targets)`. The probabilities of all classes or labels count as one target."""
    if isinstance(output, Numbers):
        return np.square((raw.astype(np.float64) - y.reshape(raw.shape)).reshape(len(y), -1))
    errors = output.decode(raw)
    if output.multi_label:
        errors = errors[..., 1] - y
    else:
        errors[np.arange(len(y)), y] -= 1
    return np.asarray(np.square(errors).sum(axis=1, keepdims=True))


class _Shuffler:
    """Predicts the samples with some of their values replaced by their donors'."""

    def __init__(
        self,
        predict: Predict,
        samples: _Samples,
        outputs: Mapping[str, Classes | Numbers],
        batch_size: int,
    ) -> None:
        self._predict, self._samples, self._outputs = predict, samples, outputs
        self._batch_size = batch_size
        self._unshuffled: Array | None = None

    def changes(self, shuffles: Sequence[Positions]) -> Array:
        """Return how much each shuffle raises each sample's error, as `(shuffles, samples)`."""
        if self._unshuffled is not None:
            return np.asarray(self._errors(shuffles) - self._unshuffled)
        errors = self._errors([{}, *shuffles])
        self._unshuffled = errors[0]
        return np.asarray(errors[1:] - errors[0])

    def _errors(self, shuffles: Sequence[Positions]) -> Array:
        """Predict each sample under every shuffle in turn, in batches that are padded alike."""
        samples, count, size = self._samples, len(self._samples.rows), self._batch_size
        total, errors = len(shuffles) * count, []
        for start in range(0, total, size):
            sample_of = np.minimum(np.arange(start, start + size) // len(shuffles), count - 1)
            inputs = {name: values[sample_of] for name, values in samples.inputs.items()}
            for first in range(min(size, len(shuffles))):
                lines = np.arange(first, size, len(shuffles))[:, None]
                for name, positions in shuffles[(start + first) % len(shuffles)].items():
                    inputs[name][lines, positions] = samples.donors[name][
                        sample_of[lines], positions
                    ]
            raw = self._predict(inputs, samples.rows[sample_of])
            errors.append(
                sum(
                    _squared_errors(output, samples.targets[name][sample_of], raw[name])
                    @ samples.scales[name]
                    for name, output in self._outputs.items()
                )
            )
        return np.concatenate(errors)[:total].reshape(count, len(shuffles)).T
