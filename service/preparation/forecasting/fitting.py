"""Splitting time series, and fitting the preprocessing of their windows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing import row_checks
from fitd.preprocessing.clock import Clock
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Category, Number, unix_seconds
from fitd.preprocessing.grid import Grid, Indices, arrange
from fitd.preprocessing.horizon import Horizon
from fitd.preprocessing.inputs import Series
from fitd.preprocessing.outputs import Numbers, same_targets
from fitd.preprocessing.panel import Panel
from fitd.spec.base import INPUT, OUTPUT
from fitd.spec.forecast import Forecast
from service.preparation import splits
from service.preparation.forecasting import windows
from service.preparation.forecasting.clock import fit_shared_clock
from service.preparation.forecasting.columns import ForecastColumns
from service.preparation.forecasting.panel import PanelFitter
from service.preparation.forecasting.repeats import require_distinct_series
from service.preparation.forecasting.seasons import find_season
from service.preparation.forecasting.window_length import choose_window
from service.preparation.interface import PreparationRequest, PreparedData
from service.preparation.tables import encoders
from service.preparation.tables.columns import locate_cell_errors
from service.preparation.tables.targets import fit_numeric_targets, require_numbers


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
    """Prepare a table that holds one or many time series."""
    pool, warnings, forecast = plan.pool, plan.warnings, _choose_scaling(request)
    columns = ForecastColumns(request.data, pool, warnings)
    table = pool.read(columns.names)
    require_numbers(columns.targets, table, "/data/target")

    inherited = request.inherited.series if request.inherited else None
    with locate_cell_errors(pool):
        clock = inherited.clock if inherited else None
        if columns.time and not clock:
            clock = fit_shared_clock(columns.time, table, columns.keys)
        if clock:
            require_distinct_series(pool, clock, columns.targets, columns.keys)
        grid = arrange(table, clock, columns.keys)
        if clock:
            warnings += row_checks.check_times(clock, table, grid, columns.keys)
        if columns.keys and request.data.validation_split is None:
            plan = _without_impossible_validation(plan, grid, columns, forecast)
        series, output = _fit(request, forecast, plan, columns, clock, grid)
        grid = series.arrange(table)
        windows.check_cells(series, grid)

    assert output.horizon
    preprocessing, ends = (
        Preprocessing.unnamed(series, output),
        windows.window_ends(series, output, grid),
    )
    history = windows.Spans(grid.starts, grid.history_stops(columns.targets))
    spans = windows.split_by_time(history, plan.fractions, forecast.steps)
    parts = windows.assign_to_parts(pool, grid, ends, spans, output.horizon)
    parts |= {p: windows.all_windows(rows, preprocessing) for p, rows in plan.predefined.items()}
    warnings += _warn_of_unused(series, grid, history, ends, forecast.steps[-1])
    if forecast.quantiles and "validation" not in parts:
        message = (
            "Without validation windows the quantiles cannot be calibrated, and their intervals "
            "may be too narrow. Give `data.validation_split` a value above 0."
        )
        warnings.append(Notice(code="quantiles_not_calibrated", message=message))
    completed = forecast.model_dump() | {"window": series.window, "season": output.horizon.season}
    return PreparedData(
        preprocessing=preprocessing,
        parts=splits.write_split(splits.order_parts(parts), preprocessing, split_file),
        filled_in=plan.filled_in | {"task": "regression", "forecast": completed},
        warnings=warnings,
    )


def _choose_scaling(request: PreparationRequest) -> Forecast:
    """Return `data.forecast` with values for `normalize` and `relative`.

    The default model is the `forecaster`, on normalized windows, unless the job rules those out.
    """
    forecast, requirements = request.data.forecast, request.requirements
    assert forecast
    in_own_units, is_default = (
        requirements.targets[OUTPUT].in_own_units,
        requirements.model == "default",
    )
    is_forecaster = requirements.inputs[INPUT].normalized_windows
    normalize = forecast.normalize
    if request.inherited:
        normalize = isinstance(request.inherited.series, Panel)
    elif normalize is None:
        is_ruled_out = forecast.train_every_step or in_own_units or requirements.trained_elsewhere
        normalize = (
            bool(forecast.normalizing_field) or is_forecaster or (is_default and not is_ruled_out)
        )
    if is_forecaster and (forecast.train_every_step or not normalize):
        raise InvalidInputError(
            "The preset `forecaster` needs normalized windows, which `train_every_step`, "
            '"normalize": false or the job in `init_from` rules out. Use the preset `gru`.',
            pointer="/model/preset",
        )
    if normalize and in_own_units:
        raise InvalidInputError(
            "This loss needs the target in its own units, and each window is normalized, which "
            "already weighs small and large series alike. Use mae, mse or huber.",
            pointer="/loss",
        )
    relative = is_default or is_forecaster if forecast.relative is None else forecast.relative
    return forecast.model_copy(update={"normalize": normalize, "relative": relative})


def _without_impossible_validation(
    plan: splits.SplitPlan, grid: Grid, columns: ForecastColumns, forecast: Forecast
) -> splits.SplitPlan:
    """Return the plan without its default validation part, if every series is too short for one."""
    history = windows.Spans(grid.starts, grid.history_stops(columns.targets))
    spans = windows.split_by_time(history, plan.fractions, forecast.steps).get("validation")
    if spans is None or (spans.stops > spans.starts).any():
        return plan
    message = (
        "Every series is too short to hold out a horizon and still train, so there are no "
        "validation windows. For a backtest, shorten the horizon."
    )
    plan.warnings.append(Notice(code="short_series", message=message, count=len(grid.starts)))
    return replace(plan, fractions={p: f for p, f in plan.fractions.items() if p != "validation"})


def _fit(
    request: PreparationRequest,
    forecast: Forecast,
    plan: splits.SplitPlan,
    columns: ForecastColumns,
    clock: Clock | None,
    grid: Grid,
) -> tuple[Series | Panel, Numbers]:
    """Fit the input and the output on the training rows of a grid that has no padding."""
    history = windows.Spans(grid.starts, grid.history_stops(columns.targets))
    starts, stops = windows.split_by_time(history, plan.fractions, forecast.steps)["train"]
    first_target = columns.targets[0].numbers(grid.table).to_numpy()
    by_series = [first_target[start:stop] for start, stop in zip(starts, stops, strict=True)]
    season = forecast.season or find_season(clock, by_series)
    window = choose_window(request, forecast, stops - starts, season)

    train_rows, warnings = grid.steps_before(stops), plan.warnings
    output = fit_numeric_targets(request, OUTPUT, columns.targets, grid.table[train_rows], warnings)
    series: Series | Panel
    normalization = None
    if forecast.normalize:
        fitter = PanelFitter(columns, grid, train_rows)
        series, normalization = fitter.fit(clock, window, forecast.steps[-1], warnings)
        output = output.model_copy(update={"unscaling": None})
    else:
        series = _fit_series(columns, clock, grid, train_rows, output, window, warnings)
    horizon = Horizon(
        steps=forecast.steps,
        relative=bool(forecast.relative),
        every_step=forecast.train_every_step,
        season=season,
        normalization=normalization,
        quantiles=forecast.quantiles,
    )
    values = len(horizon.steps) * horizon.levels * len(columns.targets)
    shape = [window, values] if horizon.every_step else [values]
    output = output.model_copy(update={"shape": shape, "horizon": horizon})
    return _inherit(request, output) or (series, output)


def _inherit(request: PreparationRequest, output: Numbers) -> tuple[Series | Panel, Numbers] | None:
    """Return the input and the output with the scaling of the job in `init_from`, if any."""
    if not (request.inherited and request.inherited.series):
        return None
    earlier = request.inherited.first_output
    if not same_targets(output, earlier):
        message = "A forecast must keep the earlier job's targets. Leave out `data.target`."
        raise InvalidInputError(message, pointer="/data/target")
    assert isinstance(earlier, Numbers)
    assert earlier.horizon
    assert output.horizon
    horizon = output.horizon.model_copy(update={"normalization": earlier.horizon.normalization})
    fields = {"unscaling": earlier.unscaling, "horizon": horizon}
    return request.inherited.series, output.model_copy(update=fields)


def _fit_series(
    columns: ForecastColumns,
    clock: Clock | None,
    grid: Grid,
    train_rows: Indices,
    output: Numbers,
    window: int,
    warnings: list[Notice],
) -> Series:
    """Fit the encoders of a step: first the targets, scaled as the output is, and then the rest."""
    features: list[Number | Category] = []
    train: pl.DataFrame = grid.table[train_rows]
    for index, target in enumerate(output.sources):
        unscaling = output.unscaling
        mean, std = (unscaling.offset[index], unscaling.scale[index]) if unscaling else (0, 1)
        fill = float(np.nanmedian(target.numbers(train).to_numpy()))
        features.append(Number(**dict(target), fill=fill, mean=mean, std=std))
    for feature in columns.fit_encoders(train, warnings):
        unflagged = {"flag_missing": False} if isinstance(feature, Number) else {}
        features.append(feature.model_copy(update=unflagged))
    cycles = []
    if grid.times is not None and clock and clock.form != "number":
        cycles = encoders.find_cycles(unix_seconds(grid.times.gather(train_rows)))
    return Series(features=features, clock=clock, cycles=cycles, window=window)


def _warn_of_unused(
    series: Series | Panel, grid: Grid, history: windows.Spans, ends: Indices, ahead: int
) -> list[Notice]:
    """Return warnings about the windows and the series that no part has."""
    warnings, lengths = [], history.stops - history.starts
    if isinstance(series, Series):
        skipped = len(grid.table) - series.window + 1 - ahead - len(ends)
    else:
        is_inside = ends + ahead < history.stops[grid.series[ends]]
        skipped = int(np.maximum(lengths - ahead, 0).sum() - is_inside.sum())
    if skipped:
        message = f"{skipped} windows are left out, since a value that they predict is missing."
        warnings.append(Notice(code="missing_target", message=message, count=skipped))
    if count := int((is_short := lengths <= ahead).sum()):
        first = int(is_short.argmax())
        message = (
            f"{count:,} series are no longer than the horizon, so they are neither trained on nor "
            f"scored. They can still be forecast. The history{grid.describe(first)} has "
            f"{lengths[first]} steps."
        )
        warnings.append(Notice(code="short_series", message=message, count=count))
    return warnings
