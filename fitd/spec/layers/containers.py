"""Layers that hold other layers. The nesting is kept, because Keras's weights files follow it."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from pydantic import ConfigDict

from fitd.spec.base import INPUT, Shape
from fitd.spec.layers import graph
from fitd.spec.layers.base import Layer, LayerProfile, ShapeError
from fitd.spec.layers.calls import Operation, Shared
from fitd.spec.layers.catalog import LAYERS, AnyLayer, Layers


class Container(Layer):
    # The schema is built only once `LAYERS` has the containers, so that they can hold each other.
    model_config = ConfigDict(defer_build=True)
    weighted: ClassVar = True


class Functional(Container):
    """A nested model. Its layers have their own namespace, in which `input` is its input."""

    layers: Layers

    def compute_profile(self, shapes: Sequence[Shape]) -> LayerProfile:
        nodes = graph.trace(self.layers, {INPUT: shapes[0]})
        return LayerProfile(nodes[-1].shape, {}, graph.activations(nodes), nodes)


class Sequential(Functional):
    """A nested model in which each layer takes only the previous one."""

    def compute_profile(self, shapes: Sequence[Shape]) -> LayerProfile:
        for index, layer in enumerate(self.layers):
            is_keras_layer = not isinstance(layer, Shared | Operation)
            if layer.inputs or layer.input_count != range(1, 2) or not is_keras_layer:
                reason = "It takes new layers that each take the previous one. Use a Functional."
                raise ShapeError(reason, "layers", index)
        return super().compute_profile(shapes)


class TimeDistributed(Container):
    """Applies `layer` to each step of a sequence."""

    layer: AnyLayer

    def compute_profile(self, shapes: Sequence[Shape]) -> LayerProfile:
        steps, *shape = shapes[0]
        if not shape or self.layer.inputs or self.layer.input_count != range(1, 2):
            raise ShapeError("It needs samples of shape [steps, …], and a layer with one input.")
        if isinstance(self.layer, Shared | Operation):
            raise ShapeError(f"It cannot hold a {self.layer.type}. Wrap a Keras layer.", "layer")
        try:
            node = graph.trace_layer(self.layer, self.layer.name or "layer", [], [tuple(shape)])
        except ShapeError as error:
            raise ShapeError(f"{self.layer.type}: {error}", "layer", *error.path) from None
        activations = steps * node.hidden_activations
        return LayerProfile((steps, *node.shape), {}, activations, [node])


LAYERS.add([Functional, Sequential, TimeDistributed])


def flatten(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Yield the layers in order, with each nested model replaced by its own layers."""
    for layer in layers:
        yield from flatten(layer.layers) if isinstance(layer, Functional) else [layer]


def leaf_layers(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Yield every layer that is not a container, at any depth."""
    for layer in flatten(layers):
        yield from leaf_layers([layer.layer]) if isinstance(layer, TimeDistributed) else [layer]
