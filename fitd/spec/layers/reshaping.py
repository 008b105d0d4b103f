"""Layers that only move numbers about."""

import math
from typing import Annotated, ClassVar

from pydantic import Field

from fitd.spec.base import Count, Shape
from fitd.spec.layers.base import Layer, ShapeError


class Flatten(Layer):
    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


class Reshape(Layer):
    target_shape: Annotated[
        list[Annotated[int, Field(ge=-1, lt=2**31)]], Field(min_length=1, max_length=5)
    ]

    def output_shape(self, shape: Shape) -> Shape:
        size = math.prod(shape)
        given = math.prod(length for length in self.target_shape if length != -1)
        target = tuple(size // max(given, 1) if n == -1 else n for n in self.target_shape)
        if self.target_shape.count(-1) > 1 or math.prod(target) != size:
            raise ShapeError(
                f"Samples of shape {list(shape)} hold {size} numbers, which do not fill "
                f"{self.target_shape}. One length may be -1.",
                "target_shape",
            )
        return target


class Permute(Layer):
    dims: list[Count]

    def output_shape(self, shape: Shape) -> Shape:
        if sorted(self.dims) != list(range(1, len(shape) + 1)):
            raise ShapeError(f"List each of the axes 1 to {len(shape)} once.", "dims")
        return tuple(shape[axis - 1] for axis in self.dims)


class RepeatVector(Layer):
    input_rank: ClassVar = 1

    n: Count

    def output_shape(self, shape: Shape) -> Shape:
        return (self.n, *shape)


LAYERS: list[type[Layer]] = [Flatten, Reshape, Permute, RepeatVector]
