"""Relays online predictions between the service's processes and this worker's online process."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from fitd import plugins
from fitd.pretrained import extra
from fitd.protocol import online
from fitd.protocol.inference import AnswerOptions
from fitd.protocol.online import Answer, Cancel, Offer, Piece, Question, Status
from fitd.protocol.training import Failure
from workers.supervisor.api_client import ApiClient
from workers.supervisor.online_process import OnlineProcess

log = logging.getLogger(__name__)

_OFFER_SECONDS, _SILENCE_SECONDS = 1, 30
_MIN_CONNECT_SECONDS, _MAX_CONNECT_SECONDS = 0.05, 10
_TOO_LARGE = Failure(code="too_large", message="The answer is one for the queue.", hint="")
_LOST = OSError, TimeoutError, WebSocketException


class OnlineWorker:
    """Keeps a WebSocket open to each of the service's processes.

    They share one address, so it connects again and again until it has reached them all.
    """

    def __init__(self, client: ApiClient, process: OnlineProcess) -> None:
        self._client, self._process = client, process
        self._plugins, self._has_extra = plugins.installed(), extra.has(extra.TO_TRAIN)
        self._statuses: dict[str, Status] = {}
        """The latest status from each connected process."""
        self._has_warned = False

    def serve(self) -> None:
        """Serve forever."""
        asyncio.run(self._serve())

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(self._stay_connected())
            while True:
                await asyncio.sleep(_OFFER_SECONDS)
                self._process.kill_if_due()

    async def _stay_connected(self) -> None:
        misses = 0
        while True:
            wanted = max((status.processes for status in self._statuses.values()), default=1)
            misses = 0 if len(self._statuses) >= wanted or await self._connect() else misses + 1
            # A service that is down is tried often, so that it has a worker soon after its start.
            longest = _MAX_CONNECT_SECONDS if self._statuses or self._has_warned else 1
            await asyncio.sleep(
                min(_MIN_CONNECT_SECONDS * (1 + misses), longest) if misses else 0.25
            )

    async def _connect(self) -> bool:
        """Return whether it has reached a process that it had no connection to."""
        try:
            socket = await self._client.connect_online()
            await self._offer(socket)
            status, _ = await self._receive(socket)
        except _LOST as error:
            is_refusal = isinstance(error, InvalidStatus) and error.response.status_code < 500
            if is_refusal and not self._has_warned:
                self._has_warned = True
                log.warning(
                    "Small predictions take the slower queue, since the service's WebSocket cannot "
                    "be opened (%s). A proxy must pass on the header Upgrade.",
                    error,
                )
            return False
        assert isinstance(status, Status)
        if status.process in self._statuses:
            await socket.close()
            return False
        self._on_status(status)
        self._tasks.create_task(self._relay(socket, status.process))
        return True

    async def _relay(self, socket: ClientConnection, process: str) -> None:
        offering = asyncio.create_task(self._keep_offering(socket))
        answering: dict[int, asyncio.Task[None]] = {}
        with suppress(*_LOST):
            while True:
                match await self._receive(socket):
                    case Question() as question, body:
                        task = self._tasks.create_task(self._answer(socket, question, body))
                        answering[question.number] = task
                        task.add_done_callback(partial(answering.pop, question.number))
                    case Cancel(number=number), _ if number in answering:
                        answering[number].cancel()
                    case Status() as status, _:
                        self._on_status(status)
        for task in [offering, *answering.values()]:
            task.cancel()
        del self._statuses[process]
        await socket.close()

    async def _answer(self, socket: ClientConnection, question: Question, body: bytes) -> None:
        model, options = question.model, question.options
        if options and question.stream:
            outcome = await self._stream(socket, question, body, options)
        elif options:
            outcome = await self._process.predict(model, body, options, question.max_values)
        else:
            outcome = await self._process.load(model) or b""
        if isinstance(outcome, bytes) and len(outcome) > online.MAX_ANSWER_BYTES:
            outcome = _TOO_LARGE
        failure, content = (outcome, b"") if isinstance(outcome, Failure) else (None, outcome)
        with suppress(ConnectionClosed):
            await socket.send(online.pack(Answer(number=question.number, failure=failure), content))

    async def _stream(
        self, socket: ClientConnection, question: Question, body: bytes, options: AnswerOptions
    ) -> bytes | Failure:
        """Predict, and meanwhile send each piece of text. All are sent when this returns."""
        texts = asyncio.Queue[str | None]()

        async def send_pieces() -> None:
            with suppress(ConnectionClosed):
                while (text := await texts.get()) is not None:
                    await socket.send(online.pack(Piece(number=question.number, text=text)))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(send_pieces())
            outcome = await self._process.predict(
                question.model, body, options, question.max_values, texts.put_nowait
            )
            texts.put_nowait(None)
        return outcome

    def _on_status(self, status: Status) -> None:
        self._statuses[status.process] = status
        self._process.keep_warm(m for one in self._statuses.values() for m in one.keep_warm)

    async def _keep_offering(self, socket: ClientConnection) -> None:
        with suppress(ConnectionClosed):
            while True:
                await asyncio.sleep(_OFFER_SECONDS)
                await self._offer(socket)

    async def _offer(self, socket: ClientConnection) -> None:
        offer = Offer(
            worker=self._client.worker_id,
            plugins=self._plugins,
            pretrained=self._has_extra,
            loaded=set(self._process.loaded),
        )
        await socket.send(online.pack(offer))

    async def _receive(self, socket: ClientConnection) -> tuple[online.Message, bytes]:
        async with asyncio.timeout(_SILENCE_SECONDS):
            return online.unpack(await socket.recv(decode=False))
