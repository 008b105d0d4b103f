"""Cached files that processes share. Each is checked before use, and never evicted while in use.

A file is in use while any process holds a shared `flock` on it. The lock lasts until the file is
closed and every memory map of it is gone, and never outlives its process.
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
from pathlib import Path
from typing import BinaryIO

log = logging.getLogger(__name__)

_SHARE_OF_DISK = 0.2
_DRAFT = ".draft"


def open_cached(
    path: Path, is_intact: Callable[[Path], bool], write: Callable[[Path], None]
) -> BinaryIO:
    """Opens `path` for reading and marks it as in use. If absent or damaged, it is written anew."""
    if file := _open_if_intact(path, is_intact):
        return file
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(secrets.token_hex(8) + _DRAFT)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(draft.unlink, missing_ok=True)
        locked = cleanup.enter_context(draft.open("x+b"))
        fcntl.flock(locked, fcntl.LOCK_SH)
        write(draft)
        # Another process may have been faster, and its lock is on its own copy.
        if file := _open_if_intact(path, is_intact):
            return file
        draft.rename(path)
        _mark_used(path)
        evict(path.parent, _max_bytes(path.parent))
        cleanup.pop_all()
        return locked


def evict(folder: Path, max_bytes: int) -> None:
    """Removes the least recently used files beyond `max_bytes`, and what killed writers left."""
    entries = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # Another process is evicting too.
            if path.is_file():
                entries.append((path, path.stat()))
    # An empty draft may be so new that its writer has yet to lock it.
    drafts = {path for path, stat in entries if path.suffix == _DRAFT and stat.st_size}
    entries.sort(key=lambda entry: (entry[0] not in drafts, entry[1].st_atime_ns))
    excess = sum(stat.st_size for _, stat in entries) - max_bytes
    for path, stat in entries:
        if (excess > 0 or path in drafts) and stat.st_size and _remove_unless_in_use(path):
            excess -= stat.st_size


def sha256_of(path: Path, *, without_last: int = 0) -> bytes:
    """The digest of all but the last so many bytes. A process reads an unchanged file once."""
    stat = path.stat()
    return _sha256(path, stat.st_size - without_last, stat.st_ino, stat.st_mtime_ns)


@functools.lru_cache(1024)
def _sha256(path: Path, size: int, _inode: int, _modified: int) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, 2**20):
            digest.update(file.read(min(2**20, size - start)))
    return digest.digest()


def _open_if_intact(path: Path, is_intact: Callable[[Path], bool]) -> BinaryIO | None:
    with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as cleanup:
        file = cleanup.enter_context(path.open("rb"))
        fcntl.flock(file, fcntl.LOCK_SH)
        if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return None  # It was evicted just before the lock.
        if is_intact(path):
            _mark_used(path)
            cleanup.pop_all()
            return file
        facts = {"action": "cache.damaged"}
        log.warning("The cached file %s is damaged, and will be replaced", path, extra=facts)
        path.unlink()
    return None


def _mark_used(path: Path) -> None:
    """Reading alone would not do it, on a disk mounted with `noatime` or `relatime`."""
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


def _max_bytes(folder: Path) -> int:
    return int(shutil.disk_usage(folder).total * _SHARE_OF_DISK)
