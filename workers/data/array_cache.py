"""Keeps encoded arrays on disk, so that later jobs on the same data only memory-map them."""

import hashlib
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

import fitd
from workers.cached_files import CacheFolder, memoized_digest, open_cached
from workers.data.dataset import Array

_ENCODING_VERSION = 2
"""Raise this when the same file and encoder would give a different array, or the format changes."""
_DIGEST_BYTES = 32


def cached_array(cache: CacheFolder, recipe: str, chunks: Iterable[Array]) -> tuple[str, Array]:
    """Return a key for the array's content, and the array.

    `recipe` holds all that the array depends on. The lazy `chunks` run only on a cache miss.
    """
    content = f"{fitd.__version__} {_ENCODING_VERSION} {recipe}"
    path = cache.path / f"{hashlib.sha256(content.encode()).hexdigest()}.npy"
    with open_cached(path, _has_valid_digest, partial(_write, chunks), cache.max_bytes) as file:
        return path.name, memory_map(file)


def memory_map(file: BinaryIO) -> Array:
    """Map an open .npy file. Mapping its descriptor marks it as in use while the array is alive."""
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape))


def _write(chunks: Iterable[Array], path: Path) -> None:
    """Write the chunks as one .npy file, followed by that file's SHA-256 digest."""
    with path.open("wb") as out:
        rows = 0
        for chunk in chunks:
            # An .npy header has room to spare for its row count, so it is rewritten in place.
            rows += len(chunk)
            header = {"descr": chunk.dtype.str, "fortran_order": False}
            out.seek(0)
            np.lib.format.write_array_header_1_0(out, {**header, "shape": (rows, *chunk.shape[1:])})
            out.seek(0, os.SEEK_END)
            out.write(np.ascontiguousarray(chunk).data)
        out.flush()
        out.write(memoized_digest(path))


def _has_valid_digest(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _DIGEST_BYTES, 0))
        return file.read() == memoized_digest(path, without_last=_DIGEST_BYTES)
