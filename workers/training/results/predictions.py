"""Builds `predictions.csv`, which has the target and the prediction for each held-out row."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from fitd.preprocessing.cells import as_strings
from fitd.preprocessing.outputs import Classes, MultiLabel, Numbers
from fitd.protocol.plan import Part
from fitd.spec.base import OUTPUT
from fitd.spec.metrics import score_key
from workers.data.dataset import Rows
from workers.training.evaluation import Predictions

_MAX_OUTPUTS = 64
_MAX_CLASSES = 100
_RESERVED_PREFIXES = ("truth", "prediction", "probability")


def predictions_table(
    part: Part,
    rows: Rows,
    times: pl.Series | None,
    ids: pl.DataFrame,
    predictions: Mapping[str, Predictions],
    outputs: Mapping[str, Classes | Numbers],
) -> pl.DataFrame:
    """Return the lines for one part. `ids` is for `rows`, and `times` for every stored row."""
    first = next(iter(outputs.values()))
    if isinstance(first, Numbers) and first.horizon:
        assert times is not None
        return _forecast_table(part, rows, times, ids, predictions[OUTPUT], first)
    columns: dict[str, object] = {}
    for name, output in outputs.items():
        own = _output_columns(predictions[name], output, len(rows))
        columns |= {score_key(key, name, outputs): values for key, values in own.items()}
    split = pl.repeat(part, len(rows), eager=True)
    return _with_ids({"row": rows + 1, "split": split, **columns}, ids, _RESERVED_PREFIXES)


def _forecast_table(
    part: Part,
    ends: Rows,
    times: pl.Series,
    keys: pl.DataFrame,
    predictions: Predictions,
    output: Numbers,
) -> pl.DataFrame:
    """Return a line for each window and step that has its targets, at the time that it predicts."""
    horizon, backtest = output.horizon, predictions.backtest
    assert horizon
    assert backtest
    rows = np.add.outer(ends, horizon.steps).ravel()
    columns = {
        times.name: times.gather(rows),
        "split": pl.repeat(part, len(rows), eager=True),
        "step": np.tile(horizon.steps, len(ends)),
        **_output_columns(predictions, output, len(rows)),
    }
    if horizon.quantiles:
        values = horizon.forecast_quantiles(backtest.levels, backtest.scale)
        for index, source in enumerate(output.sources[:_MAX_OUTPUTS]):
            suffix = f"_{source.column}" if len(output.sources) > 1 else ""
            for quantile, own in zip(horizon.quantiles, values, strict=True):
                columns[f"quantile_{quantile}{suffix}"] = own[..., index].ravel()
    keys = keys.select(pl.all().gather(np.repeat(np.arange(len(ends)), len(horizon.steps))))
    table = _with_ids(columns, keys, (*_RESERVED_PREFIXES, "quantile_"))
    return table.filter(~np.isnan(predictions.y_true).any(axis=2).ravel())


def _with_ids(
    columns: dict[str, object], ids: pl.DataFrame, reserved_prefixes: tuple[str, ...]
) -> pl.DataFrame:
    for column in ids:
        is_taken = column.name in columns or column.name.startswith(reserved_prefixes)
        columns["input_" * is_taken + column.name] = as_strings(column)
    return pl.DataFrame(columns)


def _output_columns(
    predictions: Predictions, output: Classes | Numbers, lines: int
) -> dict[str, object]:
    y_true, y_pred = predictions.y_true, predictions.y_pred
    columns: dict[str, object] = {}
    if isinstance(output, Numbers):
        y_true, y_pred = (y.reshape(lines, -1).astype(np.float32) for y in (y_true, y_pred))
        names = [source.column for source in output.sources] or range(y_true.shape[1])
        for index, name in enumerate(names[:_MAX_OUTPUTS]):
            suffix = f"_{name}" if len(names) > 1 else ""
            columns[f"truth{suffix}"] = y_true[:, index]
            columns[f"prediction{suffix}"] = y_pred[:, index]
    elif output.multi_label:
        for index, label in enumerate(output.label_names[:_MAX_OUTPUTS]):
            columns[f"truth_{label}"] = y_true[:, index]
            if isinstance(output, MultiLabel):
                columns[f"prediction_{label}"] = (y_pred[:, index, 1] > 0.5).astype(np.int8)
            columns[f"probability_{label}"] = y_pred[:, index, 1].astype(np.float32)
    elif output.shape:
        columns["accuracy"] = (y_true == y_pred).reshape(lines, -1).mean(axis=1)
    else:
        labels = pl.Series(output.labels)
        columns["truth"] = labels.gather(y_true)
        columns["prediction"] = labels.gather(predictions.classes)
        columns["probability"] = y_pred.max(axis=1).astype(np.float32)
        if len(labels) <= _MAX_CLASSES:
            for index, label in enumerate(output.labels):
                columns[f"probability_{label}"] = y_pred[:, index].astype(np.float32)
    return columns
