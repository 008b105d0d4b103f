"""Reads .npy and IDX files a block of rows at a time.

No file is ever mapped whole, so neither memory nor address space grows with the array.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike, NDArray

from fitd.errors import InvalidInputError
from service.datasets.readers.archives.signatures import FileFormat
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.limits import MIB

BLOCK_BYTES = 16 * MIB

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

_Header = tuple[tuple[int, ...], bool, np.dtype[Any]]


@dataclass(frozen=True)
class ArrayFile:
    """An array of plain values with at least one row, whose data starts at `offset` in `path`."""

    name: str
    path: Path
    offset: int
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        """The number of values in one row."""
        return math.prod(self.shape[1:])

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Yield the rows in blocks of about `BLOCK_BYTES`, each of shape `(n, *shape[1:])`."""
        step = max(1, BLOCK_BYTES // (self.width * self.dtype.itemsize))
        read = self._read_fortran_rows if self.fortran_order else self._read_c_rows
        for start in range(0, self.rows, step):
            yield read(start, min(step, self.rows - start))

    def finite_blocks(self, dtype: DTypeLike) -> Iterator[NDArray[Any]]:
        """Yield the blocks as `dtype`, and raise at the first row with a NaN or an infinity."""
        start = 0
        for raw in self.blocks():
            with np.errstate(over="ignore", invalid="ignore"):
                block = raw.astype(dtype, copy=False)
            if block.dtype.kind == "f" and not (finite := np.isfinite(block)).all():
                index = np.unravel_index(finite.argmin(), block.shape)
                raise InvalidInputError(
                    f"{self.name!r} has {raw[index]} in row {start + index[0]} (counted from 0), "
                    f"which is not a finite {block.dtype}. Fill in or drop such rows."
                )
            start += len(block)
            yield block

    def _read_c_rows(self, start: int, rows: int) -> NDArray[Any]:
        offset = self.offset + start * self.width * self.dtype.itemsize
        values = np.fromfile(self.path, self.dtype, rows * self.width, offset=offset)
        return values.reshape(rows, *self.shape[1:])

    def _read_fortran_rows(self, start: int, rows: int) -> NDArray[Any]:
        """Read rows that are spread over the whole file, mapping a few columns at a time."""
        size = self.dtype.itemsize
        stride = self.rows * size
        step = max(1, BLOCK_BYTES // stride)
        columns = np.empty((self.width, rows), self.dtype)
        for first in range(0, self.width, step):
            span = columns[first : first + step]
            offset = self.offset + first * stride + start * size
            window = np.memmap(self.path, "u1", "r", offset, (len(span) - 1) * stride + rows * size)
            span[:] = np.ndarray(span.shape, self.dtype, window, strides=(stride, size))
        return columns.reshape(*self.shape[:0:-1], rows).T


def open_array(member: ArchiveMember) -> ArrayFile:
    """Read the header of a .npy or IDX file, and check it against the file's size."""
    name = member.name.removesuffix(".npy")
    with member.path.open("rb") as file:
        file.seek(member.offset)
        try:
            header = _npy_header(file) if member.format is FileFormat.NPY else _idx_header(file)
        except (SyntaxError, TokenError, TypeError, ValueError, struct.error) as error:
            raise InvalidInputError(
                f"The header of {name!r} is cut short or damaged. Save and upload it again."
            ) from error
        array = ArrayFile(name, member.path, file.tell(), *header)

    if array.dtype.hasobject:
        raise InvalidInputError(
            f"{name!r} holds Python objects, which are saved as a pickle, and fitd never loads "
            "pickles. Pad rows to one length, and convert with .astype('float32') or .astype(str)."
        )
    if not array.shape or min(*array.shape, array.dtype.itemsize) < 1:
        raise InvalidInputError(
            f"{name!r} is empty: its shape is {array.shape}. It needs a row for each sample."
        )
    needed = array.rows * array.width * array.dtype.itemsize
    present = member.offset + member.size - array.offset
    if present != needed:
        raise InvalidInputError(
            f"{name!r} is cut short or damaged: shape {array.shape} takes {needed:,} bytes, and "
            f"it has {max(present, 0):,}. Save and upload it again."
        )
    return array


def _npy_header(file: BinaryIO) -> _Header:
    major, _ = npy.read_magic(file)
    return npy.read_array_header_1_0(file) if major == 1 else npy.read_array_header_2_0(file)


def _idx_header(file: BinaryIO) -> _Header:
    code, axes = struct.unpack(">xxBB", file.read(4))
    return struct.unpack(f">{axes}I", file.read(4 * axes)), False, np.dtype(_IDX_TYPES[code])
