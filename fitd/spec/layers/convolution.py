"""Convolution and pooling. Channels come last."""

import math
from typing import ClassVar, Literal

from fitd.spec.base import Count, Shape
from fitd.spec.layers.base import Layer, ShapeError, per_axis
from fitd.spec.layers.core import Affine


def _slide(shape: Shape, window: Shape, strides: Shape, padding: str, field: str) -> Shape:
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


class Convolution(Affine):
    filters: Count
    kernel_size: Count | list[Count]
    strides: Count | list[Count] = 1
    padding: Literal["valid", "same", "causal"] = "valid"
    dilation_rate: Count | list[Count] = 1
    groups: Count = 1

    def output_shape(self, shape: Shape) -> Shape:
        rank = len(shape) - 1
        kernel = per_axis(self.kernel_size, rank, "kernel_size")
        strides = per_axis(self.strides, rank, "strides")
        dilation = per_axis(self.dilation_rate, rank, "dilation_rate")
        if self.padding == "causal" and rank > 1:
            raise ShapeError('Only Conv1D takes "causal"; use "same".', "padding")
        if max(strides) > 1 and max(dilation) > 1:
            raise ShapeError("Use strides or a dilation rate above 1, not both.", "strides")
        if shape[-1] % self.groups or self.filters % self.groups:
            raise ShapeError(
                f"It must divide the {shape[-1]} channels and the {self.filters} filters.", "groups"
            )
        reach = tuple((size - 1) * rate + 1 for size, rate in zip(kernel, dilation, strict=True))
        return (*_slide(shape, reach, strides, self.padding, "kernel_size"), self.filters)

    def parameters(self, shape: Shape) -> int:
        taps = math.prod(per_axis(self.kernel_size, len(shape) - 1, "kernel_size"))
        return (taps * shape[-1] // self.groups + self.use_bias) * self.filters


class Conv1D(Convolution):
    input_rank: ClassVar = 2


class Conv2D(Convolution):
    input_rank: ClassVar = 3


class Conv3D(Convolution):
    input_rank: ClassVar = 4


class Pooling(Layer):
    pool_size: Count | list[Count] = 2
    strides: Count | list[Count] | None = None
    padding: Literal["valid", "same"] = "valid"

    def output_shape(self, shape: Shape) -> Shape:
        pool = per_axis(self.pool_size, len(shape) - 1, "pool_size")
        strides = pool if self.strides is None else per_axis(self.strides, len(pool), "strides")
        return (*_slide(shape, pool, strides, self.padding, "pool_size"), shape[-1])


class MaxPooling1D(Pooling):
    input_rank: ClassVar = 2


class MaxPooling2D(Pooling):
    input_rank: ClassVar = 3


class MaxPooling3D(Pooling):
    input_rank: ClassVar = 4


class AveragePooling1D(Pooling):
    input_rank: ClassVar = 2


class AveragePooling2D(Pooling):
    input_rank: ClassVar = 3


class AveragePooling3D(Pooling):
    input_rank: ClassVar = 4


class GlobalPooling(Layer):
    keepdims: bool = False

    def output_shape(self, shape: Shape) -> Shape:
        return (*(1 for _ in shape[:-1] if self.keepdims), shape[-1])


class GlobalMaxPooling1D(GlobalPooling):
    input_rank: ClassVar = 2


class GlobalMaxPooling2D(GlobalPooling):
    input_rank: ClassVar = 3


class GlobalMaxPooling3D(GlobalPooling):
    input_rank: ClassVar = 4


class GlobalAveragePooling1D(GlobalPooling):
    input_rank: ClassVar = 2


class GlobalAveragePooling2D(GlobalPooling):
    input_rank: ClassVar = 3


class GlobalAveragePooling3D(GlobalPooling):
    input_rank: ClassVar = 4


LAYERS: list[type[Layer]] = [
    *Convolution.__subclasses__(),
    *Pooling.__subclasses__(),
    *GlobalPooling.__subclasses__(),
]
