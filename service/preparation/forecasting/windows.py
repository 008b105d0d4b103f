"""Cutting time series into windows, and dividing the windows among the parts.

A window is known by its *end*: the index of its last row in the `Grid`. A `Subset` of a forecast's
data holds these indices.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from fitd.errors import InvalidInputError
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.grid import Grid, Indices
from fitd.preprocessing.horizon import Horizon
from fitd.preprocessing.inputs import Series
from fitd.preprocessing.outputs import Numbers
from fitd.preprocessing.panel import Panel
from fitd.protocol.plan import Part
from service.datasets.stored import Subset
from service.preparation.forecasting.repeats import require_distinct_series
from service.preparation.tables.columns import locate_cell_errors

_MAX_BACKTEST_STEPS = 2**18
"""Of many series, a held-out part keeps few enough windows to predict about this many steps."""


class Spans(NamedTuple):
    """For each series, the rows of the grid in which one part's targets lie."""

    starts: Indices
    stops: Indices


def check_cells(series: Series | Panel, grid: Grid) -> None:
    """Refuse any cell that a worker could not read. Encoding one row reads whole columns."""
    series.encode(grid, grid.starts[:1])


def window_ends(series: Series | Panel, output: Numbers, grid: Grid) -> Indices:
    """Return the end of every window that has a history, and targets to predict.

    A `Series` needs a full window, and every target at every step ahead. A `Panel` needs one value
    of each target in the window, and one step ahead that has all the targets.
    """
    assert output.horizon
    steps = output.horizon.steps
    present = np.column_stack(
        [source.numbers(grid.table).is_not_null() for source in output.sources]
    )
    ends, complete = grid.steps_before(grid.stops - steps[-1]), np.asarray(present.all(axis=1))
    if isinstance(series, Series):
        ends = ends[series.window - 1 :]
        for step in steps:
            ends = ends[complete[ends + step]]
        return ends
    seen = np.cumsum(np.pad(present, [(1, 0), (0, 0)]), axis=0)
    ends = ends[(seen[ends + 1] > seen[ends + 1 - series.window]).all(axis=1)]
    has_target = np.zeros(len(ends), bool)
    for step in steps:
        has_target |= complete[ends + step]
    return ends[has_target]


def split_by_time(
    history: Spans, fractions: Mapping[Part, float], steps: list[int]
) -> dict[Part, Spans]:
    """Return where each part's targets lie, within each series' history.

    The held-out parts come last in each series, and are at least one horizon long. Among several
    series, a short one has no test part unless some history is left before it, and no validation
    part unless a training window is.
    """
    spans: dict[Part, Spans] = {}
    (first, stops), lengths = history, history.stops - history.starts
    for part, fraction in fractions.items():
        sizes = np.maximum(np.rint(fraction * lengths).astype(int), steps[-1] - steps[0] + 1)
        starts = np.maximum(stops - sizes, first)
        if len(first) > 1:
            needed = steps[0] if part == "test" else steps[-1] + 1
            starts = np.where(starts - first >= needed, starts, stops)
        spans[part], stops = Spans(starts, stops), starts
    return spans | {"train": Spans(first, stops)}


def assign_to_parts(
    pool: Subset, grid: Grid, ends: Indices, spans: Mapping[Part, Spans], horizon: Horizon
) -> dict[Part, Subset]:
    """Give each part the windows whose targets all lie in its spans, so that none is shared."""
    steps, series, parts = horizon.steps, grid.series[ends], {}
    for part, (starts, stops) in spans.items():
        own = ends[(ends + steps[0] >= starts[series]) & (ends + steps[-1] < stops[series])]
        if not len(own):
            raise _no_windows_error(part, int((stops - starts).max()), len(starts), len(steps))
        parts[part] = replace(pool, indices=own if part == "train" else _thin(own, grid, horizon))
    return parts


def _no_windows_error(part: Part, longest: int, series: int, steps: int) -> InvalidInputError:
    if series > 1 and not longest:
        message = (
            f"Every series is too short to hold out {steps} steps for the {part} part and still "
            f"train. Shorten the horizon, or set `data.{part}_split` to 0."
        )
    else:
        message = (
            f"The {part} part covers {longest} steps, and gaps or missing values leave no window "
            f"there with targets for the {steps} steps ahead. Shorten the horizon, change the "
            "splits, or fill the gaps."
        )
    return InvalidInputError(message, pointer="/data/forecast/horizon")


def _thin(ends: Indices, grid: Grid, horizon: Horizon) -> Indices:
    """Return each series' last window and every nth before it, if there are very many.

    The stride shares no factor with the season, so the windows end at all times of the season.
    """
    least = math.ceil(len(ends) * len(horizon.steps) / _MAX_BACKTEST_STEPS)
    stride = next(n for n in count(least) if math.gcd(n, horizon.season) == 1)
    return ends[(_last_ends(ends, grid) - ends) % stride == 0] if len(grid.starts) > 1 else ends


def _last_ends(ends: Indices, grid: Grid) -> Indices:
    """Return, for each of the ascending `ends`, the last one in the same series."""
    return ends[np.searchsorted(ends, grid.stops[grid.series[ends]]) - 1]


def all_windows(rows: Subset, preprocessing: Preprocessing) -> Subset:
    """Return the windows of a held-out dataset, whose series bring their own history.

    Only a series that is too short for a full window is scored with less, on its last window.
    """
    series, output = preprocessing.series, preprocessing.first_output
    assert series
    assert isinstance(output, Numbers)
    assert output.horizon
    require_one_part(rows)
    with locate_cell_errors(rows):
        if series.clock:
            require_distinct_series(rows, series.clock, output.sources, series.keys)
        grid = series.arrange(rows.read(source.column for source in series.sources))
        check_cells(series, grid)
        ends = window_ends(series, output, grid)
        stops = grid.history_stops(output.sources)
    ends = ends[ends + output.horizon.steps[-1] < stops[grid.series[ends]]]
    if not len(ends):
        history = f"a window of {series.window}" if isinstance(series, Series) else "some history"
        raise InvalidInputError(
            f"This dataset covers {(grid.stops - grid.starts).max()} steps, too few for {history} "
            f"and the {output.horizon.steps[-1]} steps after it. Include the rows that come "
            "before those to be scored.",
            pointer=rows.pointer,
        )
    is_full = ends - grid.starts[grid.series[ends]] >= series.window - 1
    ends = ends[is_full | (ends == _last_ends(ends, grid))]
    return replace(rows, indices=_thin(ends, grid, output.horizon))


def require_one_part(rows: Subset) -> None:
    if len(rows.dataset.profile.parts) > 1:
        raise InvalidInputError(
            "A series must be one table. Upload each file by itself, and name the others in "
            "`validation_dataset` and `test_dataset`.",
            pointer=rows.pointer,
        )
