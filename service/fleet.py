"""The registry of workers. A worker is listed from its first claim, once it is able to train."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from fitd.errors import ForbiddenError
from fitd.protocol.training import Device
from fitd.spec.job import Accelerator
from service.db.database import Row, Transaction
from service.db.tables import jobs, workers

Status = Literal["idle", "busy", "lost"]

_KEEP_LOST_SECONDS = 3600

_JOB_ID = sa.select(jobs.c.id).where(jobs.c.status == "running", jobs.c.worker_id == workers.c.id)
_WITH_JOBS = sa.select(workers, _JOB_ID.limit(1).scalar_subquery().label("job"))
_HAS_ID = workers.c.id == sa.bindparam("worker")
_SELECT = sa.select(workers.c.owner, workers.c.alive_until).where(_HAS_ID)
_UPDATE = workers.update().where(_HAS_ID)


class WorkerView(BaseModel):
    """A worker and its hardware. `job` is the id of the job that it is running."""

    id: str
    status: Status
    accelerator: Accelerator
    kind: str
    replicas: int
    backend: str
    plugins: list[str]
    pretrained: bool = Field(False, description="Whether it has the extra `pretrained`.")
    job: str | None
    last_seen_at: datetime


def check_in(
    tx: Transaction, worker_id: str, owner: str | None, device: Device, seconds: float
) -> None:
    """Register a worker or update its device, and count it as alive for `seconds`."""
    check_owner(tx, worker_id, owner)
    values = {
        "device": device.model_dump(),
        "last_seen_at": tx.now,
        "alive_until": tx.now + seconds,
    }
    if not tx.run(_UPDATE, {"worker": worker_id, **values}).rowcount:
        tx.run(workers.insert().values(id=worker_id, owner=owner, **values))


def check_owner(tx: Transaction, worker_id: str, owner: str | None) -> None:
    """Raise ForbiddenError if the worker's id was registered with a token of another name."""
    worker = tx.first(_SELECT, {"worker": worker_id})
    if worker and worker.owner not in (None, owner):
        raise ForbiddenError(f"Worker {worker_id} belongs to another token.")


def mark_seen(tx: Transaction, worker_id: str, seconds: float) -> None:
    """Record a call from a worker, and count it as alive for `seconds`."""
    tx.run(_UPDATE, {"worker": worker_id, "last_seen_at": tx.now, "alive_until": tx.now + seconds})


def remove(tx: Transaction, worker_id: str) -> None:
    tx.run(workers.delete().where(workers.c.id == worker_id))


def remove_lost(tx: Transaction) -> None:
    """Remove the workers that have been lost for over an hour."""
    tx.run(workers.delete().where(workers.c.alive_until < tx.now - _KEEP_LOST_SECONDS))


def is_alive(tx: Transaction, worker_id: str) -> bool:
    worker = tx.first(_SELECT, {"worker": worker_id})
    return bool(worker and worker.alive_until > tx.now)


def list_alive(tx: Transaction) -> list[Row]:
    """Return the rows of the live workers. Each also has `job`, the id of the job that it runs."""
    return list(tx.all(_WITH_JOBS.where(workers.c.alive_until > tx.now)))


def has_software(worker: Row, plugin: str | None, pretrained: bool) -> bool:
    """Return whether a worker has the plugin and, if that is needed, the extra `pretrained`."""
    has_extra = worker.device.get("pretrained", False)  # An older version's row lacks the key.
    return plugin in (None, *worker.device["plugins"]) and (has_extra or not pretrained)


def describe_software(plugin: str | None, pretrained: bool) -> str:
    """Name what `has_software` looks for. It is empty if any worker will do."""
    names = [plugin and f"the plugin {plugin}", "the extra pretrained" if pretrained else None]
    return " and ".join(filter(None, names))


def list_workers(tx: Transaction) -> list[WorkerView]:
    def status(worker: Row) -> str:
        return "lost" if worker.alive_until <= tx.now else "busy" if worker.job else "idle"

    return [
        WorkerView.model_validate({**worker._asdict(), **worker.device, "status": status(worker)})
        for worker in tx.all(_WITH_JOBS.order_by(workers.c.number.desc()))
    ]
