"""Finding the *season* of series: the number of steps after which they tend to repeat."""

import numpy as np

from fitd.preprocessing.clock import DAY, WEEK, Clock
from fitd.preprocessing.features import CYCLE_SECONDS, Array

_MAX_SERIES, _MAX_STEPS, _MAX_LAG = 200, 4000, 400
_MIN_CORRELATION = 0.3
_NEARLY_AS_HIGH = 0.8
"""The multiples of a season peak too, so the first peak that comes this near the highest wins."""


def find_season(clock: Clock | None, series: list[Array]) -> int:
    """Return the season of series of one target, or 1 if they have none or are too short for it.

    It follows from the calendar if the steps are dated, and else from the values.
    """
    if not (clock and clock.step and clock.form != "number"):
        return _season_by_autocorrelation(series)
    season = _season_by_calendar(clock)
    return season if 1 < season < max(map(len, series)) else 1


def _season_by_calendar(clock: Clock) -> int:
    """Return the steps in a day, a week or a year: the shortest of those that holds several."""
    assert clock.step
    if clock.unit != "microsecond":
        return round((12 if clock.unit == "month" else 5) / clock.step)
    if hours := clock.opening_hours:
        per_week = round(sum(end - start for start, end in hours.spans) / clock.step)
        week = hours.time((np.arange(per_week) + 0.5) * clock.step)
        per_day = set(np.unique(week // DAY, return_counts=True)[1].tolist())
        return per_day.pop() if len(per_day) == 1 and per_day != {1} else per_week
    periods = (DAY, WEEK, CYCLE_SECONDS["year"] * 1e6)
    return next((round(p / clock.step) for p in periods if p >= 2 * clock.step), 1)


def _season_by_autocorrelation(series: list[Array]) -> int:
    """Return the lag at which the series' mean autocorrelation has a clear peak, or 1."""
    longest = sorted(series, key=len)[-_MAX_SERIES:]
    lags = min(len(longest[len(longest) // 2]) // 3, _MAX_LAG) + 2
    curves = [c for one in longest if (c := _autocorrelation(one[-_MAX_STEPS:], lags)) is not None]
    if not curves:
        return 1
    curve = np.mean(curves, axis=0)
    rise = curve - np.minimum.accumulate(curve)
    is_peak = (curve > np.roll(curve, 1)) & (curve >= np.roll(curve, -1))
    by_chance = 3 / np.sqrt(sum(map(len, longest)))
    is_peak &= np.minimum(curve, rise) > max(_MIN_CORRELATION, by_chance)
    if not len(peaks := np.flatnonzero(is_peak[2:-1]) + 2):
        return 1
    return int(peaks[np.argmax(curve[peaks] >= _NEARLY_AS_HIGH * curve[peaks].max())])


def _autocorrelation(values: Array, lags: int) -> Array | None:
    """Return the autocorrelation around the values' trend, or None if they are too few or flat."""
    steps = np.flatnonzero(~np.isnan(values))
    if len(steps) < max(lags, 6):
        return None
    residuals = np.zeros(len(values))
    trend = np.polynomial.Polynomial.fit(steps, values[steps], 1)
    residuals[steps] = values[steps] - trend(steps)
    if residuals.std() <= 1e-9 * np.abs(values[steps]).max():
        return None
    sums = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * len(values))) ** 2)[:lags]
    return np.asarray(sums / sums[0])
