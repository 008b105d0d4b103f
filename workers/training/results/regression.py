"""The errors of a model that predicts numbers, beside those of a baseline."""

from typing import Any

import numpy as np

from fitd.preprocessing.outputs import Numbers
from workers.data.dataset import Array
from workers.training.evaluation import Predictions
from workers.training.results.quantiles import quantile_report


def regression_report(
    predictions: Predictions, output: Numbers, train_targets: Array
) -> dict[str, Any]:
    if output.horizon:
        return _forecast_report(predictions, output)
    method, baseline = "training median", output.unscale(np.median(train_targets, axis=0))
    errors, baseline_errors = predictions.y_pred - predictions.y_true, baseline - predictions.y_true
    by_target = {
        source.column: _compare_errors(errors[..., i], baseline_errors[..., i], method)
        for i, source in enumerate(output.sources)
    }
    return _compare_errors(errors, baseline_errors, method) | {"targets": by_target}


def _forecast_report(predictions: Predictions, output: Numbers) -> dict[str, Any]:
    """Compare a forecast with the seasonal naive one, on the steps that have all their targets."""
    (y_true, y_pred, backtest), horizon = predictions, output.horizon
    assert backtest
    assert horizon
    present = np.asarray(~np.isnan(y_true).any(axis=2))
    method = "seasonal naive" if horizon.season > 1 else "repeat the last value"
    naive_error = np.broadcast_to(backtest.naive_error, y_true.shape)
    quantiles = (
        horizon.forecast_quantiles(backtest.levels, backtest.scale) if horizon.quantiles else []
    )

    def compare(targets: slice) -> dict[str, Any]:
        y, forecast, naive, unit, *own_quantiles = (
            values[present][:, targets].ravel()
            for values in (y_true, y_pred, backtest.naive, naive_error, *quantiles)
        )
        report = _compare_errors(forecast - y, naive - y, method)
        report["baseline"] |= {"season": horizon.season, **_relative_errors(naive, y, unit)}
        report |= _relative_errors(forecast, y, unit)
        if quantiles:
            report |= quantile_report(horizon.quantiles, np.array(own_quantiles), y)
        return report

    def by_step(target: int) -> list[dict[str, Any]]:
        errors = [np.abs(values - y_true)[..., target] for values in (y_pred, backtest.naive)]
        return [
            {"step": step, "mae": mae, "baseline_mae": baseline_mae}
            for at, step in enumerate(horizon.steps)
            for mae, baseline_mae in [[_mean(one[present[:, at], at]) for one in errors]]
        ]

    by_target = {
        source.column: compare(slice(i, i + 1)) | {"steps": by_step(i)}
        for i, source in enumerate(output.sources)
    }
    return compare(slice(None)) | {"targets": by_target}


def _relative_errors(y_pred: Array, y_true: Array, naive_error: Array) -> dict[str, float | None]:
    """Return the errors that do not depend on a series' scale. sMAPE is a percentage, up to 200."""
    errors, sizes = np.abs(y_pred - y_true), np.abs(y_pred) + np.abs(y_true)
    return {
        "mase": _mean((errors / naive_error)[~np.isnan(naive_error)]),
        "smape": _mean(200 * errors / np.where(sizes == 0, 1, sizes)),
    }


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def _compare_errors(errors: Array, baseline_errors: Array, method: str) -> dict[str, Any]:
    percentiles = np.percentile(errors, [5, 25, 50, 75, 95]).tolist()
    return {
        **_error_metrics(errors),
        "baseline": {"method": method, **_error_metrics(baseline_errors)},
        "residuals": {
            "mean": float(errors.mean()),
            **dict(zip(("p5", "p25", "p50", "p75", "p95"), percentiles, strict=True)),
        },
    }


def _error_metrics(errors: Array) -> dict[str, float]:
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}
