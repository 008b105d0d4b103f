"""Calibrates a forecast's quantiles on its validation windows, and reports how well they hold."""

from typing import Any

import numpy as np

from fitd.preprocessing.horizon import Horizon
from fitd.preprocessing.outputs import Numbers
from fitd.protocol.training import Claim
from fitd.spec.base import OUTPUT
from workers.data.dataset import Array
from workers.engines.feeding import Feed
from workers.engines.step_runner import AfterCall
from workers.training.backtest import Backtest
from workers.training.evaluation import Runner, predict

_MIN_WIDENING, _MAX_WIDENING = 0.5, 8.0
_SEARCH_STEPS = 12
_HALF_TRUST_VALUES = 10
"""With this many validation values beyond a quantile, narrowing goes half as far as they suggest.

Narrowing by chance does more harm than widening by chance.
"""


def has_quantiles(claim: Claim) -> bool:
    return bool(claim.spec.data.forecast and claim.spec.data.forecast.quantiles)


def calibrate(claim: Claim, runner: Runner, validation: Feed, after_call: AfterCall) -> Claim:
    """Return the claim with the widening that the runner's weights need in its preprocessing."""
    preprocessing, predictions = (
        claim.data.preprocessing,
        predict(runner, validation, after_call)[1],
    )
    output, (y_true, _, backtest) = preprocessing.first_output, predictions[OUTPUT]
    assert isinstance(output, Numbers)
    assert output.horizon
    assert backtest
    # Windows overlap, so each target is predicted several times, but is evidence only once.
    values = len(np.unique(np.add.outer(validation.dataset.rows, output.horizon.steps)))
    widening = fit_widening(output.horizon, backtest, y_true, values)
    horizon = output.horizon.model_copy(update={"widening": widening})
    outputs = {OUTPUT: output.model_copy(update={"horizon": horizon})}
    preprocessing = preprocessing.model_copy(update={"outputs": outputs})
    data = claim.data.model_copy(update={"preprocessing": preprocessing})
    return claim.model_copy(update={"data": data})


def fit_widening(
    horizon: Horizon, backtest: Backtest, y_true: Array, values: int
) -> list[list[float]]:
    """Return, for each quantile and target, the factor nearest to 1 that makes the quantile true.

    Of the targets, at most 10% may then lie below the 0.1 quantile, and at least 10% on or below
    it. The two differ where targets equal the quantile, as the zeros of a slow-selling item do.
    `values` is the number of distinct targets.
    """
    quantiles = np.array(horizon.quantiles)[:, None]
    tails, sides = np.minimum(quantiles, 1 - quantiles), np.sign(quantiles - 0.5)
    counts = np.maximum((~np.isnan(y_true)).sum(axis=(0, 1)), 1)

    def shares_beyond(log_factors: Array) -> tuple[Array, Array]:
        widened = horizon.model_copy(update={"widening": np.exp(log_factors).tolist()})
        predicted = widened.forecast_quantiles(backtest.levels, backtest.scale)
        excess = [(y_true - one) * side for one, side in zip(predicted, sides, strict=True)]
        beyond = np.array([(one > 0).sum(axis=(0, 1)) for one in excess])
        reaching = np.array([(one >= 0).sum(axis=(0, 1)) for one in excess])
        return beyond / counts, reaching / counts

    beyond, reaching = shares_beyond(np.zeros((len(quantiles), y_true.shape[-1])))
    widens, narrows = beyond > tails, reaching < tails
    low, high = narrows * np.log(_MIN_WIDENING), widens * np.log(_MAX_WIDENING)
    for _ in range(_SEARCH_STEPS):
        beyond, reaching = shares_beyond(middle := (low + high) / 2)
        is_too_narrow = np.where(widens, beyond > tails, reaching >= tails)
        low, high = np.where(is_too_narrow, middle, low), np.where(is_too_narrow, high, middle)
    trust = values * tails / (values * tails + _HALF_TRUST_VALUES)
    factors: list[list[float]] = np.exp(np.where(widens, high, low * trust)).tolist()
    return factors


def quantile_report(quantiles: list[float], predicted: Array, y_true: Array) -> dict[str, Any]:
    """Score `predicted`, which is `(quantiles, values)`, against targets without NaN."""
    errors, levels = y_true - predicted, np.array(quantiles)[:, None]
    pinball = np.maximum(levels * errors, (levels - 1) * errors).mean(axis=1)
    intervals = [
        {
            "lower": lower,
            "upper": upper,
            "coverage": float(np.mean((errors[low] >= 0) & (errors[high] <= 0))),
            "width": float(np.mean(predicted[high] - predicted[low])),
        }
        for low, high in zip(
            range(len(quantiles) // 2), reversed(range(len(quantiles))), strict=False
        )
        for lower, upper in [(quantiles[low], quantiles[high])]
    ]
    return {
        "pinball_loss": float(pinball.mean()),
        "coverage": intervals[0]["coverage"] if intervals else None,
        "intervals": intervals,
        "quantiles": [
            {"quantile": quantile, "pinball_loss": float(loss), "share_at_most": float(share)}
            for quantile, loss, share in zip(
                quantiles, pinball, (errors <= 0).mean(axis=1), strict=True
            )
        ],
    }
