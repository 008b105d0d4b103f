"""How many steps of history a forecast's model reads."""

import numpy as np

from fitd.errors import InvalidInputError
from fitd.preprocessing.grid import Indices
from fitd.spec.base import INPUT
from fitd.spec.forecast import Forecast
from service.preparation.interface import PreparationRequest

_MIN_WINDOW = 24
_HORIZONS, _SEASONS, _MAX_NORMALIZED_WINDOW = 4, 14, 512
"""Two weeks of hours are 14 seasons, and show the week as well as the day."""


def choose_window(
    request: PreparationRequest, forecast: Forecast, lengths: Indices, season: int
) -> int:
    """Return the spec's window, or else the model's, or else a default.

    `lengths` has the number of training steps in each series.
    """
    ahead, longest = forecast.steps[-1], int(lengths.max())
    input_shape = request.requirements.inputs[INPUT].shape or []
    window = forecast.window or (input_shape[0] if len(input_shape) == 2 else None)
    if forecast.normalize:
        window = window or _default_for_normalized(forecast, lengths, season)
        needed = ahead + 1 if request.inherited else max(window, ahead + 1)
    else:
        window = window or max(min(max(2 * ahead, _MIN_WINDOW), longest // 4), 1)
        needed = window + ahead + 1
    if longest < needed:
        raise InvalidInputError(
            f"The training rows{' of the longest series' * (len(lengths) > 1)} cover {longest} "
            f"steps, too few for a window of {window} and {ahead} steps ahead. Shorten the window "
            "or the horizon, or hold out less.",
            pointer="/data/forecast/window",
        )
    if forecast.known and window < (span := _span(forecast)):
        raise InvalidInputError(
            "The window's last rows carry the known columns of the steps ahead, so it must be as "
            f"long as the horizon. Give {span} or more.",
            pointer="/data/forecast/window",
        )
    return window


def _default_for_normalized(forecast: Forecast, lengths: Indices, season: int) -> int:
    """Return several horizons and whole seasons, as far as a long series has the history."""
    ahead = forecast.steps[-1]
    wanted = min(max(_HORIZONS * ahead, _SEASONS * season, _MIN_WINDOW), _MAX_NORMALIZED_WINDOW)
    wanted = max(wanted, ahead, 2 * season)
    # The length of the series that the middle row is in, since long series give most windows.
    typical = int(np.median(np.repeat(lengths, lengths))) if lengths.any() else 0
    window = min(wanted, max(typical // 2, min(season, typical - ahead), 1))
    window -= window % season if window > season else 0
    return max(window, _span(forecast)) if forecast.known else window


def _span(forecast: Forecast) -> int:
    return forecast.steps[-1] - forecast.steps[0] + 1
