"""Submitting a job: from the body of `POST /v1/jobs` to a row in the queue.

`submit` has `resolution` check the spec against its data and fill in the defaults, and then calls
`enqueue`. A worker later takes the job through `queue.claim`.
"""

from collections.abc import Mapping
from typing import Any

from fitd.errors import BusyError, ConflictError, ForbiddenError
from fitd.spec.job import JobSpec
from service.access import Caller
from service.context import Service
from service.db.database import Row, Transaction
from service.db.idempotency import IdempotencyKey
from service.db.tables import datasets, job_datasets, jobs, new_id, plans, submitted_specs, weights
from service.jobs import labels, queue, records, splits, states, webhooks
from service.jobs.records import JobView
from service.jobs.resolution.resolved import Resolved
from service.jobs.resolution.resolver import parse_spec, resolve
from service.limits import Limits
from service.weights.records import is_weights_id


async def submit(service: Service, caller: Caller, key: str | None, document: Any) -> JobView:
    """Create a job from the JSON of a spec. `key` is the request's `Idempotency-Key`, if any."""
    idempotency = IdempotencyKey.for_document(caller.owner, key, document)
    return await submit_once(service, caller, idempotency, document)


async def submit_once(
    service: Service, caller: Caller, idempotency: IdempotencyKey, document: Any
) -> JobView:
    """Create a job from the JSON of a spec, unless one has been created under this key."""
    # Look the key up before resolving too, since the dataset may have been deleted meanwhile.
    if idempotency.key and (saved := await service.db.read(idempotency.find_response)):
        return JobView.model_validate_json(saved)
    service.db.reserve.require_space()
    resolved = await parse_and_resolve(service, caller, document)

    def create(tx: Transaction) -> JobView:
        if saved := idempotency.find_response(tx):
            return JobView.model_validate_json(saved)
        job = enqueue(tx, new_id("job"), caller.owner, resolved, service.limits, document)
        view = records.to_view(tx, job)
        idempotency.save_response(tx, view.model_dump_json())
        return view

    job = await service.db.write(create)
    await splits.ensure_stored(service, job.id, resolved.plan.split)
    return job


async def parse_and_resolve(
    service: Service, caller: Caller, document: Any, *, dry_run: bool = False
) -> Resolved:
    """Parse a spec, check that the caller may submit it, and resolve it against its data.

    The split and the fitted preprocessing are stored, unless this is a `dry_run`.
    """
    spec, parent = await parse_spec(service, document)
    check_priority(spec, caller)
    service.settings.webhook_hosts.check(spec.webhook)
    return await resolve(service, spec, parent, store=not dry_run)


def check_priority(spec: JobSpec, caller: Caller) -> None:
    if spec.priority > 0 and caller.role != "admin":
        raise ForbiddenError("A priority above 0 needs an admin's token.", pointer="/priority")


def enqueue(
    tx: Transaction,
    job_id: str,
    owner: str | None,
    resolved: Resolved,
    limits: Limits,
    submitted: Mapping[str, Any] | None = None,
) -> Row:
    """Insert a queued job with its data plan, metadata and webhook, and return its row.

    `submitted` is the spec before it was resolved. When the transaction commits, a waiting worker
    is woken.
    """
    spec, plan, warnings, _ = resolved
    if tx.count(jobs, jobs.c.status == "queued") >= limits.queued_jobs:
        raise BusyError(
            f"The queue is full, at {limits.queued_jobs} jobs. Submit again once some have run, "
            "or raise FITD_MAX_QUEUED_JOBS.",
            code="queue_full",
        )
    # The spec was resolved outside this transaction, so what it names may have been deleted since.
    dataset_ids = spec.data.datasets
    if tx.count(datasets, datasets.c.id.in_(dataset_ids)) < len(dataset_ids):
        raise ConflictError("The job's dataset has been deleted. Upload it again, and resubmit.")
    source = weights if is_weights_id(spec.init_from) else jobs
    if spec.init_from and not tx.count(source, source.c.id == spec.init_from):
        raise ConflictError(f"The job starts from {spec.init_from}, which has been deleted.")

    notices = [warning.model_dump(mode="json") for warning in warnings]
    values = {
        "id": job_id,
        "name": spec.name,
        "owner": owner,
        "spec": spec.model_dump(mode="json"),
        "status": "queued",
        "init_from": spec.init_from,
        "accelerator": spec.accelerator,
        "plugin": spec.model.plugin,
        "grouped_convolution": spec.model.has_grouped_convolution,
        "pretrained": spec.model.pretrained is not None,
        "chat": plan.chat_model is not None,
        "priority": spec.priority,
        "turn": queue.next_turn(tx, owner, spec.priority),
        "warnings": notices,
        "created_at": tx.now,
    }
    job = tx.run(jobs.insert().returning(jobs), values).one()
    tx.run(plans.insert(), {"job_id": job_id, "plan": plan.model_dump_json()})
    tx.run(job_datasets.insert(), [{"job_id": job_id, "dataset_id": id_} for id_ in dataset_ids])
    if submitted is not None:
        shown = {field: value for field, value in submitted.items() if field != "webhook"}
        tx.run(submitted_specs.insert(), {"job_id": job_id, "spec": shown})
    labels.index(tx, job)
    splits.attach(tx, job_id, resolved)
    webhooks.attach(tx, job_id, spec.webhook)
    job = states.publish_created(tx, job)
    events = [("warning", notice) for notice in notices]
    return states.add_events(tx, job, events) if events else job
