"""The table of layers that a spec may name. `containers` adds those that hold others."""

from typing import Annotated

from fitd.spec.base import OneOf
from fitd.spec.layers import (
    attention,
    convolution,
    core,
    external,
    merging,
    normalization,
    pooling,
    recurrent,
    reshaping,
)
from fitd.spec.layers.base import Layer

_TOPICS = (
    core,
    convolution,
    pooling,
    normalization,
    recurrent,
    attention,
    merging,
    reshaping,
    external,
)

LAYERS = OneOf(
    "layer",
    [layer for topic in _TOPICS for layer in topic.LAYERS],
    aliases={
        name.replace("Pooling", "Pool").replace("Average", "Avg"): {"type": name}
        for name in (layer.__name__ for layer in pooling.LAYERS)
    },
)
AnyLayer = Annotated[Layer, LAYERS]
