"""The two ways that batches reach a compiled loop.

A feed hands out a `source` for some steps. Inside the loop, `batch` turns it into the inputs,
targets and row mask of the next one.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from workers.engines.interface import Steps
from workers.engines.shelf import Shelf
from workers.engines.sizing import Pace, padded
from workers.training.examples import FILLER, Array, Examples, Field
from workers.training.step import Tensor

_BLOCK_BYTES = 2**25


class Feed(Protocol):
    compiles_whole: bool
    """Whether XLA can take the loop with the feeding in it."""

    def calls(self, examples: Examples, steps: Steps, pace: Pace) -> Iterator[tuple[Any, int]]:
        """A source and a number of steps for each call. Every one must be run in full."""

    def batch(self, source: Any, index: Tensor) -> Any: ...


class Resident:
    """The arrays stay on the device, and each step gathers its own rows."""

    compiles_whole = True

    def __init__(self, shelf: Shelf[tf.Tensor]) -> None:
        self._shelf = shelf
        self._layouts: list[tuple[Array, tuple[int, ...]]] = []

    def calls(self, examples: Examples, steps: Steps, pace: Pace) -> Iterator[tuple[Any, int]]:
        fields = examples.x, examples.y
        self._layouts = [(field.offsets, field.shape) for field in fields]
        arrays = [self._on_device(field) for field in fields]
        done = 0
        while len(batches := steps.batches[done : done + pace.steps]):
            rows = np.zeros((pace.capacity, batches.shape[1]), np.int32)
            rows[: len(batches)] = batches
            yield (arrays, rows), len(batches)
            done += len(batches)

    def batch(self, source: Any, index: Tensor) -> Any:
        arrays, batches = source
        rows = tf.gather(batches, index)
        real = rows != FILLER
        rows = tf.where(real, rows, rows[0])
        samples = []
        for array, (offsets, shape) in zip(arrays, self._layouts, strict=True):
            places = tf.reshape(rows, (-1,) + (1,) * offsets.ndim) + offsets
            samples.append(tf.reshape(tf.gather(array, places), (rows.shape[0], *shape)))
        return *samples, tf.cast(real, tf.float32)

    def _on_device(self, field: Field) -> tf.Tensor:
        return self._shelf.get(field.key, field.array.nbytes, lambda: tf.identity(field.array))


class Streamed:
    """The host gathers a block of batches ahead, and `tf.data` deals it out to the replicas.

    The pipeline holds tensors and no Python, so it also runs on a Pod's remote hosts.
    """

    compiles_whole = False

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy

    def calls(self, examples: Examples, steps: Steps, pace: Pace) -> Iterator[tuple[Any, int]]:
        batch_bytes = steps.batches.shape[1] * (examples.x.sample_bytes + examples.y.sample_bytes)
        size = max(_BLOCK_BYTES // (batch_bytes * (4 if examples.augment else 1)), 1)
        with ThreadPoolExecutor(1, "gather") as host:
            ahead = host.submit(self._gather, examples, steps, 0, size)
            for start in range(0, len(steps.batches), size):
                block = ahead.result()
                if start + size < len(steps.batches):
                    ahead = host.submit(self._gather, examples, steps, start + size, size)
                iterator, left = self._deal(block), len(block[0])
                while count := min(pace.steps, left):
                    yield iterator, count
                    left -= count

    def batch(self, source: Any, index: Tensor) -> Any:
        return next(source)

    def _gather(self, examples: Examples, steps: Steps, start: int, size: int) -> list[Array]:
        """Arrays of [steps, replicas, rows a replica, …]."""
        replicas, batches = self._strategy.num_replicas_in_sync, steps.batches[start : start + size]
        extra = padded(batches.shape[1], replicas) - batches.shape[1]
        x, y, real = examples.take(np.pad(batches, [(0, 0), (0, extra)], constant_values=FILLER))
        if augment := examples.augment:
            x = np.stack(
                [augment(batch, step) for step, batch in enumerate(x, steps.first + start)]
            )
        return [each.reshape(len(each), replicas, -1, *each.shape[2:]) for each in (x, y, real)]

    def _deal(self, block: list[Array]) -> Any:
        def pipeline(context: tf.distribute.InputContext) -> tf.data.Dataset:
            shares = (
                np.split(each, context.num_input_pipelines, axis=1)[context.input_pipeline_id]
                for each in block
            )
            in_turn = tuple(share.reshape(-1, *share.shape[2:]) for share in shares)
            return tf.data.Dataset.from_tensor_slices(in_turn).repeat().prefetch(16)

        return iter(self._strategy.distribute_datasets_from_function(pipeline))
