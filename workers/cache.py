"""Files that a worker has fetched or encoded, named by content. Workers may share the folder."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock, Timeout

from fitd.protocol import StoredFile
from workers.connection import Lease

_SHARE_OF_DISK = 0.2


class Cache:
    def __init__(self, root: Path) -> None:
        self.files = root / "files"
        self.files.mkdir(parents=True, exist_ok=True)
        with FileLock(root / "lock"):
            for left_behind in root.glob("scratch-*"):
                _remove_unless_held(left_behind)
            self.scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=root))
            self._held = FileLock(self.scratch / "lock", thread_local=False)
            self._held.acquire()

    def fetch(self, lease: Lease, files: Iterable[StoredFile]) -> dict[StoredFile, Path]:
        paths = {file: self.files / file.sha256 for file in files}
        for file, path in paths.items():
            if not path.exists():
                self.download(lease, file, path)
                self._make_room(keep=set(paths.values()))
            path.touch()
        return paths

    def download(self, lease: Lease, file: StoredFile, path: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            draft = Path(folder) / "draft"
            lease.download(file, draft)
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.rename(path)

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _make_room(self, keep: set[Path]) -> None:
        """Drops what was used longest ago. A process that has a file open keeps its copy."""
        room = shutil.disk_usage(self.files).total * _SHARE_OF_DISK
        try:
            entries = [(path.stat(), path) for path in self.files.iterdir()]
        except FileNotFoundError:
            return  # Another worker is at it.
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            room -= stat.st_size
            if room < 0 and path not in keep:
                path.unlink(missing_ok=True)


def _remove_unless_held(scratch: Path) -> None:
    try:
        with FileLock(scratch / "lock", blocking=False):
            shutil.rmtree(scratch, ignore_errors=True)
    except Timeout:
        pass
