"""Answers requests with one chat model. They take turns, a token at a time."""

import io
import threading
from collections import deque
from collections.abc import Generator

from fitd.chat.sampling import Delta
from fitd.chat_predictor import ChatPredictor, to_prediction
from fitd.protocol.training import Failure
from workers import failures
from workers.inference import bodies, chat_rows
from workers.serving.batching import Request

_MAX_ACTIVE = 16
"""Each holds a key-value cache. Further requests wait until one of these has ended."""
_CANCELLED = Failure(code="cancelled", message="The caller has gone.", hint="")

_Steps = Generator[str, None, bytes]


class RoundRobin:
    """It has a thread only while there are requests, so dropping an idle one frees its model."""

    def __init__(self, predictor: ChatPredictor) -> None:
        self._predictor = predictor
        self._waiting, self._is_running, self._lock = deque[Request](), False, threading.Lock()

    def submit(self, request: Request) -> None:
        with self._lock:
            self._waiting.append(request)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        """The thread ends by itself, once it has answered every request."""

    def _run(self) -> None:
        active = list[tuple[Request, _Steps]]()
        while True:
            with self._lock:
                while self._waiting and len(active) < _MAX_ACTIVE:
                    request = self._waiting.popleft()
                    active.append((request, self._answer(request)))
                if not active:
                    self._is_running = False
                    return
            active = [one for one in active if _take_turn(*one)]

    def _answer(self, request: Request) -> _Steps:
        """Yield the new text after each run of the model, and return the answer's body."""
        options, predictions = request.options, []
        given = bodies.parse_rows(request.body, options, is_chat=True)
        rows = chat_rows.check(self._predictor, given, options, request.max_values)
        for prompt in rows.prompts:
            events = []
            for event in self._predictor.generate(prompt):
                events.append(event)
                if isinstance(event, Delta):
                    yield event.text
            predictions.append([to_prediction(events)])
        bodies.write(out := io.BytesIO(), predictions, rows.kept, rows.warnings, options)
        return out.getvalue()


def _take_turn(request: Request, steps: _Steps) -> bool:
    """Advance a request by one step, or reply to it. Return whether it goes on."""
    outcome: bytes | Failure = _CANCELLED
    try:
        if not request.cancelled.is_set():
            request.on_text(next(steps))
            return True
    except StopIteration as end:
        outcome = end.value
    except BaseException as error:  # A panic in a Rust library is not an Exception.
        outcome = failures.from_inference_error(error)
    steps.close()
    request.reply(outcome)
    return False
