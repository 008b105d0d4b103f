"""`fitd move`, which copies a service from SQLite and a folder to another database and store."""

import hashlib
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from fitd.errors import ConflictError, InvalidInputError, NotFoundError
from fitd.protocol.files import StoredFile
from service.context import bind_store
from service.datasets.builtin import BUILTINS
from service.db import tables
from service.db.database import Database, Transaction
from service.db.sqlite import exclusive_lock
from service.db.upgrade import upgrade
from service.files.files import open_store
from service.files.stores import FolderStore, Store
from service.operations import snapshots
from service.settings import Settings


def move(old: Settings, new: Settings) -> tuple[int, int]:
    """Copy the installation, and return the numbers of rows and files. The old one is only read.

    The rows are copied last, in one transaction, so an interrupted move can be run again.
    """
    source, target = Database(old.database), Database(new.database)
    folder, store = open_store(old.storage), open_store(new.storage)
    if source.file is None or not isinstance(folder, FolderStore):
        raise InvalidInputError(
            "Only SQLite and a folder can be moved. `fitd backup` turns any installation into that."
        )
    if not source.file.exists():
        raise NotFoundError(f"There is no database at {source.file}. Check --data-dir.")
    with ExitStack() as stack:
        stack.enter_context(closing(target))
        for path in {db.file.resolve() for db in (source, target) if db.file}:
            stack.enter_context(
                exclusive_lock(path, "Stop it first, so that nothing is left behind.")
            )
        if store.name == folder.name or target.name == source.name:
            raise InvalidInputError("Name a new database and a new store: the old ones are kept.")
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        snapshot = stack.enter_context(closing(snapshots.take(source, scratch / "snapshot.db")))

        upgrade(target)
        with target.reading() as tx:
            _require_unused(tx, target)
        bind_store(target, store)
        with snapshot.reading() as source_tx:
            files = snapshots.referenced_files(source_tx)
            for file in sorted(files, key=lambda file: file.key):
                _copy_file(file, folder, store)
            with target.writing() as target_tx:
                _require_unused(target_tx, target)
                return snapshots.copy_rows(source_tx, target_tx), len(files)


def _require_unused(tx: Transaction, target: Database) -> None:
    if tx.count(tables.members, tables.members.c.alive_until > tx.now) and target.is_shared:
        raise ConflictError(f"A service is running on {target.name}. Stop it first.")
    uploads = tx.count(tables.datasets, tables.datasets.c.id.not_in(BUILTINS))
    others = tables.weights, tables.jobs, tables.sweeps, tables.models, tables.tokens
    if uploads or any(map(tx.count, others)):
        raise ConflictError(
            f"{target.name} already holds jobs, models, datasets, weights or tokens. Name an empty "
            "database; nothing is overwritten."
        )


def _copy_file(file: StoredFile, folder: FolderStore, store: Store) -> None:
    """Copy a file and verify the copy, unless an earlier move has already done so."""
    if _has_file(store, file):
        return
    if not (folder.root / file.key).is_file():
        raise snapshots.missing_file_error(file.key, folder.name)
    store.put(file.key, folder.root / file.key, keep_source=True)
    if not _has_file(store, file):
        where = store.name if _has_file(folder, file) else folder.name
        raise ConflictError(
            f"{file.key} in {where} does not match its hash, so no row was moved. Restore it from "
            "a backup, or delete the job, model, dataset or weights that it belongs to."
        )


def _has_file(store: Store, file: StoredFile) -> bool:
    """Return whether the store has the file, by reading it back and comparing its hash."""
    digest = hashlib.sha256()
    try:
        for chunk in store.read(file.key):
            digest.update(chunk)
    except FileNotFoundError:
        return False
    return digest.hexdigest() == file.sha256
