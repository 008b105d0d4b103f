"""Implicit uploads: the datasets and weights that a client sends on the way to a job.

The user has the original, and never asked for a stored copy. So the same content from the same
owner is stored once, and an upload that no job refers to expires.

Only these rows have a `fingerprint`.
"""

import hashlib
import json
from collections.abc import Callable, Collection

import sqlalchemy as sa

from fitd import __version__
from fitd.protocol.files import StoredFile
from service.context import Service
from service.db.database import Row, Transaction

_KEEP_SECONDS = 24 * 3600


def fingerprint(owner: str | None, *content: object) -> str:
    """Identify an upload. Another version of fitd may read the same file differently."""
    return hashlib.sha256(json.dumps([__version__, owner, *content]).encode()).hexdigest()


async def reuse(
    service: Service,
    table: sa.Table,
    fingerprint: str,
    stored_files: Callable[[Row], Collection[StoredFile]],
) -> Row | None:
    """Return the row of an earlier upload with this fingerprint, if its files are intact."""
    same = sa.select(table).where(table.c.fingerprint == fingerprint, table.c.files.is_not(None))
    row = await service.db.read(lambda tx: tx.first(same.order_by(table.c.number.desc()).limit(1)))
    if row is None or await service.files.find_damaged(stored_files(row)):
        return None
    update = table.update().where(table.c.id == row.id).returning(table)
    return await service.db.write(lambda tx: tx.first(update.values(reused_at=tx.now)))


def list_expired(tx: Transaction, table: sa.Table, reference: sa.Column[str]) -> list[str]:
    """Return the ids that were last sent a day ago, and are not in the jobs' column `reference`."""
    sent_at = sa.func.coalesce(table.c.reused_at, table.c.created_at)
    query = sa.select(table.c.id).where(
        table.c.fingerprint.is_not(None),
        sent_at < tx.now - _KEEP_SECONDS,
        ~sa.exists().where(reference == table.c.id),
    )
    return list(tx.run(query).scalars())
