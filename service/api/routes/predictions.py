"""The routes that predict and evaluate with a finished job's model."""

from fastapi import Request, Response
from pydantic import BaseModel

from fitd.protocol.training import Scores
from fitd.spec.base import Section
from fitd.spec.parsing import parse
from service.api import predicting
from service.api.bodies import openapi_body, read_document
from service.api.downloads import download
from service.api.parameters import ServiceDep, public_router
from service.api.predicting import CleanupDep, Predictions, QueryDep
from service.inference.requests import open_inference
from service.inference.served import find_job_model

router = public_router("predictions")


class OtherData(Section):
    """The dataset to evaluate on, by its id or name."""

    dataset: str


class Evaluated(BaseModel):
    """A model's loss and metrics on a dataset."""

    rows: int
    scores: Scores


@router.post("/jobs/{job_id}/predict", response_model=Predictions, **predicting.ROUTE_OPTIONS)
async def predict(
    job_id: str, request: Request, service: ServiceDep, query: QueryDep, cleanup: CleanupDep
) -> Response:
    """Predict with a job's model.

    Send `{"rows": [...]}`, or `{"dataset": ID}`, or a multipart `file` in any format that a dataset
    may have.
    """
    model = await service.db.read(find_job_model, job_id)
    return await predicting.respond(request, model, query.to_options({}), cleanup)


@router.post(
    "/jobs/{job_id}/evaluate",
    response_model=Evaluated,
    openapi_extra=openapi_body("OtherData", {"dataset": "digits"}),
)
async def evaluate(
    job_id: str, request: Request, service: ServiceDep, cleanup: CleanupDep
) -> Response:
    """Score a job's model on a dataset's test part or, if it has none, on the whole dataset."""
    model = await service.db.read(find_job_model, job_id)
    opening = open_inference(service, model, request.is_disconnected)
    inference = await cleanup.enter_async_context(opening)
    scores = await inference.evaluate(parse(OtherData, await read_document(request)).dataset)
    return await download(request, scores, "scores.json", attachment=False)
