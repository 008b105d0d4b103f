"""Warnings about what had to be done to put a series' rows on its clock."""

import numpy as np
import polars as pl

from fitd.notice import Notice
from fitd.preprocessing.clock import Clock
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.inputs import Series, history_length
from fitd.preprocessing.outputs import Numbers


def in_history(preprocessing: Preprocessing, table: pl.DataFrame) -> list[Notice]:
    """For rows to predict from: what a forecast leaves out or fills in. Empty for other models."""
    series, output = preprocessing.input, preprocessing.output
    if not (isinstance(series, Series) and isinstance(output, Numbers) and output.horizon):
        return []
    notices = in_table(series.clock, table) if series.clock else []
    notices = [each for each in notices if each.code not in ("rows_sorted", "uneven_times")]
    arranged, horizon = series.arrange(table)[1], output.horizon.steps[-1]
    if (beyond := len(arranged) - history_length(arranged, output.sources) - horizon) > 0:
        message = (
            f"The forecast reaches {horizon} steps past the last row that has a target, and the "
            f"rows go on for {beyond} more. For those, train with a longer `horizon`."
        )
        notices.append(Notice(code="beyond_horizon", message=message, count=beyond))
    return notices


def in_table(clock: Clock, table: pl.DataFrame) -> list[Notice]:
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
            "times. To make every row a step, train without `data.forecast.time`.",
        )
    if repeats:
        kept = read.is_not_null().arg_true().is_in(rows.drop_nulls().to_list()).to_numpy()
        first = times.filter(~kept & ~closed)[0]
        note(
            "duplicate_times",
            repeats,
            f"{repeats} rows repeat a time (the first at {first}), and the last row of each time "
            "is used. If the file holds several series, send one at a time.",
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
