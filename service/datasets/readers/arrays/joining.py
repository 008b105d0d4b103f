"""Presents the shards of an uploaded array as one array, and checks that arrays line up."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fitd.errors import InvalidInputError
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.arrays.streaming import ArrayFile, open_array

_KINDS = {"b": "i", "u": "i"}
"""Booleans and integers of any size can be joined."""


@dataclass(frozen=True)
class JoinedArray:
    """The rows of one or more files, one after another. Its members are those of `ArrayFile`."""

    files: Sequence[ArrayFile]
    dtype: np.dtype[Any]

    @property
    def name(self) -> str:
        first, last = self.files[0], self.files[-1]
        return first.name if first is last else f"{first.name} … {last.name}"

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.rows, *self.files[0].shape[1:])

    @property
    def width(self) -> int:
        return self.files[0].width

    def blocks(self) -> Iterator[NDArray[Any]]:
        return (block for file in self.files for block in file.blocks())

    def finite_blocks(self, dtype: DTypeLike) -> Iterator[NDArray[Any]]:
        return (block for file in self.files for block in file.finite_blocks(dtype))

    def check_finite(self, dtype: np.dtype[Any]) -> None:
        """Raise if any value is not finite once it is converted to `dtype`."""
        if dtype.kind == "f":
            deque(self.finite_blocks(dtype), maxlen=0)


def join_arrays(members: Sequence[ArchiveMember]) -> JoinedArray:
    """Open the files of one array. Raise if one is damaged, or does not match the first."""
    files = [open_array(member) for member in members]
    check_joinable(files)
    return JoinedArray(files, np.result_type(*{file.dtype for file in files}))


def check_joinable(files: Sequence[ArrayFile]) -> None:
    """Raise unless the files' rows have the same shape, and the same kind of value."""
    first, *others = files
    for file in others:
        if file.shape[1:] != first.shape[1:] or _kind(file) != _kind(first):
            raise InvalidInputError(
                f"{file.name!r} holds {file.dtype} in shape {file.shape}, but {first.name!r} holds "
                f"{first.dtype} in shape {first.shape}. Files that are joined need rows of the "
                "same shape and kind. Save them alike, or leave one out."
            )


def check_aligned(reference: JoinedArray, other: JoinedArray) -> None:
    """Raise unless two arrays have the same rows, in each shard if they have as many shards."""
    pairs: list[tuple[JoinedArray | ArrayFile, JoinedArray | ArrayFile]] = [(reference, other)]
    if len(reference.files) == len(other.files):
        pairs = list(zip(reference.files, other.files, strict=True))
    for a, b in pairs:
        if a.rows != b.rows:
            raise InvalidInputError(
                f"{a.name!r} has {a.rows:,} rows but {b.name!r} has {b.rows:,} (shapes {a.shape} "
                f"and {b.shape}). The first axis of both must count the samples."
            )


def _kind(file: ArrayFile) -> object:
    if file.dtype.kind not in "biufSU":
        return file.dtype  # Records and times have no common type unless they are the same.
    return _KINDS.get(file.dtype.kind, file.dtype.kind)
