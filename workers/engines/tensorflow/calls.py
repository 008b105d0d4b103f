"""Cuts what TensorFlow spends on calling a function, which is much of a short job."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.context import context


class TraceCache:
    """Calls a `tf.function` without its own dispatch, which takes as long as ten small steps.

    It keeps a trace for each set of shapes, types and constants that it has been called with.
    The inputs must always be nested alike, and hold only NumPy values, tensors, integers and None.
    """

    def __init__(self, function: Any) -> None:
        self._function = function
        self._traces: dict[tuple[Any, ...], Any] = {}

    def __call__(self, *inputs: Any) -> Any:
        leaves = [
            tf.constant(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf
            for leaf in tf.nest.flatten(inputs)
        ]
        key = tuple(leaf if _is_constant(leaf) else (leaf.dtype, *leaf.shape) for leaf in leaves)
        if (trace := self._traces.get(key)) is None:
            arguments = tf.nest.pack_sequence_as(inputs, leaves)
            trace = self._traces[key] = self._function.get_concrete_function(*arguments)
        tensors = [leaf for leaf in leaves if not _is_constant(leaf)]
        return trace._call_flat(tensors, trace.captured_inputs)


def _is_constant(leaf: Any) -> bool:
    return leaf is None or isinstance(leaf, int)


@contextmanager
def without_grappler(executor: str) -> Iterator[None]:
    """Run functions on `executor`, with no graph optimization. A short job would not repay it."""
    with tf.experimental.function_executor_type(executor):  # This restores all the options.
        context().function_call_options.config_proto_serialized = _config_without_grappler()
        yield


@cache
def _config_without_grappler() -> Any:
    config = context().config
    config.allow_soft_placement = True
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config
