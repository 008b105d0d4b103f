"""The routes under `/openai/v1/models`: the models that can be chatted with."""

from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from fitd.errors import InvalidInputError, NotFoundError
from fitd.model_reference import ModelReference
from fitd.protocol.online import ServedModel
from service.api.openai import chat_jobs
from service.api.openai.conventions import DEFAULT_OWNER, OpenAIList, openai_router
from service.api.parameters import ServiceDep, UserDep
from service.db.database import Row, Transaction
from service.db.tables import jobs, model_versions
from service.inference import served
from service.jobs import deletion
from service.models import records
from service.models.records import LATEST

router = openai_router()

_MAX_REFERENCE_LENGTH = 1000


class OpenAIModel(BaseModel):
    """A model that can be chatted with."""

    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str


class DeletedModel(BaseModel):
    """A model that has been deleted."""

    id: str
    object: Literal["model"] = "model"
    deleted: Literal[True] = True


@router.get("/models")
async def openai_list_models(service: ServiceDep) -> OpenAIList[OpenAIModel]:
    """List the fine-tuned chat models, and the named ones with their aliases, newest first."""
    return OpenAIList(data=await service.db.read(_list_models))


@router.get("/models/{model:path}")
async def openai_get_model(model: str, service: ServiceDep) -> OpenAIModel:
    """Get a chat model by its `fine_tuned_model`, its job's id, NAME or NAME@ALIAS."""
    return (await service.db.read(find, model))[0]


@router.delete("/models/{model:path}")
async def openai_delete_model(model: str, service: ServiceDep, caller: UserDep) -> DeletedModel:
    """Delete a fine-tuned model, together with its job. Named models that were made of it stay."""
    view, _ = await service.db.read(find, model)
    if not (job_id := chat_jobs.parse_job_id(model)):
        name = ModelReference.parse(model).name
        raise InvalidInputError(
            f"{name} is a named model. DELETE /v1/models/{name} deletes all its versions.",
            pointer="/model",
        )
    await deletion.delete(service, caller, job_id)
    return DeletedModel(id=view.id)


def find(tx: Transaction, model: str) -> tuple[OpenAIModel, ServedModel]:
    """Return the chat model that a request names, or raise a `model_not_found` error."""
    try:
        if job_id := chat_jobs.parse_job_id(model):
            return _find_fine_tuned(tx, job_id)
        return _find_named(tx, model)
    except NotFoundError as error:
        raise NotFoundError(error.detail, code="model_not_found", pointer="/model") from None


def _find_fine_tuned(tx: Transaction, job_id: str) -> tuple[OpenAIModel, ServedModel]:
    job = chat_jobs.find(tx, job_id)
    if job.status != "succeeded":
        raise NotFoundError(f"The job is {job.status}, and has a model only once it has succeeded.")
    return _job_to_view(tx, job), served.find_job_model(tx, job.id)


def _find_named(tx: Transaction, model: str) -> tuple[OpenAIModel, ServedModel]:
    name, wanted = ModelReference.parse(model[:_MAX_REFERENCE_LENGTH])
    if not tx.count(model_versions, model_versions.c.model == name):
        raise NotFoundError(
            f"There is no model {name!r}. Name a job's `fine_tuned_model`, or a named model. A "
            "base model must be fine-tuned first. GET /openai/v1/models lists them."
        )
    if isinstance(wanted, int) and wanted > records.find(tx, name).last_version:
        raise NotFoundError(f"{name} has no version {wanted}.")
    version = records.find_version(tx, name, LATEST if wanted is None else wanted)
    if not _is_chat(tx, version):
        raise NotFoundError(f"{model} is not a chat model. Use POST /v1/models/{name}/predict.")
    return _to_view(model, version.created_at, version.owner), records.to_served(version)


def _list_models(tx: Transaction) -> list[OpenAIModel]:
    finished = sa.select(*jobs.c["id", "owner", "spec", "finished_at"]).where(
        jobs.c.chat, jobs.c.status == "succeeded"
    )
    views = [_job_to_view(tx, job) for job in tx.all(finished.order_by(jobs.c.number.desc()))]
    names = sa.select(model_versions.c.model).where(model_versions.c.pretrained).distinct()
    for (name,) in tx.all(names):
        for alias, number in records.read_view(tx, name).aliases.items():
            if _is_chat(tx, version := records.find_version(tx, name, number)):
                model = name if alias == LATEST else f"{name}@{alias}"
                views.append(_to_view(model, version.created_at, version.owner))
    return sorted(views, key=lambda view: view.created, reverse=True)


def _is_chat(tx: Transaction, version: Row) -> bool:
    return served.read_preprocessing(tx, version.id).chat is not None


def _job_to_view(tx: Transaction, job: Row) -> OpenAIModel:
    return _to_view(chat_jobs.model_name(tx, job), job.finished_at, job.owner)


def _to_view(model: str, created_at: float, owner: str | None) -> OpenAIModel:
    return OpenAIModel(id=model, created=int(created_at), owned_by=owner or DEFAULT_OWNER)
