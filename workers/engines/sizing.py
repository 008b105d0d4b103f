"""How much work goes into one compiled call."""

import math

from workers.training.recipe import Recipe

_CALL_SECONDS = 0.25
_NUMBERS_IN_EVALUATION = 2**23


class Pace:
    """Sizes calls by time: long enough to hide their overhead, short enough to stop promptly."""

    def __init__(self, batch_size: int) -> None:
        self.capacity = min(max(2**17 // batch_size, 32), 4096)
        """The most steps in a call."""
        self.steps = 1
        self.compiled = False

    def record(self, steps: int, seconds: float) -> bool:
        """Whether this was the first call, whose time is mostly compilation."""
        first, self.compiled = not self.compiled, True
        fitting = int(steps * _CALL_SECONDS / seconds)
        # A call cut short by an epoch's end is mostly overhead, and no reason to slow down.
        if steps == self.steps or seconds > _CALL_SECONDS:
            self.steps = min(max(fitting, 1), self.capacity)
        return first


def padded(batch_size: int, replicas: int) -> int:
    return batch_size + -batch_size % replicas


def evaluation_batch(recipe: Recipe, rows: int, batch_size: int, replicas: int) -> int:
    """Rows do not affect each other here, so batches may be larger than in training."""
    numbers = math.prod(recipe.sample_shape) + recipe.summary().activations()
    roomy = min(_NUMBERS_IN_EVALUATION * replicas // numbers, 8192, -(-rows // 8))
    return padded(max(roomy, min(batch_size, rows)), 8 * replicas)
