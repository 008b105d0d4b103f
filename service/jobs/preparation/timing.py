"""Finding a series' clock, and saying what had to be done to put the rows on it."""

from typing import Literal

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.cells import Spelling, as_times
from fitd.preprocessing.clock import Clock, microseconds
from fitd.preprocessing.columns import Source
from fitd.preprocessing.opening_hours import DAY
from service.jobs.preparation import closures
from service.jobs.preparation.columns import Columns

_CLOCK_CHANGE = DAY / 24
_MOST_SLOTS_A_ROW = 4
_LEAST_ON_THE_GRID = 0.9


def fit_clock(columns: Columns, names: list[str], table: pl.DataFrame) -> Clock:
    sources = [columns.source(name) for name in names]
    clock = Clock(sources=sources, form=_form(sources, table))
    times = clock.read(table).drop_nulls().unique().sort()
    if len(times) < 3:
        raise _unusable("Fewer than three rows have a time.")
    if clock.form != "number":
        clock = clock.model_copy(update={"time_of_day": _time_of_day(clock, times)})
        local = clock.local(times).unique().sort()
        unit, month_ends = _unit(local), bool((local == local.dt.month_end()).all())
        found = None if unit == "month" else closures.fit(microseconds(local))
        if found and not (unit == "weekday" and found.steps_a_week == 5):
            weekly = {"unit": "microsecond", "step": found.step, "opening_hours": found.hours}
            return clock.model_copy(update=weekly)
        clock = clock.model_copy(update={"unit": unit, "month_ends": month_ends})

    ticks = np.unique(clock.ticks(times))
    step = float(np.percentile(np.diff(ticks), 50, method="lower"))
    slots = (ticks - ticks[0]) / step
    on_grid = np.mean(np.abs(slots - np.rint(slots)) < 0.25) >= _LEAST_ON_THE_GRID
    even = on_grid and slots[-1] < _MOST_SLOTS_A_ROW * len(ticks)
    return clock.model_copy(update={"step": step if even else None})


def _form(sources: list[Source], table: pl.DataFrame) -> Literal["time", "parts", "number"]:
    first = table[sources[0].column].drop_nulls()
    if not first.dtype.is_numeric():
        return "time"
    if (
        first.is_between(1800_01_01, 2200_01_01).all()
        and not as_times(first, Spelling()).has_nulls()
    ):
        return "time"
    if len(sources) == 1:
        return "number"
    months = sources[1].numbers(table).drop_nulls()
    quarters = months.is_between(1, 4).all() and first.n_unique() > 1
    if quarters or not months.is_between(1, 12).all():
        raise _unusable(f"{sources[1].column!r} does not look like months.")
    return "parts"


def _time_of_day(clock: Clock, times: pl.Series) -> float | None:
    """Of rows that are local days apart, if they had a UTC offset or show the clocks changing."""
    local = microseconds(clock.local(times))
    if np.percentile(np.diff(local), 10) < DAY - _CLOCK_CHANGE:
        return None
    found, counts = np.unique(local % DAY, return_counts=True)
    usual = found[counts.argmax()]
    changed = np.isin((found - usual) % DAY, [_CLOCK_CHANGE, DAY - _CLOCK_CHANGE])
    regular = counts.max() + counts[changed].sum() >= _LEAST_ON_THE_GRID * len(times)
    zoned = clock.sources[0].spelling.utc_offset or changed.any()
    return float(usual) if regular and zoned else None


def _unit(times: pl.Series) -> Literal["microsecond", "weekday", "month"]:
    days = np.diff(microseconds(times)) / DAY
    if days.min() >= 28 and np.median(days) >= 30:
        return "month"
    daily = np.median(days) == days.min() == 1
    return (
        "weekday"
        if daily and len(times) > 10 and (times.dt.weekday() <= 5).all()
        else "microsecond"
    )


def _unusable(cause: str) -> InvalidInputError:
    return InvalidInputError(
        f"{cause} Name a column of dates; a date and a time of day; or the numbers for year, "
        "month, day and hour, in that order. For rows that are in order, leave `time` out.",
        pointer="/data/forecast/time",
    )


def repairs(clock: Clock, table: pl.DataFrame) -> list[Notice]:
    read = clock.read(table)
    times, (grid, rows) = read.drop_nulls(), clock.arrange(table)
    ticks = clock.ticks(times)
    closed, timeless, gaps = np.isnan(ticks), read.null_count(), rows.null_count()
    repeats = int((~closed).sum()) - (len(rows) - gaps)
    notices = []

    def note(code: str, count: int, message: str) -> None:
        if count:
            notices.append(Notice(code=code, message=message, count=count))

    note("missing_time", timeless, f"{timeless} rows have no time and are left out.")
    backwards = int((np.diff(ticks[~closed]) < 0).sum())
    note("rows_sorted", backwards, "The rows were not in time order, and have been sorted.")
    if strays := int(closed.sum()):
        note(
            "closed_times",
            strays,
            f"{strays} rows fall on a day or at an hour when the series is usually closed (the "
            f"first at {times.filter(closed)[0]}). They are left out, and forecasts skip such "
            "times. To make every row a step, leave `data.forecast.time` out.",
        )
    if repeats:
        kept = read.is_not_null().arg_true().is_in(rows.drop_nulls().to_list()).to_numpy()
        first = times.filter(~kept & ~closed)[0]
        note(
            "duplicate_times",
            repeats,
            f"{repeats} rows repeat a time (the first at {first}), and the last row of each time "
            "is used. If the file holds several series, upload one at a time.",
        )
    if gaps:
        note(
            "time_gaps",
            gaps,
            f"{gaps} steps have no row (the first at {grid.filter(rows.is_null())[0]}). As inputs "
            "they repeat the row before; as targets they are skipped.",
        )
    if clock.step is None:
        message = "The times are too uneven for a grid, so a step is one row, whatever its time."
        notices.append(Notice(code="uneven_times", message=message))
    return notices
