"""Normalization layers."""

from typing import ClassVar

from fitd.spec.base import Count, Positive, Probability, Shape
from fitd.spec.layers.arguments import Constraint, Regularizer, VectorInitializer
from fitd.spec.layers.base import ShapeError, WeightShapes, resolve_axis
from fitd.spec.layers.core import Elementwise


class BaseNormalization(Elementwise):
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

    def compute_output_shape(self, shape: Shape) -> Shape:
        resolve_axis(self.axis, shape)  # Raises if there is no such axis.
        return shape

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        names = ["gamma"] * self.scale + ["beta"] * self.center
        return dict.fromkeys(names, (shape[resolve_axis(self.axis, shape)],))


class BatchNormalization(BaseNormalization):
    momentum: Probability = 0.99
    moving_mean_initializer: VectorInitializer = "zeros"
    moving_variance_initializer: VectorInitializer = "ones"

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        vector = (shape[resolve_axis(self.axis, shape)],)
        return {**super().weight_shapes(shape), "moving_mean": vector, "moving_variance": vector}


class LayerNormalization(BaseNormalization):
    pass


class GroupNormalization(BaseNormalization):
    groups: Count = 32

    def compute_output_shape(self, shape: Shape) -> Shape:
        channels = shape[resolve_axis(self.axis, shape)]
        if channels % self.groups:
            raise ShapeError(f"`groups` must divide the {channels} channels.", "groups")
        return shape


class RMSNormalization(Elementwise):
    weighted: ClassVar = True

    epsilon: Positive = 1e-6

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        return {"scale": shape[-1:]}


class UnitNormalization(Elementwise):
    pass


LAYERS = [*BaseNormalization.__subclasses__(), RMSNormalization, UnitNormalization]
