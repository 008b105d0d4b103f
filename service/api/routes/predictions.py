"""The routes that predict and evaluate with a finished job's model."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.protocol import AnswerOptions, Part, Scores, StoredFile
from fitd.spec.base import Section
from fitd.spec.parsing import parse
from service.api import uploads
from service.api.bodies import openapi_body, read_document, stream_body
from service.api.downloads import download
from service.api.parameters import Format, ServiceDep, public_router
from service.context import Service
from service.datasets.profile import Upload
from service.inference.requests import PendingInference, open_inference

router = public_router("predictions")

_MAX_HEADER_WARNINGS, _MAX_HEADER_MESSAGE_LENGTH = 5, 300
_MAX_DATASET_BODY_BYTES = 4096


class Rows(BaseModel):
    """The rows to predict, or in their place a stored dataset."""

    rows: list[Any] | None = None
    dataset: str | None = Field(None, description="An id or a name.")
    part: Part | None = Field(None, description="Defaults to `test`, or to `train` without one.")


class DatasetRows(Section):
    dataset: str
    part: Part | None = None


class Prediction(BaseModel, extra="allow"):
    """The prediction for one row.

    Which fields it has depends on the model. It also has the columns that `keep` names.
    """

    label: str | None = None
    labels: list[str] | None = Field(None, description="The labels from a multi-label model.")
    probabilities: dict[str, float] | None = None
    value: float | list[Any] | None = None
    values: dict[str, float] | None = Field(None, description="The value of each target.")
    step: int | None = Field(None, description="How many steps ahead a forecast is.")
    time: str | float | None = None
    series: dict[str, str | int | float | None] | None = Field(
        None, description="In a forecast of many series, the columns that name this one."
    )
    quantiles: dict[str, dict[str, float]] | None = Field(
        None, description="In a forecast with `quantiles`, those of each target."
    )
    outputs: dict[str, dict[str, Any]] | None = Field(
        None, description="From a model with several outputs: the fields above, for each."
    )


class Predictions(BaseModel):
    """The predictions, and any warnings about the rows."""

    predictions: list[Prediction]
    warnings: list[Notice]


class OtherData(Section):
    """The dataset to evaluate on, by its id or name."""

    dataset: str


class Evaluated(BaseModel):
    """A model's loss and metrics on a dataset."""

    rows: int
    scores: Scores


async def _open(
    job_id: str, request: Request, service: ServiceDep
) -> AsyncIterator[PendingInference]:
    """Open the inference as a dependency, so that its files stay until the response is sent."""
    async with open_inference(service, job_id, request.is_disconnected) as inference:
        yield inference


InferenceDep = Annotated[PendingInference, Depends(_open)]


@router.post(
    "/jobs/{job_id}/predict",
    response_model=Predictions,
    responses={200: {"content": {"text/csv": {}}}},
    openapi_extra=openapi_body("Rows", {"rows": [{"Sex": "female", "Age": 29}]}),
)
async def predict(
    request: Request,
    service: ServiceDep,
    inference: InferenceDep,
    keep: Annotated[list[str] | None, Query(description="Input columns to return too.")] = None,
    top_k: Annotated[
        int | None, Query(ge=1, description="Return only this many of the likeliest classes.")
    ] = None,
    threshold: Annotated[
        float | None,
        Query(
            ge=0,
            le=1,
            allow_inf_nan=False,
            description="Predict the positive class, or each of several labels, where its "
            "probability is at least this.",
        ),
    ] = None,
    format: Format = "json",
) -> Response:
    """Predict with a job's model.

    Send `{"rows": [...]}`, or `{"dataset": ID}`, or a multipart `file` in any format that a dataset
    may have.
    """
    with service.files.scratch() as folder:
        body = stream_body(request, "predict_bytes")
        form = await uploads.receive(request, body, folder)
        options, others = form.parse_options(("keep", "top_k", "threshold", "format", "filename"))
        if "threshold" in others and threshold is None:
            message = "Give `threshold` in the URL, as in ?threshold=0.3, and not as a form field."
            raise InvalidInputError(message, pointer="/threshold")
        if len(form.files) > 1:
            raise InvalidInputError("Send one file, or a zip archive of images.", pointer="/file")
        (file,) = form.files
        is_file = uploads.is_multipart(request) or "filename" in others
        rows = Upload(file.name, file.path) if is_file else file.path
        names = [name for value in keep or [] for name in value.split(",")]
        answer_options = AnswerOptions(keep=names, top_k=top_k, threshold=threshold, format=format)
        if not is_file and (stored := await anyio.to_thread.run_sync(_find_dataset, file.path)):
            answer = await inference.predict_dataset(stored.dataset, stored.part, answer_options)
        else:
            answer = await inference.predict(rows, options, answer_options)
    if format == "csv":
        return await anyio.to_thread.run_sync(_csv_response, service, answer)
    return await download(request, answer, "predictions.json", attachment=False)


def _find_dataset(body: Path) -> DatasetRows | None:
    """Return the dataset that a JSON body names. A body with rows is left for a worker to parse."""
    if body.stat().st_size <= _MAX_DATASET_BODY_BYTES:
        with suppress(json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            document = json.loads(body.read_bytes())
            if isinstance(document, dict) and "dataset" in document and "rows" not in document:
                return parse(DatasetRows, document)
    return None


def _csv_response(service: Service, answer: StoredFile) -> Response:
    """Stream a CSV answer. Its first line is a JSON list of warnings, which become headers."""
    line, _, _ = next(service.files.store.read(answer.key)).partition(b"\n")
    rows, warnings = range(len(line) + 1, answer.bytes), json.loads(line)
    headers = {
        "Content-Length": str(len(rows)),
        "X-Content-Type-Options": "nosniff",
        "Fitd-Warnings": str(len(warnings)),
    }
    content = service.files.store.read(answer.key, rows) if rows else iter(())
    response = StreamingResponse(content, headers=headers, media_type="text/csv")
    for warning in warnings[:_MAX_HEADER_WARNINGS]:
        message = warning["message"][:_MAX_HEADER_MESSAGE_LENGTH]
        header = json.dumps({"code": warning["code"], "message": message})
        response.headers.append("Fitd-Warning", header)
    return response


@router.post(
    "/jobs/{job_id}/evaluate",
    response_model=Evaluated,
    openapi_extra=openapi_body("OtherData", {"dataset": "digits"}),
)
async def evaluate(request: Request, inference: InferenceDep) -> Response:
    """Score a job's model on a dataset's test part or, if it has none, on the whole dataset."""
    scores = await inference.evaluate(parse(OtherData, await read_document(request)).dataset)
    return await download(request, scores, "scores.json", attachment=False)
