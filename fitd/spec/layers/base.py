"""A layer knows the shape it gives and its size. Shapes leave out the batch axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BeforeValidator, Field

from fitd.spec.base import Component, Identifier, Shape

_Names = Annotated[list[Identifier], Field(min_length=1, max_length=100)]
Inputs = Annotated[
    _Names,
    BeforeValidator(
        lambda given: [given] if isinstance(given, str) else given,
        json_schema_input_type=str | _Names,
    ),
]


class ShapeError(ValueError):
    """A layer cannot take its input. `path` leads to the argument to change, if there is one."""

    def __init__(self, reason: str, *path: str | int) -> None:
        super().__init__(reason)
        self.path = path


class Extent(NamedTuple):
    shape: Shape
    parameters: int = 0
    hidden: int = 0
    """The numbers that a sample makes inside the layer, where they may dwarf its output."""
    inner: Sequence[Node] = ()


@dataclass(frozen=True)
class Node:
    """A layer in its place in a model."""

    layer: Layer
    name: str
    inputs: Sequence[str]
    input_shapes: Sequence[Shape]
    shape: Shape
    parameters: int
    hidden: int
    inner: Sequence[Node]


class Layer(Component):
    module: ClassVar = "layers"
    takes: ClassVar[range] = range(1, 2)
    """How many inputs."""
    input_rank: ClassVar[int | None] = None
    """How many axes a sample must have, where the layer insists."""
    elementwise: ClassVar[bool] = False
    """Whether the layer takes any shape and hands it on."""
    weighted: ClassVar[bool] = False

    name: Identifier | None = None
    inputs: Inputs | None = Field(None, description="Earlier layers, or `input`. Else the last.")
    trainable: bool = True

    def arguments(self) -> dict[str, Any]:
        own = super().arguments()
        return {key: value for key, value in own.items() if key not in ("inputs", "trainable")}

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        """Callers have checked `takes` and `input_rank`. Raises ShapeError.

        A layer with one input overrides the next two instead.
        """
        return Extent(self.shape_after(shapes[0]), self.parameters(shapes[0]))

    def shape_after(self, shape: Shape) -> Shape:
        return shape

    def parameters(self, shape: Shape) -> int:
        """What Keras's `count_params` gives."""
        return 0


def axis_of(axis: int, shape: Shape, field: str = "axis") -> int:
    """The place in `shape` of a Keras axis, which counts the batch as 0."""
    if not 1 <= abs(axis) <= len(shape):
        raise ShapeError(f"Samples of shape {list(shape)} have no axis {axis}; try -1.", field)
    return axis - 1 if axis > 0 else len(shape) + axis


def per_axis(value: int | list[int], rank: int, field: str) -> Shape:
    """An argument that is given once for all spatial axes, or once for each."""
    if isinstance(value, int):
        return (value,) * rank
    if len(value) != rank:
        raise ShapeError(f"Give one number, or a list of {rank}.", field)
    return tuple(value)


def listing(shapes: Sequence[Shape]) -> str:
    return " and ".join(str(list(shape)) for shape in shapes)
