"""The layers that a spec may name, one file a topic."""

from fitd.spec.layers import containers
from fitd.spec.layers.catalog import LAYERS, AnyLayer

__all__ = ["LAYERS", "AnyLayer", "containers"]
