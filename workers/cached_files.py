"""A least-recently-used (LRU) cache of files, which several processes may share.

A file is checked before each use, and is never evicted while it is in use, that is, while any
process holds a shared `flock` on it. The lock lasts until the file is closed and every memory map
of it is gone, and never outlives its process. A new file is written as a draft, and then renamed.
"""

import contextlib
import fcntl
import functools
import hashlib
import logging
import os
import secrets
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

log = logging.getLogger(__name__)

_MAX_DISK_FRACTION = 0.2
_DRAFT_SUFFIX = ".draft"


@dataclass(frozen=True)
class CacheFolder:
    """Holds downloads and encoded arrays, named by their content."""

    path: Path
    max_bytes: int
    """Files that are in use may exceed this."""

    @classmethod
    def create(cls, path: Path, max_bytes: int | None = None) -> Self:
        """By default, the cache may take a fifth of its disk."""
        path.mkdir(parents=True, exist_ok=True)
        return cls(path, max_bytes or int(shutil.disk_usage(path).total * _MAX_DISK_FRACTION))

    def open_download(self, sha256: str, download: Callable[[Path], None]) -> BinaryIO:
        """Open the file that has this hash as its name, as `open_cached` does."""
        return open_cached(self.path / sha256, _hash_matches_name, download, self.max_bytes)


def resolve_cache_dir(given: Path | None) -> Path:
    """Return the absolute path of `--cache-dir`, or of its default."""
    folder = given or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "fitd"
    return folder.expanduser().absolute()


def open_cached(
    path: Path, is_intact: Callable[[Path], bool], write: Callable[[Path], None], max_bytes: int
) -> BinaryIO:
    """Open `path` for reading, which keeps it from being evicted until it is closed.

    If the file is missing, or `is_intact` says that it is damaged, `write` creates it first.
    """
    if file := _open_if_intact(path, is_intact):
        return file
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(secrets.token_hex(8) + _DRAFT_SUFFIX)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(draft.unlink, missing_ok=True)
        locked = cleanup.enter_context(draft.open("x+b"))
        fcntl.flock(locked, fcntl.LOCK_SH)
        write(draft)
        # Another process may have been faster. Replacing its file would undo its lock.
        if file := _open_if_intact(path, is_intact):
            return file
        draft.rename(path)
        _mark_used(path)
        evict(path.parent, max_bytes)
        cleanup.pop_all()
        return locked


def evict(folder: Path, max_bytes: int) -> None:
    """Remove the least recently used files beyond `max_bytes`, and the drafts of dead writers."""
    entries = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # Another process is evicting too.
            if path.is_file():
                entries.append((path, path.stat()))
    # An empty draft may be so new that its writer has yet to lock it.
    drafts = {path for path, stat in entries if path.suffix == _DRAFT_SUFFIX and stat.st_size}
    entries.sort(key=lambda entry: (entry[0] not in drafts, entry[1].st_atime_ns))
    excess = sum(stat.st_size for _, stat in entries) - max_bytes
    for path, stat in entries:
        if (excess > 0 or path in drafts) and stat.st_size and _remove_unless_in_use(path):
            excess -= stat.st_size


def memoized_digest(path: Path, *, without_last: int = 0) -> bytes:
    """Return the file's digest, leaving out its last `without_last` bytes.

    The result is memoized, so a process reads an unchanged file only once. A change is told by the
    file's mtime, since `_mark_used` alters its ctime at every use.
    """
    stat = path.stat()
    return _sha256(path, stat.st_size - without_last, stat.st_ino, stat.st_mtime_ns)


@functools.lru_cache(1024)
def _sha256(path: Path, size: int, _inode: int, _modified: int) -> bytes:
    """Hash the first `size` bytes. The last two arguments only serve as part of the cache key."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, 2**20):
            digest.update(file.read(min(2**20, size - start)))
    return digest.digest()


def _hash_matches_name(path: Path) -> bool:
    return memoized_digest(path).hex() == path.name


def _open_if_intact(path: Path, is_intact: Callable[[Path], bool]) -> BinaryIO | None:
    """Open and lock the file. Return None if it is missing, or is damaged and has been removed."""
    with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as cleanup:
        file = cleanup.enter_context(path.open("rb"))
        fcntl.flock(file, fcntl.LOCK_SH)
        if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return None  # It was evicted just before the lock.
        if is_intact(path):
            _mark_used(path)
            cleanup.pop_all()
            return file
        fields = {"action": "cache.damaged"}
        log.warning("The cached file %s is damaged, and will be replaced", path, extra=fields)
        path.unlink()
    return None


def _mark_used(path: Path) -> None:
    """Update the access time, which a read does not do under `noatime` or `relatime`."""
    os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def _remove_unless_in_use(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True
