"""The table of layers that a spec may name."""

from typing import Annotated

from fitd.spec.base import OneOf
from fitd.spec.layers import convolution, core, normalization, recurrent, reshaping
from fitd.spec.layers.base import Layer

_ALL = [
    layer
    for topic in (core, convolution, normalization, recurrent, reshaping)
    for layer in topic.LAYERS
]

LAYERS = OneOf(
    "layer",
    _ALL,
    aliases={
        name.replace("Pooling", "Pool").replace("Average", "Avg"): {"type": name}
        for name in (layer.__name__ for layer in _ALL)
        if "Pooling" in name
    },
)
AnyLayer = Annotated[Layer, LAYERS]
