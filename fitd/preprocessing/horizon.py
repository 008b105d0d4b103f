"""What a forecast's model gets and gives: normalized windows, and values and quantiles by step.

Training, prediction and the exports must compute the same, so the arithmetic here is written once
for `ops`, which is either `numpy` or `keras.ops`.
"""

from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

Tensor = Any
"""A NumPy array, or a tensor of Keras's backend."""

_NEARLY_ZERO = 0.05
"""A lower quantile below this fraction of its window's scale is 0, if the target has no negatives.

Otherwise a day without sales would lie outside an interval that starts at 0.001.
"""


class WindowStatistics(NamedTuple):
    """A target in normalized units is `(value - center) / scale`. Each is `(rows, 1, targets)`."""

    center: Tensor
    scale: Tensor


class WindowNormalization(BaseModel, frozen=True):
    """Scales each window of a `Panel` by its own values, so that one model suits any series."""

    variation: list[float]
    """Each target's usual deviation as a fraction of its mean, for a window of very few values."""
    fallback_scale: list[float]
    """Each target's scale in a window that holds only zeros."""
    non_negative: list[bool]
    """Whether each target had no negative value in training. Its forecasts then have none."""
    steady: dict[int, tuple[float, float]] = {}
    """The mean and deviation of each target, by index, that has kept to one level.

    That deviation is the scale of all its windows, and their level is measured from that mean.
    """
    centered: dict[int, int] = {}
    """Channels, each with the channel whose mean over the window is subtracted from it."""
    static_start: int
    ahead_start: int
    """Where these two groups of `Channels` start."""

    def steady_statistics(self) -> Tensor:
        """Return `steady` as the means and the deviations, with zeros for the other targets."""
        return _floats([self.steady.get(i, (0, 0)) for i in range(len(self.variation))]).T


class Horizon(BaseModel, frozen=True):
    """The layout of a forecast's output, which is flattened from `(steps, levels, targets)`.

    The first *level* is the forecast itself, and the others are its `quantiles`.
    """

    steps: list[int]
    relative: bool
    """Whether the output is a change, to be added to the targets in the window's last row."""
    every_step: bool
    """Whether there is an output for each row of the window. The last one is the forecast."""
    season: int = 1
    """The number of steps after which the series tend to repeat. The baseline looks this far back.
    """
    normalization: WindowNormalization | None = None
    """Set if the input is a `Panel`. The methods below need it."""
    quantiles: list[float] = []
    widening: list[list[float]] | None = None
    """For each quantile and target, what its distance from the forecast is multiplied by.

    It is fitted on the validation windows after training.
    """

    @property
    def levels(self) -> int:
        return 1 + len(self.quantiles)

    def statistics(self, windows: Tensor, ops: Any = np) -> WindowStatistics:
        """Return the statistics of `(rows, window, channels)`. Only observed values count."""
        assert self.normalization
        variation = _floats(self.normalization.variation)
        fallback = _floats(self.normalization.fallback_scale)
        count = len(variation)
        values, observed = windows[..., :count], windows[..., count : 2 * count]
        mean = _mean_where(observed, values, ops)
        deviation = ops.sqrt(_mean_where(observed, ops.square(values - mean), ops))
        seen = ops.maximum(ops.sum(observed, axis=1, keepdims=True), 1.0)
        scale = deviation + variation * ops.abs(mean) / seen
        _, steady_scale = self.normalization.steady_statistics()
        scale = scale * _floats(steady_scale == 0) + steady_scale
        center = values[:, -1:] if self.relative else mean
        return WindowStatistics(center, ops.where(scale > 0, scale, fallback))

    def normalize(self, windows: Tensor, ops: Any = np) -> Tensor:
        """Return the model's input for encoded windows. Without `normalization` they are that.

        The steps before a short series' first value repeat its whole seasons, so that the model
        finds the same patterns as in a full window.
        """
        if not (normalization := self.normalization):
            return windows
        count, (length, width) = len(normalization.variation), windows.shape[1:]
        center, scale = self.statistics(windows, ops)
        observed, steps = windows[..., count : 2 * count], np.arange(length, dtype=np.int32)
        first = ops.expand_dims(ops.argmax(observed, axis=1), 1)
        earliest = ops.min(first, axis=2, keepdims=True)
        started = ops.where(earliest <= steps[:, None], ops.ones_like(observed[..., :1]), 0.0)

        def channels(start: int, stop: int) -> Tensor:
            values = windows[..., start:stop]
            sources = [normalization.centered.get(channel) for channel in range(start, stop)]
            if not any(sources):
                return values
            columns = [windows[..., (source or 0) : (source or 0) + 1] for source in sources]
            means = _mean_where(started, ops.concatenate(columns, axis=2), ops)
            return values - means * _floats([source is not None for source in sources])

        static, ahead = normalization.static_start, normalization.ahead_start
        is_future = _floats(steps >= length - self.steps[-1])[:, None]
        parts = [
            self._extend_back((windows[..., :count] - center) / scale, first, ops),
            observed,
            ops.arcsinh((center - normalization.steady_statistics()[0]) / scale)
            * ops.ones_like(observed),
            self._extend_back(channels(3 * count, static), earliest, ops),
            windows[..., static:ahead],
            channels(ahead, width) * is_future,
        ]
        return ops.concatenate([part for part in parts if part.shape[2]], axis=2)

    def _extend_back(self, values: Tensor, first: Tensor, ops: Any) -> Tensor:
        """Fill the steps before `first` from whole seasons later, or with 0 if there is none."""
        length, width = values.shape[1:]
        if not width:
            return values
        steps = np.arange(length, dtype=np.int32)[:, None]
        period = ops.maximum((length - first) // self.season, 1) * self.season
        sources = ops.where(first <= steps, steps, first + (-first + steps) % period)
        repeated = ops.take_along_axis(values, ops.minimum(sources, length - 1), axis=1)
        return ops.where(sources < length, repeated, 0.0)

    def denormalize(self, outputs: Tensor, statistics: WindowStatistics, ops: Any = np) -> Tensor:
        """Return the model's outputs in the targets' units, as `(rows, steps, levels, targets)`."""
        center, scale = (values[:, :, None] for values in statistics)
        shape = (-1, len(self.steps), self.levels, scale.shape[-1])
        return ops.reshape(outputs, shape) * scale + center

    def forecast(self, levels: Tensor, ops: Any = np) -> Tensor:
        """Return `(rows, steps, targets)` from what `denormalize` gave."""
        assert self.normalization
        lowest = np.where(self.normalization.non_negative, 0, -np.inf).astype(np.float32)
        return ops.maximum(levels[:, :, 0], lowest)

    def forecast_quantiles(self, levels: Tensor, scale: Tensor, ops: Any = np) -> list[Tensor]:
        """Return `(rows, steps, targets)` for each quantile, from what `denormalize` gave.

        They are widened and put in order on either side of the forecast, which is the 0.5 quantile.
        """
        assert self.normalization
        forecast, values = self.forecast(levels, ops), {}
        nearly_zero = np.where(self.normalization.non_negative, _NEARLY_ZERO, -np.inf)
        nearly_zero = scale * nearly_zero.astype(np.float32)
        lower = upper = forecast
        for index, quantile in sorted(enumerate(self.quantiles), key=lambda q: abs(q[1] - 0.5)):
            factor = _floats(self.widening[index] if self.widening else 1)
            value = forecast + (levels[:, :, 1 + index] - forecast) * factor
            if quantile < 0.5:
                lower = ops.minimum(lower, ops.where(value < nearly_zero, 0.0, value))
            elif quantile > 0.5:
                upper = ops.maximum(upper, value)
            values[quantile] = lower if quantile < 0.5 else upper if quantile > 0.5 else forecast
        return [values[quantile] for quantile in self.quantiles]


def _mean_where(flags: Tensor, values: Tensor, ops: Any) -> Tensor:
    """Return the mean over the steps whose flag is 1, or 0 if there are none."""
    count = ops.maximum(ops.sum(flags, axis=1, keepdims=True), 1.0)
    return ops.sum(values * flags, axis=1, keepdims=True) / count


def _floats(values: Any) -> Tensor:
    return np.asarray(values, np.float32)
