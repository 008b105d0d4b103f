"""Convolution layers. The channel axis comes last."""

import math
from typing import ClassVar, Literal

from fitd.spec.base import Count, NonNegativeInt, PerAxis, Shape
from fitd.spec.layers.arguments import Constraint, Initializer, Regularizer
from fitd.spec.layers.base import Layer, ShapeError, WeightShapes, per_axis
from fitd.spec.layers.core import BiasLayer, KernelLayer


def window_positions(
    shape: Shape, window: Shape, strides: Shape, padding: str, field: str
) -> Shape:
    """Return how many positions a sliding window has along each spatial axis of `shape`.

    If the window does not fit, the ShapeError points at the argument `field`.
    """
    positions = shape[:-1]
    if padding == "valid":
        positions = tuple(size - span + 1 for size, span in zip(positions, window, strict=True))
    if min(positions) < 1:
        raise ShapeError(
            f"A window of {list(window)} does not fit samples that are {list(shape[:-1])} here. "
            'Make it smaller, pool less before it, or set "padding": "same".',
            field,
        )
    return tuple(math.ceil(size / stride) for size, stride in zip(positions, strides, strict=True))


class BaseConv(BiasLayer):
    """The base class of all kinds of convolution."""

    kernel_size: Count | PerAxis[Count]
    strides: Count | PerAxis[Count] = 1
    padding: Literal["valid", "same", "causal"] = "valid"
    dilation_rate: Count | PerAxis[Count] = 1

    def _window_and_strides(self, shape: Shape) -> tuple[Shape, Shape]:
        """Return the size of the dilated kernel, and the strides, along each spatial axis."""
        rank = len(shape) - 1
        kernel = per_axis(self.kernel_size, rank, "kernel_size")
        strides = per_axis(self.strides, rank, "strides")
        dilation = per_axis(self.dilation_rate, rank, "dilation_rate")
        if self.padding == "causal" and not isinstance(self, Conv1D):
            raise ShapeError('Only Conv1D takes "causal"; use "same".', "padding")
        if max(strides) > 1 and max(dilation) > 1:
            raise ShapeError("Use strides or a dilation rate above 1, not both.", "strides")
        return tuple((n - 1) * rate + 1 for n, rate in zip(kernel, dilation, strict=True)), strides

    def _spatial_shape(self, shape: Shape) -> Shape:
        """Return the output shape without its channel axis."""
        window, strides = self._window_and_strides(shape)
        return window_positions(shape, window, strides, self.padding, "kernel_size")

    def _kernel_shape(self, shape: Shape, *channels: int) -> Shape:
        """Return the kernel's size along each spatial axis of `shape`, followed by `channels`."""
        return (*per_axis(self.kernel_size, len(shape) - 1, "kernel_size"), *channels)


class StandardConv(BaseConv, KernelLayer):
    """The base class of Conv1D, Conv2D and Conv3D."""

    filters: Count
    groups: Count = 1

    def compute_output_shape(self, shape: Shape) -> Shape:
        if shape[-1] % self.groups or self.filters % self.groups:
            reason = f"`groups` must divide the {shape[-1]} channels and {self.filters} filters."
            raise ShapeError(reason, "groups")
        return (*self._spatial_shape(shape), self.filters)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        kernel = self._kernel_shape(shape, shape[-1] // self.groups, self.filters)
        return {"kernel": kernel, **self._bias(self.filters)}


class Conv1D(StandardConv):
    input_rank: ClassVar = 2


class Conv2D(StandardConv):
    input_rank: ClassVar = 3


class Conv3D(StandardConv):
    input_rank: ClassVar = 4


class TransposedConv(BaseConv, KernelLayer):
    """A transposed convolution.

    There is no 3-D one, because TensorFlow with oneDNN can train it but then fails to run it.
    """

    filters: Count
    output_padding: NonNegativeInt | PerAxis[NonNegativeInt] | None = None

    def compute_output_shape(self, shape: Shape) -> Shape:
        kernel, strides = self._window_and_strides(shape)
        if kernel != per_axis(self.kernel_size, len(kernel), "kernel_size"):
            raise ShapeError("TensorFlow cannot train it with dilation. Use 1.", "dilation_rate")
        extras = per_axis(self.output_padding or 0, len(kernel), "output_padding")
        sizes = []
        for size, span, stride, extra in zip(shape, kernel, strides, extras, strict=False):
            if extra >= stride:
                raise ShapeError("The padding must be less than the strides.", "output_padding")
            if self.output_padding is None:
                last = stride if self.padding == "same" else max(span, stride)
            elif self.padding == "same" and span % 2 == 0 and not extra:
                raise ShapeError("An even kernel needs 1 or more here, or null.", "output_padding")
            else:
                last = extra + (span % 2 if self.padding == "same" else span)
            sizes.append((size - 1) * stride + last)
        return (*sizes, self.filters)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        kernel = self._kernel_shape(shape, self.filters, shape[-1])
        return {"kernel": kernel, **self._bias(self.filters)}


class Conv1DTranspose(TransposedConv):
    input_rank: ClassVar = 2


class Conv2DTranspose(TransposedConv):
    input_rank: ClassVar = 3


class ChannelwiseConv(BaseConv):
    """The base class of the convolutions that first filter each channel by itself."""

    depth_multiplier: Count = 1
    depthwise_initializer: Initializer = "glorot_uniform"
    depthwise_regularizer: Regularizer = None
    depthwise_constraint: Constraint = None

    def _spatial_shape(self, shape: Shape) -> Shape:
        if len(set(self._window_and_strides(shape)[1])) > 1:
            raise ShapeError("Use the same stride along each axis.", "strides")
        return super()._spatial_shape(shape)


class DepthwiseConv(ChannelwiseConv):
    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*self._spatial_shape(shape), shape[-1] * self.depth_multiplier)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        kernel = self._kernel_shape(shape, shape[-1], self.depth_multiplier)
        return {"kernel": kernel, **self._bias(shape[-1] * self.depth_multiplier)}


class DepthwiseConv1D(DepthwiseConv):
    input_rank: ClassVar = 2


class DepthwiseConv2D(DepthwiseConv):
    input_rank: ClassVar = 3


class SeparableConv(ChannelwiseConv):
    filters: Count
    pointwise_initializer: Initializer = "glorot_uniform"
    pointwise_regularizer: Regularizer = None
    pointwise_constraint: Constraint = None

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*self._spatial_shape(shape), self.filters)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        point = (1,) * (len(shape) - 1)
        return {
            "depthwise_kernel": self._kernel_shape(shape, shape[-1], self.depth_multiplier),
            "pointwise_kernel": (*point, shape[-1] * self.depth_multiplier, self.filters),
            **self._bias(self.filters),
        }


class SeparableConv1D(SeparableConv):
    input_rank: ClassVar = 2


class SeparableConv2D(SeparableConv):
    input_rank: ClassVar = 3


LAYERS: list[type[Layer]] = [
    layer
    for base in (StandardConv, TransposedConv, DepthwiseConv, SeparableConv)
    for layer in base.__subclasses__()
]
