"""What users can do to an existing job: cancel, pause, resume and retry it."""

from typing import Any

import anyio
import sqlalchemy as sa

from fitd.errors import ConflictError
from fitd.notice import Notice
from fitd.protocol.files import StoredFile
from service import pretrained
from service.access import Caller
from service.context import Service
from service.db.database import Row, Transaction
from service.db.idempotency import IdempotencyKey
from service.db.tables import epochs, new_id
from service.jobs import queue, records, states, submission, webhooks
from service.jobs.records import JobView
from service.jobs.resolution.resolved import Resolved


def cancel(tx: Transaction, job_id: str, caller: Caller) -> JobView:
    """Cancel a job. Its lease ends at once, so a result that is still on its way is refused."""
    job = records.find_owned(tx, job_id, caller)
    if job.status != "cancelled":
        job = states.transition(tx, job, "cancelled")
    return records.to_view(tx, job)


def pause(tx: Transaction, job_id: str, caller: Caller) -> JobView:
    """Pause a job. A running job stays running until its worker has saved a checkpoint."""
    job = records.find_owned(tx, job_id, caller)
    if job.status == "running":
        job = queue.request_hand_back(tx, job, "pause")
    elif job.status != "paused":
        job = states.transition(tx, job, "paused")
    return records.to_view(tx, job)


def resume(tx: Transaction, job_id: str, caller: Caller) -> JobView:
    """Put a paused job back in the queue, or withdraw a pause that has not yet taken effect."""
    job = records.find_owned(tx, job_id, caller)
    if job.request == "pause":
        job = queue.request_hand_back(tx, job, None)
    elif job.status not in ("queued", "running"):
        job = states.transition(tx, job, "queued")
    return records.to_view(tx, job)


async def retry(service: Service, caller: Caller, key: str | None, job_id: str) -> JobView:
    """Create a new job that continues from the checkpoint of a failed or cancelled one."""
    idempotency = IdempotencyKey(caller.owner, key, f"retry {job_id}")
    if saved := await service.db.read(idempotency.find_response):
        return JobView.model_validate_json(saved)
    old = await service.db.read(records.find_owned, job_id, caller)
    if old.status not in ("failed", "cancelled"):
        raise ConflictError(f"The job is {old.status}. Only a failed or cancelled one is retried.")
    spec, retry_id = await service.compute(queue.load_spec, old), new_id("job")
    submission.check_priority(spec, caller)
    if spec.model.pretrained:
        pretrained.check_allowed(service, spec.model.pretrained)
    service.db.reserve.require_space()
    checkpoint = await anyio.to_thread.run_sync(_copy_saved, service, old.checkpoint, retry_id)
    best = {}
    # The retry repeats the epochs after its checkpoint, and saves their weights again.
    if checkpoint and old.best_weights and old.best_weights["epoch"] <= checkpoint["epoch"]:
        best = await anyio.to_thread.run_sync(_copy_saved, service, old.best_weights, retry_id)

    def create(tx: Transaction) -> JobView:
        if saved := idempotency.find_response(tx):
            return JobView.model_validate_json(saved)
        plan = queue.load_plan(tx, records.find(tx, job_id).id)
        warnings = [Notice.model_validate(warning) for warning in old.warnings]
        if old.checkpoint and not checkpoint:
            message = "The checkpoint was damaged, so training starts again from the seed."
            warnings.append(Notice(code="checkpoint_lost", message=message))
        resolved, submitted = (
            Resolved(spec, plan, warnings),
            records.read_submitted_spec(tx, job_id),
        )
        job = submission.enqueue(tx, retry_id, old.owner, resolved, service.limits, submitted)
        webhooks.attach(tx, retry_id, webhooks.find(tx, job_id))
        job = states.update(tx, job, best_weights=best or None)
        job = _copy_progress(tx, old, job, checkpoint)
        records.update_bytes(tx, job)
        view = records.to_view(tx, job)
        idempotency.save_response(tx, view.model_dump_json())
        return view

    return await service.db.write(create)


def _copy_saved(service: Service, saved: dict[str, Any] | None, retry_id: str) -> dict[str, Any]:
    """Give the retry its own copy of a checkpoint or of weights, so either job can be deleted.

    Return the value for its column, which is empty if there is no intact file.
    """
    if not saved:
        return {}
    file = StoredFile.model_validate(saved["file"])
    try:
        copy = service.files.copy(file, records.file_key(retry_id, file.sha256))
    except FileNotFoundError:
        return {}
    return {**saved, "file": copy.model_dump()} if copy.sha256 == file.sha256 else {}


def _copy_progress(tx: Transaction, old: Row, job: Row, checkpoint: dict[str, Any]) -> Row:
    """Give the retry the old job's epochs and progress up to the checkpoint."""
    finished = (epochs.c.job_id == old.id) & (epochs.c.epoch <= checkpoint.get("epoch", 0))
    rows = tx.all(sa.select(epochs.c.epoch, epochs.c.data).where(finished).order_by(epochs.c.epoch))
    values: dict[str, Any] = {"retry_of": old.id}
    if checkpoint:
        values |= {"checkpoint": checkpoint, "progress": {"epoch": checkpoint["epoch"]}}
        values |= {"device": old.device, "trained_seconds": old.trained_seconds}
    if rows:
        tx.run(epochs.insert(), [{"job_id": job.id, **row._asdict()} for row in rows])
        values["metrics"] = rows[-1].data["metrics"]
    return states.add_events(tx, job, [("epoch", row.data) for row in rows], **values)
