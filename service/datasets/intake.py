"""From received files to a stored dataset."""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import sqlalchemy as sa

from fitd.errors import ConflictError, FitdError, InvalidInputError, NotFoundError
from fitd.protocol import StoredFile
from service.access import ANYONE, Caller
from service.context import Service
from service.datasets import builtin, readers, records
from service.datasets.profile import Profile, ReadOptions, Upload
from service.datasets.records import DatasetView, Received
from service.jobs.preparation.sources import StoredDataset
from service.storage.database import Row, Transaction
from service.storage.pages import new_id
from service.storage.replays import Replay
from service.storage.tables import datasets

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Arrival:
    """A file that has been written to scratch space."""

    name: str
    path: Path
    sha256: str


async def accept(
    service: Service,
    caller: Caller,
    key: str | None,
    arrivals: Sequence[Arrival],
    name: str | None,
    options: ReadOptions,
) -> DatasetView:
    """Waits a while for the reading. A file refused in that time leaves nothing behind."""
    sha256 = _combined([arrival.sha256 for arrival in arrivals])
    replay = Replay(caller.owner, key, f"dataset {sha256} {name!r} {options.model_dump_json()}")
    dataset_id = new_id("ds")

    def store() -> Received:
        files = [
            service.files.put(f"datasets/{dataset_id}/upload/{n}", arrival.path, arrival.sha256)
            for n, arrival in enumerate(arrivals)
        ]
        return Received(names=[a.name for a in arrivals], files=files, options=options)

    def record(tx: Transaction, received: Received) -> str:
        if earlier := replay.find(tx):
            return earlier
        records.check_name(tx, name, caller)
        replay.record(tx, dataset_id)
        size = sum(file.bytes for file in received.files)
        values = {"id": dataset_id, "name": name, "owner": caller.owner, "created_at": tx.now}
        facts = {"upload": received.model_dump(), "bytes": size, "sha256": sha256}
        tx.run(datasets.insert().values(status="processing", **values, **facts))
        return dataset_id

    recorded = None
    try:
        received = await anyio.to_thread.run_sync(store)
        recorded = await service.db.write(record, received)
    finally:
        if recorded != dataset_id:
            await _remove_files(service, dataset_id)
    if recorded != dataset_id:
        return await wait(service, recorded, PATIENCE_SECONDS)

    reading = service.shared(dataset_id, lambda: _read(service, dataset_id, received))
    with contextlib.suppress(TimeoutError):
        if refusal := await asyncio.wait_for(reading, PATIENCE_SECONDS):
            await service.db.write(replay.forget)
            await delete(service, ANYONE, dataset_id)
            raise refusal
    return await wait(service, dataset_id, 0)


async def wait(service: Service, id_or_name: str, seconds: float) -> DatasetView:
    row = await service.db.read(records.find, id_or_name)

    async def settled() -> Row | None:
        now = await service.db.read(records.find, row.id)
        return None if now.status == "processing" else now

    return records.view(await service.signals.until(row.id, settled, seconds) or row)


async def delete(service: Service, caller: Caller, dataset_id: str) -> None:
    await service.db.write(records.delete, dataset_id, caller)
    await _remove_files(service, dataset_id)


async def resume(service: Service) -> None:
    """Goes on with the uploads that an earlier run accepted and had not finished reading."""
    unread = sa.select(datasets).where(datasets.c.status == "processing")
    for row in await service.db.read(lambda tx: tx.all(unread)):
        received = Received.model_validate(row.upload)
        service.shared(row.id, lambda id=row.id, got=received: _read(service, id, got))  # type: ignore[misc]


async def ready(service: Service, id_or_name: str, pointer: str) -> StoredDataset:
    """A dataset that a request names at `pointer`. A built-in one is built if need be."""
    try:
        row = await service.db.read(records.find, id_or_name)
        if row.id in builtin.BUILTINS and row.files is None:
            await service.shared(row.id, lambda: _build(service, row.id))
            row = await service.db.read(records.find, row.id)
    except FitdError as error:
        if not isinstance(error, NotFoundError) and error.code != "dataset_unavailable":
            raise
        code = None if isinstance(error, NotFoundError) else error.code
        raise InvalidInputError(error.detail, code=code, pointer=pointer) from None
    if row.status == "processing":
        raise ConflictError(
            f"{row.id} is still being read. GET /v1/datasets/{row.id}?wait=600 returns when it is "
            "ready.",
            code="not_ready",
            pointer=pointer,
        )
    if row.status == "failed":
        raise InvalidInputError(
            f"{row.id} could not be read: {row.error['message']}", pointer=pointer
        )
    return StoredDataset(
        id=row.id, sha256=row.sha256, profile=row.profile, files=row.files, root=service.files.root
    )


async def _read(service: Service, dataset_id: str, received: Received) -> Exception | None:
    """Records how the reading ended, and returns the error if it failed."""
    uploads = [
        Upload(name, service.files.path(file.key))
        for name, file in zip(received.names, received.files, strict=True)
    ]
    try:
        await _store(
            service,
            dataset_id,
            lambda into: service.readers.run(
                readers.read, uploads, into, received.options, service.limits
            ),
        )
    except Exception as error:
        if not isinstance(error, FitdError):
            log.exception("Reading %s failed", dataset_id, extra={"action": "error"})
        known = error if isinstance(error, FitdError) else FitdError("See the service's log.")
        await _remove_files(service, dataset_id)
        failure = {"code": known.code, "message": known.detail}
        await service.db.write(records.update, dataset_id, status="failed", error=failure)
        return known
    await anyio.to_thread.run_sync(service.files.remove, f"datasets/{dataset_id}/upload")
    return None


async def _build(service: Service, name: str) -> None:
    await _store(
        service, name, lambda into: service.readers.run(builtin.build, name, into, service.limits)
    )


async def _store(
    service: Service, dataset_id: str, read: Callable[[Path], Awaitable[Profile]]
) -> None:
    def put(folder: Path) -> dict[str, StoredFile]:
        return {
            path.stem: service.files.put(f"datasets/{dataset_id}/{path.name}", path)
            for path in sorted(folder.iterdir())
        }

    with service.files.scratch() as folder:
        profile = await read(folder)
        files = await anyio.to_thread.run_sync(put, folder)
    values: dict[str, Any] = {
        "status": "ready",
        "profile": profile.model_dump(mode="json"),
        "files": {name: file.model_dump() for name, file in files.items()},
    }
    if dataset_id in builtin.BUILTINS:
        values["sha256"] = _combined([file.sha256 for file in files.values()])
        values["bytes"] = sum(file.bytes for file in files.values())
    if not await service.db.write(records.update, dataset_id, **values):
        await _remove_files(service, dataset_id)


async def _remove_files(service: Service, dataset_id: str) -> None:
    await anyio.to_thread.run_sync(service.files.remove, f"datasets/{dataset_id}")


def _combined(hashes: list[str]) -> str:
    """One file's own hash; for several, the hash of their sorted hashes."""
    if len(hashes) == 1:
        return hashes[0]
    return hashlib.sha256("".join(sorted(hashes)).encode()).hexdigest()
