"""Dividing the training rows into folds, for a job with `folds`.

Like a split, the folds depend on `data.split_seed` and never on the job's own seed.
"""

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.preprocessing import cells
from service.datasets.stored import Subset


class Folds(NamedTuple):
    rows: Subset
    """The training rows that are in a fold. These are the job's validation rows."""
    numbers: NDArray[np.uint8]
    """The fold of each of them."""


def assign_folds(
    pool: Subset,
    train: Subset,
    count: int | None,
    labels: Sequence[NDArray[Any]],
    seed: int,
    groups: pl.Series | None = None,
) -> Folds | None:
    """Divide `train` into `count` folds, if any. `labels` and `groups` are for the `pool`."""
    if not count:
        return None
    is_train = np.isin(pool.indices, train.indices)
    if groups is not None:
        return _fold_by_group(train, count, groups.filter(is_train), seed)
    return _fold_at_random(train, count, [classes[is_train] for classes in labels], seed)


def _fold_at_random(train: Subset, count: int, labels: Sequence[NDArray[Any]], seed: int) -> Folds:
    """Give each fold an even share of the rows, and of each class in the first of `labels`.

    `labels` is as for `split_at_random`. A row that is the only one of its class is in no fold,
    since the member that left it out would never see that class.
    """
    can_leave = np.ones(len(train), bool)
    for classes in labels:
        can_leave &= np.bincount(classes)[classes] > 1
    rows = train.select(can_leave)
    _require(count, len(rows), "rows that could be left out")
    order = np.random.RandomState(seed).permutation(len(rows))
    if labels:
        order = order[np.argsort(labels[0][can_leave][order], kind="stable")]
    numbers = np.empty(len(rows), np.uint8)
    numbers[order] = np.arange(len(rows)) % count
    return Folds(rows, numbers)


def _fold_by_group(train: Subset, count: int, groups: pl.Series, seed: int) -> Folds:
    """Keep the rows of each group together. The largest groups go first, to the smallest fold."""
    codes = cells.fold(groups).fill_null("").rank("dense").to_numpy() - 1
    sizes = np.bincount(codes)
    _require(count, len(sizes), "different values of `data.split_by`")
    order = np.random.RandomState(seed).permutation(len(sizes))
    by_group, smallest = np.empty(len(sizes), np.uint8), [(0, fold) for fold in range(count)]
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        rows, by_group[group] = smallest[0]
        heapq.heapreplace(smallest, (rows + int(sizes[group]), smallest[0][1]))
    return Folds(train, by_group[codes])


def _require(count: int, available: int, what: str) -> None:
    if available < count:
        raise InvalidInputError(
            f"The training data has {available} {what}, too few for {count} folds. Lower `folds`, "
            "or leave it out.",
            code="too_few_for_folds",
            pointer="/folds",
        )
