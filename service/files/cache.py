"""A local cache of a bucket's files, for code that needs them on disk.

The content at a key never changes, so a cached file is never stale.
"""

import contextlib
import hashlib
import tempfile
import threading
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from weakref import WeakValueDictionary

from fitd.protocol.files import StoredFile
from service.errors import DamagedFileError
from service.files.hashes import matches
from service.files.stores import Store


class LocalCache:
    """A thread-safe LRU cache of files. It stays within `max_bytes`, except for pinned files."""

    def __init__(self, store: Store, scratch: Path, max_bytes: int) -> None:
        self.root, self._scratch = scratch / "copies", scratch
        self._store, self._max_bytes = store, max_bytes
        self._sizes: dict[str, int] = {}
        """The size of each cached file, with the least recently used first."""
        self._pins: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._key_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def pin(self, files: Collection[StoredFile]) -> None:
        """Keep these files from being evicted until `unpin` is called."""
        with self._lock:
            self._pins += Counter(file.key for file in files)

    def unpin(self, files: Collection[StoredFile]) -> None:
        with self._lock:
            self._pins -= Counter(file.key for file in files)
            self._evict()

    def fetch(self, file: StoredFile) -> None:
        """Download the file, unless an intact copy is cached."""
        with self._lock:
            key_lock = self._key_locks.setdefault(file.key, threading.Lock())
        with key_lock:
            intact = matches(self.root / file.key, file)
            with self._lock:
                if self._sizes.pop(file.key, None) is not None and intact:
                    self._sizes[file.key] = file.bytes
                    return
                self._evict(file.bytes)
            self._scratch.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                self._download(file, Path(folder) / "download")
                self.add(file, Path(folder) / "download")

    def add(self, file: StoredFile, path: Path) -> None:
        """Move the local file at `path` into the cache as `file`."""
        with self._lock:
            (self.root / file.key).parent.mkdir(parents=True, exist_ok=True)
            path.replace(self.root / file.key)
            self._sizes[file.key] = file.bytes
            self._evict()

    def remove(self, key: str) -> None:
        """Remove a file, or everything under a prefix."""
        with self._lock:
            for cached in [k for k in self._sizes if f"{k}/".startswith(f"{key}/")]:
                self._discard(cached)

    def _download(self, file: StoredFile, path: Path) -> None:
        digest = hashlib.sha256()
        with path.open("wb") as out, contextlib.suppress(FileNotFoundError):
            for chunk in self._store.read(file.key):
                digest.update(chunk)
                out.write(chunk)
        if digest.hexdigest() != file.sha256:
            raise DamagedFileError(file)

    def _evict(self, extra_bytes: int = 0) -> None:
        """Evict unpinned files until `extra_bytes` more would fit."""
        excess = sum(self._sizes.values()) + extra_bytes - self._max_bytes
        for key in [key for key in self._sizes if key not in self._pins]:
            if excess > 0:
                excess -= self._discard(key)

    def _discard(self, key: str) -> int:
        """Delete a cached file and any folders that this leaves empty, and return its size."""
        (self.root / key).unlink(missing_ok=True)
        for folder in Path(key).parents[:-1]:
            with contextlib.suppress(OSError):
                (self.root / folder).rmdir()
        return self._sizes.pop(key)
