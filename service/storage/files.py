"""Stored files, by key. A file is durable before any row names it, and never changes after.

datasets/ID/…     uploads while they are being read, the stored form, and fitted preprocessing
jobs/ID/SHA256    checkpoints and artifacts
inferences/ID/…   rows to predict, and the answer
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fitd.protocol import StoredFile


class Files:
    def __init__(self, data_dir: Path) -> None:
        self.root, self._scratch = data_dir / "files", data_dir / "scratch"
        for folder in (self.root, self._scratch):
            folder.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the same disk, for files that `put` will take."""
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def clear_scratch(self) -> None:
        """Only while nothing else uses this folder."""
        shutil.rmtree(self._scratch)
        self._scratch.mkdir()

    def put(self, key: str, draft: Path, sha256: str | None = None) -> StoredFile:
        """Moves `draft` into place."""
        sync(draft)
        file = StoredFile(key=key, sha256=sha256 or sha256_of(draft), bytes=draft.stat().st_size)
        path = self.path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)
        # Every folder on the way, since another thread may have made one and not synced it yet.
        for folder in Path(key).parents:
            sync(self.root / folder)
        return file

    def put_by_hash(self, folder: str, draft: Path) -> StoredFile:
        sha256 = sha256_of(draft)
        return self.put(f"{folder}/{sha256}", draft, sha256)

    def copy(self, file: StoredFile, key: str) -> StoredFile:
        with self.scratch() as folder:
            shutil.copyfile(self.path(file.key), folder / "copy")
            return self.put(key, folder / "copy")

    def path(self, key: str) -> Path:
        return self.root / key

    def remove(self, key: str) -> None:
        """A file, or all under a prefix."""
        path = self.path(key)
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def names(self, prefix: str, *, before: float = float("inf")) -> list[str]:
        """What lies directly under `prefix` and has not changed since `before`."""
        try:
            return [e.name for e in os.scandir(self.path(prefix)) if e.stat().st_ctime < before]
        except FileNotFoundError:
            return []


def sha256_of(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def sync(path: Path) -> None:
    """Makes a file, or the list of what a folder holds, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
