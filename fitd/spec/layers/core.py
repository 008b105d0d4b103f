"""Dense and embedding layers, activations, and noise."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from fitd.spec.base import Count, Fraction, NonNegative, PerAxis, Probability, Shape
from fitd.spec.layers.arguments import (
    ActivationFunction,
    Constraint,
    Initializer,
    Regularizer,
    VectorInitializer,
)
from fitd.spec.layers.base import Extent, Layer, ShapeError, axis_of


class Biased(Layer):
    weighted: ClassVar = True

    activation: ActivationFunction = "linear"
    use_bias: bool = True
    bias_initializer: VectorInitializer = "zeros"
    bias_regularizer: Regularizer = None
    bias_constraint: Constraint = None
    activity_regularizer: Regularizer = None


class Affine(Biased):
    kernel_initializer: Initializer = "glorot_uniform"
    kernel_regularizer: Regularizer = None
    kernel_constraint: Constraint = None


class Dense(Affine):
    units: Count

    def shape_after(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.units)

    def parameters(self, shape: Shape) -> int:
        return (shape[-1] + self.use_bias) * self.units


class EinsumDense(Layer):
    weighted: ClassVar = True

    equation: Annotated[str, Field(pattern="^[a-z]{2,6},[a-z]{1,6}->[a-z]{2,6}$")]
    output_shape: Count | PerAxis[Count | None]
    activation: ActivationFunction = "linear"
    bias_axes: Annotated[str, Field(pattern="^[a-z]{1,5}$")] | None = None
    kernel_initializer: Initializer = "glorot_uniform"
    bias_initializer: VectorInitializer = "zeros"
    kernel_regularizer: Regularizer = None
    bias_regularizer: Regularizer = None
    kernel_constraint: Constraint = None
    bias_constraint: Constraint = None

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        given, kernel, result = self.equation.replace("->", ",").split(",")
        wanted = [self.output_shape] if isinstance(self.output_shape, int) else self.output_shape
        lengths = dict(zip(given[1:], shapes[0], strict=False))
        for axis, length in zip(result[1:], wanted, strict=False):
            if length and lengths.setdefault(axis, length) != length:
                raise ShapeError(f"The axis {axis} is {lengths[axis]} long here.", "output_shape")
        bias = set(self.bias_axes or "")
        if (
            (given[0], len(given) - 1, len(result) - 1) != (result[0], len(shapes[0]), len(wanted))
            or any(len(set(axes)) < len(axes) for axes in (given, kernel, result))
            or not {*kernel, *result[1:]} <= lengths.keys()
            or not bias <= set(result[1:]) <= {*given, *kernel}
        ):
            raise ShapeError(
                f"It must lead from the batch and {list(shapes[0])} to the batch and "
                '`output_shape`, with a letter for each axis, as "bsf,fd->bsd" does.',
                "equation",
            )
        sizes = (math.prod(map(lengths.__getitem__, axes)) for axes in (kernel, bias) if axes)
        return Extent(tuple(lengths[axis] for axis in result[1:]), sum(sizes))


class Embedding(Layer):
    weighted: ClassVar = True

    input_dim: Count
    output_dim: Count
    mask_zero: bool = False
    embeddings_initializer: Initializer = "uniform"
    embeddings_regularizer: Regularizer = None
    embeddings_constraint: Constraint = None

    def shape_after(self, shape: Shape) -> Shape:
        return (*shape, self.output_dim)

    def parameters(self, shape: Shape) -> int:
        return self.input_dim * self.output_dim


class Elementwise(Layer):
    elementwise: ClassVar = True


class Identity(Elementwise):
    pass


class Activation(Elementwise):
    activation: ActivationFunction


class ReLU(Elementwise):
    max_value: NonNegative | None = None
    negative_slope: NonNegative = 0.0
    threshold: NonNegative = 0.0


class LeakyReLU(Elementwise):
    negative_slope: NonNegative = 0.3


class PReLU(Elementwise):
    weighted: ClassVar = True

    alpha_initializer: VectorInitializer = "zeros"
    alpha_regularizer: Regularizer = None
    alpha_constraint: Constraint = None
    shared_axes: PerAxis[Count] | None = None

    def parameters(self, shape: Shape) -> int:
        shared = {axis_of(axis, shape, "shared_axes") for axis in self.shared_axes or []}
        return math.prod(length for axis, length in enumerate(shape) if axis not in shared)


class ELU(Elementwise):
    alpha: float = 1.0


class Softmax(Elementwise):
    pass


class Masking(Elementwise):
    mask_value: float = 0.0


class Rescaling(Elementwise):
    scale: float
    offset: float = 0.0


class Dropout(Elementwise):
    rate: Fraction


class SpatialDropout1D(Dropout):
    input_rank: ClassVar = 2


class SpatialDropout2D(Dropout):
    input_rank: ClassVar = 3


class SpatialDropout3D(Dropout):
    input_rank: ClassVar = 4


class AlphaDropout(Dropout):
    pass


class GaussianDropout(Dropout):
    pass


class GaussianNoise(Elementwise):
    stddev: Probability


LAYERS: list[type[Layer]] = [
    Dense, EinsumDense, Embedding, Identity, Activation, ReLU, LeakyReLU, PReLU, ELU, Softmax,
    Masking, Rescaling, Dropout, SpatialDropout1D, SpatialDropout2D, SpatialDropout3D,
    AlphaDropout, GaussianDropout, GaussianNoise,
]  # fmt: skip
