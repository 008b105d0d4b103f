"""Adam in fewer operations than Keras's, which are most of what a small model has to trace."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow import raw_ops as raw

from workers.modeling.tensors import Tensor


class _SharedScalars:
    """Has Keras's formula, but computes its scalars once and not for each weight."""

    _momentums: list[keras.Variable]
    _velocities: list[keras.Variable]
    _get_variable_index: Any
    iterations: keras.Variable
    amsgrad: bool
    beta_1: float
    beta_2: float
    epsilon: float

    def _backend_update_step(
        self, gradients: list[Tensor], weights: list[keras.Variable], learning_rate: Tensor
    ) -> None:
        if self.amsgrad or any(weight.dtype != "float32" for weight in weights):
            super()._backend_update_step(gradients, weights, learning_rate)  # type: ignore[misc]
            return
        step = tf.cast(self.iterations.value + 1, tf.float32)
        size = tf.multiply(learning_rate, tf.sqrt(1 - self.beta_2**step)) / (1 - self.beta_1**step)
        scalars = 1.0 - self.beta_1, 1.0 - self.beta_2, float(self.epsilon)
        share_1, share_2, epsilon = map(tf.constant, scalars)
        for gradient, weight in zip(gradients, weights, strict=True):
            index = self._get_variable_index(weight)
            m = _move_towards(self._momentums[index], gradient, share_1)
            v = _move_towards(self._velocities[index], raw.Square(x=gradient), share_2)
            change = raw.RealDiv(x=raw.Mul(x=m, y=size), y=raw.AddV2(x=raw.Sqrt(x=v), y=epsilon))
            raw.AssignSubVariableOp(resource=weight.value.handle, value=change)


def _move_towards(average: keras.Variable, target: Tensor, share: Tensor) -> Tensor:
    """Update a moving average, and return its new value."""
    handle = average.value.handle
    old = raw.ReadVariableOp(resource=handle, dtype=tf.float32)
    new = raw.AddV2(x=old, y=raw.Mul(x=raw.Sub(x=target, y=old), y=share))
    raw.AssignVariableOp(resource=handle, value=new)
    return new


class Adam(_SharedScalars, keras.optimizers.Adam):  # type: ignore[misc]
    pass


class AdamW(_SharedScalars, keras.optimizers.AdamW):  # type: ignore[misc]
    pass
