"""How targets are encoded for training, and how a model's output is decoded."""

import math
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field, model_validator

from fitd.preprocessing.cells import fold, fold_name, positions
from fitd.preprocessing.columns import Source
from fitd.preprocessing.features import Array, multi_hot
from fitd.preprocessing.horizon import Horizon
from fitd.preprocessing.inputs import Scaling


class Classes(BaseModel, frozen=True):
    """A classifier's output: one value for each label, or a single value for the second of two."""

    kind: Literal["classes"] = "classes"
    source: Source
    key: str = "y"
    """For a dataset of arrays, the array that holds the targets."""
    labels: list[str]
    positive: int | None = None
    """The index of the class that precision, recall and AUC are about."""
    link: Literal["none", "softmax", "sigmoid"] = "none"
    """The function that turns the outputs into probabilities."""
    shape: list[int] = []
    """The shape of the positions that each have a class, such as pixels. Empty for one class a row.
    """

    @property
    def multi_label(self) -> bool:
        """Whether each position stands for a label that a row either has or lacks."""
        return len(self.shape) == 1 and self.labels == ["0", "1"]

    @property
    def label_names(self) -> list[str]:
        """With `multi_label`, the label that each position stands for."""
        return [str(index) for index in range(self.shape[0])]

    @property
    def sources(self) -> list[Source]:
        return [self.source]

    def encode(self, table: pl.DataFrame) -> Array:
        """Return each row's class index, or -1 if its label is missing or unknown."""
        return positions(self.source.labels(table), self.labels).fill_null(-1).to_numpy()

    def encode_array(self, targets: Array) -> Array:
        """Return class indices of shape `(rows, *shape)`, from labels or from one-hot targets."""
        if targets[0].size > math.prod(self.shape):
            return np.asarray(targets.argmax(axis=-1), np.int32)
        return np.asarray(np.searchsorted(np.array(self.labels, int), targets), np.int32)

    def decode(self, outputs: Array) -> Array:
        """Return the probabilities, of shape `(rows, *shape, len(labels))`."""
        values: Any = outputs.reshape(len(outputs), *self.shape, -1).astype(np.float64)
        if self.link == "sigmoid":
            values = 0.5 + 0.5 * np.tanh(values / 2)
        elif self.link == "softmax":
            values = np.exp(values - values.max(axis=-1, keepdims=True))
            values /= values.sum(axis=-1, keepdims=True)
        return np.concatenate([1 - values, values] if values.shape[-1] == 1 else [values], axis=-1)


class MultiLabel(Classes, frozen=True):
    """A table's multi-label target: a column of tags, or a yes-or-no column for each label."""

    kind: Literal["multi_label"] = "multi_label"  # type: ignore[assignment]
    labels: list[str] = ["0", "1"]
    positive: int | None = 1
    names: list[str]
    """The label that each of the model's outputs stands for."""
    columns: list[Classes] = []
    """The column of each label, whose second class means yes. If empty, `source` has tags."""

    @property
    def label_names(self) -> list[str]:
        return self.names

    @property
    def sources(self) -> list[Source]:
        return [column.source for column in self.columns] or [self.source]

    def encode(self, table: pl.DataFrame) -> Array:
        """Return `(rows, labels)`: 1 where a row has a label, and 0 elsewhere."""
        if not self.columns:
            return multi_hot(self.source.tags(table), self.names).astype(np.int8)
        return np.column_stack([c.encode(table) == 1 for c in self.columns]).astype(np.int8)


class Numbers(BaseModel, frozen=True):
    """The output of a regression, a forecast or an autoencoder."""

    kind: Literal["numbers"] = "numbers"
    sources: list[Source]
    """The target columns. It is empty for arrays."""
    key: str = "y"
    """For a dataset of arrays, the array that holds the targets."""
    shape: list[int]
    unscaling: Scaling | None = None
    """Converts the model's outputs to the targets' original units."""
    horizon: Horizon | None = None
    reconstructs: bool = False
    """Whether the target is the sample itself, as for an autoencoder. `key` is then an input's."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_samples(cls, fields: Any) -> Any:
        reconstructs = isinstance(fields, dict) and fields.get("reconstructs")
        return {"key": "x", **fields} if reconstructs else fields

    def encode(self, table: pl.DataFrame) -> Array:
        """Return the scaled targets, of shape `(rows, targets)`, with NaN for a missing one."""
        columns = [source.numbers(table).to_numpy() for source in self.sources]
        return self.scaled(np.column_stack(columns))

    def scaled(self, values: Array) -> Array:
        """Convert targets from their original units to those that the model is trained in."""
        if self.unscaling:
            values = (values - self.unscaling.offset) / self.unscaling.scale
        return values.astype(np.float32)

    def decode(self, outputs: Array, inputs: Array) -> Array:
        """Return predictions in the original units. A forecast is `(rows, steps, targets)`."""
        if self.horizon and self.horizon.normalization:
            levels = self.horizon.denormalize(outputs, self.horizon.statistics(inputs))
            outputs = self.horizon.forecast(levels)
        elif self.horizon:
            last = outputs[:, -1] if self.horizon.every_step else outputs
            outputs = last.reshape(len(outputs), -1, len(self.sources))
            if self.horizon.relative:
                outputs = outputs + inputs[:, -1:, : len(self.sources)]
        return self.unscale(outputs)

    def unscale(self, scaled: Array) -> Array:
        """Convert values from the units that the model is trained in to the original ones."""
        values = scaled.astype(np.float64)
        if self.unscaling is None:
            return values
        by_target = values.reshape(-1, len(self.unscaling.scale))
        return (by_target * self.unscaling.scale + self.unscaling.offset).reshape(values.shape)


def to_labels(targets: Array) -> Array:
    """Return one label for each row of an array, which may be a column or one-hot."""
    rows = targets.reshape(len(targets), -1)
    return rows[:, 0] if rows.shape[1] == 1 else np.asarray(rows.argmax(axis=1))


def by_column(output: Classes | Numbers, row: Array) -> dict[str, float]:
    """Return one row's values by the names of the target columns."""
    return dict(zip((source.column for source in output.sources), row.tolist(), strict=True))


def same_targets(first: Classes | Numbers, second: Classes | Numbers) -> bool:
    """Return whether an output layer that was trained for one output also suits the other."""

    def signature(output: Classes | Numbers) -> object:
        if isinstance(output, MultiLabel):  # Columns keep their order, and tags are sorted.
            return fold(pl.Series(output.names)).to_list()
        if isinstance(output, Classes):
            return sorted(fold(pl.Series(output.labels))), output.shape
        names = [fold_name(source.column) for source in output.sources]
        fields = {"steps", "relative", "every_step", "quantiles"}
        horizon = output.horizon and output.horizon.model_dump(include=fields)
        return names, math.prod(output.shape), horizon, output.reconstructs

    return signature(first) == signature(second)


Output = Annotated[Classes | MultiLabel | Numbers, Field(discriminator="kind")]
