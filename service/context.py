"""The parts of a running service."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from fitd.errors import ConflictError
from service.access import Gate
from service.isolation import Isolation
from service.settings import Settings
from service.storage.database import Database
from service.storage.files import Files
from service.storage.pairing import pair
from service.storage.upgrade import upgrade

Returned = TypeVar("Returned")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.limits = settings, settings.limits
        self.db = Database(settings.database)
        self._only_one = FileLock(f"{self.db.file}.lock", blocking=False, thread_local=False)
        try:
            self._only_one.acquire()
        except Timeout:
            raise ConflictError(
                f"Another fitd is serving {self.db.file}. Stop it, or give this one its own "
                "--data-dir."
            ) from None
        upgrade(self.db)
        self.files = Files(settings.data_dir)
        pair(self.db, self.files)
        self.files.clear_scratch()
        self.signals = self.db.signals
        self.gate = Gate(self.db)
        # Apart, so that submitting a job never waits behind large uploads.
        self.readers, self.fitters = Isolation(self.limits), Isolation(self.limits)
        self.open_streams = 0
        self._shared: dict[str, asyncio.Task[Any]] = {}

    def shared(
        self, key: str, work: Callable[[], Coroutine[Any, Any, Returned]]
    ) -> asyncio.Future[Returned]:
        """One run of `work` for all who ask at the same time. It goes on if they stop waiting."""
        if key not in self._shared:
            self._shared[key] = task = asyncio.create_task(work())
            task.add_done_callback(lambda _: self._shared.pop(key))
        return asyncio.shield(self._shared[key])

    def close(self) -> None:
        self.db.close()
        self._only_one.release()
