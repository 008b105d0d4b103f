"""Driving a program: feeding it, and sizing its calls by time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from workers.engines import feeding
from workers.engines.blueprint import Blueprint
from workers.engines.feeding import Steps
from workers.engines.interface import Program
from workers.training.examples import Array, Examples, Field, in_batches

if TYPE_CHECKING:
    from workers.training.objective import Tally

_CALL_SECONDS = 0.25
"""Long enough to hide a call's overhead, and short enough to stop promptly."""


@dataclass(frozen=True)
class Call:
    """What one compiled call did."""

    steps: int
    tally: Tally
    """The tally that `train` was given, with every step since added to it."""
    seconds: float
    waited: float
    """The part of `seconds` spent waiting for the host to prepare batches."""
    compiled: bool
    """Whether this call had to trace and compile first."""


@dataclass(frozen=True)
class Evaluated:
    """The real rows of one batch."""

    x: Array
    y: Array
    outputs: Array
    tally: Tally


class Trainer:
    """It may have served other jobs: `restore` first."""

    method = ""
    """How it runs and why, for the job's log."""

    def __init__(self, blueprint: Blueprint, program: Program, place: Callable[[Field], Any]):
        self._blueprint, self._program, self._place = blueprint, program, place
        self.objective = program.objective
        self.weights, self.optimizer_state = program.weights, program.optimizer_state
        self._evaluation_batch = blueprint.evaluation_batch
        self._steps_a_call, self._compiled = 1, False

    def restore(self, weights: list[Array], optimizer: list[Array]) -> None:
        """An empty `optimizer` means its state before the first step."""
        self._program.restore([*weights, *optimizer])

    def train(self, examples: Examples, steps: Steps, tally: Tally) -> Iterator[Call]:
        """Runs the steps in calls of a fraction of a second. The caller may stop at any."""
        weighing = np.array(steps.class_weights or [1] * self._blueprint.recipe.classes, np.float32)
        seed, done, started = signed_seed(steps.seed), 0, time.perf_counter()
        for block, length in self._blocks(examples, steps):
            source, place = self._program.deal(block), 0
            while count := min(self._steps_a_call, length - place):
                numbers = np.array([steps.first + done, place, count, seed]).astype(np.int32)
                rates = feeding.filled(
                    steps.rates[done : done + count], self._blueprint.block_steps
                )
                called = time.perf_counter()
                tally = self._program.run(
                    source, numbers, rates.astype(np.float32), weighing, tally
                )
                now, first, self._compiled = time.perf_counter(), not self._compiled, True
                self._adapt(count, now - called)
                yield Call(count, tally, now - started, called - started, first)
                done, place, started = done + count, place + count, time.perf_counter()

    def evaluate(self, examples: Examples) -> Iterator[Evaluated]:
        for batch in in_batches(examples.rows, self._evaluation_batch):
            x, y, real = examples.take(batch)
            outputs, tally = self._program.evaluate(x, y, real)
            count = int(real.sum())
            yield Evaluated(x[:count], y[:count], outputs[:count], tally)

    def _blocks(self, examples: Examples, steps: Steps) -> feeding.Blocks:
        if self._blueprint.resident:
            arrays = [self._place(examples.x), self._place(examples.y)]
            return feeding.resident(self._blueprint, arrays, steps)
        return feeding.streamed(self._blueprint, examples, steps)

    def _adapt(self, steps: int, seconds: float) -> None:
        # A call cut short by a block's end is mostly overhead, and no reason to change pace.
        if steps == self._steps_a_call or seconds > _CALL_SECONDS:
            fitting = int(steps * _CALL_SECONDS / seconds)
            self._steps_a_call = min(max(fitting, 1), self._blueprint.block_steps)


def signed_seed(seed: int) -> np.int32:
    """A job's seed as steps take it. It is scrambled, since draws are told apart by low bits."""
    return np.random.SeedSequence(seed).generate_state(1).view(np.int32)[0]  # type: ignore[no-any-return]
