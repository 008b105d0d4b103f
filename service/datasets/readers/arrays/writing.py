"""Writes .npy files a block of rows at a time."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from service.datasets.profile import Part


@dataclass(frozen=True)
class ConvertedArray:
    """An array in the form in which it is to be stored, for each part that has it."""

    row_shape: tuple[int, ...]
    dtypes: Mapping[Part, np.dtype[Any]]
    blocks: Mapping[Part, Iterator[NDArray[Any]]]
    classes: list[str] | None = None

    def row_bytes(self, part: Part) -> int:
        return math.prod(self.row_shape) * self.dtypes[part].itemsize if part in self.dtypes else 0


def input_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype to store numbers in: uint8 for booleans, and at most 32 bits for floats."""
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    if dtype.kind == "f" and dtype.itemsize > 4:
        return np.dtype(np.float32)
    return dtype.newbyteorder("=")


def write_array(
    files: Mapping[Path, int],
    row_shape: tuple[int, ...],
    dtype: np.dtype[Any],
    blocks: Iterable[NDArray[Any]],
) -> None:
    """Write the blocks' rows in C order, giving each of `files` its number of them in turn."""
    pending, block = iter(blocks), np.empty(0)
    for path, rows in files.items():
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False}
        with path.open("wb") as file:
            npy.write_array_header_1_0(file, header | {"shape": (rows, *row_shape)})
            while rows:
                block = block if len(block) else next(pending)
                head, block = block[:rows], block[rows:]
                file.write(head.astype(dtype, copy=False).tobytes())
                rows -= len(head)
