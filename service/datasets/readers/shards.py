"""Decides whether a dataset is stored in shards, where they end, and what they are called."""

import random
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

from service.limits import Limits

T = TypeVar("T")

SEED = 0
"""Seeds every shuffle and sample, so that the same upload always gives the same files."""


def needs_shards(total_bytes: int, limits: Limits) -> bool:
    return total_bytes > 2 * limits.shard_bytes


def shard_stem(stem: str, index: int | None) -> str:
    """Return the stem of a shard's file. The index is None in a dataset without shards."""
    return stem if index is None else f"{stem}.{index:05}"


def split_evenly(rows: int, total_bytes: int, limits: Limits) -> list[int]:
    """Return the number of rows in each shard of a part whose rows all have the same size."""
    count = min(max(round(total_bytes / limits.shard_bytes), 1), rows)
    return [end - start for start, end in pairwise(rows * n // count for n in range(count + 1))]


def split_by_size(sizes: Sequence[int], max_bytes: int) -> list[slice]:
    """Cut rows of these sizes into runs, each of which ends once it has `max_bytes`."""
    ends, run_bytes = [0], 0
    for end, size in enumerate(sizes, 1):
        run_bytes += size
        if run_bytes >= max_bytes or end == len(sizes):
            ends.append(end)
            run_bytes = 0
    return [slice(start, end) for start, end in pairwise(ends)]


def shuffled(rows: Sequence[T]) -> list[T]:
    """Return the rows in a fixed random order, so that no shard holds just one class."""
    return random.Random(SEED).sample(rows, len(rows))
