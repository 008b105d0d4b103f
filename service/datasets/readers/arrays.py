"""Array datasets: checked, and stored as one .npy file for each part's samples and targets."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from service.datasets.profile import Profile
from service.datasets.readers.archives import Member
from service.datasets.readers.blocks import Array, open_array, write_array
from service.datasets.readers.keys import pair_up, pick_samples
from service.datasets.readers.names import skipped
from service.datasets.readers.targets import store_targets


def read_arrays(members: Sequence[Member], into: Path) -> Profile:
    pairs = pair_up(members)
    samples = {part: open_array(pair.x) for part, pair in pairs.items()}
    targets = {part: open_array(pair.y) for part, pair in pairs.items()}
    for part, x in samples.items():
        _check_rows(x, targets[part])
        _check_shapes(samples["train"], x)
        _check_shapes(targets["train"], targets[part])

    # Targets first: they are small, so a fault in them is told at once.
    classes = store_targets(targets, into)
    for part, x in samples.items():
        _store_samples(x, into / f"{part}_x.npy")

    used = {member for pair in pairs.values() for member in pair}
    unused = [member.name.removesuffix(".npy") for member in members if member not in used]
    return Profile(
        kind="arrays",
        parts={part: x.rows for part, x in samples.items()},
        sample_shape=list(_sample_shape(samples["train"])),
        classes=classes,
        warnings=[
            *skipped("unused_arrays", "arrays that are no part's x or y", unused),
            *_mixed_types(samples.values()),
        ],
    )


def read_array_samples(members: Sequence[Member], into: Path) -> Profile:
    chosen = pick_samples(members)
    x = open_array(chosen)
    _store_samples(x, into / "train_x.npy")
    unused = [member.name.removesuffix(".npy") for member in members if member != chosen]
    return Profile(
        kind="arrays",
        parts={"train": x.rows},
        sample_shape=list(_sample_shape(x)),
        warnings=skipped("unused_arrays", f"arrays other than {x.name!r}", unused),
    )


def _sample_shape(array: Array) -> tuple[int, ...]:
    return array.shape[1:] or (1,)


def _store_samples(x: Array, path: Path) -> None:
    dtype = _stored_type(x)
    write_array(path, (x.rows, *_sample_shape(x)), dtype, x.finite_blocks(dtype))


def _stored_type(x: Array) -> np.dtype[Any]:
    if x.dtype.kind not in "biuf":
        raise InvalidInputError(
            f"{x.name!r} holds {x.dtype}, but samples must be real numbers. "
            "Upload text, dates or named columns as a table, such as CSV or Parquet."
        )
    if x.dtype.kind == "b":
        return np.dtype(np.uint8)
    if x.dtype.kind == "f" and x.dtype.itemsize > 4:
        return np.dtype(np.float32)
    return x.dtype.newbyteorder("=")


def _check_rows(x: Array, y: Array) -> None:
    if x.rows != y.rows:
        raise InvalidInputError(
            f"{x.name!r} has {x.rows:,} rows but {y.name!r} has {y.rows:,} (shapes {x.shape} and "
            f"{y.shape}). The first axis of both must count the samples."
        )


def _check_shapes(train: Array, other: Array) -> None:
    if _sample_shape(train) != _sample_shape(other):
        raise InvalidInputError(
            f"A row of {train.name!r} has shape {_sample_shape(train)} but a row of {other.name!r} "
            f"has {_sample_shape(other)}. Give every part the same shape."
        )


def _mixed_types(samples: Collection[Array]) -> list[Notice]:
    """Whole numbers in one part and fractions in another: often only one of them was scaled."""
    if len({x.dtype.kind == "f" for x in samples}) == 1:
        return []
    types = ", ".join(f"{x.name!r} is {x.dtype.name}" for x in samples)
    message = f"The parts differ in type ({types}). Check that they are on the same scale."
    return [Notice(code="mixed_dtypes", message=message)]
