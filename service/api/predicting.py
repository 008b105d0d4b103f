"""Answers a request for predictions: online if it is small, and otherwise through the queue."""

import json
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
from fastapi import Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from fitd.answers import PredictionQuery, to_response, warning_headers
from fitd.chat.messages import Message
from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.protocol import online
from fitd.protocol.files import StoredFile
from fitd.protocol.inference import AnswerOptions
from fitd.protocol.online import ServedModel
from fitd.protocol.plan import Part
from fitd.spec.base import Section
from fitd.spec.parsing import parse
from service.api import uploads
from service.api.bodies import openapi_body, stream_body
from service.api.downloads import download
from service.context import Service
from service.datasets.profile import Upload
from service.inference.requests import PendingInference, open_inference

_MAX_DATASET_BODY_BYTES = 4096

ROUTE_OPTIONS: dict[str, Any] = {
    "responses": {200: {"content": {"text/csv": {}}}},
    "openapi_extra": openapi_body("Rows", {"rows": [{"Sex": "female", "Age": 29}]}),
}


class Rows(BaseModel):
    """The rows to predict, or in their place a stored dataset."""

    rows: list[Any] | None = None
    dataset: str | None = Field(None, description="An id or a name.")
    part: Part | None = Field(None, description="Defaults to `test`, or to `train` without one.")


class TokenUsage(BaseModel):
    """The tokens that a chat model read and wrote."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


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
    message: Message | None = Field(None, description="A chat model's answer.")
    finish_reason: Literal["stop", "length"] | None = None
    usage: TokenUsage | None = None


class Predictions(BaseModel):
    """The predictions, and any warnings about the rows."""

    predictions: list[Prediction]
    warnings: list[Notice]


class DatasetRows(Section):
    dataset: str
    part: Part | None = None


async def _clean_up_afterwards() -> AsyncIterator[AsyncExitStack]:
    async with AsyncExitStack() as stack:
        yield stack


QueryDep = Annotated[PredictionQuery, Query()]
CleanupDep = Annotated[AsyncExitStack, Depends(_clean_up_afterwards)]
"""It is closed once the response has been sent, and so keeps a stored answer until then."""


async def respond(
    request: Request,
    model: ServedModel,
    options: AnswerOptions,
    cleanup: AsyncExitStack,
    parameters: Collection[str] = tuple(PredictionQuery.model_fields),
) -> Response:
    """`parameters` are those of the route's own query. Any others are for reading a file."""
    service: Service = request.app.state.service
    if _is_small(request, service, parameters) and not _find_dataset(body := await request.body()):
        limit = service.limits.answer_values
        answer = await service.online.predict(model, body, options, limit, request.is_disconnected)
        if answer is not None:
            return to_response(answer, options)
    opening = open_inference(service, model, request.is_disconnected)
    file = await _queue(request, await cleanup.enter_async_context(opening), options, parameters)
    if options.format == "csv":
        return await anyio.to_thread.run_sync(_stored_csv, service, file)
    return await download(request, file, "predictions.json", attachment=False)


def _is_small(request: Request, service: Service, parameters: Collection[str]) -> bool:
    limit = min(online.MAX_BODY_BYTES, service.limits.predict_bytes)
    length = request.headers.get("content-length", "")
    is_json = not uploads.is_multipart(request) and {*request.query_params} <= {*parameters}
    return is_json and length.isdigit() and int(length) <= limit


async def _queue(
    request: Request,
    inference: PendingInference,
    options: AnswerOptions,
    parameters: Collection[str],
) -> StoredFile:
    with inference.service.files.scratch() as folder:
        form = await uploads.receive(request, stream_body(request, "predict_bytes"), folder)
        read_options, others = form.parse_options((*parameters, "filename"))
        for name in {"threshold", "alias", "version"} & others.keys() - {*request.query_params}:
            message = f"Give `{name}` in the URL, as in ?{name}=…, and not as a form field."
            raise InvalidInputError(message, pointer=f"/{name}")
        if len(form.files) > 1:
            raise InvalidInputError("Send one file, or a zip archive of images.", pointer="/file")
        (file,) = form.files
        if uploads.is_multipart(request) or "filename" in others:
            return await inference.predict(Upload(file.name, file.path), read_options, options)
        if stored := _find_dataset(await anyio.to_thread.run_sync(_read_start, file.path)):
            return await inference.predict_dataset(stored.dataset, stored.part, options)
        return await inference.predict(file.path, read_options, options)


def _read_start(body: Path) -> bytes:
    with body.open("rb") as file:
        return file.read(_MAX_DATASET_BODY_BYTES + 1)


def _find_dataset(body: bytes) -> DatasetRows | None:
    """Return the dataset that a JSON body names. A body with rows is left for a worker to parse."""
    if len(body) <= _MAX_DATASET_BODY_BYTES:
        with suppress(json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            document = json.loads(body)
            if isinstance(document, dict) and "dataset" in document and "rows" not in document:
                return parse(DatasetRows, document)
    return None


def _stored_csv(service: Service, answer: StoredFile) -> Response:
    line, _, _ = next(service.files.store.read(answer.key)).partition(b"\n")
    rows = range(len(line) + 1, answer.bytes)
    content = service.files.store.read(answer.key, rows) if rows else iter(())
    headers = {"Content-Length": str(len(rows))}
    response = StreamingResponse(content, headers=headers, media_type="text/csv")
    response.raw_headers += warning_headers(line)
    return response
