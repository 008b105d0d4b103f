"""A faster dropout for XLA on a CPU, where Philox random numbers cost more than a small layer.

Unlike TensorFlow's random operations, it also draws the same masks with XLA and without.
"""

import math

import keras
import tensorflow as tf

from workers.modeling.tensors import Tensor


class Dropout(keras.layers.Dropout):  # type: ignore[misc]
    """Draws its mask by hashing each element's index with the seed, which XLA can fuse."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return inputs
        stream, step = tf.unstack(tf.bitcast(self.seed_generator.next(), tf.uint32))
        indices = tf.bitcast(tf.reshape(tf.range(math.prod(inputs.shape)), inputs.shape), tf.uint32)
        offset = _mix(_mix(stream) + step)
        noise = _mix(_mix(indices + offset) ^ _mix(_mix(step) ^ stream))
        kept = noise >= tf.constant(int(self.rate * 2**32), tf.uint32)
        return tf.where(kept, inputs / (1 - self.rate), tf.zeros_like(inputs))


def _mix(bits: Tensor) -> Tensor:
    """MurmurHash3's finalizer: every bit of the result depends on every bit of the input."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits ^= tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint32))
        bits *= tf.constant(factor, tf.uint32)
    return bits
