"""Normalization layers."""

from typing import ClassVar

from fitd.spec.base import Count, LongList, NonNegative, PerAxis, Positive, Probability, Shape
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


class Normalization(Elementwise):
    """Standardizes with a given `mean` and `variance`, or else with those of `init_from`."""

    weighted: ClassVar = True

    axis: int | PerAxis[int] | None = -1
    mean: float | LongList[float] | None = None
    variance: NonNegative | LongList[NonNegative] | None = None
    invert: bool = False

    def compute_output_shape(self, shape: Shape) -> Shape:
        if _shape_of(self.mean) != _shape_of(self.variance):
            raise ShapeError("Give `mean` and `variance` the same length, or neither.", "variance")
        if _shape_of(self.mean) not in (None, (), (kept := self._kept_shape(shape))[-1:]):
            reason = f"Give one number, or one for each position in `axis`, of shape {list(kept)}."
            raise ShapeError(reason, "mean")
        return shape

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        kept = self._kept_shape(shape)
        return {"mean": kept, "variance": kept, "count": ()} if self.mean is None else {}

    def _kept_shape(self, shape: Shape) -> Shape:
        """Return the lengths of the axes along which each position has a mean of its own."""
        axes = [self.axis] if isinstance(self.axis, int) else self.axis or []
        indices = sorted(resolve_axis(axis, shape) for axis in axes)
        if len(set(indices)) < len(indices):
            raise ShapeError("It names an axis twice. Name each once.", "axis")
        return tuple(shape[index] for index in indices)


def _shape_of(value: float | list[float] | None) -> Shape | None:
    return None if value is None else (len(value),) if isinstance(value, list) else ()


class UnitNormalization(Elementwise):
    pass


LAYERS = [*BaseNormalization.__subclasses__(), RMSNormalization, Normalization, UnitNormalization]
