"""The parts of the week in which a series has rows. Times are local, in Unix microseconds."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Microseconds = NDArray[np.float64]

DAY = 86_400e6
WEEK = 7 * DAY
FIRST_MONDAY = 4 * DAY


class OpeningHours(BaseModel, frozen=True):
    """Converts between times and *open time*, which stands still while the series is closed."""

    spans: list[tuple[float, float]]
    """Each start and end, counted from Monday's midnight. Sorted, and within a week of the first.

    A span reaches half a step beyond its first and last rows, so a row may be a little off.
    """

    def open_time(self, times: Microseconds) -> Microseconds:
        """NaN for a time at which the series is closed."""
        starts, elapsed = self._starts_and_elapsed()
        weeks, within = np.divmod(times - starts[0], WEEK)
        span = np.searchsorted(starts - starts[0], within, side="right") - 1
        this_week = elapsed[span] + within + starts[0] - starts[span]
        is_open = this_week < elapsed[span + 1]
        return np.where(is_open, weeks * elapsed[-1] + this_week, np.nan)

    def time(self, open_times: Microseconds) -> Microseconds:
        """The inverse of `open_time`."""
        starts, elapsed = self._starts_and_elapsed()
        weeks, within = np.divmod(open_times, elapsed[-1])
        span = np.searchsorted(elapsed, within, side="right") - 1
        return np.asarray(weeks * WEEK + starts[span] + within - elapsed[span])

    def _starts_and_elapsed(self) -> tuple[Microseconds, Microseconds]:
        """The spans' starts in one week; and the open time before each, then the week's total."""
        starts, ends = np.array(self.spans).T
        return FIRST_MONDAY + starts, np.append(0, np.cumsum(ends - starts))
