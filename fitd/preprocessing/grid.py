"""Arranges a table's rows as one or more time series, which lie end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.preprocessing.clock import MAX_STEPS, Clock
from fitd.preprocessing.columns import Source

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Grid:
    """A table with a row for each step of each series, in time order. A gap is an empty row.

    Empty rows of *padding* may come before each series, so that no window reaches into another.
    """

    table: pl.DataFrame
    times: pl.Series | None
    """None if there is no time column. The times of the padding are null."""
    rows: pl.Series
    """Where each row was in the original table, or null."""
    starts: Indices
    """The first step of each series, after its padding."""
    stops: Indices
    keys: pl.DataFrame
    """The labels that name each series. It has no columns if the table is one series."""

    @cached_property
    def series(self) -> Indices:
        """The number of the series that each row belongs to, or pads."""
        return np.repeat(np.arange(len(self.stops)), np.diff(self.stops, prepend=0))

    def history_stops(self, targets: Sequence[Source]) -> Indices:
        """Return where each series' history stops: after its last row that has any target."""
        present = [target.numbers(self.table).is_not_null().to_numpy() for target in targets]
        rows, stops = np.flatnonzero(np.any(present, axis=0)), self.starts.copy()
        np.maximum.at(stops, self.series[rows], rows + 1)
        return stops

    def steps_before(self, stops: Indices) -> Indices:
        """Return the rows of every series from its start up to its one of `stops`."""
        rows = np.arange(len(self.table))
        return rows[(rows >= self.starts[self.series]) & (rows < stops[self.series])]

    def forward_fill(self, values: pl.Series) -> pl.Series:
        """Replace each missing value with the one before it in the same series."""
        table = pl.DataFrame({"value": values, "series": self.series})
        return table.select(pl.col("value").forward_fill().over("series")).to_series()

    def describe(self, series: int) -> str:
        """Return words for a message, such as ` of the series store=7`, or none for one series."""
        if not self.keys.width:
            return ""
        labels = self.keys.row(series, named=True).items()
        return " of the series " + ", ".join(f"{name}={label}" for name, label in labels)


def number_series(table: pl.DataFrame, keys: Sequence[Source]) -> Indices:
    """Return each row's series, numbered from 0 in the order of their first rows."""
    if not keys:
        return np.zeros(len(table), np.int64)
    labels = pl.DataFrame({str(index): key.labels(table) for index, key in enumerate(keys)})
    first_row = pl.col("row").min().over(labels.columns)
    numbers = labels.with_row_index("row").select(first_row.rank("dense") - 1).to_series()
    return numbers.cast(pl.Int64).to_numpy()


def arrange(
    table: pl.DataFrame, clock: Clock | None, keys: Sequence[Source] = (), padding: int = 0
) -> Grid:
    """Divide the rows into series by `keys`, and put each on the clock's steps.

    Without a clock, each series keeps the order of its rows.
    """
    numbers = number_series(table, keys)
    times, rows = None, pl.Series(np.argsort(numbers, kind="stable"))
    if clock:
        times, rows = clock.arrange(table, numbers)
    owners = numbers[rows.forward_fill().to_numpy()]  # A series never starts with a gap.
    _, firsts, lengths = np.unique(owners, return_index=True, return_counts=True)
    first_rows = table[rows.gather(firsts)]
    names = pl.DataFrame({key.column: key.labels(first_rows) for key in keys})
    stops = np.cumsum(lengths + padding)
    if padding:
        if padding * len(stops) > MAX_STEPS:
            raise InvalidInputError(
                f"{len(stops):,} series are too many for a window of {padding + 1} steps. Check "
                "that `data.forecast.series` names the right columns, or shorten the window."
            )
        steps = np.arange(len(rows))
        positions = steps + np.repeat(stops - lengths - firsts, lengths)
        padded = pl.repeat(None, int(stops[-1]), dtype=pl.Int64, eager=True).scatter(
            positions, steps
        )
        times, rows = None if times is None else times.gather(padded), rows.gather(padded)
    return Grid(table.select(pl.all().gather(rows)), times, rows, stops - lengths, stops, names)
