"""What the service and `fitd serve-model` share about a request for predictions and its answer."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field
from starlette.responses import Response

from fitd.errors import FitdError, InvalidInputError, TooLargeError, UnavailableError
from fitd.protocol.inference import AnswerOptions
from fitd.protocol.training import Failure

VERSION_HEADER = "Fitd-Model-Version"
_MAX_HEADER_WARNINGS, _MAX_HEADER_MESSAGE_LENGTH = 5, 300
_CALLER_CHECK_SECONDS = 0.25

T = TypeVar("T")


class PredictionQuery(BaseModel):
    """The query parameters of a prediction."""

    keep: Annotated[list[str] | None, Field(description="Input columns to return too.")] = None
    top_k: int | None = Field(
        None, ge=1, description="Return only this many of the likeliest classes."
    )
    threshold: float | None = Field(
        None,
        ge=0,
        le=1,
        allow_inf_nan=False,
        description="Predict the positive class, or each of several labels, where its "
        "probability is at least this.",
    )
    format: Literal["json", "csv"] = "json"

    def to_options(self, about: dict[str, str | int], *, instances: bool = False) -> AnswerOptions:
        return AnswerOptions(
            keep=[name for value in self.keep or [] for name in value.split(",")],
            top_k=self.top_k,
            threshold=self.threshold,
            format="instances" if instances else self.format,
            about=about,
        )


async def unless_disconnected(
    outcome: asyncio.Future[T], is_disconnected: Callable[[], Awaitable[bool]]
) -> T:
    """Wait for `outcome`, but raise UnavailableError soon after the caller has hung up."""
    while not outcome.done():
        await asyncio.wait([outcome], timeout=_CALLER_CHECK_SECONDS)
        if not outcome.done() and await is_disconnected():
            raise UnavailableError("The connection was closed before the answer was ready.")
    return outcome.result()


def to_response(answer: bytes, options: AnswerOptions) -> Response:
    """Return the response for an answer as a worker writes it."""
    if options.format != "csv":
        headers = {"X-Content-Type-Options": "nosniff"}
        return Response(answer, headers=headers, media_type="application/json")
    line, _, rows = answer.partition(b"\n")
    response = Response(rows, media_type="text/csv")
    response.raw_headers += warning_headers(line)
    return response


def warning_headers(first_line: bytes) -> list[tuple[bytes, bytes]]:
    """Return the headers of a CSV answer, whose first line is a JSON list of warnings."""
    warnings = json.loads(first_line)
    headers = [(b"x-content-type-options", b"nosniff"), (b"fitd-warnings", b"%d" % len(warnings))]
    for warning in warnings[:_MAX_HEADER_WARNINGS]:
        brief = {
            "code": warning["code"],
            "message": warning["message"][:_MAX_HEADER_MESSAGE_LENGTH],
        }
        headers.append((b"fitd-warning", json.dumps(brief).encode()))
    return headers


def to_error(failure: Failure) -> FitdError:
    """Return the error that a worker's failure stands for."""
    if failure.code == "invalid":  # The hint of such a failure is a pointer into the request.
        return InvalidInputError(failure.message, pointer=failure.hint or None)
    if failure.code == "too_large":
        return TooLargeError(failure.message)
    return UnavailableError(f"The worker could not answer. {failure.message}", code=failure.code)
