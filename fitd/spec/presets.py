"""Presets: well-tried families of models, which expand to layers."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fitd.spec.base import Count, Fraction, OneOf, Section, Shape, refuse
from fitd.spec.layers import (
    attention,
    convolution,
    core,
    merging,
    normalization,
    pooling,
    recurrent,
    reshaping,
)
from fitd.spec.layers.arguments import ActivationFunction
from fitd.spec.layers.base import Layer

InputShape = Annotated[list[Count], Field(min_length=1, max_length=5)]
Widths = Annotated[
    list[Count],
    Field(max_length=100),
    BeforeValidator(lambda given: [given] if isinstance(given, int) else given),
]


@dataclass(frozen=True)
class Samples:
    """What a preset is told of the data."""

    shape: Shape
    is_sequence: bool
    """Whether the first axis is time or text, and not a picture's height."""
    vocabulary: int | None = None
    """How many ids there are, if the samples may be sequences of them."""
    every_step: bool = False
    """Whether an output is wanted at each step of a sequence, or each pixel of a picture."""
    causal: bool = False
    """Whether a step's output may depend on no later step."""


class Preset(Section):
    """A well-tried family of models. The output layer is added to fit the target."""

    input_shape: InputShape | None = None

    def hidden_layers(self, samples: Samples) -> list[Layer]:
        raise NotImplementedError


class Mlp(Preset):
    preset: Literal["mlp"] = "mlp"
    units: Widths = [256, 128]
    activation: ActivationFunction = "relu"
    dropout: Fraction = 0.1

    def hidden_layers(self, samples: Samples) -> list[Layer]:
        flat = len(samples.shape) == 1 or samples.every_step
        layers: list[Layer] = [] if flat else [reshaping.Flatten()]
        for units in self.units:
            layers += [core.Dense(units=units, activation=self.activation), *_drop(self.dropout)]
        return layers


class Cnn(Preset):
    """Blocks of convolution and pooling for images; 1-D ones for sequences and text."""

    preset: Literal["cnn"] = "cnn"
    filters: Widths | None = Field(None, description="One block each; by default, from the size.")
    kernel_size: Count = 3
    units: Count = 128
    dropout: Fraction = 0.4
    embedding_dim: Count = 64
    batch_normalization: bool = False

    def hidden_layers(self, samples: Samples) -> list[Layer]:
        body = self._over_steps(samples) if samples.is_sequence else self._over_pixels(samples)
        return [*body, core.Dense(units=self.units, activation="relu"), *_drop(self.dropout)]

    def _over_pixels(self, samples: Samples) -> list[Layer]:
        side = min(samples.shape[:2])
        halvings = min(max((side // 7).bit_length() - 1, 1), 5)
        layers: list[Layer] = []
        for filters in self.filters or [32, 64, 64, 128, 128][:halvings]:
            layers += self._block(convolution.Conv2D, filters)
            if side >= 2:
                layers.append(pooling.MaxPooling2D())
                side //= 2
        return [*layers, reshaping.Flatten()]

    def _over_steps(self, samples: Samples) -> list[Layer]:
        layers = _embed(samples, self.embedding_dim)
        for filters in self.filters or [128]:
            layers += self._block(convolution.Conv1D, filters)
        return [*layers, pooling.GlobalMaxPooling1D()]

    def _block(self, kind: type[convolution.Convolution], filters: int) -> list[Layer]:
        layer = kind(
            filters=filters, kernel_size=self.kernel_size, padding="same", activation="relu"
        )
        if self.batch_normalization:
            return [layer, normalization.BatchNormalization(momentum=0.9)]
        return [layer]


class Rnn(Preset):
    preset: Literal["lstm", "gru"]
    units: Annotated[Widths, Field(min_length=1)] = [64]
    bidirectional: bool = False
    dropout: Fraction = 0.0
    embedding_dim: Count = 64

    def hidden_layers(self, samples: Samples) -> list[Layer]:
        kind = recurrent.LSTM if self.preset == "lstm" else recurrent.GRU
        layers = _embed(samples, self.embedding_dim)
        if len(samples.shape) > 2:
            layers.append(reshaping.Reshape(target_shape=[samples.shape[0], -1]))
        for depth, units in enumerate(self.units, start=1):
            cell = kind(units=units, return_sequences=depth < len(self.units) or samples.every_step)
            layers.append(recurrent.Bidirectional(layer=cell) if self.bidirectional else cell)
            layers += _drop(self.dropout)
        return layers


class Resnet(Preset):
    """Stages of residual blocks, each at half the size of the one before; in 1-D for sequences.

    Where each place needs an output, they keep the size and dilate instead.
    """

    preset: Literal["resnet"] = "resnet"
    filters: Annotated[Widths, Field(min_length=1, max_length=10)] = [32, 64, 128]
    blocks: Annotated[int, Field(ge=1, le=36, description="In each stage.")] = 2
    dropout: Fraction = 0.0
    embedding_dim: Count = 64

    def hidden_layers(self, samples: Samples) -> list[Layer]:
        kind = convolution.Conv1D if samples.is_sequence else convolution.Conv2D
        padding = "causal" if samples.causal else "same"

        def normalized(name: str, filters: int, kernel_size: int, **more: Any) -> list[Layer]:
            sized = {"filters": filters, "kernel_size": kernel_size, "padding": padding, **more}
            layer = kind(use_bias=False, kernel_initializer="he_normal", **sized)
            return [layer, normalization.BatchNormalization(name=name, momentum=0.9)]

        layers = _embed(samples, self.embedding_dim)
        layers += [*normalized("stem_sum", self.filters[0], 3), core.ReLU(name=(last := "stem"))]
        for stage, filters in enumerate(self.filters):
            wider = {"dilation_rate": 2**stage} if samples.every_step else {}
            for block in range(self.blocks):
                name, shortcut = f"stage{stage + 1}_block{block + 1}", last
                opens = stage and not block
                step = {"strides": 2} if opens and not samples.every_step else {}
                layers += [*normalized(f"{name}_a", filters, 3, **step, **wider), core.ReLU()]
                layers += normalized(f"{name}_b", filters, 3, **wider)
                if opens:
                    layers += normalized(
                        shortcut := f"{name}_shortcut", filters, 1, inputs=last, **step
                    )
                layers += [
                    merging.Add(inputs=[shortcut, f"{name}_b"]),
                    core.ReLU(name=(last := name)),
                ]
        pool = (
            pooling.GlobalAveragePooling1D
            if samples.is_sequence
            else pooling.GlobalAveragePooling2D
        )
        return [*layers, *([] if samples.every_step else [pool()]), *_drop(self.dropout)]


class Transformer(Preset):
    """An encoder over tokens, time steps, or a picture's patches, normalized before each part."""

    preset: Literal["transformer"] = "transformer"
    units: Count = 64
    heads: Count = 4
    blocks: Annotated[int, Field(ge=1, le=100)] = 2
    dropout: Fraction = 0.1
    patch_size: Count | None = Field(None, description="By default, about 7 patches a side.")

    @model_validator(mode="after")
    def _heads_share_the_units(self) -> Self:
        if self.units % self.heads:
            raise refuse({"heads": f"It must divide the {self.units} units."})
        return self

    def hidden_layers(self, samples: Samples) -> list[Layer]:
        layers, steps = self._as_sequence(samples)
        # With a bias for each step, this is also the learned embedding of positions.
        position = {"output_shape": [steps, self.units], "bias_initializer": "random_normal"}
        last = "positions"
        layers.append(
            core.EinsumDense(name=last, equation="bsf,fd->bsd", bias_axes="sd", **position)
        )
        for block in (f"block{number + 1}" for number in range(self.blocks)):
            heads = {"num_heads": self.heads, "key_dim": self.units // self.heads}
            attend = attention.MultiHeadAttention(**heads, use_causal_mask=samples.causal)
            widen = core.Dense(units=2 * self.units, activation="gelu")
            parts: dict[str, list[Layer]] = {
                "attention": [attend],
                "mlp": [widen, core.Dense(units=self.units)],
            }
            for name, part in parts.items():
                branch = core.Dropout(name=f"{block}_{name}_branch", rate=self.dropout)
                join = merging.Add(name=f"{block}_{name}", inputs=[last, branch.name])
                layers += [normalization.LayerNormalization(), *part, branch, join]
                last = f"{block}_{name}"
        layers.append(normalization.LayerNormalization())
        return layers if samples.every_step else [*layers, pooling.GlobalAveragePooling1D()]

    def _as_sequence(self, samples: Samples) -> tuple[list[Layer], int]:
        if samples.is_sequence:
            one_by_one = reshaping.Reshape(target_shape=[samples.shape[0], -1])
            return _embed(samples, self.units) or [one_by_one], samples.shape[0]
        height, width = samples.shape[:2]
        side = self.patch_size or max(min(height, width) // 7, 1)
        patches = convolution.Conv2D(filters=self.units, kernel_size=side, strides=side)
        in_a_row = reshaping.Reshape(target_shape=[-1, self.units])
        return [patches, in_a_row], max((height // side) * (width // side), 1)


def _drop(rate: float) -> list[Layer]:
    return [core.Dropout(rate=rate)] if rate else []


def _embed(samples: Samples, size: int) -> list[Layer]:
    if samples.vocabulary is None:
        return []
    return [core.Embedding(input_dim=samples.vocabulary, output_dim=size)]


PRESETS: OneOf[Preset] = OneOf(
    "preset",
    {"mlp": Mlp, "cnn": Cnn, "lstm": Rnn, "gru": Rnn, "resnet": Resnet, "transformer": Transformer},
    key="preset",
)
