"""Moves a convolution's activation behind the max pooling that follows it, for training.

An activation that never decreases leaves the maximum where it is, so the model computes the same.
It then has a fraction of the values to activate, to keep and to differentiate. This is for graph
mode. XLA fuses the activation with its neighbours, and gains nothing.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras

from fitd.spec.layers.convolution import BaseConv
from workers.modeling.model_config import ModelConfig
from workers.modeling.tensors import Tensor

_NEVER_DECREASING = ("relu", "leaky_relu", "elu", "selu", "tanh")


def pool_before_activating(model: keras.Model, config: ModelConfig) -> None:
    for names in _find_pairs(config):
        convolution, pooling = map(model.get_layer, names)
        pooling.call = partial(_pool_and_activate, pooling.call, convolution.activation)
        convolution.activation = None


def _find_pairs(config: ModelConfig) -> Iterator[tuple[str, str]]:
    """Yield the names of each convolution and the max pooling that alone sees its outputs."""
    nodes = {node.name: node for node in config.nodes()}
    readers = Counter(name for node in nodes.values() for name in node.inputs)
    readers.update(config.model.output_layers([*nodes.values()]).values())
    shared = {name for node in nodes.values() if node.shares for name in (node.name, node.shares)}
    for pooling in nodes.values():
        source = nodes.get(pooling.inputs[0])
        if (
            "MaxPooling" in pooling.layer.type
            and source
            and isinstance(source.layer, BaseConv)
            and source.layer.activation in _NEVER_DECREASING
            and not source.layer.activity_regularizer
            and readers[source.name] == 1
            and not {source.name, pooling.name} & shared
        ):
            yield source.name, pooling.name


def _pool_and_activate(
    pool: Callable[..., Tensor], activate: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any
) -> Tensor:
    return activate(pool(*args, **kwargs))
