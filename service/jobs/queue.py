"""The queue: which job a worker gets when it claims one, and which running job must yield.

Jobs are served by priority, then by turn, then by age. Turns make owners alternate. A job's turn
is fixed when it is submitted: it is one after the turn of its owner's last queued or running job,
and never before the turn that is being served. The whole order is therefore one index.

`leases` handles a job once it has been claimed.
"""

import functools
from typing import Literal, NamedTuple, Self

import sqlalchemy as sa
from pydantic import BaseModel

from fitd.protocol.files import StoredFile
from fitd.protocol.plan import DataPlan
from fitd.protocol.training import Claim, ClaimRequest, Device
from fitd.spec.job import ResolvedSpec
from service import fleet
from service.db.database import Row, Transaction
from service.db.tables import jobs, plans, turns
from service.jobs import states, stored
from service.settings import Settings

_IS_QUEUED, _IS_RUNNING = jobs.c.status == "queued", jobs.c.status == "running"
_QUEUE = (
    sa.select(jobs).where(_IS_QUEUED).order_by(jobs.c.priority.desc(), jobs.c.turn, jobs.c.number)
)

# A claim's statements are built once, since building one costs more than running it.
_LOCK_BY_LEASE = sa.select(jobs).where(jobs.c.lease == sa.bindparam("lease")).with_for_update()
_SELECT_PLAN = sa.select(plans.c.plan).where(plans.c.job_id == sa.bindparam("job"))
_ADVANCE_TURN = (
    turns.update()
    .where(turns.c.priority == sa.bindparam("level"), turns.c.turn < sa.bindparam("now_serving"))
    .values(turn=sa.bindparam("now_serving"))
)


class Ability(NamedTuple):
    """All that decides which jobs a worker can run."""

    accelerator: str
    plugins: frozenset[str]
    pretrained: bool
    grouped_convolutions: bool

    @classmethod
    def of(cls, device: Device) -> Self:
        grouped = _supports_grouped_convolutions(device.accelerator, device.backend)
        return cls(device.accelerator, frozenset(device.plugins), device.pretrained, grouped)


def next_turn(tx: Transaction, owner: str | None, priority: int) -> int:
    """Return the turn of a job that is being submitted."""
    serving = tx.scalar(sa.select(turns.c.turn).where(turns.c.priority == priority))
    if serving is None:  # A claim cannot insert this row, since two claims might both try.
        tx.run(turns.insert().values(priority=priority, turn=(serving := 0)))
    owners_jobs = (jobs.c.owner == owner) & (jobs.c.priority == priority)
    last_turns = (
        tx.scalar(sa.select(sa.func.max(jobs.c.turn)).where(has_status, owners_jobs))
        for has_status in (_IS_QUEUED, _IS_RUNNING)
    )
    return int(max([serving, *(turn + 1 for turn in last_turns if turn is not None)]))


def claim(
    tx: Transaction, worker_id: str, request: ClaimRequest, settings: Settings
) -> Claim | None:
    """Give a worker the lease on the next job that it can run, and all that it needs to train.

    The worker chooses the lease token, so a repeated request gets the job that it got before.
    Return None if there is no job for this worker.
    """
    job = tx.first(_LOCK_BY_LEASE, {"lease": request.lease})
    expires_at = tx.now + settings.lease_seconds
    job = job or tx.first(_next_job_query(Ability.of(request.device)))
    if job is None:
        return None
    try:
        spec, plan = load_spec(job), load_plan(tx, job.id)
    except stored.UnreadableJobError as error:
        states.transition(tx, job, "failed", error=error.failure.model_dump())
        tx.topics.add(states.QUEUE_TOPIC)  # This makes a worker's long poll try the next job.
        return None
    if job.status == "running":
        states.update(tx, job, lease_expires_at=expires_at)
    else:
        job = _start_attempt(tx, job, spec, worker_id, request, expires_at)
    return Claim(
        job=job.id,
        lease=request.lease,
        lease_seconds=settings.lease_seconds,
        attempt=job.attempt,
        spec=spec,
        data=plan,
        batch_size=job.device["batch_size"],
        precision=job.device["precision"],
        checkpoint=job.checkpoint and StoredFile.model_validate(job.checkpoint["file"]),
        trained_seconds=job.trained_seconds,
    )


@functools.lru_cache(64)
def _next_job_query(worker: Ability) -> sa.Executable:
    """Return the query that locks the first queued job for a worker. It is `_can_run` in SQL."""
    accelerators = [jobs.c.accelerator == kind for kind in ("any", worker.accelerator)]
    plugins = [jobs.c.plugin == plugin for plugin in (None, *worker.plugins)]
    query = _QUEUE.where(sa.or_(*accelerators), sa.or_(*plugins)).limit(1)
    if not worker.grouped_convolutions:
        query = query.where(~jobs.c.grouped_convolution)
    if not worker.pretrained:
        query = query.where(~jobs.c.pretrained)
    return query.with_for_update(skip_locked=True)


def _start_attempt(
    tx: Transaction,
    job: Row,
    spec: ResolvedSpec,
    worker_id: str,
    request: ClaimRequest,
    expires_at: float,
) -> Row:
    # `device` also stores the batch size and precision, which only the first claim chooses.
    chosen = job.device or _choose_batch_size_and_precision(spec, request.device)
    hardware = request.device.model_dump(exclude={"bfloat16", "plugins", "pretrained"})
    job = states.transition(
        tx,
        job,
        "running",
        lease=request.lease,
        lease_expires_at=expires_at,
        worker_id=worker_id,
        reports=0,
        attempt=job.lost_attempts + 1,
        trained_before_claim=job.trained_seconds,
        device={**chosen, **hardware, "worker": worker_id},
        started_at=job.started_at or tx.now,
    )
    # This comes last, since other claims must wait for this row until the commit.
    tx.run(_ADVANCE_TURN, {"level": job.priority, "now_serving": job.turn})
    return job


def _choose_batch_size_and_precision(spec: ResolvedSpec, device: Device) -> dict[str, object]:
    """Choose both for a job's first worker. They never change, so a resumed job trains alike."""
    automatic = "mixed_bfloat16" if device.bfloat16 else "float32"
    return {
        "batch_size": spec.batch_size or (spec.batch_size_per_replica or 1) * device.replicas,
        "precision": automatic if spec.precision == "auto" else spec.precision,
    }


def load_spec(job: Row) -> ResolvedSpec:
    """Return a job's stored spec, or raise UnreadableJobError."""
    with stored.validating(job.id):
        return ResolvedSpec.model_validate(job.spec)


def load_plan(tx: Transaction, job_id: str) -> DataPlan:
    """Return a job's stored data plan, or raise UnreadableJobError."""
    with stored.validating(job_id):
        return DataPlan.model_validate_json(plan_json(tx, job_id))


def plan_json(tx: Transaction, job_id: str) -> str:
    text: str = tx.scalar(_SELECT_PLAN, {"job": job_id})
    return text


class QueuePlace(BaseModel):
    """A queued job's position, counted from 1, and the reason why it is waiting."""

    position: int
    reason: str


def find_place(tx: Transaction, job: Row) -> QueuePlace:
    """Return a queued job's position among the jobs that compete for the same workers."""
    is_earlier = sa.tuple_(jobs.c.turn, jobs.c.number) < (job.turn, job.number)
    competes = [_IS_QUEUED]
    workers = fleet.list_alive(tx)
    capable = [worker for worker in workers if _can_run(worker, job)]
    if kinds := {worker.device["accelerator"] for worker in capable}:
        competes.append(jobs.c.accelerator.in_(["any", *kinds]))
    ahead = tx.count(jobs, *competes, jobs.c.priority > job.priority)
    ahead += tx.count(jobs, *competes, jobs.c.priority == job.priority, is_earlier)

    # A job that only lacks a GPU, or any worker at all, should not blame the extra.
    lacks_extra = job.pretrained and any(
        job.accelerator in ("any", w.device["accelerator"]) for w in workers
    )
    if not capable and any(_has_accelerator_and_software(worker, job) for worker in workers):
        reason = "it has grouped convolutions, which on a TPU need a worker with --backend jax"
    elif not capable and (software := fleet.describe_software(job.plugin, lacks_extra)):
        hardware = "" if job.accelerator == "any" else f"a {job.accelerator.upper()} and "
        reason = f"no worker has {hardware}{software}"
    elif not capable and job.accelerator != "any":
        reason = f"no worker has a {job.accelerator.upper()}"
    elif not capable:
        reason = "no worker is running"
    elif ahead:
        reason = f"{ahead} job{'s' * (ahead > 1)} ahead"
    elif all(worker.job for worker in capable):
        reason = "every worker is busy"
    else:
        reason = "a worker is about to take it"
    return QueuePlace(position=ahead + 1, reason=reason)


def preempt(tx: Transaction, settings: Settings) -> None:
    """Ask running jobs to yield their workers to queued jobs of a higher priority.

    Each queued job frees at most one worker, and none if one is already idle or about to be.
    """
    lowest = tx.scalar(sa.select(sa.func.min(jobs.c.priority)).where(_IS_RUNNING))
    if lowest is None or not tx.first(_QUEUE.where(jobs.c.priority > lowest).limit(1)):
        return
    running = {job.id: job for job in tx.all(sa.select(jobs).where(_IS_RUNNING))}
    workers = fleet.list_alive(tx)
    kinds = {"any", *(worker.device["accelerator"] for worker in workers)}
    candidates = _QUEUE.where(jobs.c.priority > lowest, jobs.c.accelerator.in_(kinds))
    for queued in tx.all(candidates.limit(10 * len(workers))):
        capable = [worker for worker in workers if _can_run(worker, queued)]
        soon_idle = [w for w in capable if not w.job or running[w.job].request]
        victims = [w for w in capable if w.job and _must_yield(running[w.job], queued, settings)]
        if soon_idle:
            workers.remove(soon_idle[0])
        elif victims:
            victim = min(victims, key=lambda w: (running[w.job].priority, -running[w.job].number))
            workers.remove(victim)
            request_hand_back(tx, running[victim.job], "yield")


def request_hand_back(tx: Transaction, job: Row, reason: Literal["pause", "yield"] | None) -> Row:
    """Ask a running job's worker to save a checkpoint and stop. None withdraws the request."""
    tx.topics.add(states.state_topic(job.id))
    return states.update(tx, job, request=reason)


def _must_yield(job: Row, queued: Row, settings: Settings) -> bool:
    seconds = job.trained_seconds - job.trained_before_claim
    return bool(job.priority < queued.priority and seconds >= settings.preempt_after_seconds)


def _can_run(worker: Row, job: Row) -> bool:
    grouped = _supports_grouped_convolutions(worker.device["accelerator"], worker.device["backend"])
    return _has_accelerator_and_software(worker, job) and (grouped or not job.grouped_convolution)


def _has_accelerator_and_software(worker: Row, job: Row) -> bool:
    has_software = fleet.has_software(worker, job.plugin, job.pretrained)
    return has_software and job.accelerator in ("any", worker.device["accelerator"])


def _supports_grouped_convolutions(accelerator: str, backend: str) -> bool:
    """Return False for TensorFlow's `TPUStrategy`, the only place where they fail."""
    return (accelerator, backend) != ("tpu", "tensorflow")
