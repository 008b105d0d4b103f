"""Fitting a series' `Clock`: how its times are written, and how far apart its steps are.

A series may be closed at the same times each week, as a shop is on Sundays. Those times are not
gaps, so the clock records the series' opening hours and its steps skip the rest.
"""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import Spelling, as_times
from fitd.preprocessing.clock import (
    DAY,
    FIRST_MONDAY,
    WEEK,
    Clock,
    Microseconds,
    OpeningHours,
    microseconds,
)
from fitd.preprocessing.columns import Source
from fitd.preprocessing.grid import number_series

_DAYLIGHT_SAVING = DAY / 24
_MAX_STEPS_PER_ROW = 4
_MIN_TIMES = 3
_MIN_FRACTION_OF_SINGLE_STEPS = 0.05
_MIN_FRACTION_ON_GRID = 0.9
_MIN_OPEN_FRACTION = 0.1
"""A time of the week is open if it has over this fraction of the rows of the fullest time."""
_MAX_FRACTION_WHILE_CLOSED, _MAX_GAP_FRACTION_WHILE_OPEN = 0.05, 0.25


class _WeeklyPattern(NamedTuple):
    hours: OpeningHours
    step: float
    steps_per_week: int


def fit_shared_clock(sources: list[Source], table: pl.DataFrame, keys: list[Source]) -> Clock:
    """Fit one clock for all the series that `keys` tell apart.

    Their times together show the steps best, since one series may have many gaps. But if series
    keep to times of their own, such as different days of the week, the longest one decides.
    """
    clock = fit_clock(sources, table)
    if not keys:
        return clock
    series = number_series(table, keys)
    rows = pl.DataFrame({"series": series, "time": clock.read(table)}).drop_nulls().unique()
    sizes = rows["series"].value_counts().sort("count", "series", descending=True)
    longest, length = sizes.row(0)
    if length < _MIN_TIMES:
        raise InvalidInputError(
            "No series has more than two rows. Name only the columns that stay the same within "
            "a series, such as the store and the item.",
            pointer="/data/forecast/series",
        )
    if clock.step:
        ticks = rows.with_columns(tick=clock.ticks(rows["time"])).drop_nans("tick").sort("tick")
        distances = ticks.select(pl.col("tick").diff().over("series")).drop_nulls().to_numpy()
        if np.mean(distances < 1.5 * clock.step) >= _MIN_FRACTION_OF_SINGLE_STEPS:
            return clock
    return fit_clock(sources, table.filter(series == longest))


def fit_clock(sources: list[Source], table: pl.DataFrame) -> Clock:
    """Fit the clock of the time columns `sources`. It has no step if the rows come unevenly."""
    clock = Clock(sources=sources, form=_infer_form(sources, table))
    times = clock.read(table).drop_nulls().unique().sort()
    if len(times) < _MIN_TIMES:
        raise _time_column_error("Fewer than three rows have a time.")
    if clock.form != "number":
        clock = clock.model_copy(update={"time_of_day": _infer_time_of_day(clock, times)})
        local = clock.local(times).unique().sort()
        unit, month_ends = _infer_unit(local), bool((local == local.dt.month_end()).all())
        pattern = None if unit == "month" else _find_weekly_pattern(microseconds(local))
        if pattern and not (unit == "weekday" and pattern.steps_per_week == 5):
            weekly = {"unit": "microsecond", "step": pattern.step, "opening_hours": pattern.hours}
            return clock.model_copy(update=weekly)
        clock = clock.model_copy(update={"unit": unit, "month_ends": month_ends})

    ticks = np.unique(clock.ticks(times))
    step = float(np.percentile(np.diff(ticks), 50, method="lower"))
    steps = (ticks - ticks[0]) / step
    is_on_grid = np.mean(np.abs(steps - np.rint(steps)) < 0.25) >= _MIN_FRACTION_ON_GRID
    is_even = is_on_grid and steps[-1] < _MAX_STEPS_PER_ROW * len(ticks)
    return clock.model_copy(update={"step": step if is_even else None})


def _infer_form(sources: list[Source], table: pl.DataFrame) -> Literal["time", "parts", "number"]:
    """Return whether the columns hold dates, the year, month and so on, or a plain count."""
    first = table[sources[0].column].drop_nulls()
    if not first.dtype.is_numeric():
        return "time"
    looks_like_yyyymmdd = first.is_between(1800_01_01, 2200_01_01).all()
    if looks_like_yyyymmdd and not as_times(first, Spelling()).has_nulls():
        return "time"
    if len(sources) == 1:
        return "number"
    months = sources[1].numbers(table).drop_nulls()
    are_quarters = months.is_between(1, 4).all() and first.n_unique() > 1
    if are_quarters or not months.is_between(1, 12).all():
        raise _time_column_error(f"{sources[1].column!r} does not look like months.")
    return "parts"


def _infer_time_of_day(clock: Clock, times: pl.Series) -> float | None:
    """Return the usual local time of day, in microseconds, of rows that are whole days apart.

    Return None unless the times had a UTC offset or shift with daylight saving time.
    """
    local = microseconds(clock.local(times))
    if np.percentile(np.diff(local), 10) < DAY - _DAYLIGHT_SAVING:
        return None
    times_of_day, counts = np.unique(local % DAY, return_counts=True)
    usual = times_of_day[counts.argmax()]
    is_shifted = np.isin((times_of_day - usual) % DAY, [_DAYLIGHT_SAVING, DAY - _DAYLIGHT_SAVING])
    is_regular = counts.max() + counts[is_shifted].sum() >= _MIN_FRACTION_ON_GRID * len(times)
    has_time_zone = clock.sources[0].spelling.utc_offset or is_shifted.any()
    return float(usual) if is_regular and has_time_zone else None


def _infer_unit(times: pl.Series) -> Literal["microsecond", "weekday", "month"]:
    days = np.diff(microseconds(times)) / DAY
    if days.min() >= 28 and np.median(days) >= 30:
        return "month"
    if np.median(days) == days.min() == 1 and len(times) > 10 and (times.dt.weekday() <= 5).all():
        return "weekday"
    return "microsecond"


def _find_weekly_pattern(times: Microseconds) -> _WeeklyPattern | None:
    """Return the opening hours that distinct, sorted local times keep to, if there are any.

    A series of under two weeks can show only the hours that recur each day.
    """
    for period in (WEEK, DAY):
        if times[-1] - times[0] >= 2 * period:
            pattern = _fit_pattern(times, period)
            if _explains_gaps(pattern, times):
                return pattern
    return None


def _fit_pattern(times: Microseconds, period: float) -> _WeeklyPattern:
    """Return the pattern that is open at the times which recur from one `period` to the next."""
    offsets, counts = np.unique((times - FIRST_MONDAY) % period, return_counts=True)
    usual = offsets[counts > _MIN_OPEN_FRACTION * counts.max()]
    open_times = np.add.outer(np.arange(0, WEEK, period), usual).ravel()
    step = float(np.diff(open_times, append=open_times[0] + WEEK).min())
    breaks = np.diff(open_times) > step
    starts = open_times[np.append(True, breaks)] - step / 2
    ends = open_times[np.append(breaks, True)] + step / 2
    spans = list(zip(starts.tolist(), ends.tolist(), strict=True))
    return _WeeklyPattern(OpeningHours(spans=spans), step, len(open_times))


def _explains_gaps(pattern: _WeeklyPattern, times: Microseconds) -> bool:
    """Return whether the rows keep to the pattern, nearly fill it, and owe most gaps to it."""
    ticks = pattern.hours.open_time(times)
    is_closed = np.isnan(ticks)
    if is_closed.mean() > _MAX_FRACTION_WHILE_CLOSED:
        return False
    ticks, times = ticks[~is_closed], times[~is_closed]
    is_short = np.diff(times) <= WEEK  # A long outage says nothing about the week.
    open_steps = np.diff(ticks)[is_short] / pattern.step
    closed_steps = np.diff(times)[is_short].sum() / pattern.step - open_steps.sum()
    gaps = np.maximum(np.rint(open_steps) - 1, 0).sum()
    return bool(gaps + 1 < closed_steps and gaps <= _MAX_GAP_FRACTION_WHILE_OPEN * open_steps.sum())


def _time_column_error(cause: str) -> InvalidInputError:
    return InvalidInputError(
        f"{cause} Name a column of dates; a date and a time of day; or the numbers for year, "
        "month, day and hour, in that order. For rows that are in order, leave `time` out.",
        pointer="/data/forecast/time",
    )
