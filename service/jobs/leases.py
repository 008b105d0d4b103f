"""What happens to a running job: its worker's heartbeats and reports, and the end of its lease.

Leases are fenced. Every heartbeat, report and file transfer passes `require_lease`, so a worker
that has lost its lease can no longer change the job. Each is also safe to repeat, since its
response may be lost after the commit.
"""

import functools
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from fitd.errors import ConflictError, InvalidInputError
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import DataPlan
from fitd.protocol.training import (
    BestWeights,
    Checkpointed,
    Directive,
    Ending,
    Epoch,
    Failed,
    Failure,
    Log,
    Message,
    Progress,
    Report,
    Succeeded,
    Warned,
)
from service import fleet
from service.db.database import Row, Transaction
from service.db.tables import epochs, jobs, logs
from service.errors import lease_lost
from service.jobs import listing, queue, records, states
from service.settings import Settings

_IS_LEASED = (jobs.c.id == sa.bindparam("job")) & (jobs.c.lease == sa.bindparam("token"))
_SELECT_LEASED = sa.select(jobs).where(_IS_LEASED)
_LOCK_LEASED = _SELECT_LEASED.with_for_update()
_UPDATE_LEASED = jobs.update().where(_IS_LEASED)
_DELETE_LATER_EPOCHS = epochs.delete().where(
    epochs.c.job_id == sa.bindparam("job"), epochs.c.epoch > sa.bindparam("after")
)


def require_lease(tx: Transaction, job_id: str, lease: str, *, lock: bool = False) -> Row:
    """Return the job's row, or raise a `lease_lost` error unless `lease` is its current lease."""
    if job := tx.first(_LOCK_LEASED if lock else _SELECT_LEASED, {"job": job_id, "token": lease}):
        return job
    raise lease_lost()


def renew(tx: Transaction, job_id: str, lease: str, settings: Settings) -> None:
    """Extend the lease, and record that its worker is alive."""
    fleet.mark_seen(tx, require_lease(tx, job_id, lease).worker_id, settings.lease_seconds)
    expires_at = tx.now + settings.lease_seconds
    tx.run(_UPDATE_LEASED, {"job": job_id, "token": lease, "lease_expires_at": expires_at})


def get_directive(tx: Transaction, job_id: str, lease: str) -> Directive:
    """Return whether the worker should go on training, or hand the job back."""
    return "hand_back" if require_lease(tx, job_id, lease).request else "continue"


def readable_files(tx: Transaction, job_id: str, lease: str) -> dict[str, StoredFile]:
    """Return the files that the worker may download, by hash: the inputs and the checkpoint."""
    checkpoint = records.checkpoint_file(require_lease(tx, job_id, lease))
    inputs = _input_files(queue.plan_json(tx, job_id))
    return inputs | ({checkpoint.sha256: checkpoint} if checkpoint else {})


@functools.lru_cache(8)
def _input_files(plan_json: str) -> dict[str, StoredFile]:
    """A plan may list thousands of shards, which are downloaded one by one."""
    plan = DataPlan.model_validate_json(plan_json)
    return {file.sha256: file for file in [*plan.pretrained_files(), *plan.files()]}


@dataclass
class _Changes:
    """The changes that one report makes, collected so that few statements write them."""

    values: dict[str, Any]
    events: list[states.Event] = field(default_factory=list)
    log_lines: list[str] = field(default_factory=list)


def apply_report(
    tx: Transaction, job_id: str, lease: str, report: Report, settings: Settings
) -> list[str]:
    """Apply a worker's report, and return the keys of the files that it made obsolete.

    A report is a numbered batch of messages, the last of which may end the attempt. A report
    whose number has been applied before is ignored. Repeating the report that ended the attempt
    raises `lease_lost`, since the lease ended with it.
    """
    job = require_lease(tx, job_id, lease, lock=True)
    if report.number <= job.reports:
        return []
    changes = _Changes({"reports": report.number, "warnings": list(job.warnings)})
    saved_keys = [file.key for file in records.stored_files(job)]
    for message in report.messages:
        _check_epoch(message)
        _apply_message(job, message, changes)
        if isinstance(message, Checkpointed | BestWeights):
            saved_keys.append(message.file.key)

    # An attempt that resumed from a checkpoint repeats epochs, and its rows replace the old ones.
    if rows := {data["epoch"]: data for kind, data in changes.events if kind == "epoch"}:
        tx.run(epochs.delete().where(epochs.c.job_id == job.id, epochs.c.epoch.in_(rows)))
        tx.run(epochs.insert(), [{"job_id": job.id, "epoch": n, "data": rows[n]} for n in rows])
    if changes.log_lines:
        tx.run(logs.insert().values(job_id=job.id, text="".join(changes.log_lines)))
    job = states.add_events(tx, job, changes.events, **changes.values)
    if report.messages and isinstance(ending := report.messages[-1], Ending):
        job = _end_attempt(tx, job, ending, settings)
    records.update_bytes(tx, job)
    current_keys = {file.key for file in records.stored_files(job)}
    return [key for key in saved_keys if key not in current_keys]


def _apply_message(job: Row, message: Message, changes: _Changes) -> None:
    """Add the effect of one message to `changes`."""
    values = changes.values
    match message:
        case Epoch():
            row = {"attempt": job.attempt, **message.model_dump(exclude={"kind"})}
            changes.events.append(("epoch", row))
            values["metrics"] = message.metrics
        case Progress():
            position = message.model_dump(exclude={"kind", "trained_seconds"})
            values["progress"] = (job.progress or {}) | position
            values["trained_seconds"] = message.trained_seconds
        case Log():
            changes.log_lines.append(message.text)
        case Warned():
            if (notice := message.notice.model_dump(mode="json")) not in values["warnings"]:
                values["warnings"].append(notice)
                changes.events.append(("warning", notice))
        case Checkpointed():
            _check_file_key(job, message.file)
            values["checkpoint"] = message.model_dump(exclude={"kind"})
        case BestWeights():
            _check_file_key(job, message.file)
            values["best_weights"] = message.model_dump(exclude={"kind"})


def _end_attempt(tx: Transaction, job: Row, ending: Ending, settings: Settings) -> Row:
    """Move the job on from `running`. On success, its artifacts become available for download."""
    match ending:
        case Succeeded(result=result):
            for file in records.files_behind(ending.artifacts.values()):
                _check_file_key(job, file)
            # An earlier attempt may have gone further than the one that finished.
            tx.run(_DELETE_LATER_EPOCHS, {"job": job.id, "after": ending.epochs})
            result.timing = {"queue": round(job.started_at - job.created_at, 4), **result.timing}
            outcome = ending.model_dump(include={"result", "artifacts"})
            listing.record_scores(tx, job, result)
            outcome |= {"checkpoint": None, "best_weights": None}
            return states.transition(tx, job, "succeeded", **outcome)
        case Failed(retry=True):
            return _retry_or_fail(tx, job, ending.failure, settings)
        case Failed():
            return states.transition(tx, job, "failed", error=ending.failure.model_dump())
        case _:
            return _release(tx, job)


def expire(tx: Transaction, settings: Settings) -> None:
    """End the attempts whose workers have not renewed their leases in time."""
    overdue = sa.select(jobs).where(jobs.c.status == "running", jobs.c.lease_expires_at < tx.now)
    for job in tx.all(overdue):
        failure = Failure(
            code="worker_lost",
            message=f"Worker {job.worker_id} was silent for {settings.lease_seconds:g} s.",
            hint="Find out why the worker died or lost its network. Retrying the job continues "
            "from its checkpoint.",
        )
        _retry_or_fail(tx, job, failure, settings)


def sign_off(tx: Transaction, worker_id: str, owner: str | None) -> None:
    """Remove a worker that is stopping, and release any job that it still holds."""
    fleet.check_owner(tx, worker_id, owner)
    fleet.remove(tx, worker_id)
    leased = sa.select(jobs).where(jobs.c.status == "running", jobs.c.worker_id == worker_id)
    for job in tx.all(leased):
        _release(tx, job)


def _retry_or_fail(tx: Transaction, job: Row, failure: Failure, settings: Settings) -> Row:
    """Count the attempt as lost. Release the job for another, or fail it if this was the last."""
    records.append_log(tx, job.id, f"Attempt {job.attempt} was lost. {failure.message}")
    if job.attempt < settings.max_attempts:
        return _release(tx, job, lost_attempts=job.attempt)
    message = f"{failure.message} That was attempt {job.attempt} of {settings.max_attempts}."
    return states.transition(tx, job, "failed", error={**failure.model_dump(), "message": message})


def _release(tx: Transaction, job: Row, **values: Any) -> Row:
    """Put the job back in the queue, or pause it if a user has asked for that."""
    return states.transition(tx, job, "paused" if job.request == "pause" else "queued", **values)


def _check_epoch(message: Message) -> None:
    """Refuse an epoch that does not fit the database's 32-bit integers."""
    epoch = getattr(message, "epochs", getattr(message, "epoch", 0))
    if not 0 <= epoch < 2**31:
        raise InvalidInputError(f"The report's `{message.kind}` message has an impossible epoch.")


def _check_file_key(job: Row, file: StoredFile) -> None:
    if file.key != records.file_key(job.id, file.sha256):
        raise ConflictError(f"{file.key} was not uploaded for this job.")
