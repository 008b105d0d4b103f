"""How each kind of data becomes a model's input."""

from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from fitd.preprocessing.clock import Clock
from fitd.preprocessing.columns import Source
from fitd.preprocessing.features import (
    Category,
    Cycle,
    Feature,
    Matrix,
    Number,
    Tokens,
    phases,
    unix_seconds,
)


class Scaling(BaseModel, frozen=True):
    """`x * scale + offset`, with one value for all or one for each place on the last axis."""

    scale: list[float]
    offset: list[float]


class Arrays(BaseModel, frozen=True):
    """Samples go in as they are. Any scaling is the model's own first layer."""

    kind: Literal["arrays", "images"]
    shape: list[int]
    scaling: Scaling | None = None
    ids_below: int | None = None
    """Set where the samples are ids for an Embedding, which has this many."""
    pixel_range: tuple[float, float] | None = None
    """Set where the images were of floats or of more than 8 bits: what becomes 0 and 255."""

    @property
    def dtype(self) -> str:
        return "int32" if self.ids_below else "float32"


class Table(BaseModel, frozen=True):
    """The features' encodings, side by side."""

    kind: Literal["table"] = "table"
    features: list[Feature]
    columns: int
    """How many the training table had, which tells whether a headerless file lacks the target."""

    @property
    def shape(self) -> list[int]:
        return [sum(feature.width for feature in self.features)]

    @property
    def dtype(self) -> str:
        return "int32" if isinstance(self.features[0], Tokens) else "float32"

    def encode(self, table: pl.DataFrame) -> Matrix:
        return np.concatenate(
            [feature.encode(table) for feature in self.features], axis=1, dtype=self.dtype
        )


class Series(BaseModel, frozen=True):
    """The last `window` rows of a series. A row is its features, then its phase in each cycle."""

    kind: Literal["series"] = "series"
    features: list[Annotated[Number | Category, Field(discriminator="type")]]
    """The targets come first, one place each, scaled as the output is."""
    clock: Clock | None
    cycles: list[Cycle]
    window: int

    @property
    def shape(self) -> list[int]:
        return [self.window, sum(f.width for f in self.features) + 2 * len(self.cycles)]

    @property
    def dtype(self) -> str:
        return "float32"

    def arrange(self, table: pl.DataFrame) -> tuple[pl.Series | None, pl.DataFrame]:
        """The times, and one row for each: in order, with empty rows in the gaps."""
        if self.clock is None:
            return None, table
        times, rows = self.clock.arrange(table)
        return times, table.select(pl.all().gather(rows))

    def encode(self, times: pl.Series | None, arranged: pl.DataFrame) -> Matrix:
        """Where a value is missing the one before it stands, so nothing comes from the future."""
        parts: list[Any] = []
        for feature in self.features:
            read = feature.numbers if isinstance(feature, Number) else feature.labels
            carried = read(arranged).forward_fill().to_frame(feature.column)
            parts.append(feature.as_is().encode(carried))
        if times is not None and self.cycles:
            parts += phases(unix_seconds(times), self.cycles)
        return np.column_stack(parts).astype(np.float32)


def history_length(arranged: pl.DataFrame, targets: list[Source]) -> int:
    """How many of a series' rows have happened: all up to the last one that has any target."""
    known = [target.numbers(arranged).is_not_null().arg_true() for target in targets]
    return max((rows[-1] + 1 for rows in known if len(rows)), default=0)


Input = Annotated[Arrays | Table | Series, Field(discriminator="kind")]
