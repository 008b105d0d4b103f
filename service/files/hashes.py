"""Checks local files against the size and SHA-256 that were recorded for them."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from fitd.hashing import sha256_of
from fitd.protocol.files import StoredFile

HASHED_BYTES = 256 * 2**20
"""More than this is checked by size alone, since hashing it would keep a request waiting."""


def combine_hashes(hashes: list[str]) -> str:
    """Return a dataset's hash: that of its only file, or the hash of its files' sorted hashes."""
    if len(hashes) == 1:
        return hashes[0]
    return hashlib.sha256("".join(sorted(hashes)).encode()).hexdigest()


def too_large_to_hash(files: Iterable[StoredFile]) -> bool:
    return sum(file.bytes for file in files) > HASHED_BYTES


def matches(path: Path, file: StoredFile, *, by_size: bool = False) -> bool:
    """Return whether `path` exists and has the size and, unless `by_size`, the hash of `file`."""
    try:
        if path.stat().st_size != file.bytes:
            return False
        return by_size or file.bytes > HASHED_BYTES or memoized_sha256(path) == file.sha256
    except FileNotFoundError:
        return False


def memoized_sha256(path: Path) -> str:
    """Return the file's hash, which is computed again only once the file has changed."""
    stat = path.stat()
    return _cached_sha256(path, (stat.st_ino, stat.st_ctime_ns, stat.st_size))


@functools.lru_cache(4096)
def _cached_sha256(path: Path, _version: object) -> str:
    """Return the file's hash. `_version` only makes the cache miss once the file has changed."""
    return sha256_of(path)
