"""`report.json`'s account of one held-out part: the model beside a trivial baseline."""

import math
from typing import Any

import numpy as np

from fitd.preprocessing.outputs import Classes, Numbers
from workers.training.examples import Array, Examples
from workers.training.scoring import Outcome

_MOST_CLASSES_IN_A_MATRIX = 256
_NUMBERS_FOR_A_BASELINE = 2**22


def examine(outcome: Outcome, output: Classes | Numbers, train: Examples) -> dict[str, Any]:
    if isinstance(output, Classes):
        return _classes(outcome, output, train)
    return _numbers(outcome, output, train)


def shortfall(findings: dict[str, Any]) -> str | None:
    """Says so if the model does no better than the baseline."""
    baseline = findings["baseline"]
    key, sign = ("accuracy", 1) if "accuracy" in baseline else ("mae", -1)
    if sign * findings[key] > sign * baseline[key]:
        return None
    return (
        f"its {key} is {findings[key]:.4g}, and the baseline's ({baseline['method']}) "
        f"is {baseline[key]:.4g}"
    )


def _classes(outcome: Outcome, output: Classes, train: Examples) -> dict[str, Any]:
    count, truth, guess = len(output.labels), outcome.truth, outcome.guesses
    known = _training_targets(train)
    if output.multi_label:
        names, trivial = list(map(str, range(output.shape[0]))), known.mean(axis=0) > 0.5
        rows, guessed, hits = (each.sum(axis=0) for each in (truth, guess, truth * guess))
    else:
        names, trivial = output.labels, np.bincount(known.ravel()).argmax()
        truth, guess = truth.ravel(), guess.ravel()
        rows, guessed, hits = (
            np.bincount(each, minlength=count) for each in (truth, guess, truth[truth == guess])
        )
    findings = {
        "accuracy": float(np.mean(truth == guess)),
        "baseline": {"method": "most common class", "accuracy": float(np.mean(truth == trivial))},
        "classes": [
            {
                "label": label,
                "rows": int(rows[index]),
                "precision": _ratio(hits[index], guessed[index]),
                "recall": _ratio(hits[index], rows[index]),
                "f1": _ratio(2 * hits[index], guessed[index] + rows[index]),
            }
            for index, label in enumerate(names)
        ],
    }
    if count <= _MOST_CLASSES_IN_A_MATRIX and not output.multi_label:
        pairs = np.bincount(truth.astype(np.int64) * count + guess, minlength=count**2)
        findings["confusion_matrix"] = pairs.reshape(count, count).tolist()
    return findings


def _training_targets(train: Examples) -> Array:
    """Or an even sample of them, where they are many."""
    numbers = len(train) * math.prod(train.y.shape)
    return train.y.take(train.rows[:: -(-numbers // _NUMBERS_FOR_A_BASELINE)])


def _numbers(outcome: Outcome, output: Numbers, train: Examples) -> dict[str, Any]:
    if outcome.latest is not None:
        method, trivial = "repeat the last value", outcome.latest
    else:
        method = "training median"
        trivial = output.in_own_units(np.median(_training_targets(train), axis=0))
    errors, trivial_errors = outcome.answers - outcome.truth, trivial - outcome.truth
    by_target = {
        source.column: _against_baseline(errors[..., i], trivial_errors[..., i], method)
        for i, source in enumerate(output.sources)
    }
    if output.horizon:
        for i, findings in enumerate(by_target.values()):
            findings["steps"] = [
                {"step": step, "mae": _size(errors[:, at, i])["mae"]}
                | {"baseline_mae": _size(trivial_errors[:, at, i])["mae"]}
                for at, step in enumerate(output.horizon.steps)
            ]
    return _against_baseline(errors, trivial_errors, method) | {"targets": by_target}


def _against_baseline(errors: Array, trivial_errors: Array, method: str) -> dict[str, Any]:
    percentiles = np.percentile(errors, [5, 25, 50, 75, 95]).tolist()
    return {
        **_size(errors),
        "baseline": {"method": method, **_size(trivial_errors)},
        "residuals": {
            "mean": float(errors.mean()),
            **dict(zip(("p5", "p25", "p50", "p75", "p95"), percentiles, strict=True)),
        },
    }


def _size(errors: Array) -> dict[str, float]:
    return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.square(errors).mean()))}


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
