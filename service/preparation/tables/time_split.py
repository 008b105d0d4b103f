"""Splitting a table of independent rows by time, for `data.split_by_time`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.outputs import Classes
from fitd.protocol.plan import Part
from service.datasets.stored import Subset
from service.preparation import labels
from service.preparation.tables.columns import JobColumns, locate_cell_errors

_POINTER = "/data/split_by_time"
_MAX_SIZE_RATIO = 2
"""A part gets a warning if it is this many times as large or as small as was asked for."""


def read_times(
    pool: Subset, name: str, columns: JobColumns, warnings: list[Notice]
) -> tuple[Subset, NDArray[np.float64]]:
    """Return the rows that have a time, and their times as numbers that sort in the same order.

    A row without a time may be from any period, so training on it could leak the future.
    """
    if name in columns.targets:
        message = f"{name!r} is the target. Name the column that says when each row was recorded."
        raise InvalidInputError(message, pointer=_POINTER)
    with locate_cell_errors(pool, name):
        shards = [_as_numbers(table, name, columns) for table in pool.read_shards([name])]
    times = pl.concat(shards).cast(pl.Float64).to_numpy()
    is_present = ~np.isnan(times)
    if not is_present.any():
        message = f"No row has a time in {name!r}. Choose another column."
        raise InvalidInputError(message, pointer=_POINTER)
    if count := int((~is_present).sum()):
        message = (
            f"{count:,} rows have no time in {name!r}, and are left out, since they may be later "
            "than the held-out rows. To train on them, fill in their times."
        )
        warnings.append(Notice(code="missing_time", message=message, column=name, count=count))
    return pool.select(is_present), times[is_present]


def _as_numbers(table: pl.DataFrame, name: str, columns: JobColumns) -> pl.Series:
    source, kinds = columns.source(name), (columns.type(name), columns.stored(name).type)
    if "time" in kinds:
        return source.times(table).dt.epoch("us")
    if "number" in kinds or table.dtypes[0].is_numeric():
        return source.numbers(table)
    raise InvalidInputError(
        f"{name!r} has the type {kinds[0]}, so its order in time is unknown. Name a column of "
        "times or numbers, or turn its values into either with `data.replace`.",
        pointer=_POINTER,
    )


def split_by_time(
    pool: Subset, fractions: Mapping[Part, float], times: NDArray[Any], warnings: list[Notice]
) -> dict[Part, Subset]:
    """Hold out the latest rows for the test part, and those before them for validation.

    Rows with the same time stay together, so a part is only as near to its fraction as that allows.
    """
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) <= len(fractions):
        raise InvalidInputError(
            f"Each of the {len(fractions) + 1} parts needs a time of its own, and the column has "
            f"only {len(distinct)}. Choose a column with finer times, or hold out fewer parts.",
            pointer=_POINTER,
        )
    rows_before = np.concatenate([[0], counts.cumsum()])
    latest_first = sorted(fractions, key=lambda part: part != "test")
    parts: dict[Part, Subset] = {}
    end = len(distinct)
    for index, part in enumerate(latest_first):
        wanted = max(fractions[part] * len(pool), 1)
        starts = np.arange(len(latest_first) - index, end)  # Each earlier part keeps one time.
        start = int(starts[np.abs(rows_before[end] - rows_before[starts] - wanted).argmin()])
        parts[part] = pool.select((times >= distinct[start]) & (times <= distinct[end - 1]))
        if not 1 / _MAX_SIZE_RATIO < len(parts[part]) / wanted < _MAX_SIZE_RATIO:
            message = (
                f"Rows with the same time stay together, so the {part} part has "
                f"{len(parts[part]):,} rows and not {wanted:,.0f}. Finer times would come closer."
            )
            warnings.append(Notice(code="uneven_split", message=message))
        end = start
    return {"train": pool.select(times < distinct[end]), **parts}


def check_late_classes(outputs: Iterable[Classes], train: Subset) -> list[Notice]:
    """Warn of classes that first appear after the training rows, and refuse to train on just one.

    Their rows stay in the held-out parts, since a model in use meets new classes too.
    """
    return [notice for output in outputs for notice in _check_output(output, train)]


def _check_output(output: Classes, train: Subset) -> list[Notice]:
    column = output.source.column
    counts = labels.count_classes(output, {"train": train}, lambda rows: rows.factorize(column))
    late = [label for label, count in zip(output.labels, counts, strict=True) if not count]
    if len(output.labels) - len(late) < 2:
        raise InvalidInputError(
            f"The earliest rows, which are for training, all have the class "
            f"{output.labels[np.argmax(counts)]!r} in {column!r}. Hold out fewer rows, or leave "
            "out `data.split_by_time`.",
            pointer=_POINTER,
        )
    message = (
        f"These classes of {column!r} appear only after the training rows: "
        f"{', '.join(map(repr, late[:10]))}{', …' * (len(late) > 10)}. The model cannot learn "
        "them, and their held-out rows count against it. To learn them, hold out fewer rows."
    )
    return [Notice(code="late_class", message=message, column=column)] if late else []
