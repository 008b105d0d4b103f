"""A database and its files belong together: to any other database, the files are all orphans."""

import sqlalchemy as sa

from fitd.errors import ConflictError
from service.storage.database import Database
from service.storage.files import Files
from service.storage.pages import new_id
from service.storage.tables import store

_MARK = "store-id"


def pair(database: Database, files: Files) -> None:
    with database.writing() as tx:
        ours = tx.scalar(sa.select(store.c.id)) or new_id("store")
        if not tx.count(store):
            tx.run(store.insert(), {"id": ours})
    if not files.path(_MARK).exists():
        with files.scratch() as folder:
            (folder / _MARK).write_text(ours)
            files.put(_MARK, folder / _MARK)
    elif files.path(_MARK).read_text() != ours:
        raise ConflictError(
            f"The files in {files.root} belong to another database than {database.file}. Check "
            "--database-url, or start afresh with a new --data-dir."
        )
