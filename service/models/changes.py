"""Adding and deleting versions, and moving aliases.

A version is loaded on the workers before an alias points at it, so no request waits for that.
"""

from collections.abc import Sequence

import anyio
import sqlalchemy as sa

from fitd.errors import ConflictError, InvalidInputError, NotFoundError
from fitd.protocol.files import StoredFile
from fitd.protocol.online import ServedModel
from service.access import Caller
from service.context import Service
from service.db.database import Row, Transaction
from service.db.idempotency import IdempotencyKey
from service.db.tables import model_aliases, model_versions, models, new_id
from service.errors import DamagedFileError
from service.jobs import queue
from service.jobs import records as jobs
from service.models import records
from service.models.records import LATEST, VersionView


async def add_version(
    service: Service, caller: Caller, key: str | None, name: str, job_id: str
) -> VersionView:
    """Make a job's model the latest version, and create the named model if it is new."""
    idempotency = IdempotencyKey.for_document(caller.owner, key, {"model": name, "job": job_id})
    if key and (saved := await service.db.read(idempotency.find_response)):
        return VersionView.model_validate_json(saved)
    served, values = await service.db.read(_read_job, caller, name, job_id)
    version_id = new_id(records.ID_PREFIX)
    await service.files.require([served.bundle], "/job")
    await service.online.load(served)
    bundle = await anyio.to_thread.run_sync(_copy_bundle, service, served.bundle, version_id)

    def insert(tx: Transaction) -> VersionView:
        if saved := idempotency.find_response(tx):
            return VersionView.model_validate_json(saved)
        number = _next_version(tx, caller, name)
        row = {"id": version_id, "model": name, "version": number, "bundle": bundle.model_dump()}
        tx.run(model_versions.insert(), {**row, **values, "created_at": tx.now})
        view = records.read_version_view(tx, name, number)
        idempotency.save_response(tx, view.model_dump_json())
        return view

    return await service.db.write(insert)  # If it adds no row, the copy is removed as an orphan.


async def set_alias(
    service: Service, caller: Caller, name: str, alias: str, number: int
) -> VersionView:
    def check(tx: Transaction) -> Row:
        _require_changeable(tx, caller, name, alias)
        return records.find_version(tx, name, number)

    def move(tx: Transaction) -> VersionView:
        check(tx)
        tx.run(model_aliases.delete().where(_is_alias(name, alias)))
        tx.run(model_aliases.insert(), {"model": name, "alias": alias, "version": number})
        return records.read_version_view(tx, name, number)

    await service.online.load(records.to_served(await service.db.read(check)))
    return await service.db.write(move)


def delete_alias(tx: Transaction, caller: Caller, name: str, alias: str) -> None:
    _require_changeable(tx, caller, name, alias)
    records.find_version(tx, name, alias)
    tx.run(model_aliases.delete().where(_is_alias(name, alias)))


async def delete(service: Service, caller: Caller, name: str, number: int | None) -> None:
    """Delete one version, or with None the whole model. A model goes with its last version."""
    for version in await service.db.write_urgent(_delete_rows, caller, name, number):
        await anyio.to_thread.run_sync(service.files.remove, _folder(version.id))


def _delete_rows(tx: Transaction, caller: Caller, name: str, number: int | None) -> Sequence[Row]:
    _require_owner(caller, records.find(tx, name))
    doomed = every = records.list_versions(tx, name)
    if number is not None:
        doomed = [records.find_version(tx, name, number)]
        if aliases := [
            a for a in records.read_version_view(tx, name, number).aliases if a != LATEST
        ]:
            raise ConflictError(
                f"The alias {aliases[0]!r} points at version {number}. Move or delete it first.",
                code="in_use",
            )
    tx.run(model_versions.delete().where(model_versions.c.id.in_([row.id for row in doomed])))
    if len(doomed) == len(every):
        tx.run(model_aliases.delete().where(model_aliases.c.model == name))
        tx.run(models.delete().where(models.c.id == name))
    return doomed


def _read_job(
    tx: Transaction, caller: Caller, name: str, job_id: str
) -> tuple[ServedModel, dict[str, object]]:
    """Return the job's model, and the columns that a version copies from the job."""
    if model := tx.first(sa.select(models).where(models.c.id == name)):
        _require_owner(caller, model)
    try:
        bundle, job = jobs.artifact(tx, job_id, "bundle.zip"), jobs.find(tx, job_id)
    except NotFoundError as error:
        raise InvalidInputError(error.detail, code=error.code, pointer="/job") from None
    software = {"plugin": job.plugin, "pretrained": job.pretrained}
    return ServedModel(id=job.id, bundle=bundle, **software), {
        "job_id": job.id,
        "owner": caller.owner,
        "scores": job.result["scores"],
        "preprocessing": queue.load_plan(tx, job.id).preprocessing.model_dump_json(),
        **software,
    }


def _copy_bundle(service: Service, file: StoredFile, version_id: str) -> StoredFile:
    try:
        copy = service.files.copy(file, f"{_folder(version_id)}/bundle.zip")
    except FileNotFoundError:
        raise ConflictError("The job has just been deleted. Name another.") from None
    if copy.sha256 != file.sha256:
        raise DamagedFileError(file, pointer="/job")
    return copy


def _next_version(tx: Transaction, caller: Caller, name: str) -> int:
    if not (model := tx.first(sa.select(models).where(models.c.id == name))):
        row = {"id": name, "owner": caller.owner, "last_version": 1, "created_at": tx.now}
        tx.run(models.insert(), row)
        return 1
    _require_owner(caller, model)
    number: int = model.last_version + 1
    tx.run(models.update().where(models.c.id == name).values(last_version=number))
    return number


def _require_changeable(tx: Transaction, caller: Caller, name: str, alias: str) -> None:
    _require_owner(caller, records.find(tx, name))
    if alias == LATEST:
        raise InvalidInputError(
            f"{LATEST!r} always means the newest version. Use another alias, such as production."
        )


def _require_owner(caller: Caller, model: Row) -> None:
    caller.require_owner(model.owner, f"the model {model.id}")


def _is_alias(name: str, alias: str) -> sa.ColumnElement[bool]:
    return (model_aliases.c.model == name) & (model_aliases.c.alias == alias)


def _folder(version_id: str) -> str:
    return f"{model_versions.name}/{version_id}"
