"""Faster LSTM and GRU layers for the CPU, with Keras's weights and results.

They run `recurrence.run`, and leave to Keras whatever that does not cover.
"""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from workers.engines.tensorflow import recurrence
from workers.engines.tensorflow.recurrence import Features, Tensors, Tokens
from workers.modeling.tensors import Tensor


class _Lookup(NamedTuple):
    table: Tensor
    ids: Tensor


class Embedding(keras.layers.Embedding):  # type: ignore[misc]
    """Notes on its output where that came from, for a recurrent layer that takes it unchanged."""

    def call(self, inputs: Tensor) -> Tensor:
        outputs = super().call(inputs)
        outputs.fitd_lookup = _Lookup(self.embeddings, tf.cast(inputs, tf.int32))
        return outputs


class _FastRecurrence:
    """Replaces a layer's loop, unless it has a mask, recurrent dropout or other activations."""

    cell: Any
    go_backwards: bool
    return_sequences: bool

    def inner_loop(
        self, sequences: Tensor, initial_state: Tensors, mask: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor, Tensors]:
        cell = self.cell
        default_activations = (cell.activation, cell.recurrent_activation) == (
            keras.activations.tanh,
            keras.activations.sigmoid,
        )
        default_bias = cell.use_bias and getattr(cell, "reset_after", True)
        if mask is not None or cell.recurrent_dropout or not (default_activations and default_bias):
            return super().inner_loop(sequences, initial_state, mask, training)  # type: ignore[misc,no-any-return]
        if training and cell.dropout:
            sequences *= cell.get_dropout_mask(sequences[:, 0])[:, None]
        kernel, recurrent_kernel, bias = map(tf.convert_to_tensor, cell.weights)
        own_cell, input_bias, recurrent_bias = self._cell_and_biases(bias)
        inputs = self._inputs(sequences, kernel, input_bias)
        outputs = recurrence.run(
            own_cell, inputs, recurrent_kernel, recurrent_bias, every_step=self.return_sequences
        )
        last = outputs[:, -1]
        return last, outputs, [last]

    def _cell_and_biases(self, bias: Tensor) -> tuple[recurrence.Cell, Tensor, Tensor]:
        """Return the cell, the bias of the inputs' product, and that of the state's."""
        raise NotImplementedError

    def _inputs(self, sequences: Tensor, kernel: Tensor, bias: Tensor) -> Features | Tokens:
        """An Embedding with fewer rows than the batch has tokens is folded into the kernel."""
        rows, steps, _ = sequences.shape
        lookup: _Lookup | None = getattr(sequences, "fitd_lookup", None)
        if lookup and lookup.table.shape[0] < rows * steps:
            return Tokens(self._by_step(lookup.ids), tf.matmul(lookup.table, kernel) + bias)
        # The bias is the kernel's last row, for a further feature that is always 1.
        features = tf.concat([sequences, tf.ones((rows, steps, 1), sequences.dtype)], axis=2)
        return Features(self._by_step(features), tf.concat([kernel, bias[None]], axis=0))

    def _by_step(self, by_row: Tensor) -> Tensor:
        by_step = keras.ops.swapaxes(by_row, 0, 1)
        return tf.reverse(by_step, [0]) if self.go_backwards else by_step


# Registered, since Bidirectional copies its layer through a config.
@keras.saving.register_keras_serializable("fitd")
class LSTM(_FastRecurrence, keras.layers.LSTM):  # type: ignore[misc]
    def _cell_and_biases(self, bias: Tensor) -> tuple[recurrence.Cell, Tensor, Tensor]:
        return recurrence.LSTMCell(), bias, tf.zeros(bias.shape)


@keras.saving.register_keras_serializable("fitd")
class GRU(_FastRecurrence, keras.layers.GRU):  # type: ignore[misc]
    def _cell_and_biases(self, bias: Tensor) -> tuple[recurrence.Cell, Tensor, Tensor]:
        return recurrence.GRUCell(), bias[0], bias[1]
