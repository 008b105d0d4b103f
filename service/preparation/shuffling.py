"""Chooses how many shards of a large dataset are shuffled together: `data.shuffle_shards`.

The order of the rows must follow from the spec alone, so this depends on the data, and never on the
worker that will train on it.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitd.notice import Notice
from fitd.preprocessing.document import Preprocessing
from fitd.protocol.plan import Selection
from fitd.spec.job import ResolvedSpec
from service.datasets.stored import Subset
from service.preparation.interface import PreparedData

_WINDOW_SHARDS = 8
"""How many shards of the usual size a worker can hold twice over, in modest memory."""


def slice_large_shards(prepared: PreparedData, shard_bytes: int) -> PreparedData:
    """Have workers take shards in slices if encoding makes them large, as with texts and JPEGs."""
    preprocessing, parts = prepared.preprocessing, dict(prepared.parts)
    for name, part in parts.items():
        if len(part.shards) > 1 and preprocessing.kind != "arrays" and not preprocessing.series:
            rows = max(shard_bytes // preprocessing.encoded_row_bytes(), 1)
            if any((shard.rows or 0) > 2 * rows for shard in part.shards):
                parts[name] = part.model_copy(update={"rows_per_slice": rows})
    return prepared.model_copy(update={"parts": parts})


def default_shuffle_shards(
    train: Selection, preprocessing: Preprocessing, shard_bytes: int
) -> int | None:
    """Return the number of shards, or None for a dataset that is not sharded, or is a series."""
    if len(train.shards) == 1 or preprocessing.series:
        return None
    sizes = [shard.encoded_bytes(preprocessing) for shard in train.slices()]
    budget = _WINDOW_SHARDS * shard_bytes
    if sum(sizes) <= 2 * budget:
        return len(sizes)
    return min(max(round(budget / max(sizes)), 2), 2 * _WINDOW_SHARDS, len(sizes))


def measure_class_spread(rows: Subset, labels: Sequence[NDArray[Any]]) -> float:
    """Return how widely a row's class is spread over the shards, relative to a shuffled dataset.

    It is near 1 for shuffled rows, and near one over the number of classes for sorted ones.
    `labels` is as for `split_at_random`, and only its first array counts.
    """
    if not labels or len(rows.shards) == 1:
        return 1
    classes, ends = labels[0], np.cumsum([shard.rows or 0 for shard in rows.shards])
    size = int(classes.max()) + 1
    pieces = [own for own in np.split(classes, np.searchsorted(rows.indices, ends)) if len(own)]
    counts = np.stack([np.bincount(own, minlength=size) for own in pieces])
    shares = counts.sum(axis=0) / len(classes)
    observed = ((counts > 0) @ shares).sum()
    expected = sum(shares @ (1 - (1 - shares) ** len(own)) for own in pieces)
    return float(observed / expected)


def warn_of_sorted_rows(spec: ResolvedSpec, prepared: PreparedData) -> list[Notice]:
    """Return a warning if a window of shards would lack many of the classes."""
    window, shards = spec.data.shuffle_shards, len(prepared.parts["train"].slices())
    if not (spec.shuffle and window and window < shards and window * prepared.class_spread < 1):
        return []
    message = (
        f"The rows seem to be sorted by class, and only {window} of the {shards} shards are "
        "shuffled together, so training sees only some classes at a time. Upload the rows in a "
        f"random order, or raise `data.shuffle_shards` to {math.ceil(1 / prepared.class_spread)}."
    )
    return [Notice(code="sorted_rows", message=message)]
