"""A job's states, and `transition`, the only function that changes them.

    paused ◀───────────┐
     ▲  │              │
     │  ▼              │
    queued ◀───────▶ running ──▶ succeeded, failed

A queued, running or paused job can also be cancelled. A queued job fails if its stored spec
cannot be read.
"""

import json
import logging
from collections.abc import Sequence
from typing import Any, Literal

import sqlalchemy as sa
from prometheus_client import Counter, Histogram

from fitd.errors import ConflictError
from service.db import tables
from service.db.database import Row, Transaction
from service.db.tables import jobs
from service.jobs import webhooks

log = logging.getLogger(__name__)

Status = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
Event = tuple[str, Any]
"""The type and the data of an entry in a job's event stream."""

TRANSITIONS: dict[Status, set[Status]] = {
    "queued": {"running", "paused", "failed", "cancelled"},
    "running": {"queued", "paused", "succeeded", "failed", "cancelled"},
    "paused": {"queued", "cancelled"},
}
ACTIVE = list(TRANSITIONS)
"""The states of a job that has not ended."""

QUEUE_TOPIC = "queue"
"""Notified when a job enters the queue, which wakes one waiting worker of each kind."""

_UPDATE_JOB = jobs.update().where(jobs.c.id == sa.bindparam("job")).returning(jobs)
_INSERT_EVENTS = tables.events.insert()

_JOBS_ENDED = Counter("fitd_jobs_ended", "Jobs that ended.", ["status"])
_WAIT_SECONDS = Histogram(
    "fitd_job_wait_seconds",
    "Time from a job's submission to its first start.",
    ["accelerator"],
    buckets=(0.1, 1, 10, 60, 300, 1800, 2 * 3600, 12 * 3600),
)
# Start every series at zero, since Prometheus sees no increase in a series' first value.
for _status in ("succeeded", "failed", "cancelled"):
    _JOBS_ENDED.labels(_status)
for _accelerator in ("any", "cpu", "gpu", "tpu"):
    _WAIT_SECONDS.labels(_accelerator)


def transition(tx: Transaction, job: Row, status: Status, **values: Any) -> Row:
    """Change a job's status and any other columns in `values`, and return its new row.

    The status event, and the webhook's message if the job has ended, are written in the same
    transaction. Leaving `running` ends the lease.
    """
    if status not in TRANSITIONS.get(job.status, ()):
        raise ConflictError(
            f"The job is {job.status}, and that is final. Submit its spec again, or retry it.",
            code="ended",
        )
    if status != "running":
        values |= {"lease": None, "lease_expires_at": None, "request": None}
    if status not in ACTIVE:
        values["finished_at"] = tx.now
    if job.started_at is not None:
        values["progress"] = _count_paused_time(job, status, tx.now)
    previous, job = job, update(tx, job, status=status, events=job.events + 1, **values)
    if status not in ACTIVE:
        webhooks.enqueue_message(tx, job)
        if job.sweep:
            tx.topics.add(trial_ended_topic(job.sweep))
    return _publish_status(tx, previous, job)


def publish_created(tx: Transaction, job: Row) -> Row:
    """Write a new job's first status event, and wake a worker that is waiting for one."""
    return _publish_status(tx, None, update(tx, job, events=job.events + 1))


def add_events(tx: Transaction, job: Row, events: Sequence[Event], **values: Any) -> Row:
    """Append events to a job's stream, update the columns in `values`, and return its new row."""
    _insert_events(tx, job.id, job.events + 1, events)
    return update(tx, job, events=job.events + len(events), **values)


def update(tx: Transaction, job: Row, **values: Any) -> Row:
    """Update a job's columns, and return its new row. Only `transition` may pass a status.

    Every update notifies the topics that are the ids of the job and of its sweep.
    """
    tx.topics |= {job.id, job.sweep} - {None}
    return tx.run(_UPDATE_JOB, {"job": job.id, **values}).one()


def state_topic(job_or_sweep_id: str) -> str:
    """Return the topic for a change of status, or a request that the job be handed back."""
    return f"{job_or_sweep_id}/state"


def trial_ended_topic(sweep_id: str) -> str:
    """Return the topic for the end of any of a sweep's trials."""
    return f"{sweep_id}/ending"


def _count_paused_time(job: Row, status: Status, now: float) -> dict[str, Any]:
    """Return a started job's `progress`, with the time that it has spent paused or requeued."""
    progress = dict(job.progress or {})
    if (since := progress.pop("paused_at", None)) is not None:
        progress["paused_seconds"] = progress.get("paused_seconds", 0) + now - since
    if status in ("queued", "paused"):
        progress["paused_at"] = now
    return progress


def _publish_status(tx: Transaction, previous: Row | None, job: Row) -> Row:
    tx.after_commit.append(lambda: _log_transition(previous, job))
    tx.topics |= {state_topic(job.id), *([QUEUE_TOPIC] if job.status == "queued" else [])}
    data = {"status": job.status, "done": job.status not in ACTIVE, "attempt": job.attempt}
    _insert_events(tx, job.id, job.events, [("status", {**data, "error": job.error})])
    return job


def _insert_events(tx: Transaction, job_id: str, start: int, events: Sequence[Event]) -> None:
    shared = {"job_id": job_id, "created_at": tx.now}
    rows = [
        {**shared, "number": number, "type": kind, "data": json.dumps(data)}
        for number, (kind, data) in enumerate(events, start)
    ]
    if rows:
        tx.run(_INSERT_EVENTS, rows)


def _log_transition(previous: Row | None, job: Row) -> None:
    """Record a committed transition in the service's log and its Prometheus metrics."""
    extra = {
        "action": f"job.{job.status}",
        "job": job.id,
        "was": previous.status if previous else None,
        "attempt": job.attempt,
        "owner": job.owner,
        "worker": job.worker_id if job.lease or (previous and previous.lease) else None,
        "error": job.error and job.error["code"],
    }
    log.info("%s is %s", job.id, job.status, extra=extra)
    if job.finished_at is not None:
        _JOBS_ENDED.labels(job.status).inc()
    elif previous and previous.started_at is None and job.started_at is not None:
        _WAIT_SECONDS.labels(job.accelerator).observe(job.started_at - job.created_at)
