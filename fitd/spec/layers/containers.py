"""Layers that hold layers. Keras's weights files follow this nesting, so it is kept."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from pydantic import ConfigDict

from fitd.spec.base import Shape
from fitd.spec.layers import graph
from fitd.spec.layers.base import Extent, Layer, ShapeError
from fitd.spec.layers.catalog import LAYERS, AnyLayer, Layers


class Container(Layer):
    # Until the table has these too, so that they can hold each other.
    model_config = ConfigDict(defer_build=True)
    weighted: ClassVar = True


class Functional(Container):
    """A model inside a model. Its layers have names of their own, and `input` is its input."""

    layers: Layers

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        nodes = graph.trace(self.layers, shapes[0])
        size = sum(node.parameters for node in nodes)
        return Extent(nodes[-1].shape, size, graph.activations(nodes), nodes)


class Sequential(Functional):
    def extent(self, shapes: Sequence[Shape]) -> Extent:
        for index, layer in enumerate(self.layers):
            if layer.inputs or layer.takes != range(1, 2):
                reason = "Its layers take only the one before. Make it a Functional."
                raise ShapeError(reason, "layers", index)
        return super().extent(shapes)


class TimeDistributed(Container):
    layer: AnyLayer

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        steps, *shape = shapes[0]
        if not shape or self.layer.inputs or self.layer.takes != range(1, 2):
            raise ShapeError("It takes [steps, …], and gives each step to a layer of one input.")
        try:
            node = graph.place_layer(self.layer, self.layer.name or "layer", [], [tuple(shape)])
        except ShapeError as error:
            raise ShapeError(f"{self.layer.type}: {error}", "layer", *error.path) from None
        return Extent((steps, *node.shape), node.parameters, steps * node.hidden, [node])


LAYERS.add([Functional, Sequential, TimeDistributed])


def flatten(layers: Sequence[Layer]) -> Iterator[Layer]:
    """In order, with each inner model's layers in its place."""
    for layer in layers:
        yield from flatten(layer.layers) if isinstance(layer, Functional) else [layer]


def leaves(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Every layer that is no container, however deep it lies."""
    for layer in flatten(layers):
        yield from leaves([layer.layer]) if isinstance(layer, TimeDistributed) else [layer]
