"""Builds the section of `report.json` for one held-out part: the model against a baseline."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fitd.preprocessing.outputs import Classes, Numbers
from workers.data.dataset import SAMPLE_WEIGHT, Array, Batch, Dataset, target_key
from workers.training.evaluation import Predictions
from workers.training.results.curves import Ranking, ratio
from workers.training.results.regression import regression_report

_MAX_CONFUSION_CLASSES = 256
_MAX_CURVES = 20
_MAX_BASELINE_VALUES = 2**22
_IMBALANCE_RATIO = 1.5
"""Classes are imbalanced where one has this many times the training rows of another."""
_MIN_AUC, _STANDARD_ERRORS = 0.55, 2


def sample_targets(train: Dataset, outputs: Mapping[str, Classes | Numbers]) -> Batch:
    """Return the targets and any sample weights of the training rows, or of evenly spaced ones."""
    row_size = max(math.prod(output.shape) for output in outputs.values())
    rows = train.rows[:: -(-len(train) * row_size // _MAX_BASELINE_VALUES)]
    return train.take(rows, [*map(target_key, outputs), *train.fields.keys() & {SAMPLE_WEIGHT}])


def values_per_row(outputs: Iterable[Classes | Numbers]) -> int:
    """Return how many numbers the `Predictions` of these outputs hold for each row."""
    return sum(
        math.prod(output.shape) * len(output.labels)
        if isinstance(output, Classes) and (output.multi_label or not output.shape)
        else math.prod(output.shape)
        for output in outputs
    )


def build_report(
    predictions: Predictions, output: Classes | Numbers, train_targets: Array
) -> dict[str, Any]:
    """Compare one output with a baseline that knows only the `train_targets`."""
    if isinstance(output, Numbers):
        return regression_report(predictions, output, train_targets)
    report = _classification_report(predictions, output, train_targets)
    if len(output.sources) > 1:  # Any model with several target columns reports each one's error.
        as_numbers = Predictions(predictions.y_true.astype(float), predictions.y_pred[..., 1], None)
        errors = regression_report(
            as_numbers, Numbers(sources=output.sources, shape=[]), train_targets
        )
        return errors | report | {"baseline": errors["baseline"] | report["baseline"]}
    return report


def describe_shortfall(report: dict[str, Any]) -> str | None:
    """Return a clause with the figures if the model is no better than the baseline, else None.

    With imbalanced classes, a good model may rarely predict the rare class, and so gain no
    accuracy. It then passes if its ROC AUC is higher than chance could make it.
    """
    baseline = report["baseline"]
    key, sign = ("accuracy", 1) if "accuracy" in baseline else ("mae", -1)
    if sign * report[key] > sign * baseline[key]:
        return None
    comparison = (
        f"its {key} is {report[key]:.4g}, and the baseline's ({baseline['method']}) "
        f"is {baseline[key]:.4g}"
    )
    if "roc_auc" not in baseline:
        return comparison
    if report["roc_auc"] > report["roc_auc_by_chance"]:
        return None
    return (
        f"{comparison}; its ROC AUC is {report['roc_auc']:.4g}, and chance alone may reach "
        f"{report['roc_auc_by_chance']:.4g}"
    )


def _classification_report(
    predictions: Predictions, output: Classes, train_targets: Array
) -> dict[str, Any]:
    count, y_true, y_pred = len(output.labels), predictions.y_true, predictions.classes
    if output.multi_label:
        names, baseline = output.label_names, train_targets.mean(axis=0) > 0.5
        sizes = np.stack([train_targets.sum(axis=0), (1 - train_targets).sum(axis=0)])
        rows, predicted, correct = (y.sum(axis=0) for y in (y_true, y_pred, y_true * y_pred))
    else:
        sizes = np.bincount(train_targets.ravel())
        names, baseline = output.labels, sizes.argmax()
        y_true, y_pred = y_true.ravel(), y_pred.ravel()
        rows, predicted, correct = (
            np.bincount(y, minlength=count) for y in (y_true, y_pred, y_true[y_true == y_pred])
        )
    report: dict[str, Any] = {
        "accuracy": float(np.mean(y_true == y_pred)),
        "baseline": {"method": "most common class", "accuracy": float(np.mean(y_true == baseline))},
        "classes": [
            {
                "label": label,
                "rows": int(rows[index]),
                "precision": ratio(correct[index], predicted[index]),
                "recall": ratio(correct[index], rows[index]),
                "f1": ratio(2 * correct[index], predicted[index] + rows[index]),
            }
            for index, label in enumerate(names)
        ],
    }
    if len(scored := np.flatnonzero((rows > 0) & (rows < len(y_true)))):
        positives = rows[scored].astype(np.float64)
        negatives = len(y_true) - positives
        if output.shape and not output.multi_label:
            # Per-pixel predictions have no probabilities, so their ROC curve has a single point.
            recall, false_positives = correct[scored] / positives, (predicted - correct)[scored]
            report["roc_auc"] = float(np.mean(1 + recall - false_positives / negatives) / 2)
        else:
            report |= _ranking_report(predictions, output, report["classes"], scored)
        report["roc_auc_by_chance"] = _roc_auc_by_chance(
            positives, negatives, are_exclusive=not output.multi_label
        )
        if (sizes.max(axis=0) >= _IMBALANCE_RATIO * sizes.min(axis=0)).any():
            report["baseline"]["roc_auc"] = 0.5
    if count <= _MAX_CONFUSION_CLASSES and not output.multi_label:
        pairs = np.bincount(y_true.astype(np.int64) * count + y_pred, minlength=count**2)
        report["confusion_matrix"] = pairs.reshape(count, count).tolist()
    return report


def _ranking_report(
    predictions: Predictions, output: Classes, classes: list[dict[str, Any]], scored: Array
) -> dict[str, Any]:
    """Add the ROC AUC and the average precision to `classes`, and return their curves and means.

    The classes in `scored` have both positive and negative rows. Of two classes, only the positive
    one has a curve, and of many, it and the most common ones.
    """
    positive = None if output.multi_label else output.positive
    is_binary = len(classes) == 2 and positive is not None
    drawn = sorted(scored, key=lambda index: (index != positive, -classes[index]["rows"]))
    curves: dict[int, object] = dict.fromkeys(drawn[: 1 if is_binary else _MAX_CURVES])
    for figures in classes:
        figures |= {"roc_auc": None, "average_precision": None}
    for index in scored:
        ranking = Ranking.of_class(predictions, output, index)
        classes[index]["roc_auc"] = ranking.roc_auc()
        classes[index]["average_precision"] = ranking.average_precision()
        if index in curves:
            curves[index] = {"label": classes[index]["label"], **ranking.curve()}
    averaged = curves if is_binary else scored
    return {
        "roc_auc": float(np.mean([classes[index]["roc_auc"] for index in scored])),
        "average_precision": float(np.mean([classes[i]["average_precision"] for i in averaged])),
        "curves": list(curves.values()),
    }


def _roc_auc_by_chance(positives: Array, negatives: Array, *, are_exclusive: bool) -> float:
    """Return the highest mean ROC AUC that chance would explain, from each class's row counts."""
    # This is the Mann-Whitney variance. If classes exclude each other, the last adds no evidence.
    variance = np.mean((positives + negatives + 1) / (12 * positives * negatives))
    error = math.sqrt(variance / (len(positives) - are_exclusive))
    return min(max(0.5 + _STANDARD_ERRORS * error, _MIN_AUC), 1)
