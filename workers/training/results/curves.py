"""ROC and precision-recall curves, and the threshold that is suggested for a classifier."""

from functools import cached_property
from typing import Any

import numpy as np

from fitd.preprocessing.outputs import Classes
from workers.data.dataset import Array
from workers.training.evaluation import Predictions

_MAX_POINTS = 100
_ROUNDING_ERROR = 1e-6
"""Probabilities this close, relative to their size, may swap places in float32."""


class Ranking:
    """The probabilities that a model gave one class, in the rows that have it and in the others.

    A row is predicted positive if its probability is at least the threshold.
    """

    def __init__(self, is_positive: Array, probabilities: Array) -> None:
        self._positives = np.sort(probabilities[is_positive])
        self._negatives = np.sort(probabilities[~is_positive])

    @classmethod
    def of_class(cls, predictions: Predictions, output: Classes, index: int) -> "Ranking":
        """Rank one class, or one of several labels, against the rest."""
        y_true, y_pred = predictions.y_true, predictions.y_pred
        if output.multi_label:
            return cls(y_true[:, index] == 1, y_pred[:, index, 1])
        return cls(y_true == index, y_pred[:, index])

    @classmethod
    def of_positive(cls, predictions: Predictions, output: Classes) -> "Ranking":
        """Rank the positive class. Several labels are pooled, as one threshold serves them all."""
        return cls(predictions.y_true == output.positive, predictions.y_pred[..., output.positive])

    def roc_auc(self) -> float:
        """Return how often a positive row ranks above a negative one. Ties count half."""
        below = self._negatives.searchsorted(self._positives, "left")
        not_above = self._negatives.searchsorted(self._positives, "right")
        return float((below + not_above).mean() / (2 * len(self._negatives)))

    def average_precision(self) -> float:
        """Return the mean precision at the thresholds where each positive row is first found."""
        true, false = self._count_positives(self._positives)
        return float(np.mean(true / (true + false)))

    def curve(self) -> dict[str, list[float]]:
        """Return the points of both curves, from the highest threshold to the lowest.

        If there are too many, those are kept that lie evenly along the two curves' joint length.
        """
        thresholds = self._distinct[::-1]
        true, false = self._count_positives(thresholds)
        rates = {
            "precision": true / (true + false),
            "recall": true / len(self._positives),
            "false_positive_rate": false / len(self._negatives),
        }
        kept = np.arange(len(thresholds))
        if len(kept) > _MAX_POINTS:
            # Precision zigzags among the first rows, so the log of their number stands in for it.
            found = np.log(true + false) / np.log(true[-1] + false[-1])
            length = rates["recall"] + rates["false_positive_rate"] + found / 2
            kept = np.unique(length.searchsorted(np.linspace(length[0], length[-1], _MAX_POINTS)))
        points = {name: values[kept].round(6).tolist() for name, values in rates.items()}
        return {"thresholds": thresholds[kept].tolist(), **points}

    def best_threshold(self) -> float | None:
        """Return the threshold with the highest F1, or None unless there are rows of both kinds."""
        if not (len(self._positives) and len(self._negatives)):
            return None
        highs = self._distinct
        lows = np.concatenate([[0], highs[:-1]])
        true, false = self._count_positives(highs)
        half_f1 = true / (true + false + len(self._positives))
        best = np.argmax(half_f1 * (highs - lows >= _ROUNDING_ERROR * highs))
        return _round_between(lows[best], highs[best])

    def scores_at(self, threshold: float) -> dict[str, float | None]:
        """Return how well the threshold tells the class from the rest."""
        true, false = (int(count) for count in self._count_positives(np.array(threshold)))
        positives, negatives = len(self._positives), len(self._negatives)
        return {
            "precision": ratio(true, true + false),
            "recall": ratio(true, positives),
            "f1": ratio(2 * true, true + false + positives),
            "accuracy": ratio(true + negatives - false, positives + negatives),
        }

    @cached_property
    def _distinct(self) -> Array:
        return np.union1d(self._positives, self._negatives)

    def _count_positives(self, thresholds: Array) -> tuple[Array, Array]:
        """Return the numbers of true and of false positives at each threshold."""
        true, false = (
            len(p) - p.searchsorted(thresholds) for p in (self._positives, self._negatives)
        )
        return true, false


def has_probabilities(predictions: Predictions, output: Classes) -> bool:
    """Return whether there are finite probabilities. None are kept for pixels or steps."""
    return (output.multi_label or not output.shape) and bool(np.isfinite(predictions.y_pred).all())


def suggest_threshold(predictions: Predictions, output: Classes) -> float | None:
    """Return the threshold with the highest F1 on these rows, if the output can take one."""
    if output.positive is None or not has_probabilities(predictions, output):
        return None
    return Ranking.of_positive(predictions, output).best_threshold()


def threshold_report(predictions: Predictions, output: Classes, threshold: float) -> dict[str, Any]:
    scores = Ranking.of_positive(predictions, output).scores_at(threshold)
    return {"label": positive_label(output), "value": threshold, **scores}


def positive_label(output: Classes) -> str | None:
    return None if output.multi_label or output.positive is None else output.labels[output.positive]


def ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def _round_between(low: float, high: float) -> float:
    """Return a short number near the middle of a gap.

    It is easy to type, and no row lies so near that another device's rounding would move it across.
    """
    middle = float(low + high) / 2
    for digits in range(1, 17):
        if abs(round(middle, digits) - middle) <= (high - low) / 4:
            return round(middle, digits)
    return float(high)
