"""Giving a request up when its client has gone."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

import anyio
from fastapi import Request
from starlette.requests import ClientDisconnect

Returned = TypeVar("Returned")


async def while_connected(request: Request, work: Awaitable[Returned]) -> Returned:
    """Cancels `work` if the client hangs up. The request's body must have been read."""
    with anyio.CancelScope() as scope:
        hung_up = asyncio.ensure_future(request.receive())
        hung_up.add_done_callback(lambda _: scope.cancel())
        try:
            return await work
        finally:
            hung_up.cancel()
    raise ClientDisconnect
