"""Following a sample through a model, without Keras."""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from fitd.errors import InvalidInputError, pointer_to
from fitd.spec.base import Shape, snake_case
from fitd.spec.layers.base import Layer, ShapeError

_AXES = {
    1: "[features]",
    2: "[steps, features]",
    3: "[height, width, channels]",
    4: "[depth, height, width, channels]",
}


class LayerSummary(BaseModel):
    name: str
    type: str
    output_shape: Shape
    parameters: int


class Summary(BaseModel):
    parameters: int
    layers: list[LayerSummary]

    def activations(self) -> int:
        """How many numbers one sample makes on its way through."""
        return sum(math.prod(layer.output_shape) for layer in self.layers)


def summarize(layers: Sequence[Layer], shape: Shape) -> Summary:
    """Raises InvalidInputError at the first layer that cannot take its input."""
    rows = []
    for index, (layer, name) in enumerate(zip(layers, layer_names(layers), strict=True)):
        try:
            _check_rank(layer, shape)
            output = layer.output_shape(shape)
        except ShapeError as error:
            field = [error.field] if error.field else []
            raise InvalidInputError(
                f"{layer.type}: {error}", pointer=pointer_to("model", "layers", index, *field)
            ) from None
        size = layer.parameters(shape)
        rows.append(LayerSummary(name=name, type=layer.type, output_shape=output, parameters=size))
        shape = output
    return Summary(parameters=sum(row.parameters for row in rows), layers=rows)


def layer_names(layers: Sequence[Layer]) -> list[str]:
    """Each layer's own name, or else one after its type: `dense`, `dense_1`, …"""
    given = [layer.name for layer in layers]
    names: list[str] = []
    taken = set(given)
    for index, layer in enumerate(layers):
        if layer.name and given.index(layer.name) != index:
            raise InvalidInputError(
                f"Two layers are named {layer.name!r}. Rename one.",
                pointer=pointer_to("model", "layers", index, "name"),
            )
        stem = snake_case(layer.type)
        name, number = layer.name or stem, 0
        while not layer.name and name in taken:
            number += 1
            name = f"{stem}_{number}"
        names.append(name)
        taken.add(name)
    return names


def with_channel_axis(layers: Sequence[Layer], shape: Shape) -> Shape:
    """`shape`, with a channel axis added if the first layer that cares needs one."""
    for layer in layers:
        if layer.input_rank or not layer.elementwise:
            return (*shape, 1) if layer.input_rank == len(shape) + 1 else shape
    return shape


def _check_rank(layer: Layer, shape: Shape) -> None:
    if layer.input_rank not in (None, len(shape)):
        raise ShapeError(
            f"It takes samples of shape {_AXES[layer.input_rank or 0]}, but gets {list(shape)}. "
            "Add a Reshape before it, set `model.input_shape`, or give a recurrent layer before "
            'it "return_sequences": true.'
        )
