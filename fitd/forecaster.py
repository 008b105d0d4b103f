"""Makes forecasts from the rows of one or many series' history."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing import samples
from fitd.preprocessing.clock import Clock
from fitd.preprocessing.columns import Source
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Array, Number
from fitd.preprocessing.grid import Grid, Indices, number_series
from fitd.preprocessing.inputs import Series
from fitd.preprocessing.outputs import Numbers, by_column
from fitd.preprocessing.panel import Panel

_MAX_STEPS_PER_ROW = 4
"""A row of history counts for at most this many steps, however long the gaps around it are."""
_VALUES_PER_BATCH = 2**22

RunModel = Callable[[list[Array]], list[Array]]


def count_series(preprocessing: Preprocessing, rows: Any) -> int:
    """Return how many series the rows hold, each of which gets a forecast."""
    series = preprocessing.series
    if not (series and series.keys):
        return 1
    return int(number_series(samples.as_table(rows, [series]), series.keys).max()) + 1


def forecast(
    preprocessing: Preprocessing, history: pl.DataFrame, run_model: RunModel
) -> Iterator[list[dict[str, Any]]]:
    """Yield a prediction for each series and step of the horizon, a batch of series at a time."""
    series, output = preprocessing.series, preprocessing.first_output
    assert series
    assert isinstance(output, Numbers)
    size = max(_VALUES_PER_BATCH // (math.prod(series.shape) + math.prod(output.shape)), 1)
    batches = number_series(history, series.keys) // size
    for batch in range(batches.max() + 1):
        yield _forecast_batch(series, output, history.filter(batches == batch), run_model)


def _forecast_batch(
    series: Series | Panel, output: Numbers, history: pl.DataFrame, run_model: RunModel
) -> list[dict[str, Any]]:
    horizon = output.horizon
    assert horizon
    grid = series.arrange(history)
    stops = grid.history_stops(output.sources)
    stops = np.where(stops > grid.starts, stops, grid.stops)  # These are refused below.
    if isinstance(series, Series):
        _require_full_window(series, min(stops[0], _MAX_STEPS_PER_ROW * len(history)))
    rows = stops[:, None] + np.arange(-series.window, 0)
    _require_targets(grid, rows, output.sources)
    if isinstance(series, Panel):
        _require_future(series, grid, stops)

    windows = series.encode(grid, rows.ravel()).reshape(-1, *series.shape)
    (raw,) = run_model([horizon.normalize(windows)])
    values, quantiles = output.decode(raw, windows), _quantiles(output, raw, windows)
    times = _forecast_times(series.clock, grid, stops, horizon.steps)
    names = _series_names(series.keys, grid)
    return [
        {
            **({"series": dict(names[number])} if names else {}),
            "step": step,
            "time": times[number][at],
            "values": by_column(output, values[number, at]),
            **(
                {"quantiles": _by_quantile(output, quantiles[number, at])} if quantiles.size else {}
            ),
        }
        for number in range(len(stops))
        for at, step in enumerate(horizon.steps)
    ]


def _require_full_window(series: Series, covered: int) -> None:
    if covered < series.window:
        raise InvalidInputError(
            f"The forecast needs the last {series.window} steps of history, and the rows "
            f"cover {covered}. Send more of them.",
            pointer="/rows",
        )


def _require_targets(grid: Grid, windows: Indices, targets: Sequence[Source]) -> None:
    """Refuse a series in whose window, which is a row of `windows`, a target has no value."""
    for target in targets:
        if (series := _find_empty_series(grid, windows, target)) is not None:
            raise InvalidInputError(
                f"{target.column!r} is empty in the last {windows.shape[1]} steps"
                f"{grid.describe(series)}. Send its history.",
                pointer="/rows",
            )


def _require_future(panel: Panel, grid: Grid, stops: Indices) -> None:
    """Refuse a series that lacks the known columns for the steps after its history."""
    if not panel.known:
        return
    remedy = (
        f"After the history, send a row for each of the next {panel.ahead} steps, with "
        f"{', '.join(map(repr, panel.known))} and no target."
    )
    sent = grid.stops - stops
    if (is_short := sent < panel.ahead).any():
        first = int(is_short.argmax())
        raise InvalidInputError(
            f"The model needs the future of its known columns, and the rows{grid.describe(first)} "
            f"reach {sent[first]} steps past the last target. {remedy}",
            pointer="/rows",
        )
    future = stops[:, None] + np.arange(panel.ahead)
    for feature in panel.known_features:
        is_required = isinstance(feature, Number) and not feature.flag_missing
        if is_required and (series := _find_empty_series(grid, future, feature)) is not None:
            raise InvalidInputError(
                f"{feature.column!r} is empty in the future rows{grid.describe(series)}. {remedy}",
                pointer="/rows",
            )


def _find_empty_series(grid: Grid, rows: Indices, column: Source) -> int | None:
    """Return the first series that has no number in its `rows`, which are `(series, steps)`."""
    is_empty = column.numbers(grid.table).is_null().to_numpy()[rows].all(axis=1)
    return int(is_empty.argmax()) if is_empty.any() else None


def _quantiles(output: Numbers, raw: Array, windows: Array) -> Array:
    """Return `(series, steps, targets, quantiles)`, or an empty array if there are none."""
    horizon = output.horizon
    assert horizon
    if not horizon.quantiles:
        return np.empty(0)
    statistics = horizon.statistics(windows)
    levels = horizon.denormalize(raw, statistics)
    return np.stack(horizon.forecast_quantiles(levels, statistics.scale), axis=-1)


def _by_quantile(output: Numbers, values: Array) -> dict[str, dict[str, float]]:
    assert output.horizon
    names = [str(quantile) for quantile in output.horizon.quantiles]
    return {
        source.column: dict(zip(names, own, strict=True))
        for source, own in zip(output.sources, values.tolist(), strict=True)
    }


def _forecast_times(
    clock: Clock | None, grid: Grid, stops: Indices, steps: list[int]
) -> list[list[Any]]:
    """Return the time of each series' steps."""
    if clock is None or (times := grid.times) is None:
        return [[None] * len(steps)] * len(stops)

    @cache  # Most series end at the same time.
    def after(*known: Any) -> list[Any]:
        return clock.forecast_times(pl.Series(known, dtype=times.dtype), steps)

    ends = np.minimum(grid.stops, stops + steps[-1])
    return [after(*times[stop - 1 : end]) for stop, end in zip(stops, ends, strict=True)]


def _series_names(keys: Sequence[Source], grid: Grid) -> list[dict[str, Any]]:
    """Return each series' keys, which are numbers where the training data's column was."""

    def value(key: Source, label: str | None) -> Any:
        if label is None or key.stored_as != "number" or key.replace:
            return label
        return int(label) if label.lstrip("-").isdigit() else float(label)

    return [
        {key.column: value(key, label) for key, label in zip(keys, labels, strict=True)}
        for labels in grid.keys.iter_rows()
    ]
