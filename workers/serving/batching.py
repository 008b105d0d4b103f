"""Answers requests with one model, and runs those that arrive together as one batch."""

import io
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fitd.notice import Notice
from fitd.predictor import Encoded, Predictor, Record
from fitd.protocol.inference import AnswerOptions
from fitd.protocol.training import Failure
from workers import failures
from workers.inference import bodies


@dataclass(frozen=True)
class Request:
    body: bytes
    options: AnswerOptions
    max_values: int
    reply: Callable[[bytes | Failure], None]
    """It is called once, with the answer's body or a failure."""
    on_text: Callable[[str], None] = lambda _: None
    """A chat model calls it after each step, with any new text."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Setting it stops a chat model at its next step."""


class _Parsed(NamedTuple):
    request: Request
    rows: Any
    kept: Iterator[Record]
    warnings: list[Notice]


class Batcher:
    """A model's own thread. It never waits for more requests, so a lone one is not delayed."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._waiting = queue.SimpleQueue[Request | None]()
        threading.Thread(target=self._run, daemon=True).start()

    def submit(self, request: Request) -> None:
        self._waiting.put(request)

    def close(self) -> None:
        """End the thread, once it has answered the requests that were submitted before."""
        self._waiting.put(None)

    def _run(self) -> None:
        while True:
            taken = [self._waiting.get()]
            while not self._waiting.empty():
                taken.append(self._waiting.get())
            answer_all(self._predictor, [request for request in taken if request])
            if taken[-1] is None:
                return


def answer_all(predictor: Predictor, requests: Iterable[Request]) -> None:
    """Reply to each request. It is encoded alone, so its errors and warnings are its own."""
    batch, rows = list[_Parsed](), 0
    for request in requests:
        with _replying_on_error([request]):
            parsed = _parse(predictor, request)
            if not isinstance(parsed.rows, Encoded):
                _reply(parsed, predictor.batches(parsed.rows, bodies.to_choices(request.options)))
                continue
            if rows + len(parsed.rows) > predictor.batch_size:
                _answer_batch(predictor, batch)
                batch, rows = [], 0
            batch.append(parsed)
            rows += len(parsed.rows)
    if batch:
        _answer_batch(predictor, batch)


def _parse(predictor: Predictor, request: Request) -> _Parsed:
    predictor.check_choices(bodies.to_choices(options := request.options))
    rows, kept = bodies.read_json_rows(request.body, options, predictor.preprocessing)
    bodies.check_answer_size(predictor, rows, options, request.max_values)
    rows, warnings = predictor.check(rows)
    return _Parsed(request, rows, kept, warnings)


def _answer_batch(predictor: Predictor, batch: list[_Parsed]) -> None:
    with _replying_on_error([parsed.request for parsed in batch]):
        outputs = predictor.run_together([parsed.rows for parsed in batch])
        for parsed, own in zip(batch, outputs, strict=True):
            with _replying_on_error([parsed.request]):
                _reply(parsed, [predictor.decode(own, bodies.to_choices(parsed.request.options))])


def _reply(parsed: _Parsed, batches: Iterable[list[Record]]) -> None:
    bodies.write(out := io.BytesIO(), batches, parsed.kept, parsed.warnings, parsed.request.options)
    parsed.request.reply(out.getvalue())


@contextmanager
def _replying_on_error(requests: list[Request]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # A panic in a Rust library is not an Exception.
        failure = failures.from_inference_error(error)
        for request in requests:
            request.reply(failure)
