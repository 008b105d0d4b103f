"""Finding what a prediction needs, by the id of a job or of a named model's version."""

import sqlalchemy as sa

from fitd.preprocessing.document import Preprocessing
from fitd.protocol.online import ServedModel
from service import pretrained
from service.context import Service
from service.db.database import Transaction
from service.db.tables import jobs
from service.jobs import queue, records
from service.models import records as models
from service.preparation.interface import ChatRequirements

_SELECT_JOB = sa.select(jobs.c.artifacts, jobs.c.plugin, jobs.c.pretrained).where(
    jobs.c.id == sa.bindparam("id"), jobs.c.status == "succeeded"
)


def find_served(tx: Transaction, model_id: str) -> ServedModel:
    if models.is_version_id(model_id):
        return models.to_served(models.find_version_by_id(tx, model_id))
    return find_job_model(tx, model_id)


def find_job_model(tx: Transaction, job_id: str) -> ServedModel:
    """Every prediction calls this, so it reads only what it needs."""
    job = tx.first(_SELECT_JOB, {"id": job_id})
    if not (job and "bundle.zip" in job.artifacts):
        records.bundle(tx, job_id)  # It raises an error that says why.
    assert job
    bundle = job.artifacts["bundle.zip"]
    return ServedModel(id=job_id, bundle=bundle, plugin=job.plugin, pretrained=job.pretrained)


def read_preprocessing(tx: Transaction, model_id: str) -> Preprocessing:
    if models.is_version_id(model_id):
        return Preprocessing.model_validate_json(models.read_preprocessing(tx, model_id))
    return queue.load_plan(tx, records.find(tx, model_id).id).preprocessing


async def read_chat_requirements(service: Service, served: ServedModel) -> ChatRequirements:
    """Return what a chat job's conversations were tokenized with. No hub is asked."""
    job = await service.db.read(records.find, served.id)
    model, text = (
        (await service.db.read(queue.load_plan, job.id)).chat_model,
        job.spec["data"]["text"],
    )
    assert model
    tokenizer = await pretrained.read_bundled_tokenizer(service, served.bundle)
    model_facts = await service.compute(
        ChatRequirements.of, model, text["sequence_length"], tokenizer
    )
    return model_facts.model_copy(update={"max_length": model_facts.sequence_length})
