"""The stored form of uploaded weights, which the service writes and a worker reads.

It is an uncompressed `.npz` with an array for each tensor, named by its place in a Keras weights
file. So no worker ever opens an HDF5 file that a user sent.
"""

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitd.errors import UnavailableError

VERSION = 1
_VERSION_KEY = "version"


def write(path: Path, tensors: Iterable[tuple[str, NDArray[Any]]]) -> None:
    """Write named arrays, of which only one at a time needs to be in memory."""
    with zipfile.ZipFile(path, "w") as archive:

        def add(name: str, array: NDArray[Any]) -> None:
            # A `ZipInfo` has no time of its own, so equal tensors give equal files.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)

        add(_VERSION_KEY, np.array(VERSION))
        for name, array in tensors:
            add(name, array)


@contextmanager
def read(path: Path) -> Iterator[Mapping[str, NDArray[Any]]]:
    """Yield the arrays by name. Each is read when it is looked up."""
    with np.load(path) as arrays:
        if arrays[_VERSION_KEY] > VERSION:
            raise UnavailableError("The weights were stored by a newer fitd. Upgrade this worker.")
        yield arrays
