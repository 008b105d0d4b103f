"""`Service`, which holds the database, the files and the other parts of a service process."""

import functools
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import ParamSpec, TypeVar
from urllib.parse import unquote, urlsplit

import anyio
import sqlalchemy as sa

from fitd.errors import ConflictError, DiskFullError
from fitd.protocol.plan import Backbone, ChatModel
from service.access import Authenticator
from service.concurrency import SingleFlight, SubprocessRunner
from service.db import tables
from service.db.database import Database
from service.db.sqlite import exclusive_lock
from service.db.tables import new_id
from service.db.upgrade import upgrade
from service.errors import disk_full
from service.files.files import TOP_FOLDERS, Files, open_store
from service.files.locations import ImportRoots, Location
from service.files.stores import Store
from service.online import OnlineWorkers
from service.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")

STORE_ID_KEY = "store-id"
"""The key of the file in a store that says which database the store belongs to."""


class Service:
    """The parts of one service process. Creating it opens and upgrades the database."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.limits = settings, settings.limits
        with ExitStack() as stack:
            self.db = stack.enter_context(closing(Database(settings.database)))
            store, reserve = open_store(settings.storage), self.db.reserve
            self.import_roots = _prepare_import_roots(settings, self.db)
            if self.db.file:
                remedy = "Stop it, or give this one its own --data-dir."
                stack.enter_context(exclusive_lock(self.db.file, remedy))
            upgrade(self.db)
            # A disk that is nearly full must not prevent a start, since users need to delete data.
            with suppress(DiskFullError):
                reserve.require_space()
            if reserve.disk_is_full():
                raise disk_full()
            bind_store(self.db, store)
            cache_bytes = self.limits.cache_bytes
            self.files = Files(store, settings.data_dir, cache_bytes, reserve.require_space)
            stack.callback(self.files.close)
            self._resources = stack.pop_all()
        self.id, self.is_leader = new_id("svc"), False
        self.notifier = self.db.notifier
        self.authenticator = Authenticator(self.db)
        # Each has its own slots, so that one kind of request never waits for another.
        self.upload_runner = SubprocessRunner(self.limits)
        self.preparation_runner = SubprocessRunner(self.limits)
        self.inference_runner = SubprocessRunner(self.limits)
        self.preview_runner = SubprocessRunner(self.limits)
        self.online = OnlineWorkers()
        self.open_streams = 0
        self.used_jobs: set[str] = set()
        """The jobs whose models have been used since that was last written to the database."""
        self.single_flight = SingleFlight()
        self.hub_answers: dict[tuple[str, str | None], tuple[float, Backbone | ChatModel]] = {}
        """By a model's name and revision: until when the hub's answer holds, and that answer."""
        # There are only two, since each busy thread competes with the event loop for the GIL.
        self._compute_threads = anyio.CapacityLimiter(2)

    async def compute(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run CPU-bound work, such as parsing a spec, in a thread and not on the event loop."""
        call = functools.partial(work, *args, **kwargs)
        return await anyio.to_thread.run_sync(call, limiter=self._compute_threads)

    def close(self) -> None:
        self._resources.close()


def _prepare_import_roots(settings: Settings, database: Database) -> ImportRoots:
    """Return the import roots without the service's own files, and check that they can be read."""
    for bucket in {root.bucket for root in settings.import_roots.named if root.bucket}:
        open_store(bucket)  # It says what to install.
    storage = urlsplit(settings.storage)
    prefix = unquote(storage.path)
    private = [Location.of_path(settings.data_dir)]
    if storage.netloc:
        parts = tuple(filter(None, prefix.split("/")))
        private.append(Location(f"{storage.scheme}://{storage.netloc}", parts))
    else:
        private.append(Location.of_path(prefix))
    if database.file:
        suffixes = "", "-wal", "-shm", "-journal", ".lock", ".reserve"
        private += [Location.of_path(f"{database.file.resolve()}{end}") for end in suffixes]
    return settings.import_roots.without(private)


def bind_store(database: Database, store: Store) -> None:
    """Mark a new store as belonging to this database, or refuse a store that belongs to another.

    The service deletes files that no row refers to, so with the wrong database it would delete all.
    """
    with database.writing() as tx:
        if not tx.count(tables.store):
            tx.run(tables.store.insert(), {"id": new_id("store"), "marked": False})
        expected = tx.run(sa.select(tables.store)).one()

    # List the files before reading the id, since another process may be marking and then filling.
    has_files = not expected.marked and any(map(store.list_names, TOP_FOLDERS))
    store_id = None
    with suppress(FileNotFoundError):
        store_id = b"".join(store.read(STORE_ID_KEY)).decode(errors="replace")
    if store_id is None and expected.marked:
        raise ConflictError(
            f"The files of {database.name} are not in {store.name}. Give every service process "
            "the same --storage-url. To change to another store, use `fitd move`."
        )
    if store_id is None and has_files:
        raise ConflictError(
            f"{store.name} holds files that are not fitd's, and fitd would delete them. Name an "
            "empty folder or prefix."
        )
    if store_id not in (None, expected.id):
        raise ConflictError(
            f"The files in {store.name} belong to another database than {database.name}. Check "
            "--database-url, or start afresh with a new --data-dir or --storage-url."
        )
    if not expected.marked and not _mark_store(database, store, expected.id):
        bind_store(database, store)


def _mark_store(database: Database, store: Store, store_id: str) -> bool:
    """Write the id into the store. Return False if another process has marked a store first.

    This is the only file work inside a transaction: of two new stores, only one may be marked.
    """
    with tempfile.TemporaryDirectory() as folder, database.writing() as tx:
        if tx.scalar(sa.select(tables.store.c.marked)):
            return False
        database.allow_long_wait(tx)  # A new S3 server can be slow to store its first file.
        (Path(folder) / STORE_ID_KEY).write_text(store_id)
        store.put(STORE_ID_KEY, Path(folder) / STORE_ID_KEY)
        tx.run(tables.store.update().values(marked=True))
        return True
