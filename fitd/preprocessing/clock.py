"""Putting a series on an even grid of time."""

from datetime import datetime, timedelta, timezone
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from fitd.errors import InvalidInputError
from fitd.preprocessing import cells
from fitd.preprocessing.columns import Source
from fitd.preprocessing.opening_hours import DAY, OpeningHours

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
    opening_hours: OpeningHours | None = None
    """Set where the series closes at the same times each week. Steps skip those times."""
    time_of_day: float | None = None
    """In microseconds, for rows that stand for local days. It is kept when the clocks change."""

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

    def local(self, times: pl.Series) -> pl.Series:
        """Datetimes in UTC as they were where the series was recorded, which sets its calendar."""
        times = times + timedelta(minutes=self._utc_offset)
        if self.time_of_day is None:
            return times
        days = np.rint((microseconds(times) - self.time_of_day) / DAY)
        return _datetimes(days * DAY + self.time_of_day)

    def ticks(self, times: pl.Series) -> NDArray[np.float64]:
        """Times as plain numbers of `unit`. NaN outside the opening hours."""
        if self.unit == "count":
            return times.cast(pl.Float64).to_numpy()
        times = self.local(times)
        if self.unit == "month":
            return (times.dt.year().cast(pl.Float64) * 12 + times.dt.month()).to_numpy()
        if self.unit == "weekday":
            days = times.dt.date().to_numpy()
            return np.asarray(np.busday_count(np.datetime64("1970-01-01"), days), np.float64)
        hours = self.opening_hours
        return hours.open_time(microseconds(times)) if hours else microseconds(times)

    def arrange(self, table: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """The grid's times, and the row of `table` that fills each slot (null in a gap).

        Of rows that share a slot, the last in the table wins. Rows without a time, or outside
        the opening hours, are left out.
        """
        rows = pl.DataFrame({"time": self.read(table)}).with_row_index("row").drop_nulls()
        if rows.is_empty():
            raise InvalidInputError(f"No row has a time in {self.sources[0].column!r}.")
        rows = rows.with_columns(tick=self.ticks(rows["time"])).drop_nans("tick")
        if rows.is_empty():
            raise InvalidInputError(
                "Every row falls on a day or at an hour when the training data was closed. Check "
                f"the times in {self.sources[0].column!r}, and their UTC offset."
            )
        ticks = rows["tick"].to_numpy()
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
        local = self.local(pl.Series([start]))
        offset: timedelta = local[0] - start
        return self._moved(local, distances) - offset

    def forecast_times(self, given: pl.Series, steps: list[int]) -> list[str | float | None]:
        """The time of each step, as a prediction shows it.

        `given` is the grid from the history's last row on, with any later rows that were sent.
        """
        times: list[Any] = [None] * len(steps)
        if self.step:
            times = self.after(given[-1], np.array(steps, float) - (len(given) - 1)).to_list()
        times = [given[s] if s < len(given) else time for s, time in zip(steps, times, strict=True)]
        return [self._isoformat(time) if isinstance(time, datetime) else time for time in times]

    def _isoformat(self, time: datetime) -> str:
        """In UTC; but a local day is written with its offset, so that its date is its own."""
        if self.time_of_day is None or (self.time_of_day and not self._utc_offset):
            return f"{time.isoformat()}Z"
        local: datetime = self.local(pl.Series([time]))[0]
        offset = timedelta(minutes=round((local - time) / timedelta(minutes=1)))
        return local.replace(tzinfo=timezone(offset)).isoformat().replace("+00:00", "Z")

    @property
    def _utc_offset(self) -> int:
        return self.sources[0].spelling.utc_offset

    def _moved(self, start: pl.Series, distances: pl.Series) -> pl.Series:
        """One local time, moved on by each of `distances`."""
        if hours := self.opening_hours:
            opened = hours.open_time(microseconds(start))
            return _datetimes(hours.time(opened + distances.to_numpy()))
        starts = start.new_from_index(0, len(distances))
        if self.unit == "microsecond":
            return starts + _lasting(distances)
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


def microseconds(times: pl.Series) -> NDArray[np.float64]:
    """Since 1970."""
    return times.dt.epoch("us").cast(pl.Float64).to_numpy()


def _datetimes(since_1970: NDArray[np.float64]) -> pl.Series:
    return pl.Series(since_1970).cast(pl.Int64).cast(pl.Datetime("us"))


def _lasting(lengths: pl.Series) -> pl.Series:
    return lengths.cast(pl.Int64, strict=False).cast(pl.Duration("us"))
