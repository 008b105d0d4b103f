"""Makes a forecast from the rows of a series' history."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Array
from fitd.preprocessing.inputs import history_length
from fitd.preprocessing.outputs import Numbers, by_column

_MAX_STEPS_PER_ROW = 4
"""A row of history counts for at most this many steps, however long the gaps around it are."""

RunModel = Callable[[list[Array]], list[Array]]


def count_series(preprocessing: Preprocessing, rows: Any) -> int:
    """Return how many series the rows hold, each of which gets a forecast."""
    return 1


def forecast(
    preprocessing: Preprocessing, history: pl.DataFrame, run_model: RunModel
) -> Iterator[list[dict[str, Any]]]:
    """Yield a prediction for each step of the horizon, from the last window of `history`."""
    series, output = preprocessing.series, preprocessing.first_output
    assert series
    assert isinstance(output, Numbers)
    assert output.horizon
    times, arranged = series.arrange(history)
    end = history_length(arranged, output.sources) or len(arranged)
    arranged = arranged.head(end)
    covered = min(len(arranged), _MAX_STEPS_PER_ROW * len(history))
    if covered < series.window:
        raise InvalidInputError(
            f"The forecast needs the last {series.window} steps of history, and the rows "
            f"cover {covered}. Send more of them.",
            pointer="/rows",
        )
    for target in output.sources:
        if not target.numbers(arranged.tail(series.window)).count():
            raise InvalidInputError(
                f"{target.column!r} is empty in the last {series.window} steps. Send its history.",
                pointer="/rows",
            )
    past_times = None if times is None else times.head(end)
    window = series.encode(past_times, arranged)[None, -series.window :]
    values = output.decode(run_model([window])[0], window)[0]
    steps = output.horizon.steps
    future: list[Any] = [None] * len(steps)
    if times is not None and series.clock:
        future = series.clock.forecast_times(times.slice(end - 1), steps)
    yield [
        {"step": step, "time": time, "values": by_column(output, row)}
        for step, time, row in zip(steps, future, values, strict=True)
    ]
