"""Normalization layers."""

from typing import ClassVar

from fitd.spec.base import Count, Positive, Probability, Shape
from fitd.spec.layers.arguments import Constraint, Regularizer, VectorInitializer
from fitd.spec.layers.base import Layer, ShapeError, axis_of
from fitd.spec.layers.core import Elementwise


class Normalizing(Elementwise):
    weighted: ClassVar = True

    axis: int = -1
    epsilon: Positive = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: VectorInitializer = "zeros"
    gamma_initializer: VectorInitializer = "ones"
    beta_regularizer: Regularizer = None
    gamma_regularizer: Regularizer = None
    beta_constraint: Constraint = None
    gamma_constraint: Constraint = None

    def shape_after(self, shape: Shape) -> Shape:
        axis_of(self.axis, shape)
        return shape

    def parameters(self, shape: Shape) -> int:
        return (self.center + self.scale) * shape[axis_of(self.axis, shape)]


class BatchNormalization(Normalizing):
    momentum: Probability = 0.99
    moving_mean_initializer: VectorInitializer = "zeros"
    moving_variance_initializer: VectorInitializer = "ones"

    def parameters(self, shape: Shape) -> int:
        moving_statistics = 2 * shape[axis_of(self.axis, shape)]
        return super().parameters(shape) + moving_statistics


class LayerNormalization(Normalizing):
    pass


class GroupNormalization(Normalizing):
    groups: Count = 32

    def shape_after(self, shape: Shape) -> Shape:
        channels = shape[axis_of(self.axis, shape)]
        if channels % self.groups:
            raise ShapeError(f"It must divide the {channels} channels.", "groups")
        return shape


class RMSNormalization(Elementwise):
    weighted: ClassVar = True

    epsilon: Positive = 1e-6

    def parameters(self, shape: Shape) -> int:
        return shape[-1]


class UnitNormalization(Elementwise):
    pass


LAYERS: list[type[Layer]] = [*Normalizing.__subclasses__(), RMSNormalization, UnitNormalization]
