"""The errors of a model that predicts numbers, beside those of a baseline."""

from typing import Any

import numpy as np

from fitd.preprocessing.outputs import Numbers
from workers.data.dataset import Array
from workers.training.evaluation import Predictions


def regression_report(
    predictions: Predictions, output: Numbers, train_targets: Array
) -> dict[str, Any]:
    if predictions.last_known is not None:
        method, baseline = "repeat the last value", predictions.last_known
    else:
        method = "training median"
        baseline = output.unscale(np.median(train_targets, axis=0))
    errors, baseline_errors = predictions.y_pred - predictions.y_true, baseline - predictions.y_true
    by_target = {
        source.column: _compare_errors(errors[..., i], baseline_errors[..., i], method)
        for i, source in enumerate(output.sources)
    }
    if output.horizon:
        for i, report in enumerate(by_target.values()):
            report["steps"] = [
                {"step": step, "mae": _error_metrics(errors[:, at, i])["mae"]}
                | {"baseline_mae": _error_metrics(baseline_errors[:, at, i])["mae"]}
                for at, step in enumerate(output.horizon.steps)
            ]
    return _compare_errors(errors, baseline_errors, method) | {"targets": by_target}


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
