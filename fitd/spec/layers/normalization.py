"""Normalization layers."""

from fitd.spec.base import Count, Positive, Probability, Shape
from fitd.spec.layers.base import Layer, ShapeError, axis_of
from fitd.spec.layers.core import Elementwise


class Normalizing(Elementwise):
    axis: int = -1
    epsilon: Positive = 1e-3
    center: bool = True
    scale: bool = True

    def output_shape(self, shape: Shape) -> Shape:
        axis_of(self.axis, shape)
        return shape

    def parameters(self, shape: Shape) -> int:
        return (self.center + self.scale) * shape[axis_of(self.axis, shape)]


class BatchNormalization(Normalizing):
    momentum: Probability = 0.99

    def parameters(self, shape: Shape) -> int:
        moving_statistics = 2 * shape[axis_of(self.axis, shape)]
        return super().parameters(shape) + moving_statistics


class LayerNormalization(Normalizing):
    pass


class GroupNormalization(Normalizing):
    groups: Count = 32

    def output_shape(self, shape: Shape) -> Shape:
        channels = shape[axis_of(self.axis, shape)]
        if channels % self.groups:
            raise ShapeError(f"It must divide the {channels} channels.", "groups")
        return shape


class UnitNormalization(Elementwise):
    pass


LAYERS: list[type[Layer]] = [*Normalizing.__subclasses__(), UnitNormalization]
