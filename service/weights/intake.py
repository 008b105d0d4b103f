"""Accepts uploaded weights, and deletes them."""

from pathlib import Path
from typing import Any

import anyio

from fitd.protocol.files import StoredFile
from service.access import Caller
from service.context import Service
from service.datasets.implicit import fingerprint, reuse
from service.datasets.intake import ReceivedFile
from service.db.database import Row, Transaction
from service.db.idempotency import IdempotencyKey
from service.db.tables import new_id, weights
from service.errors import OutageError
from service.weights import reader, records
from service.weights.records import WeightsView


async def accept(
    service: Service,
    caller: Caller,
    key: str | None,
    upload: ReceivedFile,
    name: str | None,
    *,
    implicit: bool,
) -> WeightsView:
    """Read an uploaded file and store its tensors. A file that is refused leaves nothing behind.

    `key` is the request's `Idempotency-Key`, if any.
    """
    idempotency = IdempotencyKey(caller.owner, key, f"weights {upload.sha256} {name!r}")
    weights_id = new_id(records.ID_PREFIX)

    def store_files(folder: Path) -> dict[str, Any]:
        paths = [folder / reader.TENSORS_FILE, *folder.glob(reader.CONFIG_FILE)]
        return {
            path.stem: service.files.put(f"weights/{weights_id}/{path.name}", path).model_dump()
            for path in paths
        }

    def insert_row(tx: Transaction, values: dict[str, Any]) -> str:
        if existing_id := idempotency.find_response(tx):
            return existing_id
        idempotency.save_response(tx, weights_id)
        tx.run(weights.insert().values(id=weights_id, created_at=tx.now, **values))
        return weights_id

    async def create() -> str:
        values: dict[str, Any] = {"name": name, "owner": caller.owner, "filename": upload.name}
        values |= {"bytes": upload.path.stat().st_size, "sha256": upload.sha256}
        with service.files.scratch() as folder:
            read = service.upload_runner.run(reader.read, upload.path, folder, service.limits)
            values |= (await read)._asdict()
            values["files"] = await anyio.to_thread.run_sync(store_files, folder)
        if implicit:  # Keras stamps each file with the time, so compare what was read from it.
            hashes = [file["sha256"] for file in values["files"].values()]
            content = values["fingerprint"] = fingerprint(caller.owner, upload.name, hashes)
            if row := await reuse(service, weights, content, _list_files):
                return str(row.id)
        return await service.db.write(insert_row, values)

    try:
        inserted_id = await service.db.read(idempotency.find_response) or await create()
    except OutageError:
        raise  # The row may have been written. If it was not, the files are removed as orphans.
    except Exception:
        await _remove_files(service, weights_id)
        raise
    if inserted_id != weights_id:
        await _remove_files(service, weights_id)
    return records.to_view(await service.db.read(records.find, inserted_id))


async def delete(service: Service, caller: Caller, weights_id: str) -> None:
    await service.db.write_urgent(records.delete, weights_id, caller)
    await _remove_files(service, weights_id)


def _list_files(row: Row) -> list[StoredFile]:
    return list(records.stored_files(row).values())


async def _remove_files(service: Service, weights_id: str) -> None:
    await anyio.to_thread.run_sync(service.files.remove, f"weights/{weights_id}")
