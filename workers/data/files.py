"""How a child process gets a job's stored files. Only the supervisor can download them."""

import queue
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from fitd.protocol.files import StoredFile
from fitd.protocol.training import Failed
from workers.cached_files import CacheFolder
from workers.messages import Download, Downloaded

_POLL_SECONDS = 0.1


class DownloadError(Exception):
    """The supervisor could not download a file."""

    def __init__(self, failed: Failed) -> None:
        super().__init__(failed.failure.message)
        self.failed = failed


class Downloads:
    """Sends `Download` requests to the supervisor. Pass each of its replies to `on_reply`."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        self._replies: dict[Path, queue.SimpleQueue[Downloaded]] = {}

    def download(self, file: StoredFile, path: Path, while_waiting: Callable[[], None]) -> None:
        replies = self._replies[path] = queue.SimpleQueue()
        self._send(Download(file, path))
        try:
            while True:
                with suppress(queue.Empty):
                    if failed := replies.get(timeout=_POLL_SECONDS).failed:
                        raise DownloadError(failed)
                    return
                while_waiting()
        finally:
            del self._replies[path]

    def on_reply(self, reply: Downloaded) -> None:
        if replies := self._replies.get(reply.path):  # Otherwise its job has stopped waiting.
            replies.put(reply)


@dataclass(frozen=True)
class JobFiles:
    """The files that are already at `paths`, and any others, which are downloaded on demand."""

    paths: Mapping[StoredFile, Path]
    cache: CacheFolder
    downloads: Downloads

    @contextmanager
    def open(
        self, file: StoredFile, while_waiting: Callable[[], None]
    ) -> Iterator[tuple[Path, BinaryIO]]:
        """Yield the file's path, and the open file. A memory map of that keeps it in the cache."""
        if path := self.paths.get(file):
            opened: BinaryIO = path.open("rb")
        else:
            path = self.cache.path / file.sha256
            opened = self.cache.open_download(
                file.sha256, lambda draft: self.downloads.download(file, draft, while_waiting)
            )
        with opened:
            yield path, opened
