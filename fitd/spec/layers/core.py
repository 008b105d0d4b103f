"""Dense and embedding layers, activations, and noise."""

from typing import ClassVar

from fitd.spec.base import Count, Fraction, NonNegative, Probability, Shape
from fitd.spec.layers.arguments import (
    ActivationFunction,
    Initializer,
    Regularizer,
    VectorInitializer,
)
from fitd.spec.layers.base import Layer


class Affine(Layer):
    """A layer with a kernel, a bias and an activation."""

    activation: ActivationFunction = "linear"
    use_bias: bool = True
    kernel_initializer: Initializer = "glorot_uniform"
    bias_initializer: VectorInitializer = "zeros"
    kernel_regularizer: Regularizer = None
    bias_regularizer: Regularizer = None


class Dense(Affine):
    units: Count

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.units)

    def parameters(self, shape: Shape) -> int:
        return (shape[-1] + self.use_bias) * self.units


class Embedding(Layer):
    input_dim: Count
    output_dim: Count
    mask_zero: bool = False
    embeddings_initializer: Initializer = "uniform"
    embeddings_regularizer: Regularizer = None

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape, self.output_dim)

    def parameters(self, shape: Shape) -> int:
        return self.input_dim * self.output_dim


class Elementwise(Layer):
    elementwise: ClassVar = True


class Activation(Elementwise):
    activation: ActivationFunction


class ReLU(Elementwise):
    max_value: NonNegative | None = None
    negative_slope: NonNegative = 0.0
    threshold: NonNegative = 0.0


class LeakyReLU(Elementwise):
    negative_slope: NonNegative = 0.3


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
    Dense, Embedding, Activation, ReLU, LeakyReLU, ELU, Softmax, Masking, Rescaling,
    Dropout, SpatialDropout1D, SpatialDropout2D, SpatialDropout3D, AlphaDropout,
    GaussianDropout, GaussianNoise,
]  # fmt: skip
