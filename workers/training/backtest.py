"""Decodes a forecast's held-out windows, beside what the seasonal naive forecast makes of them."""

from typing import NamedTuple

import numpy as np

from fitd.preprocessing.horizon import Horizon, WindowStatistics
from fitd.preprocessing.outputs import Numbers
from fitd.spec.base import INPUT, OUTPUT
from workers.data.dataset import Array, Dataset, Field, Rows, input_key, target_key

_WINDOWS_PER_CHUNK = 1024


class Backtest(NamedTuple):
    """What a forecast's report needs besides the targets and the predictions, in their units."""

    naive: Array
    """`(rows, steps, targets)`: the latest value in the history at the same time of the season."""
    naive_error: Array
    """`(rows, 1, targets)`: the mean change over one season in the history, which MASE divides by.

    It is NaN if the history shows no such change.
    """
    levels: Array
    """`(rows, steps, levels, targets)`, as `Horizon.denormalize` gives them."""
    scale: Array
    """`(rows, 1, targets)`, as in `WindowStatistics`."""


def decode_forecast(
    output: Numbers, y: Array, raw: Array, dataset: Dataset, rows: Rows
) -> tuple[Array, Array, Backtest]:
    """Return the targets and the forecasts, each `(rows, steps, targets)`, and their backtest.

    `y` and `raw` are as the model is trained on them and gives them. A missing target is NaN.
    """
    horizon, count = output.horizon, len(output.sources)
    assert horizon
    inputs, targets = dataset.fields[input_key(INPUT)], dataset.fields[target_key(OUTPUT)]
    if horizon.normalization:
        statistics = _window_statistics(horizon, inputs, rows, count)
        levels, scale = horizon.denormalize(raw, statistics), statistics.scale
        y_pred = horizon.forecast(levels).astype(np.float64)
    else:
        y_pred = output.decode(raw, inputs.array[rows, None])
        levels, scale = y_pred[:, :, None], np.ones_like(y_pred[:, :1])
    y = (y[:, -1] if horizon.every_step else y).reshape(levels.shape)[:, :, 0]

    starts = targets.series_starts[np.searchsorted(targets.series_starts, rows, "right") - 1]
    earlier = np.add.outer(rows, -(-np.array(horizon.steps) % horizon.season))
    earlier = np.where(earlier >= starts[:, None], earlier, rows[:, None])
    naive = output.unscale(inputs.array[earlier, :count])
    history = output.unscale(targets.array[:, :count])
    naive_error = _mean_change(history, starts, rows, horizon.season)
    return output.unscale(y), y_pred, Backtest(naive, naive_error[:, None], levels, scale)


def _window_statistics(horizon: Horizon, inputs: Field, rows: Rows, count: int) -> WindowStatistics:
    chunks = np.split(rows, range(_WINDOWS_PER_CHUNK, len(rows), _WINDOWS_PER_CHUNK))
    pieces = [
        horizon.statistics(inputs.array[np.add.outer(chunk, inputs.offsets), : 2 * count])
        for chunk in chunks
    ]
    return WindowStatistics(*map(np.concatenate, zip(*pieces, strict=True)))


def _mean_change(history: Array, starts: Rows, ends: Rows, season: int) -> Array:
    """Return the mean absolute change over `season` steps, within each span of `history`."""
    changes = np.abs(history[season:] - history[:-season])
    padding = [(season + 1, 0), (0, 0)]
    sums = np.pad(np.nan_to_num(changes), padding).cumsum(axis=0)
    counts = np.pad(~np.isnan(changes), padding).cumsum(axis=0)
    first, stop = np.minimum(starts + season, ends + 1), ends + 1
    means = (sums[stop] - sums[first]) / np.maximum(counts[stop] - counts[first], 1)
    return np.where(means > 0, means, np.nan)
