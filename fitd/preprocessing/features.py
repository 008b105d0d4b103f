"""Fitted encoders: each turns one column into `width` numbers a row."""

from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from fitd.preprocessing.columns import Source
from fitd.preprocessing.matching import positions
from fitd.preprocessing.text import Tokenizer

Matrix = NDArray[Any]
Cycle = Literal["day", "week", "year"]


class Number(Source, frozen=True):
    """`(asinh(x / squash) - mean) / std`, then a flag for a missing value if `flag_missing`."""

    type: Literal["number"] = "number"
    fill: float
    squash: float | None = None
    """Set for heavy tails, which grow only logarithmically beyond it."""
    mean: float
    std: float
    flag_missing: bool = False
    seen: tuple[float, float] | None = None
    """The least and the greatest value in training."""

    @property
    def width(self) -> int:
        return 1 + self.flag_missing

    def encode(self, table: pl.DataFrame) -> Matrix:
        numbers = self.numbers(table)
        values = numbers.fill_null(self.fill).to_numpy()
        if self.squash:
            values = np.arcsinh(values / self.squash)
        flag = [numbers.is_null().to_numpy()] if self.flag_missing else []
        return np.column_stack([(values - self.mean) / self.std, *flag])


class Category(Source, frozen=True):
    """One-hot. A category that is missing or not listed is all zeros."""

    type: Literal["category"] = "category"
    categories: list[str]

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, table: pl.DataFrame) -> Matrix:
        places = positions(self.labels(table), self.categories).fill_null(-1).to_numpy()
        return np.asarray(places[:, None] == np.arange(self.width))


class Time(Source, frozen=True):
    """`(Unix seconds - mean) / std`, then the sine and cosine of each cycle. Missing is zeros."""

    type: Literal["time"] = "time"
    mean: float
    std: float
    cycles: list[Cycle]

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles)

    def encode(self, table: pl.DataFrame) -> Matrix:
        seconds = unix_seconds(self.times(table))
        parts = [(seconds - self.mean) / self.std, *phases(seconds, self.cycles)]
        encoded = np.column_stack(parts)
        encoded[np.isnan(seconds)] = 0
        return encoded


class Words(Source, frozen=True):
    """Which tokens of the vocabulary a text holds, as a vector of length 1."""

    type: Literal["words"] = "words"
    tokenizer: Tokenizer

    @property
    def width(self) -> int:
        return len(self.tokenizer.vocabulary)

    def encode(self, table: pl.DataFrame) -> Matrix:
        ids, lengths = self.tokenizer.ids(self.labels(table))
        present = np.zeros((len(table), self.width), np.float32)
        present[np.repeat(np.arange(len(table)), lengths), ids] = 1
        present /= np.sqrt(np.maximum(present.sum(axis=1, keepdims=True), 1))
        return present


class Tokens(Source, frozen=True):
    """A text as `sequence_length` token ids. It is always a model's only feature."""

    type: Literal["tokens"] = "tokens"
    tokenizer: Tokenizer
    sequence_length: int
    padding: Literal["pre", "post"]
    truncating: Literal["pre", "post"]

    @property
    def width(self) -> int:
        return self.sequence_length

    def encode(self, table: pl.DataFrame) -> Matrix:
        ids, lengths = self.tokenizer.ids(self.labels(table))
        rows = np.zeros((len(table), self.width), np.int32)
        for row, end, length in zip(rows, lengths.cumsum(), lengths, strict=True):
            kept = min(length, self.width)
            source = end - kept if self.truncating == "pre" else end - length
            target = self.width - kept if self.padding == "pre" else 0
            row[target : target + kept] = ids[source : source + kept]
        return rows


Feature = Annotated[Number | Category | Time | Words | Tokens, Field(discriminator="type")]

CYCLE_SECONDS: dict[Cycle, float] = {"day": 86_400, "week": 604_800, "year": 31_556_952}


def unix_seconds(times: pl.Series) -> Matrix:
    """NaN where the time is missing."""
    return (times.dt.epoch("us").cast(pl.Float64) / 1e6).to_numpy()


def phases(seconds: Matrix, cycles: list[Cycle]) -> list[Matrix]:
    angles = [2 * np.pi * seconds / CYCLE_SECONDS[cycle] for cycle in cycles]
    return [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
