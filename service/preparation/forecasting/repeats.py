"""Refusing a table whose times repeat because it holds more series than the spec tells apart."""

import json
from collections.abc import Sequence

import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.clock import Clock
from fitd.preprocessing.columns import Source
from fitd.preprocessing.grid import number_series
from service.datasets.stored import Subset

_FEW_REPEATS, _FEW_REPEATS_FRACTION = 10, 0.02
_MAX_KEY_COLUMNS = 3
_MAX_KEY_VALUES_PER_SERIES = 4
"""A key column may have more values than any one time has rows, since series start and end."""
_MIN_REPEATS_EXPLAINED = 0.95


def require_distinct_series(
    rows: Subset, clock: Clock, targets: Sequence[Source], keys: Sequence[Source]
) -> None:
    """Refuse a table that holds series, such as one for each store, that `keys` do not tell apart.

    Repeated times are allowed if they are few, or if no columns tell their rows apart.
    """
    table = rows.read(source.column for source in (*clock.sources, *targets, *keys))
    series = number_series(table, keys)
    times = clock.read(table).rank("dense").cast(pl.Int64) + pl.Series(series * (len(table) + 1))
    values = {str(index): target.numbers(table) for index, target in enumerate(targets)}
    distinct = pl.DataFrame({"time": times, **values}).drop_nulls("time").unique()["time"]
    if len(distinct) - distinct.n_unique() <= max(_FEW_REPEATS, _FEW_REPEATS_FRACTION * len(table)):
        return
    has_time = times.is_not_null()
    sharing = int(times.drop_nulls().unique_counts().to_numpy().max())
    names = [
        column.name
        for column in rows.dataset.profile.columns or []
        if 1 < column.distinct <= _MAX_KEY_VALUES_PER_SERIES * sharing * (series.max() + 1)
        and column.name not in table.columns
    ]
    if names and (found := _find_keys(times.filter(has_time), rows.read(names).filter(has_time))):
        suggestion = json.dumps([*(key.column for key in keys), *found], ensure_ascii=False)
        raise InvalidInputError(
            f"Up to {sharing} rows{' of one series' * bool(keys)} share a time, told apart by "
            f"{' and '.join(map(repr, found))}. To forecast each series, train with "
            f"`data.forecast.series` set to {suggestion}. If a column holds a part of the time, "
            "such as the hour, add it to `data.forecast.time`.",
            code="several_series",
            pointer=rows.pointer,
        )


def _find_keys(times: pl.Series, candidates: pl.DataFrame) -> list[str]:
    """Return a few columns that, with the time, identify nearly every row, or an empty list."""
    groups, keys = times.rank("dense").cast(pl.Int64), []
    allowed_repeats = (1 - _MIN_REPEATS_EXPLAINED) * (len(times) - times.n_unique())
    codes = {column.name: column.rank("dense").fill_null(0) for column in candidates.iter_columns()}
    # A key's values last, so each has rows at most times. A price or a count comes and goes.
    lasting = {
        name: (groups * (len(times) + 1) + code).n_unique() / code.n_unique()
        for name, code in codes.items()
    }
    for _ in range(_MAX_KEY_COLUMNS):
        subgroups = {name: groups * (len(times) + 1) + code for name, code in codes.items()}
        gains = {name: subgroups[name].n_unique() - groups.n_unique() for name in codes}
        best = max(codes, key=lambda name: (gains[name] * lasting[name], lasting[name]))
        keys.append(best)
        groups = subgroups[best].rank("dense").cast(pl.Int64)
        if len(times) - groups.n_unique() <= allowed_repeats:
            return keys
    return []
