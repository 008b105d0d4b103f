"""Dense, embedding, activation, dropout and noise layers."""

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
from fitd.spec.layers.base import Layer, LayerProfile, ShapeError, WeightShapes, resolve_axis


class BiasLayer(Layer):
    """The arguments of a layer that has a bias and an activation."""

    weighted: ClassVar = True

    activation: ActivationFunction = "linear"
    use_bias: bool = True
    bias_initializer: VectorInitializer = "zeros"
    bias_regularizer: Regularizer = None
    bias_constraint: Constraint = None
    activity_regularizer: Regularizer = None

    def _bias(self, *shape: int) -> WeightShapes:
        """Return a bias of this shape, or no weight if the layer has none."""
        return {"bias": shape} if self.use_bias else {}


class KernelLayer(BiasLayer):
    """Adds the `kernel_*` arguments to those of `BiasLayer`."""

    kernel_initializer: Initializer = "glorot_uniform"
    kernel_regularizer: Regularizer = None
    kernel_constraint: Constraint = None


class Dense(KernelLayer):
    units: Count

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.units)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        return {"kernel": (shape[-1], self.units), **self._bias(self.units)}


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

    def compute_profile(self, shapes: Sequence[Shape]) -> LayerProfile:
        inputs, kernel, outputs = self.equation.replace("->", ",").split(",")
        sizes = [self.output_shape] if isinstance(self.output_shape, int) else self.output_shape
        lengths = dict(zip(inputs[1:], shapes[0], strict=False))
        for axis, length in zip(outputs[1:], sizes, strict=False):
            if length and lengths.setdefault(axis, length) != length:
                raise ShapeError(f"The axis {axis} is {lengths[axis]} long here.", "output_shape")
        bias = set(self.bias_axes or "")
        if (
            inputs[0] != outputs[0]
            or (len(inputs) - 1, len(outputs) - 1) != (len(shapes[0]), len(sizes))
            or any(len(set(axes)) < len(axes) for axes in (inputs, kernel, outputs))
            or not {*kernel, *outputs[1:]} <= lengths.keys()
            or not bias <= set(outputs[1:]) <= {*inputs, *kernel}
        ):
            raise ShapeError(
                f"The equation must lead from the batch and {list(shapes[0])} to the batch and "
                '`output_shape`, with a letter for each axis, as "bsf,fd->bsd" does.',
                "equation",
            )
        weights = {"kernel": tuple(lengths[axis] for axis in kernel)}
        if bias:
            axes = outputs[min(map(outputs.index, bias)) :]
            weights["bias"] = tuple(lengths[axis] if axis in bias else 1 for axis in axes)
        return LayerProfile(tuple(lengths[axis] for axis in outputs[1:]), weights)


class Embedding(Layer):
    weighted: ClassVar = True

    input_dim: Count
    output_dim: Count
    mask_zero: bool = False
    embeddings_initializer: Initializer = "uniform"
    embeddings_regularizer: Regularizer = None
    embeddings_constraint: Constraint = None

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape, self.output_dim)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        return {"embeddings": (self.input_dim, self.output_dim)}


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

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        shared = {resolve_axis(axis, shape, "shared_axes") for axis in self.shared_axes or []}
        return {"alpha": tuple(1 if axis in shared else size for axis, size in enumerate(shape))}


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
