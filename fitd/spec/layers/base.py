"""A layer knows the shape it gives and its size. Shapes leave out the batch axis."""

from typing import ClassVar

from fitd.spec.base import Component, Identifier, Shape


class ShapeError(ValueError):
    """A layer cannot take its input. `field` is the argument to change, if there is one."""

    def __init__(self, reason: str, field: str | None = None) -> None:
        super().__init__(reason)
        self.field = field


class Layer(Component):
    module: ClassVar = "layers"
    input_rank: ClassVar[int | None] = None
    """How many axes a sample must have, where the layer insists."""
    elementwise: ClassVar[bool] = False
    """Whether the layer takes any shape and hands it on."""

    name: Identifier | None = None

    def output_shape(self, shape: Shape) -> Shape:
        """Callers have checked `input_rank`. Raises ShapeError."""
        return shape

    def parameters(self, shape: Shape) -> int:
        """What Keras's `count_params` gives. Callers have checked `output_shape`."""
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
