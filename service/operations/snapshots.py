"""Snapshots for `fitd backup` and `fitd move`: a copy of the database, and its list of files."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa
from pydantic import ValidationError

from fitd.errors import ConflictError, NotFoundError
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import DataPlan
from service.datasets.records import stored_files as dataset_files
from service.db.database import Database, Row, Transaction
from service.db.tables import (
    datasets,
    inferences,
    jobs,
    members,
    model_versions,
    plans,
    schema,
    store,
    weights,
)
from service.db.upgrade import require_current, upgrade
from service.jobs.records import stored_files as job_files
from service.jobs.states import ACTIVE
from service.models.records import bundle_file
from service.weights.records import stored_files as weights_files

_BATCH_ROWS = 200
_COPIED_TABLES = [t for t in schema.sorted_tables if t not in (store, members, inferences)]
"""The other tables describe one particular store, or processes that are running."""


def take(source: Database, path: Path) -> Database:
    """Copy a database into an SQLite file at `path`, and open the copy.

    `source` is left as it was. The copy has the current schema, and is not yet bound to a store.
    """
    copy = Database(f"sqlite:///{path}")
    if source.file is None:
        upgrade(copy)
        with source.reading() as source_tx, copy.writing() as copy_tx:
            require_current(source_tx)
            copy_rows(source_tx, copy_tx)
    elif source.file.exists():
        with closing(sqlite3.connect(source.file)) as live, closing(sqlite3.connect(path)) as new:
            live.backup(new)
        upgrade(copy)
    else:
        raise NotFoundError(f"There is no database at {source.file}. Check --data-dir.")
    with copy.writing() as tx:
        tx.run(store.delete())
        tx.run(members.delete())
    return copy


def referenced_files(tx: Transaction) -> set[StoredFile]:
    """Return every stored file that the database refers to and still needs."""
    files = {file for row in tx.run(sa.select(datasets)) for file in dataset_files(row)}
    files |= {file for row in tx.run(sa.select(weights)) for file in weights_files(row).values()}
    files |= {file for row in tx.run(sa.select(jobs)) for file in job_files(row)}
    files |= {bundle_file(row) for row in tx.run(sa.select(model_versions.c.bundle))}
    # A job that may yet run or be retried needs its split, if its dataset is still there.
    dataset_ids = {row.id for row in tx.run(sa.select(datasets.c.id))}
    may_run = jobs.c.status.in_([*ACTIVE, "failed", "cancelled"])
    for row in tx.run(sa.select(plans.c.plan).join(jobs).where(may_run)):
        try:
            split = DataPlan.model_validate_json(row.plan).split
        except ValidationError:
            continue  # A job whose plan cannot be read will never run.
        if split.key.split("/")[1] in dataset_ids:
            files.add(split)
    return files


def missing_file_error(key: str, store_name: str) -> NotFoundError:
    """Return the error for a file that the database refers to and the store lacks."""
    return NotFoundError(
        f"The database refers to {key}, which is not in {store_name}. Check --data-dir and "
        "--storage-url, or delete the job, model, dataset or weights that it belongs to."
    )


def copy_rows(source: Transaction, target: Transaction) -> int:
    """Replace the target's rows with the source's, verify them, and return their number.

    Both databases must have the current schema. Each may be SQLite or PostgreSQL.
    """
    for table in reversed(_COPIED_TABLES):
        target.run(table.delete())
    row_count = 0
    for table in _COPIED_TABLES:
        checksum = 0
        for rows in _batches(source, table):
            target.run(table.insert(), [row._asdict() for row in rows])
            checksum, row_count = checksum + _checksum(rows), row_count + len(rows)
        if sum(map(_checksum, _batches(target, table))) != checksum:
            raise ConflictError(f"The copy of the table {table.name} differs. No row was kept.")
        _advance_sequence(target, table)
    return row_count


def _batches(tx: Transaction, table: sa.Table) -> Iterator[Sequence[Row]]:
    return tx.run(sa.select(table).execution_options(yield_per=_BATCH_ROWS)).partitions()


def _checksum(rows: Sequence[Row]) -> int:
    """Return the sum of the rows' hashes, which does not depend on their order."""
    return sum(int.from_bytes(hashlib.sha256(repr(tuple(row)).encode()).digest()) for row in rows)


def _advance_sequence(tx: Transaction, table: sa.Table) -> None:
    """Move a table's sequence past the copied rows, which PostgreSQL does not do by itself."""
    number = table.autoincrement_column
    if number is not None and tx.connection.dialect.name == "postgresql":
        sequence = sa.func.pg_get_serial_sequence(table.name, number.name)
        tx.run(sa.select(sa.func.setval(sequence, sa.func.max(number))))
