"""What layers need to know about the step that they are part of.

Keras's layers see only their replica's share of a batch, filler rows included, and keep their
own random state. Left so, a spec would mean one thing on a CPU and another on a TPU.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

Tensor = Any

_MOST_REPLICAS = 2**14


@dataclass
class Step:
    seed: Tensor
    number: Tensor
    replica: Tensor = 0
    real: Tensor = None
    """1 for each row of this replica's share, and 0 for filler."""
    all_sum: Callable[[Tensor], Tensor] = lambda share: share
    draws: int = 0

    def draw_seed(self) -> Tensor:
        """A function of job, step, replica and place in the model: there is no state to save."""
        self.draws += 1
        stream = self.draws * _MOST_REPLICAS + self.replica
        return ops.stack([ops.bitwise_xor(self.seed, stream), self.number])


# A strategy traces its replicas in threads that take turns.
_current = threading.local()


@contextmanager
def within(step: Step) -> Iterator[None]:
    _current.step = step
    try:
        yield
    finally:
        del _current.step


def seed_from_steps(layer: keras.Layer) -> None:
    """Makes `layer`, and all inside it, draw from the current step."""
    for part in layer._flatten_layers():
        for generator in vars(part).values():
            if isinstance(generator, keras.random.SeedGenerator):
                generator.next = lambda ordered=True: _current.step.draw_seed()


class SharedBatchNormalization(keras.layers.BatchNormalization):  # type: ignore[misc]
    """Takes its statistics from the real rows of the whole batch. Its weights are stock."""

    def _moments(self, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        step: Step = _current.step
        rank = len(inputs.shape)
        within_row = [axis for axis in range(1, rank) if axis != self.axis % rank]
        real = ops.reshape(step.real, (-1,) + (1,) * (rank - 1))
        present = None if mask is None else ops.cast(mask[..., None], inputs.dtype)

        def total(values: Tensor) -> Tensor:
            values = values if present is None else values * present
            # Weighing each row's sum spares a pass over the whole activation.
            rows = ops.sum(values, within_row, keepdims=True) if within_row else values
            return step.all_sum(ops.sum(rows * real, axis=0, keepdims=True))

        places = [size if axis in within_row else 1 for axis, size in enumerate(inputs.shape)]
        count = ops.maximum(total(ops.ones(places, inputs.dtype)), 1)
        mean = total(inputs) / count
        # The variance is flat in the mean, so no gradient needs to flow that way.
        variance = total(ops.square(inputs - ops.stop_gradient(mean))) / count
        return ops.reshape(mean, (-1,)), ops.reshape(variance, (-1,))
