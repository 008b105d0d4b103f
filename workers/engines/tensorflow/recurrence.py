"""The loop over time of an LSTM or a GRU, with a backward pass that is written for the CPU.

Each weight's gradient is one large product after the loop, instead of a small product and a sum in
every time step.

Inside the loop, tensors are `(features, rows)`. A matrix product repacks its right operand on each
call, which is then the small state and not the kernel. Each gate is also contiguous in memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from workers.modeling.tensors import Tensor

Tensors = list[Tensor]


class Features(NamedTuple):
    """Inputs that are multiplied by a kernel."""

    values: Tensor
    """`(steps, rows, features)`"""
    kernel: Tensor
    """`(features, gates)`"""

    def projection(self) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Return the inputs by step, and the function that turns one step's into gate inputs."""
        kernel = tf.transpose(self.kernel)
        return tf.transpose(self.values, [0, 2, 1]), lambda values: kernel @ values

    def gradients(self, d_gates: Tensor) -> Tensors:
        """Return each field's gradient, from the `(steps * rows, gates)` one of the gate inputs."""
        values = tf.reshape(self.values, (-1, self.values.shape[2]))
        d_values = tf.reshape(tf.matmul(d_gates, self.kernel, transpose_b=True), self.values.shape)
        return [d_values, tf.matmul(values, d_gates, transpose_a=True)]


class Tokens(NamedTuple):
    """Inputs that are looked up in a table. The methods are as in `Features`."""

    ids: Tensor
    """`(steps, rows)`"""
    table: Tensor
    """`(vocabulary, gates)`"""

    def projection(self) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        return self.ids, lambda ids: tf.transpose(tf.gather(self.table, ids))

    def gradients(self, d_gates: Tensor) -> Tensors:
        ids = tf.reshape(self.ids, (-1,))
        return [None, tf.math.unsorted_segment_sum(d_gates, ids, self.table.shape[0])]


class Cell(Protocol):
    """What one time step does between its matrix products. A state's first part is the output."""

    state_parts: int

    def forward(self, state: Tensors, x: Tensor, hidden: Tensor) -> tuple[Tensors, Tensors]:
        """Return the next state, and the values to save for `backward`.

        `x` and `hidden` are what the inputs and the previous output add to the gates.
        """

    def backward(self, d_state: Tensors, h: Tensor, *saved: Tensor) -> tuple[Tensors, Tensors]:
        """Return the gradients of the previous state, leaving out the way through `hidden`.

        Also return that of `hidden`, followed by anything else that `input_gradient` needs.
        `h` is the previous output.
        """

    def input_gradient(self, d_hidden: Tensor, *others: Tensor) -> Tensor:
        """Return the gradient of `x`. Here all tensors are `(steps * rows, features)`."""


class LSTMCell:
    state_parts = 2

    def forward(self, state: Tensors, x: Tensor, hidden: Tensor) -> tuple[Tensors, Tensors]:
        _, c = state
        i, f, g, o = tf.split(x + hidden, 4)
        i, f, g, o = tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o)
        new_c = f * c + i * g
        tanh_c = tf.tanh(new_c)
        return [o * tanh_c, new_c], [i, f, g, o, c, tanh_c]

    def backward(self, d_state: Tensors, h: Tensor, *saved: Tensor) -> tuple[Tensors, Tensors]:
        (dh, dc), (i, f, g, o, c, tanh_c) = d_state, saved
        dc += dh * o * (1 - tanh_c * tanh_c)
        di, df = dc * g * i * (1 - i), dc * c * f * (1 - f)
        dg, do = dc * i * (1 - g * g), dh * tanh_c * o * (1 - o)
        return [0, dc * f], [tf.concat([di, df, dg, do], axis=0)]

    def input_gradient(self, d_hidden: Tensor, *others: Tensor) -> Tensor:
        return d_hidden


class GRUCell:
    state_parts = 1

    def forward(self, state: Tensors, x: Tensor, hidden: Tensor) -> tuple[Tensors, Tensors]:
        (x_z, x_r, x_n), (h_z, h_r, h_n) = tf.split(x, 3), tf.split(hidden, 3)
        z, r = tf.sigmoid(x_z + h_z), tf.sigmoid(x_r + h_r)
        n = tf.tanh(x_n + r * h_n)
        return [n + z * (state[0] - n)], [z, r, n, h_n]

    def backward(self, d_state: Tensors, h: Tensor, *saved: Tensor) -> tuple[Tensors, Tensors]:
        (dh,), (z, r, n, h_n) = d_state, saved
        kept = dh * z
        mixed = dh - kept
        dn = mixed * (1 - n * n)
        dh_n = dn * r
        dz, dr = mixed * z * (h - n), dh_n * h_n * (1 - r)
        return [kept], [tf.concat([dz, dr, dh_n], axis=0), dn]

    def input_gradient(self, d_hidden: Tensor, *others: Tensor) -> Tensor:
        (dn,) = others
        return tf.concat([d_hidden[:, : 2 * dn.shape[1]], dn], axis=1)


def run(
    cell: Cell, inputs: Features | Tokens, kernel: Tensor, bias: Tensor, *, every_step: bool
) -> Tensor:
    """Run `cell` from a state of zeros, and return its `(rows, steps, units)` outputs.

    `kernel` and `bias` are the recurrent ones. Without `every_step` there is only the last step.
    """
    zeros = [tf.zeros((kernel.shape[0], inputs[0].shape[1]), kernel.dtype)] * cell.state_parts

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def recur(inputs: Features | Tokens, kernel: Tensor, bias: Tensor) -> tuple[Tensor, Any]:
        (by_step, project), transposed = inputs.projection(), tf.transpose(kernel)

        def forward(state: Tensors, step: Tensor) -> tuple[Tensors, Tensors]:
            h = state[0]
            state, saved = cell.forward(state, project(step), transposed @ h + bias[:, None])
            return state, [h, *saved]

        (last, *_), (previous, *saved) = _scan(forward, zeros, [by_step])

        def gradient(upstream: Tensor) -> Tensors:
            def backward(d_state: Tensors, *step: Tensor) -> tuple[Tensors, Tensors]:
                if every_step:
                    d_state, step = [d_state[0] + step[-1], *d_state[1:]], step[:-1]
                (dh, *others), d_gates = cell.backward(d_state, *step)
                return [dh + kernel @ d_gates[0], *others], d_gates

            d_last = zeros if every_step else [upstream[0], *zeros[1:]]
            steps = [previous, *saved, upstream] if every_step else [previous, *saved]
            d_hidden, *others = map(_flatten, _scan(backward, d_last, steps, reverse=True)[1])
            return [
                *inputs.gradients(cell.input_gradient(d_hidden, *others)),
                tf.matmul(_flatten(previous), d_hidden, transpose_a=True),
                tf.reduce_sum(d_hidden, axis=0),
            ]

        return tf.concat([previous[1:], last[None]], 0) if every_step else last[None], gradient

    return tf.transpose(recur(inputs, kernel, bias), [2, 0, 1])


def _flatten(by_step: Tensor) -> Tensor:
    """Turn `(steps, features, rows)` into `(steps * rows, features)`."""
    return tf.reshape(tf.transpose(by_step, [0, 2, 1]), (-1, by_step.shape[1]))


def _scan(
    step: Callable[..., tuple[Tensors, Tensors]],
    carry: Tensors,
    sequences: Tensors,
    *,
    reverse: bool = False,
) -> tuple[Tensors, Tensors]:
    """Run `step` along the first axis. Return the last carry, and its stacked outputs."""
    length = sequences[0].shape[0]
    # This call only finds the shapes. Nothing uses its result, so it is pruned from the graph.
    _, examples = step(carry, *(sequence[0] for sequence in sequences))
    stacks = [tf.TensorArray(like.dtype, length, element_shape=like.shape) for like in examples]

    def body(count: Tensor, carry: Tensors, stacks: list[tf.TensorArray]) -> tuple[Any, ...]:
        index = length - 1 - count if reverse else count
        carry, outputs = step(carry, *(sequence[index] for sequence in sequences))
        return count + 1, carry, [s.write(index, o) for s, o in zip(stacks, outputs, strict=True)]

    _, carry, stacks = tf.while_loop(
        lambda count, *_: count < length, body, (0, carry, stacks), maximum_iterations=length
    )
    return carry, [stack.stack() for stack in stacks]
