"""The routes that return what a job produces: its metrics, log, files and live events."""

import csv
import io
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Header, Query, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse
from pydantic import BaseModel

from fitd.errors import BusyError, FitdError
from fitd.protocol.files import Artifact as ArtifactFile
from service.api.downloads import download
from service.api.middleware.auth import read_credentials
from service.api.parameters import Format, ServiceDep, public_router
from service.context import Service
from service.db.notifier import wait_for_event
from service.db.pages import Page
from service.jobs import records
from service.jobs.records import EpochView
from service.jobs.states import ACTIVE

router = public_router("results")

_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}, "*/*": {}}
_DOWNLOAD: dict[int | str, dict[str, Any]] = {
    200: {"description": "The file.", "content": _BYTES},
    206: {"description": "The range asked for.", "content": _BYTES},
    304: {"description": "The ETag still matches."},
}
_EVENT = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "event": {"enum": ["status", "epoch", "warning", "progress"]},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}
_KEEPALIVE_SECONDS = 3
"""How often an idle stream checks its token, and sends a comment so that proxies keep it open."""


class Artifact(BaseModel):
    """A file that a job has produced."""

    name: str
    bytes: int
    sha256: str


@router.get(
    "/jobs/{job_id}/metrics",
    response_model=Page[EpochView],
    responses={200: {"content": {"text/csv": {}}}},
)
async def list_metrics(
    job_id: str,
    service: ServiceDep,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 1000,
    after: Annotated[int, Query(ge=0, lt=2**31, description="The epoch to start after.")] = 0,
    format: Format = "json",
) -> Page[EpochView] | Response:
    """List the metrics of each epoch, from epoch 1. As CSV, they all come on one page."""
    page_size = limit if format == "json" else None
    page = await service.db.read(records.list_epochs, job_id, page_size, after)
    return page if format == "json" else Response(_to_csv(page.data), media_type="text/csv")


@router.get("/jobs/{job_id}/logs", response_class=PlainTextResponse)
async def get_logs(job_id: str, service: ServiceDep) -> str:
    """Get the job's log as plain text."""
    return await service.db.read(records.read_log, job_id)


@router.get("/jobs/{job_id}/artifacts")
async def list_artifacts(job_id: str, service: ServiceDep) -> Page[Artifact]:
    """List the files that a job has produced. It has none until it has succeeded."""
    files = records.artifact_files(await service.db.read(records.find, job_id))
    data = [Artifact(name=name, bytes=f.bytes, sha256=f.sha256) for name, f in files.items()]
    return Page(data=data, has_more=False)


@router.get("/jobs/{job_id}/weights", response_class=FileResponse, responses=_DOWNLOAD)
async def get_weights(job_id: str, request: Request, service: ServiceDep) -> Response:
    """Download the trained weights, or the best ones of a job that was cancelled or failed.

    The header `Fitd-Epoch` says which epoch they are from.
    """
    file, name, epoch = await service.db.read(records.find_weights, job_id)
    response = await _download_if_changed(request, file, name)
    response.headers["Fitd-Epoch"] = str(epoch)
    return response


@router.get("/jobs/{job_id}/artifacts/{name}", response_class=FileResponse, responses=_DOWNLOAD)
async def get_artifact(job_id: str, name: str, request: Request, service: ServiceDep) -> Response:
    """Download an artifact. Its ETag is its SHA-256, and `Range` is supported."""
    file = await service.db.read(records.artifact, job_id, name)
    return await _download_if_changed(request, file, name)


async def _download_if_changed(request: Request, file: ArtifactFile, name: str) -> Response:
    if f'"{file.sha256}"' in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers={"ETag": f'"{file.sha256}"'})
    return await download(request, file, name)


def _to_csv(epochs: list[EpochView]) -> str:
    """Return the epochs as CSV. No cell can be a formula, as metrics' names start with a letter."""
    metrics = list(epochs[0].metrics) if epochs else []
    out = io.StringIO()
    writer = csv.writer(out)
    last_columns = ["learning_rate", "seconds", "examples_per_second"]
    writer.writerow(["epoch", "attempt", *metrics, *last_columns])
    for row in epochs:
        last_cells = row.learning_rate, row.seconds, row.examples_per_second
        writer.writerow([row.epoch, row.attempt, *map(row.metrics.get, metrics), *last_cells])
    return out.getvalue()


class EventStream(StreamingResponse):
    """Server-sent events, which no proxy may cache or hold back."""

    media_type = "text/event-stream"

    def __init__(self, content: AsyncIterator[str | bytes], status_code: int = 200) -> None:
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(content, status_code, headers)


@router.get(
    "/jobs/{job_id}/events",
    response_class=EventStream,
    responses={
        200: {"content": {"text/event-stream": {"schema": _EVENT}}},
        204: {"description": "The job has ended, and it has no events after `Last-Event-ID`."},
    },
)
async def stream_events(
    job_id: str,
    request: Request,
    service: ServiceDep,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> Response:
    """Follow a job as server-sent events, until it ends.

    The `status`, `epoch` and `warning` events are replayed from the start, or from
    `Last-Event-ID`. The `progress` events are only sent live.
    """
    job = await service.db.read(records.find, job_id)
    if job.status not in ACTIVE and last_event_id >= job.events:
        return Response(status_code=204)
    if service.open_streams >= service.limits.open_streams:
        raise BusyError(
            f"{service.limits.open_streams} event streams are open. Poll with ?wait= instead, or "
            "raise FITD_MAX_OPEN_STREAMS.",
            code="too_many_streams",
        )
    stream = _follow(service, job_id, last_event_id, *read_credentials(request.headers))
    return EventStream(stream)


async def _follow(
    service: Service, job_id: str, number: int, token: str | None, cookie: str | None
) -> AsyncIterator[str]:
    """Yield the text of a job's events after the event `number`, while the caller has access."""
    service.open_streams += 1
    sent_progress = None
    try:
        with service.notifier.subscribe(job_id) as changed:
            while not service.notifier.closing:
                await service.authenticator.authenticate(token, cookie)
                job, rows = await service.db.read_for_stream(records.list_events, job_id, number)
                text = "".join(f"id: {e.number}\nevent: {e.type}\ndata: {e.data}\n\n" for e in rows)
                number = rows[-1].number if rows else number
                if job.status == "running" and job.progress and job.progress != sent_progress:
                    sent_progress, view = job.progress, records.to_progress_view(job)
                    text += f"event: progress\ndata: {view.model_dump_json()}\n\n"
                yield text
                if number < job.events:
                    continue
                if job.status not in ACTIVE:
                    return
                while not await wait_for_event(changed, _KEEPALIVE_SECONDS):
                    await service.authenticator.authenticate(token, cookie)
                    yield ":\n\n"
    except FitdError:
        return  # The job was deleted or the token revoked. The client learns which on reconnecting.
    finally:
        service.open_streams -= 1
