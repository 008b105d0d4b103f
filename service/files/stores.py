"""The interface of a file store, and its implementation for a local folder."""

import errno
import math
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

from fitd.protocol.files import Extent

PART_BYTES = 8 * 2**20
"""The most that is read or transferred at once."""


class Store(Protocol):
    """Durable storage of files by key. Reading a key that is missing raises FileNotFoundError."""

    name: str

    def put(self, key: str, source: Path, *, keep_source: bool = False) -> None:
        """Store a file atomically and durably. `source` may be moved, unless `keep_source`."""

    def size(self, key: str) -> int: ...

    def read(self, key: str, span: range | None = None) -> Iterator[bytes]:
        """Yield the file's content in chunks: all of it, or the bytes in `span`."""

    def remove(self, key: str) -> None:
        """Remove a file, or everything under a prefix."""

    def list_names(self, prefix: str, before: float = math.inf) -> list[str]:
        """Return the names directly under `prefix` that were last changed before `before`."""


def download(store: Store, key: str, path: Path) -> None:
    with path.open("wb") as out:
        out.writelines(store.read(key))


def read_extents(store: Store, extents: Iterable[Extent], span: range) -> Iterator[bytes]:
    """Yield the bytes in `span` of the file that the extents make up."""
    position = 0
    for extent in extents:
        own = range(extent.start, extent.stop)
        if wanted := own[max(span.start - position, 0) : max(span.stop - position, 0)]:
            yield from store.read(extent.file.key, wanted)
        position += len(own)


class FolderStore:
    """A `Store` in a local folder."""

    def __init__(self, root: Path) -> None:
        self.root, self.name = root, str(root)

    def put(self, key: str, source: Path, *, keep_source: bool = False) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        if keep_source or not _try_move(source, path):
            temp_path = path.with_name(f".{secrets.token_hex(8)}.partial")
            try:
                _try_move(shutil.copyfile(source, temp_path), path)
            finally:
                temp_path.unlink(missing_ok=True)
        # Sync every parent, since another thread may have created one and not synced it yet.
        for folder in Path(key).parents:
            fsync(self.root / folder)

    def size(self, key: str) -> int:
        return (self.root / key).stat().st_size

    def read(self, key: str, span: range | None = None) -> Iterator[bytes]:
        span = range(self.size(key)) if span is None else span
        with (self.root / key).open("rb") as content:
            content.seek(span.start)
            for start in span[::PART_BYTES]:
                yield content.read(min(PART_BYTES, span.stop - start))

    def remove(self, key: str) -> None:
        path = self.root / key
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def list_names(self, prefix: str, before: float = math.inf) -> list[str]:
        try:
            return [e.name for e in os.scandir(self.root / prefix) if e.stat().st_ctime < before]
        except FileNotFoundError:
            return []


def _try_move(source: Path, path: Path) -> bool:
    """Sync `source` and rename it to `path`. Return False if the two are on different disks."""
    fsync(source)
    try:
        source.replace(path)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def fsync(path: Path) -> None:
    """Flush a file, or a folder's list of entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
