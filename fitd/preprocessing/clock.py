"""Putting a series on an even grid of time."""

from datetime import datetime
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from fitd.errors import InvalidInputError
from fitd.preprocessing import cells
from fitd.preprocessing.columns import Source

_CALENDAR = {"year": None, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0}
_HOUR = 3600e6
_MOST_SLOTS = 50_000_000


class Clock(BaseModel, frozen=True):
    """Where a series keeps its time, and how far apart its rows are."""

    sources: list[Source]
    form: Literal["time", "parts", "number"]
    """A date, and perhaps a time of day; year, month, … in columns of numbers; or a count."""
    unit: Literal["microsecond", "weekday", "month", "count"] = "count"
    month_ends: bool = False
    step: float | None = None
    """In `unit`s. Null where rows come too unevenly for a grid, and are only sorted."""

    def read(self, table: pl.DataFrame) -> pl.Series:
        """Each row's time: datetimes, or numbers for the form `number`."""
        first = self.sources[0]
        if self.form == "number":
            return first.numbers(table)
        if self.form == "parts":
            return self._from_parts(table)
        if len(self.sources) == 1:
            return first.times(table)
        if self.sources[1].stored_as == "number":
            return first.times(table) + _lasting(self.sources[1].numbers(table) * _HOUR)
        day = first.times(table).dt.strftime("%Y-%m-%d")
        joined = pl.concat_str([day, *(s.labels(table) for s in self.sources[1:])], separator=" ")
        return cells.as_times(pl.select(joined).to_series(), first.spelling)

    def ticks(self, times: pl.Series) -> NDArray[np.float64]:
        """Times as plain numbers of `unit`."""
        if self.unit == "month":
            times = times.dt.year().cast(pl.Int64) * 12 + times.dt.month()
        elif self.unit == "weekday":
            days = times.dt.date().to_numpy()
            times = pl.Series(np.busday_count(np.datetime64("1970-01-01"), days))
        elif self.unit == "microsecond":
            times = times.dt.epoch("us")
        return times.cast(pl.Float64).to_numpy()

    def arrange(self, table: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """The grid's times, and the row of `table` that fills each slot (null in a gap).

        Of rows that share a slot, the last in the table wins. Rows without a time are left out.
        """
        rows = pl.DataFrame({"time": self.read(table)}).with_row_index("row").drop_nulls()
        if rows.is_empty():
            raise InvalidInputError(f"No row has a time in {self.sources[0].column!r}.")
        ticks = self.ticks(rows["time"])
        slots = np.rint((ticks - ticks.min()) / self.step) if self.step else ticks
        rows = rows.with_columns(slot=slots).unique("slot", keep="last").sort("slot")
        if not self.step:
            return rows["time"], rows["row"]
        if slots.max() >= max(_MOST_SLOTS, len(table)):
            raise InvalidInputError(
                f"The times run from {rows['time'][0]} to {rows['time'][-1]}, far too long for "
                "the series' step. Check the earliest and the latest for a slip."
            )
        every = np.arange(slots.max() + 1)
        filled = pl.DataFrame({"slot": every}).join(rows, on="slot", how="left").sort("slot")
        return filled["time"].fill_null(self.after(rows["time"][0], every)), filled["row"]

    def after(self, start: datetime | float, steps: NDArray[np.float64]) -> pl.Series:
        """The times that lie so many steps after `start`. The clock must have a step."""
        distances = pl.Series(steps * (self.step or 0))
        if not isinstance(start, datetime):
            return start + distances
        if self.unit == "microsecond":
            return _lasting(distances) + start
        starts = pl.Series([start] * len(steps))
        if self.unit == "weekday":
            return starts.dt.add_business_days(distances.cast(pl.Int32), roll="forward")
        moved = starts.dt.offset_by(distances.cast(pl.Int64).cast(pl.String) + "mo")
        return moved.dt.month_end() if self.month_ends else moved

    def _from_parts(self, table: pl.DataFrame) -> pl.Series:
        given = {
            part: source.numbers(table).cast(pl.Int16, strict=False).cast(pl.Int64)
            for part, source in zip(_CALENDAR, self.sources, strict=False)
        }
        parts = {part: pl.lit(given.get(part, default)) for part, default in _CALENDAR.items()}
        day = pl.format("{}-{}-{}", parts["year"], parts["month"], parts["day"])
        # Adding the hours lets a day run from 1 to 24, as many loggers write it.
        within = pl.duration(hours=parts["hour"], minutes=parts["minute"], seconds=parts["second"])
        return pl.select(day.str.to_datetime("%Y-%m-%d", strict=False) + within).to_series()


def _lasting(microseconds: pl.Series) -> pl.Series:
    return microseconds.cast(pl.Int64, strict=False).cast(pl.Duration("us"))
