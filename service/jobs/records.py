"""Jobs as the API shows them, and their epochs, events, logs and files."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field, TypeAdapter

from fitd.errors import ConflictError, NotFoundError, suggest
from fitd.notice import Notice
from fitd.protocol.files import Artifact, StoredFile, extents_of
from fitd.protocol.training import Failure, Log, Result, Scores
from fitd.spec.job import Accelerator, Precision
from service.access import Caller
from service.db.database import Row, Transaction
from service.db.pages import Page
from service.db.tables import epochs, events, jobs, logs, submitted_specs
from service.jobs import stored
from service.jobs.queue import QueuePlace, find_place
from service.jobs.states import ACTIVE, Status

_SELECT_JOB = sa.select(jobs).where(jobs.c.id == sa.bindparam("id"))
_SELECT_SUBMITTED = sa.select(submitted_specs.c.spec).where(
    submitted_specs.c.job_id == sa.bindparam("id")
)
_ARTIFACTS = TypeAdapter(dict[str, Artifact])

WEIGHTS_FILE = "model.weights.h5"


class ProgressView(BaseModel):
    """How far a job has trained."""

    epoch: int = Field(0, description="The number of finished epochs.")
    epochs: int
    step: int = Field(0, description="The number of finished steps in the current epoch.")
    steps: int | None = None
    eta_seconds: float | None = None


class DeviceView(BaseModel):
    """The hardware of a job's latest attempt, and the batch size and precision that it uses."""

    accelerator: Accelerator
    kind: str
    replicas: int
    backend: str
    worker: str
    batch_size: int
    precision: Precision


class JobView(BaseModel):
    """A training job."""

    id: str
    name: str | None
    metadata: dict[str, str]
    status: Status
    done: bool
    attempt: int
    owner: str | None
    retry_of: str | None
    sweep: str | None = None
    spec: dict[str, Any] = Field(description="The spec, with every default filled in.")
    submitted_spec: dict[str, Any] | None = Field(
        None,
        description="The spec as it was submitted, without its `webhook`. It is null for a job of "
        "a release that did not keep it.",
    )
    queue: QueuePlace | None
    progress: ProgressView
    metrics: Scores | None = Field(description="The metrics of the latest epoch.")
    device: DeviceView | None
    result: Result | None
    has_weights: bool = Field(False, description="Whether its `/weights` can be downloaded.")
    warnings: list[Notice]
    error: Failure | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    paused_seconds: float = Field(
        0,
        description="The time spent paused or requeued, from `started_at` to the latest status.",
    )


class EpochView(BaseModel):
    """The metrics and the speed of one epoch."""

    epoch: int
    attempt: int
    metrics: Scores
    learning_rate: float
    seconds: float
    examples_per_second: float


def find(tx: Transaction, job_id: str) -> Row:
    """Return a job's row, or raise NotFoundError."""
    if job := tx.first(_SELECT_JOB, {"id": job_id}):
        return job
    raise NotFoundError(f"There is no job {job_id!r}. GET /v1/jobs lists them.")


def find_owned(tx: Transaction, job_id: str, caller: Caller) -> Row:
    """Return the row of a job that the caller may change."""
    job = find(tx, job_id)
    caller.require_owner(job.owner, "a job")
    return job


def read_submitted_spec(tx: Transaction, job_id: str) -> dict[str, Any] | None:
    spec: dict[str, Any] | None = tx.scalar(_SELECT_SUBMITTED, {"id": job_id})
    return spec


def to_view(tx: Transaction, job: Row) -> JobView:
    return _to_view(tx, job, read_submitted_spec(tx, job.id))


def read_views(tx: Transaction, numbers: Sequence[int]) -> list[JobView]:
    """Return the jobs with these numbers, in that order."""
    query = sa.select(jobs, submitted_specs.c.spec.label("submitted")).outerjoin(submitted_specs)
    rows = {job.number: job for job in tx.all(query.where(jobs.c.number.in_(numbers)))}
    return [_to_view(tx, rows[number], rows[number].submitted) for number in numbers]


def _to_view(tx: Transaction, job: Row, submitted_spec: dict[str, Any] | None) -> JobView:
    return JobView.model_validate(
        {
            **job._asdict(),
            "spec": stored.get_spec(job),
            "submitted_spec": submitted_spec,
            "metadata": stored.get_metadata(job),
            "paused_seconds": round((job.progress or {}).get("paused_seconds", 0), 3),
            "done": job.status not in ACTIVE,
            "has_weights": _has_weights(job),
            "queue": find_place(tx, job) if job.status == "queued" else None,
            "progress": to_progress_view(job),
        }
    )


def _has_weights(job: Row) -> bool:
    return job.status == "succeeded" or (job.status not in ACTIVE and bool(job.best_weights))


def read_json(tx: Transaction, job_id: str) -> str:
    """Return the JSON of a job's `JobView`, so that the event loop need not serialize it."""
    return to_view(tx, find(tx, job_id)).model_dump_json()


def to_progress_view(job: Row) -> ProgressView:
    values = {"epochs": stored.get_epochs(job), **(job.progress or {})}
    if job.status != "running":
        values["eta_seconds"] = 0 if job.status == "succeeded" else None
    return ProgressView.model_validate(values)


def list_epochs(tx: Transaction, job_id: str, limit: int | None, after: int) -> Page[EpochView]:
    """Return the epochs that follow the epoch `after`. A `limit` of None returns them all."""
    later = (epochs.c.job_id == find(tx, job_id).id) & (epochs.c.epoch > after)
    query = sa.select(epochs.c.data).where(later).order_by(epochs.c.epoch)
    rows = tx.all(query.limit(limit and limit + 1))
    data = [EpochView.model_validate(row.data) for row in rows[:limit]]
    return Page(data=data, has_more=len(rows) > len(data))


def list_events(tx: Transaction, job_id: str, number: int) -> tuple[Row, Sequence[Row]]:
    """Return the job's row, and up to 1,000 of the events that follow the event `number`."""
    later = (events.c.job_id == job_id) & (events.c.number > number)
    job, query = find(tx, job_id), sa.select(events).where(later).order_by(events.c.number)
    return job, tx.all(query.limit(1000)) if job.events > number else []


def read_log(tx: Transaction, job_id: str) -> str:
    query = sa.select(logs.c.text).where(logs.c.job_id == find(tx, job_id).id)
    return "".join(row.text for row in tx.all(query.order_by(logs.c.number)))


def append_log(tx: Transaction, job_id: str, line: str) -> None:
    """Add a line from the service itself to a job's log."""
    tx.run(logs.insert().values(job_id=job_id, text=Log.at(tx.now, line).text))


def artifact_files(job: Row) -> dict[str, Artifact]:
    return _ARTIFACTS.validate_python(job.artifacts or {})


def files_behind(artifacts: Iterable[Artifact]) -> list[StoredFile]:
    """Return the stored files that hold these artifacts, each once."""
    return list(dict.fromkeys(e.file for artifact in artifacts for e in extents_of(artifact)))


def bundle(tx: Transaction, job_id: str) -> StoredFile:
    """Return a job's bundle, or raise as `artifact` does."""
    file = artifact(tx, job_id, "bundle.zip")
    assert isinstance(file, StoredFile)
    return file


def artifact(tx: Transaction, job_id: str, name: str) -> Artifact:
    """Return one artifact of a job that has succeeded, or raise an error that says what to do."""
    job = find(tx, job_id)
    if job.status != "succeeded":
        wait = f"GET /v1/jobs/{job.id}?wait=600 returns when it has ended."
        retry = f"POST /v1/jobs/{job.id}/retry resumes it as a new job."
        if job.best_weights:
            retry += f" GET /v1/jobs/{job.id}/weights has the weights of its best epoch."
        raise ConflictError(
            f"The job is {job.status}, and has a model only once it has succeeded. "
            + (wait if job.status in ACTIVE else retry),
            code="not_ready",
        )
    if name not in job.artifacts:
        raise NotFoundError(f"The job has no artifact {name!r}. {suggest(name, job.artifacts)}")
    return artifact_files(job)[name]


def find_weights(tx: Transaction, job_id: str) -> tuple[Artifact, str, int]:
    """Return the file of an ended job's weights, a name for it, and the weights' epoch.

    They are the final weights if the job succeeded, and otherwise the best that its worker saved.
    """
    job = find(tx, job_id)
    name = WEIGHTS_FILE
    if job.chat:
        name = "adapter.zip" if job.spec["model"]["tune"] == "lora" else "model.safetensors"
    if job.status in ("succeeded", *ACTIVE):
        return artifact(tx, job_id, name), name, job.result["epoch"]
    if not job.best_weights:
        retry = f"POST /v1/jobs/{job.id}/retry resumes it as a new job."
        raise ConflictError(
            f"The job is {job.status}, and it ended before the weights of any epoch were saved. "
            + (job.error["hint"] if job.error else retry),
            code="not_ready",
        )
    epoch = job.best_weights["epoch"]
    name = f"epoch-{epoch}.{name.removeprefix('model.')}"
    return StoredFile.model_validate(job.best_weights["file"]), name, epoch


def checkpoint_file(job: Row) -> StoredFile | None:
    return StoredFile.model_validate(job.checkpoint["file"]) if job.checkpoint else None


def stored_files(job: Row) -> list[StoredFile]:
    """Return the files of the job's artifacts, its checkpoint and its best weights."""
    saved = [one["file"] for one in (job.checkpoint, job.best_weights) if one]
    return [*files_behind(artifact_files(job).values()), *map(StoredFile.model_validate, saved)]


def update_bytes(tx: Transaction, job: Row) -> None:
    """Record the size of the job's files. Call this whenever they may have changed."""
    size = sum(file.bytes for file in set(stored_files(job)))
    if size != job.bytes:
        tx.run(jobs.update().where(jobs.c.id == job.id).values(bytes=size))


def file_key(job_id: str, sha256: str) -> str:
    """Return the key under which a job's checkpoint or artifact is stored."""
    return f"jobs/{job_id}/{sha256}"
