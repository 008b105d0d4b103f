"""What routes take besides their bodies."""

from collections.abc import Iterable
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Request

from fitd.errors import InvalidInputError, pointer_to, suggest
from service.access import Caller
from service.api import problems
from service.context import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


async def _user(request: Request) -> Caller:
    caller = await _caller(request)
    caller.require("user")
    return caller


TheService = Annotated[Service, Depends(_service)]
Anyone = Annotated[Caller, Depends(_caller)]
User = Annotated[Caller, Depends(_user)]

IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="Send it again to get the first answer."),
]
Wait = Annotated[
    float, Query(ge=0, le=86_400, description="Hold the answer up to so many seconds for the end.")
]
Limit = Annotated[int, Query(ge=1, le=1000)]
After = Annotated[str | None, Query(description="The last id of the page before.")]
Format = Annotated[Literal["json", "csv"], Query()]


def public_router(tag: str) -> APIRouter:
    return APIRouter(prefix="/v1", tags=[tag], responses=problems.RESPONSES)


def refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    """A misspelt filter or option would otherwise be ignored in silence."""
    known = list(known)
    for name in names:
        if name not in known:
            raise InvalidInputError(
                f"Unknown parameter {name!r}. {suggest(name, known)}", pointer=pointer_to(name)
            )
