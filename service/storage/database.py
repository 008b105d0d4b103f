"""Transactions. Do no file or network work inside one: there is a single writer at a time."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import anyio
import sqlalchemy as sa

from fitd.errors import DiskFullError, InvalidInputError
from service.storage.memo import Memo
from service.storage.signals import Signals

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Row = sa.Row[*tuple[Any, ...]]


@dataclass
class Transaction:
    connection: sa.Connection
    now: float
    """The service's clock, which alone judges leases."""
    topics: set[str] = field(default_factory=set)
    """Whom to wake once this has committed."""
    afterwards: list[Callable[[], object]] = field(default_factory=list)
    """What to call then."""

    def run(self, statement: sa.Executable, values: Any = None) -> sa.CursorResult[Any]:
        return self.connection.execute(statement, values)

    def first(self, statement: sa.Executable, values: Any = None) -> Row | None:
        return self.run(statement, values).first()

    def all(self, statement: sa.Executable) -> Sequence[Row]:
        return self.run(statement).all()

    def scalar(self, statement: sa.Executable) -> Any:
        return self.run(statement).scalar()

    def count(self, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
        return int(self.scalar(sa.select(sa.func.count()).select_from(table).where(*conditions)))


Work = Callable[Concatenate[Transaction, Arguments], Returned]


class Database:
    def __init__(self, url: str, clock: Callable[[], float] = time.time) -> None:
        self.signals, self.memo, self._clock = Signals(), Memo(), clock
        self.file = sqlite_file(url)
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self._engine = sa.create_engine(url, pool_size=16, max_overflow=-1, hide_parameters=True)
        sa.event.listen(self._engine, "connect", _configure_sqlite)
        # Lanes of their own, so that a crowd of readers never delays a heartbeat.
        self._readers, self._writer = anyio.CapacityLimiter(4), anyio.CapacityLimiter(1)
        self._streams = anyio.CapacityLimiter(1)

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield Transaction(connection, self._clock())

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        try:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield (transaction := Transaction(connection, self._clock()))
                with self.memo.committing(transaction.topics):
                    connection.commit()
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise disk_full() from error
            raise
        self.signals.notify(transaction.topics)
        for call in transaction.afterwards:
            call()

    async def read(
        self, work: Work[Arguments, Returned], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Returned:
        return await _in_thread(self.reading, self._readers, lambda tx: work(tx, *args, **kwargs))

    async def read_for_stream(
        self, work: Work[Arguments, Returned], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Returned:
        return await _in_thread(self.reading, self._streams, lambda tx: work(tx, *args, **kwargs))

    async def write(
        self, work: Work[Arguments, Returned], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Returned:
        return await _in_thread(self.writing, self._writer, lambda tx: work(tx, *args, **kwargs))

    def close(self) -> None:
        self._engine.dispose()


async def _in_thread(
    begin: Callable[[], Any], lane: anyio.CapacityLimiter, work: Callable[[Transaction], Returned]
) -> Returned:
    def run() -> Returned:
        with begin() as transaction:
            return work(transaction)

    return await anyio.to_thread.run_sync(run, limiter=lane)


def disk_full() -> DiskFullError:
    return DiskFullError(
        "The service's disk is full. Nothing stored was harmed. Free some space under its "
        "--data-dir, or delete old jobs and datasets, then try again."
    )


def sqlite_file(url: str) -> Path:
    try:
        parsed = sa.make_url(url)
    except sa.exc.ArgumentError:
        parsed = None
    if (
        not parsed
        or parsed.get_backend_name() != "sqlite"
        or parsed.database in (None, "", ":memory:")
    ):
        raise InvalidInputError("--database-url must name an SQLite file: sqlite:///PATH.")
    return Path(parsed.database or "")


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # pysqlite would begin transactions late and never as IMMEDIATE, so we begin them ourselves.
    connection.isolation_level = None
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
