"""What the service does unasked: expiring leases, preempting, and tidying up."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable

import anyio
import sqlalchemy as sa

from service import fleet
from service.context import Service
from service.datasets import intake
from service.datasets.records import list_builtins
from service.jobs import inferences, leases, queue, records
from service.settings import Settings
from service.storage import replays, tables
from service.storage.database import Transaction
from service.sweeps import conductor
from service.webhooks import courier

log = logging.getLogger(__name__)

_TIDY_SECONDS = 3600
_CLOCK_GRAIN_SECONDS = 2
_IN_FLIGHT_SECONDS = 3600
"""A file is stored before its row is written, so a young one without a row is not an orphan."""


async def start(service: Service) -> list[asyncio.Task[None]]:
    await service.db.write(list_builtins)
    await service.db.write(inferences.forget_all)
    await intake.resume(service)
    await conductor.resume(service)
    settings = service.settings
    tick = min(settings.lease_seconds / 4, 0.5)
    outage = max(3 * tick, settings.lease_seconds / 3)
    last_look = fair_from = -math.inf

    async def watch_the_queue() -> None:
        nonlocal last_look, fair_from
        now = time.time()
        # While the service was down, frozen or unable to write, no worker could renew its lease.
        # They all get a full one to come back in.
        if now - last_look > outage:
            fair_from = now + settings.lease_seconds
        await service.db.write(queue.preempt, settings)
        if now > fair_from:
            await service.db.write(_expire_unless_late, settings, now + outage)
        last_look = now

    async def tidy() -> None:
        await service.db.write(replays.forget_old)
        await service.db.write(fleet.forget_the_lost)
        await anyio.to_thread.run_sync(remove_orphans, service, time.time() - _IN_FLIGHT_SECONDS)

    # No request is in flight yet, so an older file without a row was left by a crash.
    started = time.time() - _CLOCK_GRAIN_SECONDS
    return [
        asyncio.create_task(anyio.to_thread.run_sync(remove_orphans, service, started)),
        asyncio.create_task(_every(tick, watch_the_queue)),
        asyncio.create_task(_every(tick, lambda: courier.deliver(service))),
        asyncio.create_task(_every(_TIDY_SECONDS, tidy)),
    ]


def _expire_unless_late(tx: Transaction, settings: Settings, latest: float) -> None:
    if tx.now < latest:
        leases.expire(tx, settings)


def remove_orphans(service: Service, before: float) -> None:
    """Removes files from before then that no row names. A running job's are all spared."""
    files = service.files
    for table in (tables.datasets, tables.jobs, tables.inferences):
        stored = files.names(table.name, before=before)
        with service.db.reading() as tx:
            known = {row.id for row in tx.run(sa.select(table.c.id))}
        for orphan in set(stored) - known:
            files.remove(f"{table.name}/{orphan}")

    columns = tables.jobs.c
    for job_id in files.names("jobs"):
        stored = files.names(f"jobs/{job_id}", before=before)
        query = sa.select(columns.status, columns.artifacts, columns.checkpoint)
        with service.db.reading() as tx:
            job = tx.first(query.where(columns.id == job_id))
        if job and job.status != "running":
            for spent in set(stored) - {file.sha256 for file in records.stored_files(job)}:
                files.remove(leases.key_for(job_id, spent))


async def _every(seconds: float, duty: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await duty()
        except Exception:
            log.exception("A duty failed, and will be tried again", extra={"action": "error"})
