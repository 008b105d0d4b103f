"""The workers that are connected to this process for online predictions, and the choice among them.

Nothing here is stored. If a worker or its connection fails, the request goes to the queue instead.
"""

import asyncio
import hashlib
import itertools
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from fitd.answers import to_error, unless_disconnected
from fitd.errors import UnavailableError
from fitd.protocol import online
from fitd.protocol.inference import AnswerOptions
from fitd.protocol.online import Answer, Cancel, Offer, Piece, Question, ServedModel
from fitd.protocol.training import Failure

_WARM_COPIES = 3
"""How many workers hold each model that has an alias."""
_BUSY_QUESTIONS = 16
"""With this many unanswered, another worker is asked to load the model too."""
_ASSIGNMENT_SECONDS = 1
_LOST = Failure(code="worker_lost", message="The connection to the worker was lost.", hint="")

_Outcome = bytes | Failure


@dataclass(eq=False)
class Connection:
    """One worker's WebSocket. `send` must not raise if that has closed."""

    offer: Offer
    send: Callable[[bytes], Awaitable[None]]
    pending: dict[int, asyncio.Future[_Outcome]] = field(default_factory=dict)
    streams: dict[int, Callable[[str], None]] = field(default_factory=dict)
    """What takes the pieces of each answer that is streamed."""
    keep_warm: list[ServedModel] = field(default_factory=list)

    def on_piece(self, piece: Piece) -> None:
        if take := self.streams.get(piece.number):
            take(piece.text)

    def on_answer(self, answer: Answer, body: bytes) -> None:
        if (outcome := self.pending.pop(answer.number, None)) and not outcome.done():
            outcome.set_result(answer.failure or body)

    async def withdraw(self, number: int) -> None:
        """Forget a question. If it is still unanswered, the worker stops generating for it."""
        self.streams.pop(number, None)
        if self.pending.pop(number, None):
            with anyio.CancelScope(shield=True):
                await self.send(online.pack(Cancel(number=number)))


class OnlineWorkers:
    def __init__(self) -> None:
        self._connections: set[Connection] = set()
        self._numbers = itertools.count()
        self._assigned_at = -math.inf
        self.processes = 1
        """The number of service processes, as of the last `assign`."""

    @contextmanager
    def connected(self, connection: Connection) -> Iterator[None]:
        self._connections.add(connection)
        try:
            yield
        finally:
            self._connections.remove(connection)
            for number in list(connection.pending):
                connection.on_answer(Answer(number=number, failure=_LOST), b"")

    async def predict(
        self,
        model: ServedModel,
        body: bytes,
        options: AnswerOptions,
        max_values: int,
        is_disconnected: Callable[[], Awaitable[bool]],
    ) -> bytes | None:
        """Return the answer's body, or None if the request is one for the queue after all."""
        if not (chosen := await self._choose(model)):
            return None
        question = self._question(model, options, max_values)
        try:
            outcome = await self._ask(chosen, question, body)
            return _to_body(await unless_disconnected(outcome, is_disconnected))
        finally:
            await chosen.withdraw(question.number)

    async def stream(
        self, model: ServedModel, body: bytes, options: AnswerOptions, max_values: int
    ) -> AsyncGenerator[str | bytes]:
        """Yield the pieces of a chat model's text, and then the answer's body.

        Nothing is yielded if the request is one for the queue after all. After the first piece it
        is too late for that, so a failure is raised.
        """
        if not (chosen := await self._choose(model)):
            return
        question = self._question(model, options, max_values, stream=True)
        pieces, has_begun = asyncio.Queue[str | None](), False
        chosen.streams[question.number] = pieces.put_nowait
        try:
            outcome = await self._ask(chosen, question, body)
            outcome.add_done_callback(lambda _: pieces.put_nowait(None))
            while (piece := await pieces.get()) is not None:
                has_begun = True
                yield piece
        finally:
            await chosen.withdraw(question.number)
        if isinstance(result := outcome.result(), Failure) and has_begun:
            raise UnavailableError(
                f"The answer broke off. {result.message} Send the request again.", code=result.code
            )
        if answer := _to_body(result):
            yield answer

    async def load(self, model: ServedModel) -> None:
        """Wait until the workers that would keep the model warm have it. There may be none."""
        workers = self._rank(model)[:_WARM_COPIES]
        asked = [await self._ask(one, self._question(model)) for one in workers]
        outcomes = await asyncio.gather(*asked)
        for worker, outcome in zip(workers, outcomes, strict=True):
            if not isinstance(outcome, Failure):
                worker.offer.loaded.add(model.bundle.sha256)
        failures = [one for one in outcomes if isinstance(one, Failure) and one != _LOST]
        if failures and len(failures) == len(workers):
            raise UnavailableError(
                f"No worker could load the model, so nothing was changed. {failures[0].message}",
                code="model_not_loaded",
            )

    def is_assignment_due(self) -> bool:
        """Return whether to call `assign`. Of the callers within a second, only one gets True."""
        if is_due := time.monotonic() - self._assigned_at > _ASSIGNMENT_SECONDS:
            self._assigned_at = time.monotonic()
        return is_due

    def assign(self, aliased: Sequence[ServedModel], processes: int) -> None:
        """Decide which workers keep which of the models warm."""
        self.processes = processes
        for connection in self._connections:
            connection.keep_warm = []
        for model in aliased:
            for connection in self._rank(model)[:_WARM_COPIES]:
                connection.keep_warm.append(model)

    def _rank(self, model: ServedModel) -> list[Connection]:
        """Order the workers that can run the model by rendezvous hashing, as all processes do."""

        def weight(connection: Connection) -> bytes:
            return hashlib.sha256((connection.offer.worker + model.bundle.sha256).encode()).digest()

        return sorted((one for one in self._connections if one.offer.can_run(model)), key=weight)

    async def _choose(self, model: ServedModel) -> Connection | None:
        """Return the least busy worker that holds the model, or else the one that should."""
        if not (ranked := self._rank(model)):
            return None
        holders = [one for one in ranked if model.bundle.sha256 in one.offer.loaded]
        chosen = min(holders or ranked[:1], key=lambda one: len(one.pending))
        if len(chosen.pending) >= _BUSY_QUESTIONS:
            await self._spread(model, [one for one in ranked if one not in (chosen, *holders)])
        return chosen

    async def _spread(self, model: ServedModel, others: Sequence[Connection]) -> None:
        if others and not others[0].pending:
            await self._ask(others[0], self._question(model))

    def _question(
        self,
        model: ServedModel,
        options: AnswerOptions | None = None,
        max_values: int = 0,
        *,
        stream: bool = False,
    ) -> Question:
        number, limit = next(self._numbers), min(max_values, online.MAX_ANSWER_VALUES)
        return Question(
            number=number, model=model, options=options, max_values=limit, stream=stream
        )

    async def _ask(
        self, connection: Connection, question: Question, body: bytes = b""
    ) -> asyncio.Future[_Outcome]:
        """Send a question, and return the future of its outcome."""
        outcome = asyncio.get_running_loop().create_future()
        if connection not in self._connections:
            outcome.set_result(_LOST)
            return outcome
        connection.pending[question.number] = outcome
        await connection.send(online.pack(question, body))
        return outcome


def _to_body(outcome: _Outcome) -> bytes | None:
    """Raise a failure that is the request's own fault. Any other is left to the queue."""
    if isinstance(outcome, Failure) and outcome.code == "invalid":
        raise to_error(outcome)
    return None if isinstance(outcome, Failure) else outcome
