"""The routes that workers call for online predictions. `fitd.protocol.online` has the messages."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Request, Response, WebSocket, WebSocketDisconnect

from fitd.errors import FitdError, NotFoundError
from fitd.protocol import online
from fitd.protocol.online import Answer, Offer, Piece, ServedModel, Status
from service.api.downloads import download
from service.api.middleware.auth import read_bearer_token
from service.api.parameters import ServiceDep
from service.context import Service
from service.db import leader_election
from service.db.database import Transaction
from service.errors import OutageError
from service.inference.served import find_served
from service.models import records
from service.online import Connection

router = APIRouter(include_in_schema=False)

_MIN_SILENCE_SECONDS = 5


@router.websocket(online.PATH)
async def connect_worker(socket: WebSocket) -> None:
    """Hold a worker's connection until it closes, goes silent, or its token is revoked."""
    service: Service = socket.app.state.service

    async def send(frame: bytes) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # The loop below notices the end.
            await socket.send_bytes(frame)

    async def receive() -> tuple[online.Message, bytes]:
        async with asyncio.timeout(max(service.settings.lease_seconds, _MIN_SILENCE_SECONDS)):
            return online.unpack(await socket.receive_bytes())

    await socket.accept()
    with suppress(WebSocketDisconnect, RuntimeError, TimeoutError, FitdError):
        offer, _ = await receive()
        assert isinstance(offer, Offer)
        await send(await _status(service, connection := Connection(offer, send)))
        with service.online.connected(connection):
            while True:
                match await receive():
                    case Answer() as answer, body:
                        connection.on_answer(answer, body)
                    case Piece() as piece, _:
                        connection.on_piece(piece)
                    case Offer() as offer, _:
                        connection.offer = offer
                        await service.authenticator.authenticate(read_bearer_token(socket.headers))
                        await send(await _status(service, connection))


async def _status(service: Service, connection: Connection) -> bytes:
    workers = service.online
    if workers.is_assignment_due():
        with suppress(OutageError):
            workers.assign(*await service.db.read(_read_assignment))
    status = Status(process=service.id, processes=workers.processes, keep_warm=connection.keep_warm)
    return online.pack(status)


def _read_assignment(tx: Transaction) -> tuple[list[ServedModel], int]:
    return records.list_aliased(tx), leader_election.count_alive(tx)


@router.get("/internal/bundles/{model_id}/files/{sha256}")
async def get_bundle(model_id: str, sha256: str, request: Request, service: ServiceDep) -> Response:
    """Download the bundle of a job, or of a named model's version."""
    file = (await service.db.read(find_served, model_id)).bundle
    if file.sha256 != sha256:
        raise NotFoundError("That model has no file with this hash.")
    return await download(request, file, sha256)
