"""Reads an accepted upload or import, or builds a built-in dataset, into its stored form.

Two service processes may read the same upload. That is safe, since files are named by their hash
and only the first outcome is recorded.
"""

import asyncio
import functools
import logging
import shutil
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

import anyio

from fitd.errors import FitdError
from fitd.protocol.files import StoredFile
from service.context import Service
from service.datasets import builtin, readers, records
from service.datasets.importing import steps
from service.datasets.importing.sources import SourceError
from service.datasets.profile import Profile, Upload
from service.datasets.records import StoredUpload
from service.errors import OutageError
from service.files.hashes import combine_hashes

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1
_UNEXPECTED = "fitd failed unexpectedly. The service's log has the cause."


def start(
    service: Service, dataset_id: str, received: StoredUpload
) -> asyncio.Future[FitdError | None]:
    """Start reading an upload. The future's result is the error that refused it, or None."""
    return service.single_flight.start(
        dataset_id, lambda: _read_with_retries(service, dataset_id, received)
    )


async def resume(service: Service) -> None:
    """Start reading the accepted uploads that no live process is reading."""
    for row in await service.db.read(records.list_unread, service.id, service.is_leader):
        if row.id not in service.single_flight:
            await service.db.write(records.assign_reader, row.id, service.id)
            start(service, row.id, StoredUpload.model_validate(row.upload))


async def build(service: Service, name: str) -> None:
    """Build a built-in dataset, which may mean downloading it."""

    def read(folder: Path) -> Awaitable[Profile]:
        return service.upload_runner.run(builtin.build, name, folder, service.limits)

    await service.single_flight.start(name, lambda: _store(service, name, read))


async def remove_files(service: Service, dataset_id: str) -> None:
    await anyio.to_thread.run_sync(service.files.remove, f"datasets/{dataset_id}")


async def _read_with_retries(
    service: Service, dataset_id: str, received: StoredUpload
) -> FitdError | None:
    while True:
        try:
            return await _read(service, dataset_id, received)
        except OutageError as outage:
            outage.log_cause()
            await asyncio.sleep(_RETRY_SECONDS)


async def _read(service: Service, dataset_id: str, received: StoredUpload) -> FitdError | None:
    """Read an upload in a child process and record the outcome. Return the error, if it failed."""
    read = _read_import if received.imported_from else _read_upload
    try:
        await _store(service, dataset_id, functools.partial(read, service, dataset_id, received))
    except OutageError:
        raise
    except Exception as error:
        reported = error if isinstance(error, FitdError) else FitdError(_UNEXPECTED)
        failure = {"code": reported.code, "message": reported.detail}
        if not await service.db.write(records.finish, dataset_id, status="failed", error=failure):
            return None
        if reported is not error:
            log.exception("Reading %s failed", dataset_id, extra={"action": "error"})
        elif isinstance(error, SourceError) and error.cause:
            extra = {"action": "import.failed"}
            log.warning("Cannot import %s: %s", dataset_id, error.cause, extra=extra)
        await remove_files(service, dataset_id)
        return reported
    await anyio.to_thread.run_sync(service.files.remove, f"datasets/{dataset_id}/upload")
    return None


async def _read_upload(
    service: Service, _dataset_id: str, received: StoredUpload, folder: Path
) -> Profile:
    uploads = [
        Upload(name, service.files.path(file.key))
        for name, file in zip(received.names, received.files, strict=True)
    ]
    async with service.files.on_disk(received.files):
        return await service.upload_runner.run(
            readers.read, uploads, folder, received.options, service.limits
        )


async def _read_import(
    service: Service, dataset_id: str, received: StoredUpload, folder: Path
) -> Profile:
    """Read an import from its source. After a restart, the files are listed and checked anew."""
    run, roots, limits = service.upload_runner.run, service.import_roots, service.limits
    with service.files.scratch() as scratch:
        found = await run(steps.list_files, received.imported_from, roots, limits, scratch)
        upload = received.model_dump() | {"names": found.names, "file_count": found.file_count}
        await service.db.write(records.update_unread, dataset_id, upload=upload, bytes=found.bytes)
        try:
            profile, sha256 = await run(
                steps.read_files, roots, scratch, folder, received.options, limits
            )
        finally:
            # There may be a million copies, which would take too long to remove on the event loop.
            await anyio.to_thread.run_sync(lambda: shutil.rmtree(scratch, ignore_errors=True))
    await service.db.write(records.update_unread, dataset_id, sha256=sha256)
    return profile


async def _store(
    service: Service, dataset_id: str, read: Callable[[Path], Awaitable[Profile]]
) -> None:
    """Have `read` fill a scratch folder, store the files in it, and mark the dataset as ready."""

    def put(folder: Path) -> dict[str, StoredFile]:
        return {
            path.stem: service.files.put_by_hash(f"datasets/{dataset_id}", path, path.name)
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
        values["sha256"] = combine_hashes([file.sha256 for file in files.values()])
        values["bytes"] = sum(file.bytes for file in files.values())
        await service.db.write(records.replace_builtin, dataset_id, **values)
        return
    await _repair_duplicates(service, dataset_id, files.values())
    await service.db.write(records.finish, dataset_id, **values)
    if not await service.db.read(records.exists, dataset_id):
        await remove_files(service, dataset_id)


async def _repair_duplicates(
    service: Service, dataset_id: str, files: Iterable[StoredFile]
) -> None:
    """Replace the damaged files of earlier uploads of the same bytes with the new ones."""
    by_hash = {file.sha256: file for file in files}
    for file in await service.db.read(records.list_duplicate_files, dataset_id):
        if file.sha256 in by_hash and await service.files.find_damaged([file]):
            await anyio.to_thread.run_sync(service.files.copy, by_hash[file.sha256], file.key)
            log.warning("Repaired %s from %s", file.key, dataset_id, extra={"action": "repaired"})
