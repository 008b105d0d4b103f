"""Convolutions. Channels come last."""

import math
from typing import ClassVar, Literal

from fitd.spec.base import Count, Natural, PerAxis, Shape
from fitd.spec.layers.arguments import Constraint, Initializer, Regularizer
from fitd.spec.layers.base import Layer, ShapeError, per_axis
from fitd.spec.layers.core import Affine, Biased


def slide(shape: Shape, window: Shape, strides: Shape, padding: str, field: str) -> Shape:
    """The places that a window stops at, along each spatial axis."""
    room = shape[:-1]
    if padding == "valid":
        room = tuple(size - reach + 1 for size, reach in zip(room, window, strict=True))
    if min(room) < 1:
        raise ShapeError(
            f"A window of {list(window)} does not fit samples that are {list(shape[:-1])} here. "
            'Make it smaller, pool less before it, or set "padding": "same".',
            field,
        )
    return tuple(math.ceil(size / stride) for size, stride in zip(room, strides, strict=True))


class Filtering(Biased):
    kernel_size: Count | PerAxis[Count]
    strides: Count | PerAxis[Count] = 1
    padding: Literal["valid", "same", "causal"] = "valid"
    dilation_rate: Count | PerAxis[Count] = 1

    def _window(self, shape: Shape) -> tuple[Shape, Shape]:
        """How far the kernel reaches, and how far it moves, along each spatial axis."""
        rank = len(shape) - 1
        kernel = per_axis(self.kernel_size, rank, "kernel_size")
        strides = per_axis(self.strides, rank, "strides")
        dilation = per_axis(self.dilation_rate, rank, "dilation_rate")
        if self.padding == "causal" and not isinstance(self, Conv1D):
            raise ShapeError('Only Conv1D takes "causal"; use "same".', "padding")
        if max(strides) > 1 and max(dilation) > 1:
            raise ShapeError("Use strides or a dilation rate above 1, not both.", "strides")
        return tuple((n - 1) * rate + 1 for n, rate in zip(kernel, dilation, strict=True)), strides

    def _places(self, shape: Shape) -> Shape:
        return slide(shape, *self._window(shape), self.padding, "kernel_size")

    def _taps(self, shape: Shape) -> int:
        """The kernel's numbers for one output channel, if it sees every input channel."""
        return math.prod(per_axis(self.kernel_size, len(shape) - 1, "kernel_size")) * shape[-1]


class Convolution(Filtering, Affine):
    filters: Count
    groups: Count = 1

    def shape_after(self, shape: Shape) -> Shape:
        if shape[-1] % self.groups or self.filters % self.groups:
            raise ShapeError(
                f"It must divide the {shape[-1]} channels and the {self.filters} filters.", "groups"
            )
        return (*self._places(shape), self.filters)

    def parameters(self, shape: Shape) -> int:
        return (self._taps(shape) // self.groups + self.use_bias) * self.filters


class Conv1D(Convolution):
    input_rank: ClassVar = 2


class Conv2D(Convolution):
    input_rank: ClassVar = 3


class Conv3D(Convolution):
    input_rank: ClassVar = 4


class Transposed(Filtering, Affine):
    """There is none in 3-D: TensorFlow with oneDNN trains one, and then fails to run it."""

    filters: Count
    output_padding: Natural | PerAxis[Natural] | None = None

    def shape_after(self, shape: Shape) -> Shape:
        kernel, strides = self._window(shape)
        if kernel != per_axis(self.kernel_size, len(kernel), "kernel_size"):
            raise ShapeError("TensorFlow cannot train a dilated one. Use 1.", "dilation_rate")
        extras = per_axis(self.output_padding or 0, len(kernel), "output_padding")
        sizes = []
        for size, reach, stride, extra in zip(shape, kernel, strides, extras, strict=False):
            if extra >= stride:
                raise ShapeError("It must be less than the strides.", "output_padding")
            if self.output_padding is None:
                last = stride if self.padding == "same" else max(reach, stride)
            elif self.padding == "same" and reach % 2 == 0 and not extra:
                raise ShapeError("An even kernel needs 1 or more here, or null.", "output_padding")
            else:
                last = extra + (reach % 2 if self.padding == "same" else reach)
            sizes.append((size - 1) * stride + last)
        return (*sizes, self.filters)

    def parameters(self, shape: Shape) -> int:
        return (self._taps(shape) + self.use_bias) * self.filters


class Conv1DTranspose(Transposed):
    input_rank: ClassVar = 2


class Conv2DTranspose(Transposed):
    input_rank: ClassVar = 3


class Channelwise(Filtering):
    depth_multiplier: Count = 1
    depthwise_initializer: Initializer = "glorot_uniform"
    depthwise_regularizer: Regularizer = None
    depthwise_constraint: Constraint = None

    def _places(self, shape: Shape) -> Shape:
        if len(set(self._window(shape)[1])) > 1:
            raise ShapeError("Use the same stride along each axis.", "strides")
        return super()._places(shape)


class Depthwise(Channelwise):
    def shape_after(self, shape: Shape) -> Shape:
        return (*self._places(shape), shape[-1] * self.depth_multiplier)

    def parameters(self, shape: Shape) -> int:
        return (self._taps(shape) + self.use_bias * shape[-1]) * self.depth_multiplier


class DepthwiseConv1D(Depthwise):
    input_rank: ClassVar = 2


class DepthwiseConv2D(Depthwise):
    input_rank: ClassVar = 3


class Separable(Channelwise):
    filters: Count
    pointwise_initializer: Initializer = "glorot_uniform"
    pointwise_regularizer: Regularizer = None
    pointwise_constraint: Constraint = None

    def shape_after(self, shape: Shape) -> Shape:
        return (*self._places(shape), self.filters)

    def parameters(self, shape: Shape) -> int:
        kernels = (self._taps(shape) + shape[-1] * self.filters) * self.depth_multiplier
        return kernels + self.use_bias * self.filters


class SeparableConv1D(Separable):
    input_rank: ClassVar = 2


class SeparableConv2D(Separable):
    input_rank: ClassVar = 3


LAYERS: list[type[Layer]] = [
    layer
    for kind in (Convolution, Transposed, Depthwise, Separable)
    for layer in kind.__subclasses__()
]
