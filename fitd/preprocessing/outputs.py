"""What a model's output means, and how targets are encoded to match it."""

import math
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from fitd.preprocessing.cells import fold, fold_name
from fitd.preprocessing.columns import Source
from fitd.preprocessing.features import Matrix
from fitd.preprocessing.inputs import Scaling
from fitd.preprocessing.matching import positions


class Classes(BaseModel, frozen=True):
    """One output for each label, in order; or a single output, for the second of two."""

    kind: Literal["classes"] = "classes"
    source: Source
    labels: list[str]
    positive: int | None = None
    """The class that precision, recall and AUC speak of."""
    link: Literal["none", "softmax", "sigmoid"] = "none"
    """What turns the outputs into probabilities."""
    shape: list[int] = []
    """Of the places that each have a class, such as a picture's pixels. Else a row has one."""

    @property
    def multi_label(self) -> bool:
        """Whether each place stands for a label, which a row has or has not."""
        return len(self.shape) == 1 and self.labels == ["0", "1"]

    def encode(self, table: pl.DataFrame) -> Matrix:
        """Each row's class, or -1 where its label is missing or unknown."""
        return positions(self.source.labels(table), self.labels).fill_null(-1).to_numpy()

    def encode_places(self, targets: Matrix) -> Matrix:
        """The class of each place, from its label or from one-hot."""
        if targets[0].size > math.prod(self.shape):
            return np.asarray(targets.argmax(axis=-1), np.int32)
        return np.asarray(np.searchsorted(np.array(self.labels, int), targets), np.int32)

    def decode(self, outputs: Matrix) -> Matrix:
        """The probability of each label, along a last axis."""
        values: Any = outputs.reshape(len(outputs), *self.shape, -1).astype(np.float64)
        if self.link == "sigmoid":
            values = 0.5 + 0.5 * np.tanh(values / 2)
        elif self.link == "softmax":
            values = np.exp(values - values.max(axis=-1, keepdims=True))
            values /= values.sum(axis=-1, keepdims=True)
        return np.concatenate([1 - values, values] if values.shape[-1] == 1 else [values], axis=-1)


class Horizon(BaseModel, frozen=True):
    """A forecast's output is every target at the first of `steps`, then at the second, …"""

    steps: list[int]
    relative: bool
    """Whether the output is a change, to be added to the targets in the window's last row."""
    every_step: bool
    """Whether there is an output for each row of the window. The last is the forecast."""


class Numbers(BaseModel, frozen=True):
    kind: Literal["numbers"] = "numbers"
    sources: list[Source]
    """The target columns. Arrays have none."""
    shape: list[int]
    unscaling: Scaling | None = None
    """Turns outputs into the targets' own units."""
    horizon: Horizon | None = None
    reconstructs: bool = False
    """Whether the target is the sample itself."""

    def encode(self, table: pl.DataFrame) -> Matrix:
        """A column for each target, scaled; NaN where it is missing."""
        return self.scaled(
            np.column_stack([each.numbers(table).to_numpy() for each in self.sources])
        )

    def scaled(self, values: Matrix) -> Matrix:
        if self.unscaling:
            values = (values - self.unscaling.offset) / self.unscaling.scale
        return values.astype(np.float32)

    def decode(self, outputs: Matrix, inputs: Matrix) -> Matrix:
        """In own units. A forecast comes as [rows, steps, targets]."""
        if self.horizon:
            last = outputs[:, -1] if self.horizon.every_step else outputs
            outputs = last.reshape(len(outputs), -1, len(self.sources))
            if self.horizon.relative:
                outputs = outputs + inputs[:, -1:, : len(self.sources)]
        return self.in_own_units(outputs)

    def in_own_units(self, scaled: Matrix) -> Matrix:
        values = scaled.astype(np.float64)
        if self.unscaling is None:
            return values
        in_turn = values.reshape(-1, len(self.unscaling.scale))
        return (in_turn * self.unscaling.scale + self.unscaling.offset).reshape(values.shape)


def same_targets(this: Classes | Numbers, that: Classes | Numbers) -> bool:
    """Whether an output layer that was trained for one suits the other."""

    def meaning(output: Classes | Numbers) -> object:
        if isinstance(output, Classes):
            return sorted(fold(pl.Series(output.labels))), output.shape
        names = [fold_name(source.column) for source in output.sources]
        return names, math.prod(output.shape), output.horizon, output.reconstructs

    return meaning(this) == meaning(that)


Output = Annotated[Classes | Numbers, Field(discriminator="kind")]
