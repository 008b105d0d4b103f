"""One program over several hosts. The first decides everything, and the others repeat its calls.

Each call goes out with its arguments over the backend's own collectives, so the other hosts need
no token, files or port of ours. A message is JSON and plain arrays, and can run no code.
"""

from __future__ import annotations

import io
import os
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from workers.engines.blueprint import Blueprint
from workers.engines.interface import Backend, Program
from workers.training.examples import Array

if TYPE_CHECKING:
    from workers.training.objective import Tally

Returned = TypeVar("Returned")

_WORDS_A_FRAME = 2**13
"""Most messages fit. Longer ones go on in a second broadcast."""
_IDLE_SECONDS = 1


class Leader:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._turn = backend, threading.Lock()
        threading.Thread(target=self._stay_in_touch, daemon=True).start()

    def program(self, blueprint: Blueprint) -> Program:
        text = np.frombuffer(blueprint.model_dump_json().encode(), np.uint8)
        return _Led(
            self, self.together("program", [text], lambda: self._backend.program(blueprint))
        )

    def together(self, call: str, arrays: Sequence[Array], own: Callable[[], Returned]) -> Returned:
        message = io.BytesIO()
        np.savez(message, np.array(call), *arrays)
        with self._turn:
            _exchange(self._backend, message.getvalue())
            return own()

    def _stay_in_touch(self) -> None:
        """Collectives time out when idle, and a host that was lost must be missed before a job."""
        while True:
            time.sleep(_IDLE_SECONDS)
            try:
                self.together("idle", [], lambda: None)
            except Exception:
                traceback.print_exc(limit=0)
                os._exit(1)


class _Led:
    """Every host has all the variables, so reading them takes no other."""

    def __init__(self, leader: Leader, program: Program) -> None:
        self._together, self._program = leader.together, program
        self.objective = program.objective

    def weights(self) -> list[Array]:
        return self._program.weights()

    def optimizer_state(self) -> list[Array]:
        return self._program.optimizer_state()

    def restore(self, state: Sequence[Array]) -> None:
        self._together("restore", state, lambda: self._program.restore(state))

    def deal(self, block: Sequence[Array]) -> Any:
        return self._together("deal", block, lambda: self._program.deal(block))

    def run(
        self, source: Any, numbers: Array, rates: Array, weighing: Array, tally: Tally
    ) -> Tally:
        inputs = numbers, rates, weighing, tally
        return self._together("run", inputs, lambda: self._program.run(source, *inputs))

    def evaluate(self, x: Array, y: Array, real: Array) -> tuple[Array, Tally]:
        return self._together("evaluate", (x, y, real), lambda: self._program.evaluate(x, y, real))


def follow(backend: Backend) -> NoReturn:
    """Raises when the group breaks up."""
    program: Any = None
    source = None
    while True:
        with np.load(io.BytesIO(_exchange(backend, b"")), allow_pickle=False) as message:
            call, *arrays = message.values()
        match str(call):
            case "program":
                program = source = None  # Their memory is freed first.
                program = backend.program(Blueprint.model_validate_json(arrays[0].tobytes()))
            case "restore":
                program.restore(arrays)
            case "deal":
                source = program.deal(arrays)
            case "run":
                program.run(source, *arrays)
            case "evaluate":
                program.evaluate(*arrays)


def _exchange(backend: Backend, message: bytes) -> bytes:
    """The first host's message. Lengths are powers of two, since each one is compiled for."""
    framed = len(message).to_bytes(8) + message

    def part(start: int, words: int) -> bytes:
        ours = framed[start : start + 4 * words].ljust(4 * words, b"\0")
        return backend.broadcast(np.frombuffer(ours, np.int32)).tobytes()

    heard = part(0, _WORDS_A_FRAME)
    end = 8 + int.from_bytes(heard[:8])
    if end > len(heard):
        heard += part(len(heard), max(1 << ((end - len(heard)) // 4).bit_length(), _WORDS_A_FRAME))
    return heard[8:end]
