"""Stored files, by key. A file is durable before any row refers to it, and never changes.

datasets/ID/...         An upload until it has been read, its stored form, and fitted preprocessing
weights/ID/...          The tensors of uploaded weights, and their model's config
jobs/ID/SHA256          Checkpoints and artifacts
model_versions/ID/...   The bundle of a named model's version
inferences/ID/...       The rows to predict, and the answer
"""

import itertools
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import anyio
from filelock import BaseFileLock, FileLock, Timeout

from fitd.errors import InvalidInputError, UnavailableError
from fitd.hashing import sha256_of
from fitd.protocol.files import StoredFile
from service.errors import DamagedFileError, OutageError
from service.files.cache import LocalCache
from service.files.hashes import matches, too_large_to_hash
from service.files.stores import FolderStore, Store, download

TOP_FOLDERS = ("datasets", "weights", "jobs", "model_versions", "inferences")
"""The first part of every key. Each is also the name of the table that owns those files."""
_PIP_EXTRAS = {"s3": "s3", "gs": "gcs"}


def open_store(url: str) -> Store:
    """Return the folder or the bucket that a `--storage-url` names."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme == "file" and not parts.netloc and parts.path.startswith("/"):
        return FolderStore(Path(unquote(parts.path)))
    if parts.scheme not in _PIP_EXTRAS or not parts.netloc or "@" in parts.netloc or parts.query:
        raise InvalidInputError(
            "--storage-url must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or file:///PATH. Keys "
            "and endpoints go in the environment."
        )
    try:
        from service.files.bucket import BucketStore
    except ImportError:
        raise UnavailableError(
            f"{parts.scheme}:// needs obstore. In fitd's folder, run: "
            f"pip install '.[{_PIP_EXTRAS[parts.scheme]}]'"
        ) from None
    return BucketStore(url)


class Files:
    """A store, together with this process's scratch space and its cache of a bucket's files.

    `require_space` raises DiskFullError if nothing new may be written to the local disk.
    """

    def __init__(
        self, store: Store, data_dir: Path, cache_bytes: int, require_space: Callable[[], None]
    ) -> None:
        self.store, self._require_space = store, require_space
        self._scratch, self._lock = _lock_scratch_folder(data_dir)
        self._cache: LocalCache | None = None
        if isinstance(store, FolderStore):
            self.root = store.root
        else:
            self._cache = LocalCache(store, self._scratch, cache_bytes)
            self.root = self._cache.root

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty temporary folder, in which to write files for `put`."""
        self._require_space()
        self._scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def put(self, key: str, source: Path, sha256: str | None = None) -> StoredFile:
        """Store the local file `source` under `key`. It may be moved away."""
        file = StoredFile(key=key, sha256=sha256 or sha256_of(source), bytes=source.stat().st_size)
        self.store.put(key, source)
        if self._cache and key.startswith("datasets/"):
            self._cache.add(file, source)  # It is about to be read.
        return file

    def put_by_hash(self, folder: str, source: Path, name: str = "") -> StoredFile:
        """Store the local file `source` under `folder/SHA256`, or `folder/SHA256/name`."""
        sha256 = sha256_of(source)
        return self.put(f"{folder}/{sha256}/{name}".rstrip("/"), source, sha256)

    def copy(self, file: StoredFile, key: str) -> StoredFile:
        with self.scratch() as folder:
            download(self.store, file.key, folder / "copy")
            return self.put(key, folder / "copy")

    def read(self, key: str) -> bytes | None:
        """Return the content of a small file, or None if it is missing."""
        with suppress(FileNotFoundError):
            return b"".join(self.store.read(key))
        return None

    def is_intact(self, file: StoredFile, *, by_size: bool = False) -> bool:
        """Return whether the file is as it was stored.

        In a bucket only its size is checked. Whoever downloads it checks its hash.
        """
        if isinstance(self.store, FolderStore):
            return matches(self.path(file.key), file, by_size=by_size)
        with suppress(FileNotFoundError):
            return self.store.size(file.key) == file.bytes
        return False

    async def find_damaged(
        self, files: Collection[StoredFile], *, by_size: bool = False
    ) -> StoredFile | None:
        """Return the first of the files that is not intact, if any."""
        by_size |= too_large_to_hash(files)
        damaged = (file for file in files if not self.is_intact(file, by_size=by_size))
        return await anyio.to_thread.run_sync(lambda: next(damaged, None))

    async def require(self, files: Collection[StoredFile], pointer: str | None = None) -> None:
        """Raise DamagedFileError unless all the files are intact."""
        if file := await self.find_damaged(files):
            raise DamagedFileError(file, pointer=pointer)

    @asynccontextmanager
    async def on_disk(self, files: Collection[StoredFile]) -> AsyncIterator[None]:
        """Keep the files on the local disk, each at its `path`, for the length of the block."""
        if self._cache is None:
            await self.require(files)
            yield
            return
        self._cache.pin(files)
        try:
            for file in files:
                await anyio.to_thread.run_sync(self._cache.fetch, file)
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._cache.unpin, files)

    def path(self, key: str) -> Path:
        """Return a file's local path. With a bucket, it is valid only inside `on_disk`."""
        return self.root / key

    def remove(self, key: str) -> None:
        """Remove a file, or everything under a prefix.

        An outage is only logged. The files that it leaves are removed later, as orphans.
        """
        if self._cache:
            self._cache.remove(key)
        try:
            self.store.remove(key)
        except OutageError as outage:
            outage.log_cause()

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._lock.release()


def _lock_scratch_folder(data_dir: Path) -> tuple[Path, BaseFileLock]:
    """Lock the first scratch folder that no live process holds, and empty it."""
    for number in itertools.count():
        lock = FileLock(data_dir / f"scratch-{number}.lock", blocking=False, thread_local=False)
        with suppress(Timeout):
            lock.acquire()
            break
    folder = data_dir / "scratch" / str(number)
    shutil.rmtree(folder, ignore_errors=True)
    return folder, lock
