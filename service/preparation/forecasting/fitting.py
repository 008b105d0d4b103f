"""Splitting a time series, and fitting the preprocessing of its windows."""

from pathlib import Path

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing import row_checks
from fitd.preprocessing.columns import Source
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Category, Number, unix_seconds
from fitd.preprocessing.inputs import Series, history_length
from fitd.preprocessing.outputs import Horizon, Numbers, same_targets
from fitd.spec.base import INPUT, OUTPUT
from fitd.spec.data import Text
from fitd.spec.forecast import Forecast
from service.preparation import splits
from service.preparation.forecasting import windows
from service.preparation.forecasting.clock import fit_clock
from service.preparation.interface import PreparationRequest, PreparedData
from service.preparation.tables import data_checks, encoders
from service.preparation.tables.columns import JobColumns, locate_cell_errors, warn_left_out
from service.preparation.tables.targets import fit_numeric_targets, require_numbers

_MIN_DEFAULT_WINDOW = 24


def check_forecast_options(request: PreparationRequest) -> None:
    """Refuse a dataset or options that cannot go with `data.forecast`."""
    windows.require_one_part(request.train.part("train", "/data/dataset"))
    if request.data.split_by:
        message = "A series is split by time. Leave out `data.split_by`."
        raise InvalidInputError(message, pointer="/data/split_by")
    if request.data.task == "classification":
        message = "A forecast predicts numbers. Leave out `data.task`."
        raise InvalidInputError(message, pointer="/data/task")
    for option in ("scale", "augment", "image"):
        if getattr(request.data, option) not in (None, "auto"):
            message = f"A forecast reads only numbers, and scales them. Leave out `data.{option}`."
            raise InvalidInputError(message, pointer=f"/data/{option}")


def fit_forecast(
    request: PreparationRequest, plan: splits.SplitPlan, split_file: Path
) -> PreparedData:
    """Prepare a table that holds one time series."""
    forecast, pool, warnings = request.data.forecast, plan.pool, plan.warnings
    assert forecast
    columns = JobColumns(request.data, pool, warnings)
    time_names = columns.match_all(forecast.time, "forecast", "time")
    feature_names = columns.feature_names(time_names, warnings)
    table = pool.read([*columns.targets, *time_names, *feature_names])
    targets = [columns.source(name) for name in columns.targets]
    require_numbers(targets, table, "/data/target")

    inherited = request.inherited and request.inherited.series
    with locate_cell_errors(pool):
        clock = inherited.clock if isinstance(inherited, Series) else None
        if time_names and not clock:
            clock = fit_clock([columns.source(name) for name in time_names], table)
        if clock:
            windows.require_one_series(pool, clock, targets)
            warnings += row_checks.check_times(clock, table)
        times, arranged = Series(features=[], clock=clock, cycles=[], window=1).arrange(table)
        ranges = windows.split_by_time(history_length(arranged, targets), plan.fractions, forecast)
        train = arranged.head(ranges["train"].stop)

        window = _choose_window(
            forecast, request.requirements.inputs[INPUT].shape or [], len(train)
        )
        output = _fit_output(request, targets, train, window, warnings)
        features = _fit_features(columns, feature_names, train, output, warnings)
        cycles = []
        if times is not None and clock and clock.form != "number":
            cycles = encoders.find_cycles(unix_seconds(times.head(len(train))))
        series = Series(features=features, clock=clock, cycles=cycles, window=window)
        if request.inherited and isinstance(inherited, Series):
            if not same_targets(output, request.inherited.first_output):
                message = "A forecast must keep the earlier job's targets. Leave out `data.target`."
                raise InvalidInputError(message, pointer="/data/target")
            series, output = inherited, request.inherit_output(OUTPUT, output)
        series.encode(times, arranged)  # This refuses any cell that a worker could not read.

    preprocessing = Preprocessing.unnamed(series, output)
    ends = windows.window_ends(series, output, arranged)
    parts = windows.assign_to_parts(pool, ends, ranges, forecast)
    parts |= {p: windows.all_windows(rows, preprocessing) for p, rows in plan.predefined.items()}
    if skipped := len(arranged) - window + 1 - forecast.steps[-1] - len(ends):
        message = f"{skipped} windows are left out, since a value that they predict is missing."
        warnings.append(Notice(code="missing_target", message=message, count=skipped))
    assert output.horizon
    completed = forecast.model_dump() | {"window": window, "relative": output.horizon.relative}
    return PreparedData(
        preprocessing=preprocessing,
        parts=splits.write_split(splits.order_parts(parts), preprocessing, split_file),
        filled_in=plan.filled_in | {"task": "regression", "forecast": completed},
        warnings=warnings,
    )


def _choose_window(forecast: Forecast, input_shape: list[int], train_steps: int) -> int:
    """Return the window's length: the spec's, or else the model's, or else a default."""
    ahead = forecast.steps[-1]
    default = max(min(max(2 * ahead, _MIN_DEFAULT_WINDOW), train_steps // 4), 1)
    window = forecast.window or (input_shape[0] if len(input_shape) == 2 else default)
    if train_steps < window + ahead + 1:
        raise InvalidInputError(
            f"The training rows cover {train_steps} steps, too few for a window of {window} and "
            f"{ahead} steps ahead. Shorten the window or the horizon, or hold out less.",
            pointer="/data/forecast/window",
        )
    return window


def _fit_output(
    request: PreparationRequest,
    targets: list[Source],
    train: pl.DataFrame,
    window: int,
    warnings: list[Notice],
) -> Numbers:
    """Fit an output of shape `(steps * targets,)`, or `(window, steps * targets)` at every step."""
    forecast = request.data.forecast or Forecast()
    relative = forecast.relative
    horizon = Horizon(
        steps=forecast.steps,
        relative=request.requirements.model == "default" if relative is None else relative,
        every_step=forecast.train_every_step,
    )
    shape = [*([window] if horizon.every_step else []), len(horizon.steps) * len(targets)]
    output = fit_numeric_targets(request, OUTPUT, targets, train, warnings)
    return output.model_copy(update={"shape": shape, "horizon": horizon})


def _fit_features(
    columns: JobColumns,
    names: list[str],
    train: pl.DataFrame,
    output: Numbers,
    warnings: list[Notice],
) -> list[Number | Category]:
    """Fit the encoders of a step: first the targets, scaled as the output is, and then `names`."""
    features: list[Number | Category] = []
    for index, target in enumerate(output.sources):
        unscaling = output.unscaling
        mean, std = (unscaling.offset[index], unscaling.scale[index]) if unscaling else (0, 1)
        fill = float(np.nanmedian(target.numbers(train).to_numpy()))
        features.append(Number(**dict(target), fill=fill, mean=mean, std=std))
    unused = []
    for name in names:
        source, kind = columns.source(name), columns.type(name)
        kind = "category" if kind == "tags" else kind
        is_usable = kind not in ("vector", "image")
        feature = is_usable and encoders.fit_encoder(source, kind, train[:, [name]], Text())
        if isinstance(feature, Number):
            features.append(feature.model_copy(update={"flag_missing": False}))
            warnings += data_checks.warn_of_sentinel(name, feature.numbers(train))
        elif isinstance(feature, Category):
            features.append(feature)
        else:
            unused.append(name)
    remedy = "If one holds the time, name it in `data.forecast.time`."
    warnings += warn_left_out(
        unused, "they are constant, or hold text, times, lists or images", remedy
    )
    return features
