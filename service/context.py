"""The parts of a running service process."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, closing
from typing import Any, TypeVar

from service.access import Gate
from service.isolation import Isolation
from service.settings import Settings
from service.storage.database import Database
from service.storage.files import Files
from service.storage.pages import new_id
from service.storage.pairing import pair
from service.storage.sqlite import sole_use
from service.storage.stores import open_store
from service.storage.upgrade import upgrade

Returned = TypeVar("Returned")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.limits = settings, settings.limits
        with ExitStack() as opened:
            self.db = opened.enter_context(closing(Database(settings.database)))
            store = open_store(settings.storage)
            if self.db.file:
                remedy = "Stop it, or give this one its own --data-dir."
                opened.enter_context(sole_use(self.db.file, remedy))
            upgrade(self.db)
            pair(self.db, store)
            self.files = Files(store, settings.data_dir, self.limits.cache_bytes)
            opened.callback(self.files.close)
            self._opened = opened.pop_all()
        self.id, self.leads = new_id("svc"), False
        self.signals = self.db.signals
        self.gate = Gate(self.db)
        # Apart, so that uploads, submits and predictions never wait behind each other.
        self.readers, self.fitters = Isolation(self.limits), Isolation(self.limits)
        self.prediction_readers = Isolation(self.limits)
        self.open_streams = 0
        self._shared: dict[str, asyncio.Task[Any]] = {}

    def shared(
        self, key: str, work: Callable[[], Coroutine[Any, Any, Returned]]
    ) -> asyncio.Future[Returned]:
        """One run of `work` for all who ask at the same time. It goes on if they stop waiting.

        Another process may be running it too, so it must be safe to do twice.
        """
        if key not in self._shared:
            self._shared[key] = task = asyncio.create_task(work())
            task.add_done_callback(lambda _: self._shared.pop(key))
        return asyncio.shield(self._shared[key])

    def is_busy_with(self, key: str) -> bool:
        return key in self._shared

    def close(self) -> None:
        self._opened.close()
