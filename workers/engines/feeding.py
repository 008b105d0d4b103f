"""The two ways that batches reach a compiled loop, a block of steps at a time.

Resident: the whole inputs and targets, already on the device, and [steps, batch] row numbers.
Streamed: inputs, targets and the mask of real rows, each as [steps, padded batch, …].
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from workers.engines.blueprint import Blueprint
from workers.training.examples import FILLER, Array, Examples, Rows

Blocks = Iterator[tuple[Sequence[Any], int]]
"""Each with its number of steps."""


@dataclass(frozen=True)
class Steps:
    """Consecutive steps. All of this is given at run time, and none of it is compiled in."""

    first: int
    batches: Rows
    rates: Array
    seed: int
    class_weights: list[float] | None


def resident(blueprint: Blueprint, arrays: Sequence[Any], steps: Steps) -> Blocks:
    for start in range(0, len(steps.batches), blueprint.block_steps):
        batches = steps.batches[start : start + blueprint.block_steps]
        yield [*arrays, filled(batches, blueprint.block_steps)], len(batches)


def streamed(blueprint: Blueprint, examples: Examples, steps: Steps) -> Blocks:
    """The next block is gathered, and augmented, while the devices work on this one."""
    size, extra = blueprint.block_steps, blueprint.padded_batch - blueprint.batch_size

    def gather(start: int) -> list[Array]:
        rows = np.pad(
            steps.batches[start : start + size], [(0, 0), (0, extra)], constant_values=FILLER
        )
        x, y, real = examples.take(rows)
        if augment := examples.augment:
            x = np.stack([augment(batch, n) for n, batch in enumerate(x, steps.first + start)])
        return [x, y, real]

    with ThreadPoolExecutor(1, "gather") as host:
        ahead = host.submit(gather, 0)
        for start in range(0, len(steps.batches), size):
            block = ahead.result()
            if start + size < len(steps.batches):
                ahead = host.submit(gather, start + size)
            yield block, len(block[0])


def filled(steps: Array, length: int) -> Array:
    """With zeros for steps that will not be run, so that the shape is static."""
    if len(steps) == length:
        return steps
    whole = np.zeros((length, *steps.shape[1:]), steps.dtype)
    whole[: len(steps)] = steps
    return whole
