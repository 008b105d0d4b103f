"""Cutting one time series into windows, and dividing the windows among the parts.

A window is known by its *end*: the index of its last row once the series has been arranged, which
is sorted by time with empty rows in the gaps. A `Subset` of a series holds these indices.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.preprocessing.clock import Clock
from fitd.preprocessing.columns import Source
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.inputs import Series
from fitd.preprocessing.outputs import Numbers
from fitd.protocol import Part
from fitd.spec.forecast import Forecast
from service.datasets.stored import Subset
from service.preparation.tables.columns import locate_cell_errors

_FEW_REPEATS, _FEW_REPEATS_FRACTION = 10, 0.02
_MAX_KEY_COLUMNS = 3
_MAX_KEY_VALUES_PER_SERIES = 4
"""A key column may have more values than any one time has rows, since series start and end."""
_MIN_REPEATS_EXPLAINED = 0.95


def window_ends(series: Series, output: Numbers, arranged: pl.DataFrame) -> NDArray[np.int64]:
    """Return the end of every window that has a value for all the targets that it predicts."""
    assert output.horizon
    present = np.isnan(output.encode(arranged)).sum(axis=1) == 0
    ends = np.arange(series.window - 1, len(arranged) - output.horizon.steps[-1])
    for step in output.horizon.steps:
        ends = ends[present[ends + step]]
    return ends


def split_by_time(
    length: int, fractions: Mapping[Part, float], forecast: Forecast
) -> dict[Part, range]:
    """Return the steps in which each part's targets lie, out of a series of `length` steps.

    The held-out parts come last in time, and each is at least one horizon long.
    """
    ranges: dict[Part, range] = {}
    end, horizon = length, forecast.steps[-1] - forecast.steps[0] + 1
    for part, fraction in fractions.items():
        start = max(end - max(round(fraction * length), horizon), 0)
        ranges[part], end = range(start, end), start
    return ranges | {"train": range(end)}


def assign_to_parts(
    pool: Subset, ends: NDArray[np.int64], ranges: Mapping[Part, range], forecast: Forecast
) -> dict[Part, Subset]:
    """Give each part the windows whose targets all lie in its range, so that none is shared."""
    steps, parts = forecast.steps, {}
    for part, span in ranges.items():
        is_inside = (ends + steps[0] >= span.start) & (ends + steps[-1] < span.stop)
        if not is_inside.any():
            raise InvalidInputError(
                f"The {part} part covers {len(span)} steps, and gaps or missing values leave no "
                f"window there with a target at all {len(steps)} steps ahead. Shorten the "
                "horizon, change the splits, or fill the gaps.",
                pointer="/data/forecast/horizon",
            )
        parts[part] = replace(pool, indices=ends[is_inside])
    return parts


def all_windows(rows: Subset, preprocessing: Preprocessing) -> Subset:
    """Return every window of a held-out dataset, which is treated as a series of its own."""
    series, output = preprocessing.series, preprocessing.first_output
    assert series
    assert isinstance(output, Numbers)
    require_one_part(rows)
    with locate_cell_errors(rows):
        if series.clock:
            require_one_series(rows, series.clock, output.sources)
        table = rows.read(source.column for source in preprocessing.input_sources())
        times, arranged = series.arrange(table)
        series.encode(times, arranged)  # This refuses any cell that a worker could not read.
        ends = window_ends(series, output, arranged)
    if not len(ends):
        raise InvalidInputError(
            f"This dataset covers {len(arranged)} steps, too few for a window of {series.window} "
            "and the steps after it.",
            pointer=rows.pointer,
        )
    return replace(rows, indices=ends)


def require_one_part(rows: Subset) -> None:
    if len(rows.dataset.profile.parts) > 1:
        raise InvalidInputError(
            "A series must be one table. Upload each file by itself, and name the others in "
            "`validation_dataset` and `test_dataset`.",
            pointer=rows.pointer,
        )


def require_one_series(rows: Subset, clock: Clock, targets: list[Source]) -> None:
    """Refuse a table that holds several series, such as one for each store.

    Repeated times are allowed if they are few, or if no columns tell their rows apart.
    """
    table = rows.read(source.column for source in (*clock.sources, *targets))
    times = clock.read(table)
    values = {str(index): target.numbers(table) for index, target in enumerate(targets)}
    distinct = pl.DataFrame({"time": times, **values}).drop_nulls("time").unique()["time"]
    if len(distinct) - distinct.n_unique() <= max(_FEW_REPEATS, _FEW_REPEATS_FRACTION * len(table)):
        return
    has_time = times.is_not_null()
    series_count = int(times.drop_nulls().unique_counts().to_numpy().max())
    names = [
        column.name
        for column in rows.dataset.profile.columns or []
        if 1 < column.distinct <= _MAX_KEY_VALUES_PER_SERIES * series_count
        and column.name not in table.columns
    ]
    if names and (keys := _find_keys(times.filter(has_time), rows.read(names).filter(has_time))):
        raise InvalidInputError(
            f"Up to {series_count} rows share a time, told apart by {' and '.join(map(repr, keys))}"
            ". A forecast takes one series: upload one at a time, or add them up. If a column "
            "holds a part of the time, such as the hour, add it to `data.forecast.time`.",
            code="several_series",
            pointer=rows.pointer,
        )


def _find_keys(times: pl.Series, candidates: pl.DataFrame) -> list[str]:
    """Return a few columns that, with the time, identify nearly every row, or an empty list."""
    groups, keys = times.rank("dense").cast(pl.Int64), []
    allowed_repeats = (1 - _MIN_REPEATS_EXPLAINED) * (len(times) - times.n_unique())
    codes = {column.name: column.rank("dense").fill_null(0) for column in candidates.iter_columns()}
    for _ in range(_MAX_KEY_COLUMNS):
        subgroups = {name: groups * (len(times) + 1) + code for name, code in codes.items()}
        best = max(codes, key=lambda name: (subgroups[name].n_unique(), -codes[name].n_unique()))
        keys.append(best)
        groups = subgroups[best].rank("dense").cast(pl.Int64)
        if len(times) - groups.n_unique() <= allowed_repeats:
            return keys
    return []
