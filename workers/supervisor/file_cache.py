"""The worker's cache directory, which several workers on one machine may share."""

import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from fitd.protocol.files import StoredFile
from workers.cached_files import CacheFolder
from workers.supervisor.api_client import FileSource


class FileCache:
    """Downloads files into `files`, and gives this worker a `scratch` folder of its own.

    A scratch folder is locked while its worker lives, so a new worker can remove those that dead
    ones left behind.
    """

    def __init__(self, root: Path, max_bytes: int | None = None) -> None:
        self.files = CacheFolder.create(root / "files", max_bytes)
        with FileLock(root / "lock"):
            for old_scratch in root.glob("scratch-*"):
                _remove_unless_locked(old_scratch)
            self.scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=root))
            self._scratch_lock = FileLock(self.scratch / "lock", thread_local=False)
            self._scratch_lock.acquire()

    def fetch(
        self, source: FileSource, files: Iterable[StoredFile], in_use: ExitStack
    ) -> dict[StoredFile, Path]:
        """Return the path of each file, after downloading those that are missing or damaged.

        None of them is evicted until `in_use` is closed.
        """
        paths = {file: self.files.path / file.sha256 for file in files}
        for file in paths:
            download = partial(source.download, file)
            in_use.enter_context(self.files.open_download(file.sha256, download))
        return paths

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)


def _remove_unless_locked(scratch: Path) -> None:
    try:
        with FileLock(scratch / "lock", blocking=False):
            shutil.rmtree(scratch, ignore_errors=True)
    except Timeout:
        pass
