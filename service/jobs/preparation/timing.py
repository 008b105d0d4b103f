"""Finding a series' clock, and saying what had to be done to put the rows on it."""

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.clock import Clock
from service.jobs.preparation.columns import Columns

_MONTH_MICROSECONDS = 28 * 86_400e6
_MOST_SLOTS_A_ROW = 4
_LEAST_ON_THE_GRID = 0.9


def fit_clock(columns: Columns, names: list[str], table: pl.DataFrame) -> Clock:
    sources = [columns.source(name) for name in names]
    numeric = [
        columns.type(name) in ("number", "id") and table[name].dtype.is_numeric() for name in names
    ]
    if all(numeric):
        clock = Clock(sources=sources, form="parts" if len(names) > 1 else "number")
    else:
        clock = Clock(sources=sources, form="time")
    times = clock.read(table).drop_nulls().unique().sort()
    if len(times) < 3:
        raise InvalidInputError(
            "Fewer than three rows have a time. Name a column of dates; a date and a time of day; "
            "or the numbers for year, month, day and hour, in that order.",
            pointer="/data/forecast/time",
        )
    if clock.form != "number":
        monthly = times.dt.epoch("us").diff().min() >= _MONTH_MICROSECONDS  # type: ignore[operator]
        clock = clock.model_copy(update={"unit": "month" if monthly else "microsecond"})

    ticks = clock.ticks(times)
    step = float(np.percentile(np.diff(ticks), 50, method="lower"))
    slots = (ticks - ticks[0]) / step
    on_grid = np.mean(np.abs(slots - np.rint(slots)) < 0.25) >= _LEAST_ON_THE_GRID
    even = on_grid and slots[-1] < _MOST_SLOTS_A_ROW * len(ticks)
    return clock.model_copy(update={"step": step if even else None})


def repairs(clock: Clock, table: pl.DataFrame) -> list[Notice]:
    times = clock.read(table)
    grid, rows = clock.arrange(table)
    timeless, gaps = times.null_count(), rows.null_count()
    repeats = len(table) - timeless - (len(rows) - gaps)
    notices = []

    def note(code: str, count: int, message: str) -> None:
        if count:
            notices.append(Notice(code=code, message=message, count=count))

    note("missing_time", timeless, f"{timeless} rows have no time and are left out.")
    backwards = int((np.diff(clock.ticks(times.drop_nulls())) < 0).sum())
    note("rows_sorted", backwards, "The rows were not in time order, and have been sorted.")
    if repeats:
        kept = pl.int_range(len(table), eager=True).is_in(rows.drop_nulls().to_list())
        first = times.filter(~kept).drop_nulls()[0]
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
