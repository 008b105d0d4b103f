"""What layers need to know about the step that they are part of.

Keras's layers see only their replica's share of a batch, filler rows included, and keep their
own random state. Left so, a spec would mean one thing on a CPU and another on a TPU.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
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


def fit_for_steps(whole: keras.Layer) -> None:
    """Makes a layer, and all inside it, work from the current step. Weights stay as they are."""
    for layer in whole._flatten_layers():
        for generator in vars(layer).values():
            if isinstance(generator, keras.random.SeedGenerator):
                generator.next = partial(_draw, unsigned=generator.state.dtype == "uint32")
        if layer.activity_regularizer:
            layer.activity_regularizer = partial(_activity, layer.activity_regularizer)
        match layer:
            case keras.layers.BatchNormalization():
                layer._moments = partial(_shared_moments, layer.axis)
            case keras.layers.Normalization(input_mean=None):
                layer.call = partial(_normalized, layer)
            case keras.layers.TimeDistributed(layer=keras.layers.Dense() as dense):
                # Keras would repeat it for each step, and it takes them all at once by itself.
                layer.call = lambda inputs, dense=dense, **_: dense.call(inputs)


def _draw(ordered: bool = True, *, unsigned: bool) -> Tensor:
    return ops.cast(_current.step.draw_seed(), "uint32" if unsigned else "int32")


def _real_rows(like: Tensor) -> Tensor:
    return ops.reshape(_current.step.real, (-1,) + (1,) * (len(like.shape) - 1))


def _activity(penalty: Callable[[Tensor], Tensor], outputs: Tensor) -> Tensor:
    """Over the real rows. Keras goes on to divide by the count of all rows."""
    real = _real_rows(outputs)
    whole = penalty(ops.cast(outputs, "float32") * real)
    return whole * outputs.shape[0] / ops.maximum(ops.sum(real), 1)


def _normalized(layer: keras.Layer, inputs: Tensor) -> Tensor:
    """Keras's own uses a copy of the weights, which no later assignment reaches."""
    mean, variance = (ops.cast(v, inputs.dtype) for v in (layer.adapt_mean, layer.adapt_variance))
    return (inputs - mean) / ops.maximum(ops.sqrt(variance), keras.config.epsilon())


def _shared_moments(kept_axis: int, inputs: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Batch normalization's statistics, from the real rows of the whole batch."""
    rank, real = len(inputs.shape), _real_rows(inputs)
    within_row = [axis for axis in range(1, rank) if axis != kept_axis % rank]
    present = None if mask is None else ops.cast(mask[..., None], inputs.dtype)

    def total(values: Tensor) -> Tensor:
        values = values if present is None else values * present
        # Weighing each row's sum spares a pass over the whole activation.
        rows = ops.sum(values, within_row, keepdims=True) if within_row else values
        return _current.step.all_sum(ops.sum(rows * real, axis=0, keepdims=True))

    places = [size if axis in within_row else 1 for axis, size in enumerate(inputs.shape)]
    count = ops.maximum(total(ops.ones(places, inputs.dtype)), 1)
    mean = total(inputs) / count
    # The variance is flat in the mean, so no gradient needs to flow that way.
    variance = total(ops.square(inputs - ops.stop_gradient(mean))) / count
    return ops.reshape(mean, (-1,)), ops.reshape(variance, (-1,))
