"""The input of a forecast whose windows are each normalized by themselves."""

from itertools import accumulate
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from fitd.preprocessing.clock import Clock
from fitd.preprocessing.columns import Source
from fitd.preprocessing.features import Array, Category, Cycle, Number, cycle_features, unix_seconds
from fitd.preprocessing.grid import Grid, Indices, arrange


class Channels(NamedTuple):
    """Where each group of values lies in an encoded row. They come in this order."""

    targets: range
    """The targets, in their own units. A missing one repeats the one before it."""
    observed: range
    """For each target, 1 if the row has it, and 0 in a gap or in the padding."""
    level: range
    """Zeros, which `WindowNormalization` replaces with each target's level in the window."""
    covariates: range
    """The other columns that change over time, including the known ones."""
    cycles: range
    static: range
    ahead: range
    """The known columns again, from `Panel.ahead` steps later.

    So the last rows of a window hold what is known about the steps that it predicts.
    """


class Panel(BaseModel, frozen=True):
    """One or many time series, in which a sample is the last `window` rows of one of them.

    A series may be shorter than the window. `Channels` describes an encoded row, which the model
    gets after the output's `WindowNormalization`.
    """

    scaling: ClassVar[None] = None
    ids_below: ClassVar[None] = None
    dtype: ClassVar[str] = "float32"

    kind: Literal["panel"] = "panel"
    features: list[Annotated[Number | Category, Field(discriminator="type")]]
    """The targets come first, and the static columns last."""
    targets: int
    keys: list[Source]
    """The columns that tell the series apart."""
    known: list[str]
    static: list[str]
    clock: Clock | None
    cycles: list[Cycle]
    window: int
    ahead: int
    """The horizon's last step."""

    @property
    def sources(self) -> list[Source]:
        return [*self.features, *self.keys, *(self.clock.sources if self.clock else [])]

    @property
    def covariates(self) -> list[Number | Category]:
        return [f for f in self.features[self.targets :] if f.column not in self.static]

    @property
    def known_features(self) -> list[Number | Category]:
        return [feature for feature in self.features if feature.column in self.known]

    @property
    def static_features(self) -> list[Number | Category]:
        return [feature for feature in self.features if feature.column in self.static]

    @property
    def channels(self) -> Channels:
        covariates, static, ahead = (
            sum(feature.width for feature in features)
            for features in (self.covariates, self.static_features, self.known_features)
        )
        widths = [*[self.targets] * 3, covariates, 2 * len(self.cycles), static, ahead]
        stops = list(accumulate(widths))
        return Channels(*map(range, [0, *stops], stops))

    @property
    def shape(self) -> list[int]:
        return [self.window, self.channels.ahead.stop]

    def arrange(self, table: pl.DataFrame) -> Grid:
        return arrange(table, self.clock, self.keys, padding=self.window - 1)

    def encode(self, grid: Grid, rows: Indices | None = None) -> Array:
        """Encode these rows of the grid, or all of them, as `(rows, shape[1])`."""
        rows = np.arange(len(grid.table)) if rows is None else rows
        later = np.minimum(rows + self.ahead, grid.stops[grid.series[rows]] - 1)
        filled = pl.DataFrame({f.column: self._fill(f, grid) for f in self.features})

        def encoded(features: list[Number | Category], at: Indices) -> list[Array]:
            return [f.without_cleaning().encode(filled[at, [f.column]]) for f in features]

        targets = self.features[: self.targets]
        parts = [
            *encoded(targets, rows),
            *(
                target.numbers(grid.table).is_not_null().to_numpy()[rows, None]
                for target in targets
            ),
            np.zeros((len(rows), self.targets), bool),
            *encoded(self.covariates, rows),
        ]
        if grid.times is not None and self.cycles:
            seconds = np.nan_to_num(unix_seconds(grid.times.gather(rows)))
            parts += [wave[:, None] for wave in cycle_features(seconds, self.cycles)]
        parts += encoded(self.static_features, rows) + encoded(self.known_features, later)
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _fill(self, feature: Number | Category, grid: Grid) -> pl.Series:
        """Return a column without the gaps that can be filled.

        An empty category is left as it is, since it often means "none", as in a column of
        holidays. So is a number that has a flag for being missing.
        """
        values = (feature.numbers if isinstance(feature, Number) else feature.labels)(grid.table)
        if feature.column in self.static:
            return grid.forward_fill(values).gather(grid.stops[grid.series] - 1)
        is_carried = isinstance(feature, Number) and not feature.flag_missing
        return grid.forward_fill(values) if is_carried else values
