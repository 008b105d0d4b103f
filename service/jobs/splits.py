"""The life of prepared files: splits and cached preprocessing. They go with their last job.

A submit may find a split in the cache just before it is removed, and no lock can cover both a file
and a row. So each side checks after it has acted. A submit queues its job and then looks for the
file. A removal deletes the file and then looks for a job. At least one of them sees the other's
work, and prepares the split again. If that process dies, the worker's request for the file does it.
"""

from collections.abc import Iterable
from contextlib import suppress

import anyio
import sqlalchemy as sa

from fitd.errors import ConflictError, FitdError, InvalidInputError
from fitd.protocol.files import StoredFile
from service.context import Service
from service.datasets.builtin import BUILTINS
from service.db.database import Transaction
from service.db.tables import prepared_files
from service.jobs import queue, records
from service.jobs.resolution.resolved import Resolved
from service.jobs.resolution.resolver import parse_spec, resolve


def attach(tx: Transaction, job_id: str, resolved: Resolved) -> None:
    """Record that a new job uses its prepared files. Call `ensure_stored` after the commit."""
    split = resolved.plan.split
    sizes = {**resolved.cached_files, split.key: split.bytes}
    rows = [{"job_id": job_id, "key": key, "bytes": size} for key, size in sizes.items()]
    tx.run(prepared_files.insert(), rows)


async def ensure_stored(service: Service, job_id: str, split: StoredFile) -> None:
    """Prepare a job's split again if it is missing. A failure is left for the worker to meet."""
    with suppress(FitdError):
        await rebuild_if_damaged(service, job_id, split)


async def remove_unused(service: Service, keys: Iterable[str]) -> None:
    """Remove those of the prepared files that no job uses."""
    for key in keys:
        if await service.db.read(_find_job, key):
            continue
        await anyio.to_thread.run_sync(service.files.remove, key)
        with suppress(FitdError):
            if job_id := await service.db.read(_find_job, key):
                plan = await service.db.read(queue.load_plan, job_id)
                await ensure_stored(service, job_id, plan.split)


def _find_job(tx: Transaction, key: str) -> str | None:
    """Return the id of any job that uses a prepared file."""
    job_id: str | None = tx.scalar(
        sa.select(prepared_files.c.job_id).where(prepared_files.c.key == key).limit(1)
    )
    return job_id


async def rebuild_if_damaged(service: Service, job_id: str, file: StoredFile) -> None:
    """Try to rebuild a damaged input file that a job's worker has asked for.

    Resolving the stored spec again rebuilds the split and any built-in dataset, under the same
    keys. Any other file stays damaged, and its download is refused.
    """
    kind, owner, name, *_ = file.key.split("/")
    can_rebuild = kind == "datasets" and (owner in BUILTINS or name == "prepared")
    if can_rebuild and await service.files.find_damaged([file]):
        job = await service.db.read(records.find, job_id)
        with suppress(ConflictError, InvalidInputError):
            await resolve(service, *await parse_spec(service, job.spec))
