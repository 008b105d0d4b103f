"""The base class of layer specs, which compute their output shape and size without Keras.

All shapes here are those of one sample, without the batch axis.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BeforeValidator, Field

from fitd.spec.base import Component, Identifier, Shape

_Names = Annotated[list[Identifier], Field(min_length=1, max_length=100)]
Inputs = Annotated[
    _Names,
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=str | _Names,
    ),
]

WeightShapes = Mapping[str, Shape]
"""The shape of each of a layer's weights, by name, in the order in which Keras saves them.

A sublayer's weight starts with the sublayer's place in a weights file, as in `cell/kernel`.
"""


class ShapeError(ValueError):
    """A layer cannot take its input. `path` leads to the argument to change, if there is one."""

    def __init__(self, reason: str, *path: str | int) -> None:
        super().__init__(reason)
        self.path = path


class LayerProfile(NamedTuple):
    """A layer's output shape and size, for inputs of known shapes."""

    shape: Shape
    weights: WeightShapes = {}
    """The layer's own weights, without those of `inner`."""
    hidden_activations: int = 0
    """How many values the layer computes internally for a sample, if they may dwarf its output."""
    inner: Sequence[Node] = ()
    """The nodes of the layers inside a container."""
    external_parameters: int = 0
    """The size of the weights whose shapes only a worker knows."""


@dataclass(frozen=True)
class Node:
    """A layer in a model, with its name, its inputs and the fields of its `LayerProfile`."""

    layer: Layer
    name: str
    inputs: Sequence[str]
    input_shapes: Sequence[Shape]
    shape: Shape
    weights: WeightShapes
    hidden_activations: int
    inner: Sequence[Node]
    external_parameters: int
    shares: str | None = None
    """Set if this is a further call of an earlier layer: that layer's name. It has the weights."""

    @property
    def parameters(self) -> int:
        """The number of values in the layer's weights, with those of the layers inside it."""
        own = sum(map(math.prod, self.weights.values())) + self.external_parameters
        return 0 if self.shares else own + sum(node.parameters for node in self.inner)


class Layer(Component):
    """Describes the Keras layer that has the same name as the subclass.

    The fields are the Keras layer's arguments. A layer with one input overrides
    `compute_output_shape` and `weight_shapes`, and any other overrides `compute_profile`.
    """

    module: ClassVar = "layers"
    input_count: ClassVar[range] = range(1, 2)
    """How many inputs the layer accepts."""
    input_rank: ClassVar[int | None] = None
    """How many axes each input must have, without the batch axis. None allows any number."""
    elementwise: ClassVar[bool] = False
    """Whether the layer accepts any shape, and its output has the same shape."""
    weighted: ClassVar[bool] = False
    """Whether the layer may have weights. Under mixed precision, the last such one is float32."""

    name: Identifier | None = None
    inputs: Inputs | None = Field(
        None,
        description="The names of earlier layers or of inputs. Defaults to the previous layer.",
    )
    trainable: bool = True

    def arguments(self) -> dict[str, Any]:
        return {k: v for k, v in super().arguments().items() if k not in ("inputs", "trainable")}

    def compute_profile(self, shapes: Sequence[Shape]) -> LayerProfile:
        """Return the output shape and size for inputs of these shapes, or raise ShapeError.

        The caller has already checked `input_count` and `input_rank`.
        """
        return LayerProfile(self.compute_output_shape(shapes[0]), self.weight_shapes(shapes[0]))

    def compute_output_shape(self, shape: Shape) -> Shape:
        """Return the output shape for an input of this shape, or raise ShapeError."""
        return shape

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        """Return the weights that Keras creates for an input of this shape."""
        return {}


def resolve_axis(axis: int, shape: Shape, field: str = "axis") -> int:
    """Return the index in `shape` of a Keras axis, for which the batch is axis 0."""
    if not 1 <= abs(axis) <= len(shape):
        raise ShapeError(f"Samples of shape {list(shape)} have no axis {axis}; try -1.", field)
    return axis - 1 if axis > 0 else len(shape) + axis


def per_axis(value: int | list[int], rank: int, field: str) -> Shape:
    """Return a value for each of `rank` axes, from an argument that is one number or a list."""
    if isinstance(value, int):
        return (value,) * rank
    if len(value) != rank:
        raise ShapeError(f"Give one number, or a list of {rank}.", field)
    return tuple(value)


def format_shapes(shapes: Sequence[Shape]) -> str:
    return " and ".join(str(list(shape)) for shape in shapes)
