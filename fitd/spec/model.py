"""The `model` field: a stack of layers, or a preset that expands to one."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag

from fitd.spec.base import Count, Fraction, OneOf, Section, Shape
from fitd.spec.layers import AnyLayer, convolution, core, normalization, recurrent, reshaping
from fitd.spec.layers.arguments import ActivationFunction
from fitd.spec.layers.base import Layer

InputShape = Annotated[list[Count], Field(min_length=1, max_length=5)]
Widths = Annotated[
    list[Count],
    Field(max_length=100),
    BeforeValidator(lambda given: [given] if isinstance(given, int) else given),
]


class Stack(Section):
    """Layers one after another, the output layer included."""

    layers: Annotated[list[AnyLayer], Field(min_length=1)]
    input_shape: InputShape | None = None


@dataclass(frozen=True)
class Samples:
    """What a preset is told of the data."""

    shape: Shape
    is_sequence: bool
    """Whether the first axis is time or text, and not a picture's height."""
    vocabulary: int | None = None
    """How many ids there are, if the samples may be sequences of them."""
    every_step: bool = False
    """Whether an output is wanted at each step of a sequence."""


class Preset(Section):
    """A well-tried family of models. The output layer is added to fit the target."""

    preset: str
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
                layers.append(convolution.MaxPooling2D())
                side //= 2
        return [*layers, reshaping.Flatten()]

    def _over_steps(self, samples: Samples) -> list[Layer]:
        layers = _embed(samples, self.embedding_dim)
        for filters in self.filters or [128]:
            layers += self._block(convolution.Conv1D, filters)
        return [*layers, convolution.GlobalMaxPooling1D()]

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


def _drop(rate: float) -> list[Layer]:
    return [core.Dropout(rate=rate)] if rate else []


def _embed(samples: Samples, size: int) -> list[Layer]:
    if samples.vocabulary is None:
        return []
    return [core.Embedding(input_dim=samples.vocabulary, output_dim=size)]


PRESETS: OneOf[Preset] = OneOf(
    "preset", {"mlp": Mlp, "cnn": Cnn, "lstm": Rnn, "gru": Rnn}, key="preset"
)


def _form(given: Any) -> str:
    is_preset = isinstance(given, Preset | str) or (isinstance(given, dict) and "preset" in given)
    return "a preset" if is_preset else "a stack"


AnyModel = Annotated[
    Annotated[Stack, Tag("a stack")] | Annotated[Preset, PRESETS, Tag("a preset")],
    Discriminator(_form),
]
