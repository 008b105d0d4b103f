"""Whether a classifier's probabilities can be taken at face value, and if not, why."""

import math
from typing import Any, NamedTuple

import numpy as np

from fitd.preprocessing.outputs import Classes
from fitd.spec import losses
from workers.data.dataset import Array
from workers.training.evaluation import Predictions
from workers.training.results.curves import positive_label

_BINS = 10
_EPSILON = 1e-7
"""Keras clips probabilities by this much too, since float32 rounds those near 1 to exactly 1."""
_STANDARD_ERRORS = 3
_TOLERATED_ERROR = 0.03
"""A smaller calibration error does not matter, however many rows prove it."""
_MAX_ERROR_BY_CHANCE = 0.1
"""If chance alone may give a larger error, the rows are too few to call a model calibrated."""
_MIN_WEIGHT_RATIO = 1.2
"""Classes whose weights are closer than this move no probability by more than 0.05."""
_PROPER_LOSSES = (
    losses.Crossentropy,
    losses.KLDivergence,
    losses.MeanSquaredError,
    losses.Poisson,
    losses.PluginLoss,
)
"""The losses that are lowest at the true probabilities. A plugin's is assumed to be one."""
_FOCAL_LOSSES = (losses.BinaryFocalCrossentropy, losses.CategoricalFocalCrossentropy)


class Distortion(NamedTuple):
    """Something in a job's training that moves probabilities away from the true frequencies."""

    explanation: str
    """The cause and the remedy, in full sentences."""
    is_certain: bool = True
    """If not, it is mentioned only when the held-out rows show that the probabilities are off."""


def find_distortions(
    loss: losses.Loss,
    class_weights: list[float] | None,
    targets: Array,
    sample_weights: Array | None,
) -> list[Distortion]:
    """Return what keeps an output from being calibrated. The arrays are of training rows."""
    found, counts = [], np.bincount(targets.ravel())
    present = np.flatnonzero(counts)
    if class_weights and _are_uneven(np.array(class_weights)[present]):
        found.append(
            Distortion(
                "`class_weight` inflates the probabilities of the classes with more weight. Train "
                "without it, and predict with a `threshold` to find more of a rare class."
            )
        )
    if sample_weights is not None and np.ptp(sample_weights):
        weights = np.repeat(sample_weights, targets[0].size)
        means = np.bincount(targets.ravel(), weights)[present] / counts[present]
        found.append(
            Distortion(
                "`data.sample_weight` fits the probabilities to the weighted rows. If the rows to "
                "predict are like the unweighted ones, train without it.",
                is_certain=_are_uneven(means),
            )
        )
    is_focal = isinstance(loss, _FOCAL_LOSSES) and (
        loss.gamma or getattr(loss, "apply_class_balancing", False)
    )
    if is_focal or not isinstance(loss, _PROPER_LOSSES):
        explanation = f"The loss {loss.type} does not aim at true probabilities. Leave out `loss`."
        found.append(Distortion(explanation))
    if getattr(loss, "label_smoothing", 0):
        explanation = "`label_smoothing` pulls probabilities away from 0 and 1. Lower it."
        found.append(Distortion(explanation, is_certain=False))
    return found


def _are_uneven(weights: Array) -> bool:
    return bool(weights.max() > _MIN_WEIGHT_RATIO * weights.min())


def calibration_report(
    predictions: Predictions, output: Classes, distortions: list[Distortion]
) -> dict[str, Any]:
    """Compare probabilities with how often they came true.

    The bins are of the positive class, of all labels pooled, or else of each row's likeliest class.
    """
    y_true, y_pred = predictions.y_true.ravel(), predictions.y_pred.reshape(-1, len(output.labels))
    if output.positive is None:
        probabilities, came_true = y_pred.max(axis=1), y_pred.argmax(axis=1) == y_true
    else:
        probabilities, came_true = y_pred[:, output.positive], y_true == output.positive
    bins = np.clip(probabilities * _BINS, 0, _BINS - 1).astype(np.int8)
    rows, expected, observed, variances = (
        np.bincount(bins, weights, _BINS)
        for weights in (None, probabilities, came_true, probabilities * (1 - probabilities))
    )
    error = float(np.abs(observed - expected).sum() / len(bins))
    by_chance = _error_by_chance(variances, len(bins))
    # For a rare class, even a small error is large beside the probabilities themselves.
    tolerated = min(_TOLERATED_ERROR, float(came_true.mean()) / 2)
    calibrated, message = _judge(error, by_chance, tolerated, distortions)

    of_truth = y_pred[np.arange(len(y_true)), y_true]
    brier_score = float(np.mean(np.einsum("ij,ij->i", y_pred, y_pred) - 2 * of_truth + 1))
    return {
        "calibrated": calibrated,
        "message": message,
        "label": positive_label(output),
        "expected_calibration_error": error,
        "error_by_chance": by_chance,
        "brier_score": brier_score / 2 if len(output.labels) == 2 else brier_score,
        "log_loss": float(-np.log(np.clip(of_truth, _EPSILON, 1)).mean()),
        "bins": [
            {
                "lower": index / _BINS,
                "upper": (index + 1) / _BINS,
                "rows": int(rows[index]),
                "probability": float(expected[index] / rows[index]),
                "frequency": float(observed[index] / rows[index]),
            }
            for index in np.flatnonzero(rows).tolist()
        ],
    }


def _error_by_chance(variances: Array, rows: int) -> float:
    """Return the calibration error that true probabilities might show on this many rows.

    Each bin's count is off by a half-normal amount. One row is added, since counts are whole.
    """
    variances = np.maximum(variances, 0)
    mean = math.sqrt(2 / math.pi) * np.sqrt(variances).sum()
    deviation = math.sqrt((1 - 2 / math.pi) * variances.sum())
    return min(float(mean + _STANDARD_ERRORS * deviation + 1) / rows, 1)


def _judge(
    error: float, by_chance: float, tolerated: float, distortions: list[Distortion]
) -> tuple[bool | None, str]:
    """Return whether the probabilities are calibrated, or None if it is unknown, and say why."""
    finding = f"they are off by {error:.2g} on average."
    if error > max(by_chance, tolerated):
        remedy = " ".join(one.explanation for one in distortions) or (
            "More rows or another length of training may help. Until then, use them only to rank "
            "rows, or with a threshold."
        )
        return (
            False,
            f"The probabilities are not calibrated: {finding} {remedy}",
        )
    if certain := [one.explanation for one in distortions if one.is_certain]:
        return False, " ".join(["The probabilities are not calibrated.", *certain])
    if by_chance > _MAX_ERROR_BY_CHANCE:
        return (
            None,
            "The rows are too few to tell whether the probabilities are calibrated. Hold out more.",
        )
    return True, f"The probabilities look calibrated: {finding}"
