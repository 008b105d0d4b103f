"""Dividing rows into train, validation and test parts.

A split depends on `data.split_seed` and never on the job's own seed.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing import cells
from fitd.preprocessing.document import Preprocessing
from fitd.protocol.plan import Part, Selection, Shard
from service.datasets.stored import Subset
from service.preparation.folds import Folds
from service.preparation.interface import PreparationRequest

_DEFAULT_VALIDATION_SPLIT = 0.1
_MAX_DEFAULT_VALIDATION_SHARDS = 4
"""By default, at most this many shards' worth of rows are held out, so a worker can keep them."""


@dataclass(frozen=True)
class SplitPlan:
    """Where the rows of each part will come from."""

    pool: Subset
    """The rows to split. What the held-out parts leave of them is the train part."""
    predefined: dict[Part, Subset]
    """The held-out parts that need no splitting: other datasets, or parts of the upload."""
    fractions: dict[Part, float]
    """The fraction of the pool to take for each of the other held-out parts."""
    warnings: list[Notice]
    folds: int | None = None
    """Set if the validation rows are the training rows themselves, divided into this many folds."""

    @property
    def filled_in(self) -> dict[str, Any]:
        """The value that this plan gives `data.validation_split`."""
        fraction = self.fractions.get("validation", 0.0)
        return {
            "validation_split": None if self.folds or "validation" in self.predefined else fraction
        }


def plan_split(
    request: PreparationRequest,
    folds: int | None = None,
    default: float = _DEFAULT_VALIDATION_SPLIT,
) -> SplitPlan:
    """Decide where the validation and test rows come from.

    A dataset that the spec names for a part comes first, then a fraction that it gives, and then
    the training dataset's own part. With none of these, the fraction `default` is for validation,
    or less of a very large dataset. With `folds`, no rows are held out for validation.
    """
    data, train = request.data, request.train
    if (shards := len(train.profile.shards)) and not data.forecast:
        default = min(default, float(f"{_MAX_DEFAULT_VALIDATION_SHARDS / shards:.2g}"))
    predefined = {
        part: dataset.part_or_train(part, f"/data/{part}_dataset")
        for part, dataset in request.held_out.items()
    }
    requested: dict[Part, float | None] = {
        "test": data.test_split or None,
        "validation": data.validation_split,
    }
    fractions: dict[Part, float] = {}
    warnings = []
    if folds:
        del requested["validation"]
        if "validation" in train.profile.parts:
            message = "`folds` is given, so the dataset's own validation part is not used."
            warnings.append(Notice(code="part_unused", message=message))
    for part, fraction in requested.items():
        if part in predefined:
            continue
        if part in train.profile.parts and fraction is None:
            predefined[part] = train.part(part, "/data/dataset")
        elif fraction or (fraction is None and part == "validation" and default):
            fractions[part] = fraction or default
            if part in train.profile.parts:
                message = f"`{part}_split` is given, so the dataset's own {part} part is not used."
                warnings.append(Notice(code="part_unused", message=message))
    if sum(fractions.values()) >= 1:
        raise InvalidInputError(
            f"A `test_split` of {data.test_split:g} and the default `validation_split` of "
            f"{default} leave no rows to train on. Lower either.",
            pointer="/data/test_split",
        )
    return SplitPlan(train.part("train", "/data/dataset"), predefined, fractions, warnings, folds)


def split_at_random(
    pool: Subset, fractions: Mapping[Part, float], labels: Sequence[NDArray[Any]], seed: int
) -> dict[Part, Subset]:
    """Split rows at random, stratified by the first of `labels`.

    `labels` has an array of class numbers, `(len(pool),)`, for each output that has classes. Every
    class of each keeps at least one row in the train part.
    """
    random, is_sharded = np.random.RandomState(seed), len(pool.shards) > 1
    classes, *others = labels or [np.zeros(len(pool), np.int8)]
    # Even strides through the rows, sorted by class, give every class its share. Shuffling them
    # first would be slow for a sharded dataset, so there each stride takes a row at random.
    if is_sharded:
        remaining = np.argsort(classes, kind="stable")
    else:
        remaining = random.permutation(len(pool))
        remaining = remaining[np.argsort(classes[remaining], kind="stable")]
    is_train = np.ones(len(pool), bool)
    parts: dict[Part, Subset] = {}
    for part, fraction in fractions.items():
        remaining = remaining[is_train[remaining]] if parts else remaining
        eligible = remaining[~_is_first_of_a_class(remaining, classes, others)]
        count = min(max(round(fraction * len(pool)), 1), len(eligible))
        if is_sharded:
            bounds = np.arange(count + 1) * len(eligible) // max(count, 1)
            strides = random.randint(bounds[:-1], bounds[1:])
        else:
            starts = (np.arange(count) + random.random_sample()) * len(eligible) / max(count, 1)
            strides = starts.astype(np.int64)
        taken = np.sort(eligible[strides])
        parts[part], is_train[taken] = pool.select(taken), False
    if len(train := pool.select(is_train)) == 1 and len(pool) > 2:
        raise InvalidInputError(
            f"The splits leave one of {len(pool)} rows to train on. Lower them.",
            pointer=f"/data/{max(fractions, key=fractions.__getitem__)}_split",
        )
    return {"train": train, **parts}


def _is_first_of_a_class(
    rows: NDArray[np.int64], classes: NDArray[Any], others: Sequence[NDArray[Any]]
) -> NDArray[np.bool_]:
    """Return which of the rows, which are sorted by `classes`, are the first to have some class."""
    in_order = classes[rows]
    is_first = np.concatenate([[True], in_order[1:] != in_order[:-1]])
    for other in others:
        is_first[np.unique(other[rows], return_index=True)[1]] = True
    return is_first


def split_by_group(
    pool: Subset, fractions: Mapping[Part, float], groups: pl.Series, seed: int
) -> dict[Part, Subset]:
    """Split rows so that those with the same value in `groups` stay together.

    A group's part depends only on the hash of its value, so it stays the same as a file grows.
    """
    keys = cells.fold(groups).fill_null("")
    hash_by_key = {key: _hash_to_fraction(key, seed) for key in keys.unique()}
    hashes = keys.replace_strict(hash_by_key, return_dtype=pl.Float64).to_numpy()
    parts: dict[Part, Subset] = {}
    start = 0.0
    for part, fraction in fractions.items():
        parts[part] = pool.select((hashes >= start) & (hashes < start + fraction))
        start += fraction
    parts["train"] = pool.select(hashes >= start)
    if empty := [part for part, rows in parts.items() if not len(rows)]:
        raise InvalidInputError(
            f"The column has {len(hash_by_key)} different values, and none falls in the {empty[0]} "
            "part. Change the splits or `split_seed`, or choose a column with more values.",
            pointer="/data/split_by",
        )
    return parts


def _hash_to_fraction(key: str, seed: int) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed} {key}".encode()).digest()[:6]) / 2**48


def order_parts(parts: Mapping[Part, Subset]) -> dict[Part, Subset]:
    """Return the parts in the order train, validation, test. Refuse any that is empty."""
    for part, rows in parts.items():
        if not len(rows):
            split = part if part != "train" else "test" if "test" in parts else "validation"
            raise InvalidInputError(
                f"No rows are left for the {part} part. Change the splits (either may be 0), or "
                "give more data.",
                pointer=f"/data/{split}_split" if rows.pointer == "/data/dataset" else rows.pointer,
            )
    order: tuple[Part, ...] = ("train", "validation", "test")
    return {part: parts[part] for part in order if part in parts}


def write_split(
    parts: Mapping[Part, Subset],
    preprocessing: Preprocessing,
    path: Path,
    folds: Folds | None = None,
) -> dict[Part, Selection]:
    """Write the file that `DataPlan.split` describes, and return each part's files and size."""
    arrays: dict[str, Any] = {}
    if folds:
        parts, arrays["folds"] = order_parts({**parts, "validation": folds.rows}), folds.numbers
    for part, rows in parts.items():
        if len(rows.shards) == 1 or preprocessing.series:
            arrays[part] = rows.indices.astype(np.int32)
        else:
            is_included = np.zeros(rows.indices[-1] + 1, bool)
            is_included[rows.indices] = True
            arrays[part] = np.packbits(is_included)
    np.savez(path, **arrays)
    return {part: to_selection(rows, preprocessing) for part, rows in parts.items()}


def to_selection(rows: Subset, preprocessing: Preprocessing) -> Selection:
    """Return the files that a worker needs for these rows, which leaves out any unused arrays."""
    shards = list(rows.shards)
    if preprocessing.kind == "arrays":
        keys = sorted(preprocessing.array_keys() & shards[0].files.keys())
        shards = [Shard(files={key: s.files[key] for key in keys}, rows=s.rows) for s in shards]
    return Selection(shards=shards, rows=len(rows))
