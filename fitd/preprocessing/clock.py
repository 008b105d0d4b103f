"""Puts the rows of a time series on an evenly spaced grid of times."""

from datetime import datetime, timedelta, timezone
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BaseModel

from fitd.errors import InvalidInputError
from fitd.preprocessing import cells
from fitd.preprocessing.columns import Source

_TIME_PARTS = {"year": None, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0}
"""The parts of a time that separate columns may hold, in order, each with its default."""
_HOUR = 3600e6
MAX_STEPS = 50_000_000
"""How many empty steps, in gaps or as padding, a table may be arranged into."""

Microseconds = NDArray[np.float64]

DAY = 86_400e6
WEEK = 7 * DAY
FIRST_MONDAY = 4 * DAY


class OpeningHours(BaseModel, frozen=True):
    """The parts of the week in which a series has rows, such as a market's trading hours.

    It converts between times, which are local and in Unix microseconds, and *open time*, which
    stands still while the series is closed.
    """

    spans: list[tuple[float, float]]
    """The start and end of each open span, in microseconds from the start of Monday.

    The spans are sorted, and lie within a week of the first. Each reaches half a step beyond its
    first and last rows, so that a row's time may be slightly off.
    """

    def open_time(self, times: Microseconds) -> Microseconds:
        """Convert times to open time, with NaN for a time at which the series is closed."""
        starts, elapsed = self._starts_and_elapsed()
        weeks, offset = np.divmod(times - starts[0], WEEK)
        span = np.searchsorted(starts - starts[0], offset, side="right") - 1
        this_week = elapsed[span] + offset + starts[0] - starts[span]
        is_open = this_week < elapsed[span + 1]
        return np.where(is_open, weeks * elapsed[-1] + this_week, np.nan)

    def time(self, open_times: Microseconds) -> Microseconds:
        """Convert open time back to times."""
        starts, elapsed = self._starts_and_elapsed()
        weeks, offset = np.divmod(open_times, elapsed[-1])
        span = np.searchsorted(elapsed, offset, side="right") - 1
        return np.asarray(weeks * WEEK + starts[span] + offset - elapsed[span])

    def _starts_and_elapsed(self) -> tuple[Microseconds, Microseconds]:
        """Return the spans' starts in one week, and the open time that has passed before each.

        The second array has one more item, which is the open time of a whole week.
        """
        starts, ends = np.array(self.spans).T
        return FIRST_MONDAY + starts, np.append(0, np.cumsum(ends - starts))


class Clock(BaseModel, frozen=True):
    """The time axis of a series: which columns hold the time, and how far apart the rows are."""

    sources: list[Source]
    form: Literal["time", "parts", "number"]
    """How the columns hold the time.

    `time` is a date, perhaps with the time of day in further columns. `parts` is a column each for
    the year, the month and so on. `number` is a plain count.
    """
    unit: Literal["microsecond", "weekday", "month", "count"] = "count"
    month_ends: bool = False
    step: float | None = None
    """The distance between rows, in `unit`s.

    It is None if the times are too uneven for a grid, in which case the rows are only sorted.
    """
    opening_hours: OpeningHours | None = None
    """Set if the series closes at the same times each week. The grid skips those times."""
    time_of_day: float | None = None
    """Set if rows stand for local days: their time of day, in microseconds.

    It stays the same when daylight saving time begins or ends.
    """

    def read(self, table: pl.DataFrame) -> pl.Series:
        """Return each row's time: a datetime, or a number if `form` is `number`."""
        first = self.sources[0]
        if self.form == "number":
            return first.numbers(table)
        if self.form == "parts":
            return self._from_parts(table)
        if len(self.sources) == 1:
            return first.times(table)
        if self.sources[1].stored_as == "number":
            return first.times(table) + _durations(self.sources[1].numbers(table) * _HOUR)
        day = first.times(table).dt.strftime("%Y-%m-%d")
        joined = pl.concat_str([day, *(s.labels(table) for s in self.sources[1:])], separator=" ")
        return cells.as_times(pl.select(joined).to_series(), first.spelling)

    def local(self, times: pl.Series) -> pl.Series:
        """Convert UTC datetimes to the series' local time, which decides its days and months."""
        times = times + timedelta(minutes=self._utc_offset)
        if self.time_of_day is None:
            return times
        days = np.rint((microseconds(times) - self.time_of_day) / DAY)
        return _datetimes(days * DAY + self.time_of_day)

    def ticks(self, times: pl.Series) -> NDArray[np.float64]:
        """Convert times to numbers of `unit`s, with NaN outside the opening hours."""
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

    def arrange(
        self, table: pl.DataFrame, series: NDArray[np.int64] | None = None
    ) -> tuple[pl.Series, pl.Series]:
        """Return the grid's times, and the index of the row that fills each, or null in a gap.

        If several rows share a time, the last in the table is used. Rows without a time, or outside
        the opening hours, are left out. `series` numbers each row's series, if there are several.
        Their grids then follow each other in that order, each from its first time to its last.
        """
        rows = pl.DataFrame({"time": self.read(table), "series": 0 if series is None else series})
        rows = rows.with_row_index("row").drop_nulls()
        if rows.is_empty():
            raise InvalidInputError(f"No row has a time in {self.sources[0].column!r}.")
        rows = rows.with_columns(tick=self.ticks(rows["time"])).drop_nans("tick")
        if rows.is_empty():
            raise InvalidInputError(
                "Every row falls on a day or at an hour when the training data was closed. Check "
                f"the times in {self.sources[0].column!r}, and their UTC offset."
            )
        ticks = rows.select(pl.col("tick") - pl.col("tick").min().over("series"))["tick"].to_numpy()
        rows = rows.with_columns(slot=np.rint(ticks / self.step) if self.step else rows["tick"])
        rows = rows.unique(["series", "slot"], keep="last").sort("series", "slot")
        return self._add_gaps(rows) if self.step else (rows["time"], rows["row"])

    def _add_gaps(self, rows: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Return what `arrange` does, for sorted rows that each have a slot in their series."""
        spans = rows.group_by("series", maintain_order=True).agg(
            start=pl.first("time"), end=pl.last("time"), steps=pl.last("slot") + 1, rows=pl.len()
        )
        if (total := spans["steps"].sum()) == len(rows):
            return rows["time"], rows["row"]
        if total > max(MAX_STEPS, len(rows)):
            longest = spans.sort("steps").row(-1, named=True)
            raise InvalidInputError(
                f"The times run from {longest['start']} to {longest['end']}, far too long for "
                "the series' step. Check the earliest and the latest for a mistake."
            )
        spans = spans.cast({"steps": pl.Int64})
        by_start = {
            start: self.times_after(start, np.arange(steps, dtype=float))
            for start, steps in spans.group_by("start").agg(pl.max("steps")).iter_rows()
        }
        times = pl.concat(by_start[start].head(n) for start, n in spans["start", "steps"].rows())
        offsets = np.repeat(spans["steps"].cum_sum() - spans["steps"], spans["rows"])
        slots = offsets + rows["slot"].cast(pl.Int64).to_numpy()
        filled = pl.repeat(None, len(times), dtype=pl.Int64, eager=True)
        placed = rows["time", "row"].select(
            pl.all().gather(filled.scatter(slots, np.arange(len(rows))))
        )
        return placed["time"].fill_null(times.rechunk()), placed["row"]

    def times_after(self, start: datetime | float, steps: NDArray[np.float64]) -> pl.Series:
        """Return the times that lie these numbers of steps after `start`. `step` must be set."""
        distances = pl.Series(steps * (self.step or 0))
        if not isinstance(start, datetime):
            return start + distances
        local = self.local(pl.Series([start]))
        offset: timedelta = local[0] - start
        return self._advance(local, distances) - offset

    def forecast_times(self, known: pl.Series, steps: list[int]) -> list[str | float | None]:
        """Return the time of each forecast step, as a prediction shows it.

        `known` holds the grid's times from the last row of history on, including those of any later
        rows that were sent.
        """
        times: list[Any] = [None] * len(steps)
        if self.step:
            times = self.times_after(known[-1], np.array(steps, float) - (len(known) - 1)).to_list()
        times = [known[s] if s < len(known) else time for s, time in zip(steps, times, strict=True)]
        return [self._isoformat(time) if isinstance(time, datetime) else time for time in times]

    def _isoformat(self, time: datetime) -> str:
        """Format a time in UTC, or a local day with its offset, so that its date is right."""
        if self.time_of_day is None or (self.time_of_day and not self._utc_offset):
            return f"{time.isoformat()}Z"
        local: datetime = self.local(pl.Series([time]))[0]
        offset = timedelta(minutes=round((local - time) / timedelta(minutes=1)))
        return local.replace(tzinfo=timezone(offset)).isoformat().replace("+00:00", "Z")

    @property
    def _utc_offset(self) -> int:
        return self.sources[0].spelling.utc_offset

    def _advance(self, start: pl.Series, distances: pl.Series) -> pl.Series:
        """Return the one local time in `start`, advanced by each of `distances`."""
        if hours := self.opening_hours:
            open_start = hours.open_time(microseconds(start))
            return _datetimes(hours.time(open_start + distances.to_numpy()))
        starts = start.new_from_index(0, len(distances))
        if self.unit == "microsecond":
            return starts + _durations(distances)
        if self.unit == "weekday":
            return starts.dt.add_business_days(distances.cast(pl.Int32), roll="forward")
        advanced = starts.dt.offset_by(distances.cast(pl.Int64).cast(pl.String) + "mo")
        return advanced.dt.month_end() if self.month_ends else advanced

    def _from_parts(self, table: pl.DataFrame) -> pl.Series:
        """Return the times from columns for the year, the month and so on."""
        columns = {
            part: source.numbers(table).cast(pl.Int16, strict=False).cast(pl.Int64)
            for part, source in zip(_TIME_PARTS, self.sources, strict=False)
        }
        parts = {part: pl.lit(columns.get(part, default)) for part, default in _TIME_PARTS.items()}
        day = pl.format("{}-{}-{}", parts["year"], parts["month"], parts["day"])
        # Adding the hours lets a day run from 1 to 24, as many loggers write it.
        offset = pl.duration(hours=parts["hour"], minutes=parts["minute"], seconds=parts["second"])
        return pl.select(day.str.to_datetime("%Y-%m-%d", strict=False) + offset).to_series()


def microseconds(times: pl.Series) -> NDArray[np.float64]:
    """Convert datetimes to microseconds since 1970."""
    return times.dt.epoch("us").cast(pl.Float64).to_numpy()


def _datetimes(since_1970: NDArray[np.float64]) -> pl.Series:
    return pl.Series(since_1970).cast(pl.Int64).cast(pl.Datetime("us"))


def _durations(lengths: pl.Series) -> pl.Series:
    return lengths.cast(pl.Int64, strict=False).cast(pl.Duration("us"))
