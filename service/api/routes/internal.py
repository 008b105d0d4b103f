"""The routes that workers call. They are private, and each is safe to repeat.

A worker claims a job, downloads its files, and trains. Meanwhile it sends heartbeats, uploads
checkpoints and at last the model, and reports what has happened. Inferences work the same way.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from itertools import filterfalse
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import APIRouter, Header, Path, Request, Response
from pydantic import BaseModel, BeforeValidator

from fitd import protocol
from fitd.errors import InvalidInputError, NotFoundError
from fitd.protocol.files import StoredFile
from fitd.protocol.inference import InferenceRequest
from fitd.protocol.training import Claim, ClaimRequest, Directive, Failure, Report
from service import fleet, pretrained
from service.api.bodies import stream_body
from service.api.downloads import download, download_model_file
from service.api.parameters import CallerDep, ServiceDep
from service.api.uploads import receive_raw
from service.context import Service
from service.db.database import Transaction
from service.errors import DamagedFileError
from service.files.hashes import too_large_to_hash
from service.inference import requests
from service.jobs import leases, queue, records, splits, states

router = APIRouter(prefix="/internal", include_in_schema=False)


def _sanitize(data: Any) -> Any:
    """Replace NaN, infinity and lone surrogates, which Python parses but cannot store or send."""
    match data:
        case str():
            return data.encode(errors="backslashreplace").decode()
        case float() if not math.isfinite(data):
            return None
        case list():
            return [_sanitize(item) for item in data]
        case dict():
            return {_sanitize(key): _sanitize(value) for key, value in data.items()}
    return data


Model = TypeVar("Model", bound=BaseModel)
Sanitized = Annotated[Model, BeforeValidator(_sanitize)]
Lease = Annotated[str, Header(alias=protocol.LEASE_HEADER)]
WorkerId = Annotated[str, Path(max_length=100)]
Sha256 = Annotated[str, Path(pattern="^[0-9a-f]{64}$")]


class _WorkerGoneError(Exception):
    """A worker has signed off during its long poll, which must make way for another's."""


@router.post("/workers/{worker_id}/claim")
async def claim_job(
    worker_id: WorkerId,
    body: Sanitized[ClaimRequest],
    request: Request,
    service: ServiceDep,
    caller: CallerDep,
) -> Response:
    """Wait for a job that this worker can run, and lease it to the worker. A 204 means none."""
    db, settings = service.db, service.settings
    checked_in = False

    def claim(tx: Transaction, worker_id: str) -> Claim | None:
        nonlocal checked_in
        if not checked_in:  # Checking in within the first try saves a commit.
            fleet.check_in(tx, worker_id, caller.owner, body.device, settings.lease_seconds)
            checked_in = True
        elif not fleet.is_alive(tx, worker_id):
            raise _WorkerGoneError
        return queue.claim(tx, worker_id, body, settings)

    try_claim = partial(db.write_concurrently, claim, worker_id)
    group = queue.Ability.of(body.device)
    try:
        response = await _long_poll(request, service, states.QUEUE_TOPIC, group, try_claim)
    except _WorkerGoneError:
        return Response(status_code=204)
    if await request.is_disconnected():
        await db.write_concurrently(fleet.mark_seen, worker_id, 0)
    return response


@router.get("/jobs/{job_id}/files/{sha256}")
async def get_job_file(
    job_id: str, sha256: Sha256, lease: Lease, request: Request, service: ServiceDep
) -> Response:
    """Download one of the job's input files, its checkpoint, or a file of its backbone."""
    files = await service.db.read(leases.readable_files, job_id, lease)
    file = _find_file(files, sha256)
    if pretrained.is_model_file(file):
        return await download_model_file(service, file)
    await splits.rebuild_if_damaged(service, job_id, file)
    is_input = file.key.startswith("datasets/")
    by_size = is_input and too_large_to_hash(filterfalse(pretrained.is_model_file, files.values()))
    return await download(request, file, sha256, by_size=by_size)


@router.post("/jobs/{job_id}/heartbeat")
async def renew_job(job_id: str, known: Directive, lease: Lease, service: ServiceDep) -> Directive:
    """Renew the lease, and then wait for a directive other than the `known` one.

    Because this is a long poll, a cancel or a pause reaches the worker at once.
    """

    async def read_change() -> Directive | None:
        directive = await service.db.read(leases.get_directive, job_id, lease)
        return None if directive == known else directive

    await service.db.write_concurrently(leases.renew, job_id, lease, service.settings)
    topic, seconds = states.state_topic(job_id), service.settings.poll_seconds
    return await service.notifier.wait_until(topic, read_change, seconds) or known


@router.put("/jobs/{job_id}/files/{sha256}")
async def put_job_file(
    job_id: str, sha256: Sha256, lease: Lease, request: Request, service: ServiceDep
) -> StoredFile:
    """Upload a checkpoint or an artifact. It belongs to the job once a report has named it."""
    check_lease = partial(service.db.read, leases.require_lease, job_id, lease)
    return await _store_body(request, service, records.file_key(job_id, sha256), check_lease)


@router.post("/jobs/{job_id}/reports", status_code=204)
async def report(job_id: str, body: Sanitized[Report], lease: Lease, service: ServiceDep) -> None:
    """Report progress, epochs, log lines, warnings, a checkpoint, or the end of the attempt."""
    db, settings = service.db, service.settings
    obsolete_keys = await db.write_concurrently(leases.apply_report, job_id, lease, body, settings)
    for key in obsolete_keys:
        await anyio.to_thread.run_sync(service.files.remove, key)


@router.delete("/workers/{worker_id}", status_code=204)
async def sign_off(worker_id: str, service: ServiceDep, caller: CallerDep) -> None:
    await service.db.write(leases.sign_off, worker_id, caller.owner)


@router.post("/inferences/claim")
async def claim_inference(
    body: InferenceRequest, request: Request, service: ServiceDep
) -> Response:
    try_claim = partial(service.db.write, requests.claim, body, service.settings)
    software = frozenset(body.plugins), body.pretrained
    return await _long_poll(request, service, requests.TOPIC, software, try_claim)


@router.post("/inferences/{inference_id}/heartbeat")
async def renew_inference(inference_id: str, lease: Lease, service: ServiceDep) -> Directive:
    """Renew the lease, and then wait. This fails as soon as the inference is no longer wanted."""

    async def check_lease() -> None:
        await service.db.read(requests.require_lease, inference_id, lease)

    await service.db.write(requests.renew, inference_id, lease, service.settings)
    await service.notifier.wait_until(inference_id, check_lease, service.settings.poll_seconds)
    return "continue"


@router.get("/inferences/{inference_id}/files/{sha256}")
async def get_inference_file(
    inference_id: str, sha256: Sha256, lease: Lease, request: Request, service: ServiceDep
) -> Response:
    inference = await service.db.read(requests.require_lease, inference_id, lease)
    files = {file.sha256: file for file in inference.files()}
    return await download(request, _find_file(files, sha256), sha256)


@router.put("/inferences/{inference_id}/files/{sha256}")
async def answer_inference(
    inference_id: str, sha256: Sha256, lease: Lease, request: Request, service: ServiceDep
) -> StoredFile:
    check_lease = partial(service.db.read, requests.require_lease, inference_id, lease)
    answer = await _store_body(request, service, f"inferences/{inference_id}/{sha256}", check_lease)
    await service.db.write(requests.finish, inference_id, lease, answer)
    return answer


@router.post("/inferences/{inference_id}/failure", status_code=204)
async def fail_inference(
    inference_id: str, body: Sanitized[Failure], lease: Lease, service: ServiceDep
) -> None:
    """Record a failure. If one of the stored files is damaged, that is given as the cause."""
    inference = await service.db.read(requests.require_lease, inference_id, lease)
    if file := await service.files.find_damaged(inference.files()):
        damage = DamagedFileError(file)
        body = Failure(code=damage.code, message=damage.detail, hint="")
    await service.db.write(requests.finish, inference_id, lease, body)


async def _long_poll(
    request: Request,
    service: Service,
    topic: str,
    group: Hashable,
    claim: Callable[[], Awaitable[Model | None]],
) -> Response:
    """Try `claim` whenever `topic` is notified, until it returns some work or the time is up.

    Workers of one `group` can take the same work, so only one of them tries at a time. The poll
    stops if the worker disconnects, so that a dead worker is given no work.
    """
    disconnect = asyncio.ensure_future(request.receive())
    seconds = service.settings.poll_seconds
    poll = asyncio.ensure_future(service.notifier.wait_to_claim(topic, group, claim, seconds))
    try:
        await asyncio.wait([poll, disconnect], return_when=asyncio.FIRST_COMPLETED)
    finally:
        disconnect.cancel()
        poll.cancel()
    if poll.done() and (work := poll.result()):
        return Response(work.model_dump_json(), media_type="application/json")
    return Response(status_code=204)


def _find_file(files: dict[str, StoredFile], sha256: str) -> StoredFile:
    if (file := files.get(sha256)) is None:
        raise NotFoundError("This job or inference has no file with that hash.")
    return file


async def _store_body(
    request: Request, service: Service, key: str, check_lease: Callable[[], Awaitable[object]]
) -> StoredFile:
    """Store the request's body under `key`, which must end in the body's SHA-256."""
    await check_lease()
    with service.files.scratch() as folder:
        upload = await receive_raw(stream_body(request, "upload_bytes"), key, folder / "file")
        if not key.endswith(upload.sha256):
            raise InvalidInputError("The file does not match its hash.", code="garbled")
        await check_lease()
        file = StoredFile(key=key, sha256=upload.sha256, bytes=upload.path.stat().st_size)

        def put() -> StoredFile:
            intact = service.files.is_intact(file)
            return file if intact else service.files.put(key, upload.path, file.sha256)

        # A worker that times out on a slow bucket sends the file again, and joins this transfer.
        return await service.single_flight.start(key, lambda: anyio.to_thread.run_sync(put))
