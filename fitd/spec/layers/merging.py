"""Layers that join branches."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import ClassVar

from fitd.spec.base import PerAxis, Shape
from fitd.spec.layers.base import Extent, Layer, ShapeError, axis_of, listing, per_axis


class Merge(Layer):
    takes: ClassVar = range(2, 101)


class Combining(Merge):
    """Number by number. Axes line up from the last, and one of length 1 is repeated."""

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        axes = list(zip_longest(*map(reversed, shapes), fillvalue=1))
        if any(len({*lengths} - {1}) > 1 for lengths in axes):
            raise ShapeError(
                f"Its inputs must be alike, and have shapes {listing(shapes)}. Put a Dense layer "
                "or a 1-by-1 convolution on one branch.",
                "inputs",
            )
        return Extent(tuple(map(max, reversed(axes))))


class Add(Combining):
    pass


class Subtract(Combining):
    takes: ClassVar = range(2, 3)


class Multiply(Combining):
    pass


class Average(Combining):
    pass


class Maximum(Combining):
    pass


class Minimum(Combining):
    pass


class Concatenate(Merge):
    axis: int = -1

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        at = axis_of(self.axis, shapes[0])
        if len({(len(shape), shape[:at], shape[at + 1 :]) for shape in shapes}) > 1:
            raise ShapeError(
                f"Its inputs may differ only along its axis, and have shapes {listing(shapes)}.",
                "inputs",
            )
        return Extent((*shapes[0][:at], sum(shape[at] for shape in shapes), *shapes[0][at + 1 :]))


class Dot(Merge):
    takes: ClassVar = range(2, 3)

    axes: int | PerAxis[int]
    normalize: bool = False

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        rest = [list(shape) for shape in shapes]
        axes = per_axis(self.axes, 2, "axes")
        summed = {
            r.pop(axis_of(axis, tuple(r), "axes")) for r, axis in zip(rest, axes, strict=True)
        }
        if len(summed) > 1:
            raise ShapeError(f"These axes of {listing(shapes)} differ in length.", "axes")
        return Extent((*rest[0], *rest[1]) or (1,))


LAYERS: list[type[Layer]] = [*Combining.__subclasses__(), Concatenate, Dot]
