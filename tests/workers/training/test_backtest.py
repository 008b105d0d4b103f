"""A forecast's quantiles, their calibration, and its report beside the seasonal naive forecast."""

import numpy as np
import pytest

from fitd.preprocessing.columns import Source
from fitd.preprocessing.horizon import Horizon, WindowNormalization
from fitd.preprocessing.outputs import Numbers
from tests.support.numeric import assert_allclose
from workers.data.dataset import ArrayDataset, Field
from workers.training.backtest import Backtest, decode_forecast

pytestmark = pytest.mark.usefixtures("keras")  # The results' modules import it.

ROWS = 4000


def horizon_of(quantiles, *, non_negative=False, **fields):
    normalization = WindowNormalization(
        variation=[0.5],
        fallback_scale=[2],
        non_negative=[non_negative],
        static_start=3,
        ahead_start=3,
    )
    fields = {"steps": [1], "relative": True, "every_step": False} | fields
    return Horizon(normalization=normalization, quantiles=quantiles, **fields)


def calibrated(horizon, levels, y):
    """Return the quantiles of a model that always gives `levels`, once calibrated on `y`."""
    from workers.training.results.quantiles import fit_widening

    levels = np.tile(np.reshape(levels, (1, 1, -1, 1)), (len(y), 1, 1, 1))
    backtest = Backtest(None, None, levels, np.ones((len(y), 1, 1)))
    widening = fit_widening(horizon, backtest, y.reshape(-1, 1, 1), len(y))
    horizon = horizon.model_copy(update={"widening": widening})
    return [one[0, 0, 0] for one in horizon.forecast_quantiles(levels, backtest.scale)]


def test_quantiles_never_cross_and_stay_at_or_above_zero():
    widening = [[0.5], [3], [1], [3], [0.5]]
    horizon = horizon_of([0.05, 0.3, 0.5, 0.7, 0.95], non_negative=True, widening=widening)
    levels = np.random.default_rng(0).normal(1, 1, (ROWS, 1, 6, 1))
    quantiles = np.array(horizon.forecast_quantiles(levels, np.ones((ROWS, 1, 1))))
    assert (np.diff(quantiles, axis=0, prepend=0) >= 0).all()
    assert_allclose(quantiles[2], np.maximum(levels[:, :, 0], 0))


def test_each_side_of_an_interval_is_widened_or_narrowed_until_it_is_true():
    y = np.random.default_rng(0).normal(size=ROWS)
    y[::50] = np.nan
    found = calibrated(horizon_of([0.1, 0.9]), [0, -2, 0.4], y)
    assert_allclose(found, np.nanquantile(y, [0.1, 0.9]), atol=0.03)


def test_zeros_inside_an_interval_do_not_narrow_it():
    y = np.repeat([0.0, 1, 2, 3], [3000, 500, 400, 100])
    found = calibrated(horizon_of([0.1, 0.9], non_negative=True), [0.02, 0.019, 1], y)
    assert_allclose(found, [0, 2], atol=0.01)


def test_a_flat_window_has_a_scale():
    windows = np.array(
        [[[0, 1, 0]] * 4, [[8, 1, 0]] * 4, [[5, 0, 0]] * 3 + [[8, 1, 0]]], np.float32
    )
    assert_allclose(horizon_of([]).statistics(windows).scale.ravel(), [2, 1, 4])


def test_the_report_of_two_series_against_figures_worked_out_by_hand():
    from workers.training.evaluation import Predictions
    from workers.training.results.regression import regression_report

    values = np.array([np.nan, 1, 3, 2, 6, 4, 8, 5, np.nan, 10, 20, np.nan, 40], np.float32)
    x = np.column_stack([np.nan_to_num(values), ~np.isnan(values), 0 * np.isnan(values)])
    horizon = horizon_of([0.1, 0.9], steps=[1, 2, 3], season=2)
    output = Numbers(sources=[Source(column="y")], shape=[9], horizon=horizon)
    y = np.tile(values[:, None], 3)
    fields = {
        "x/input": Field("x", x.astype(np.float32), (2, 3), np.array([-1, 0])),
        "y/output": Field("y", y, (9,), np.array([1, 2, 3]), series_starts=np.array([1, 9])),
    }
    ends = np.array([4, 9])
    raw = np.tile(np.float32([0, -1, 1]), (2, 3))
    decoded = decode_forecast(
        output, fields["y/output"].take(ends), raw, ArrayDataset(fields, ends), ends
    )
    report = regression_report(Predictions(*decoded), output, None)

    # The forecasts are 6 ± 3 for 4, 8 and 5, and 10 ± 5 for 20 and 40. The naive ones are 2, 6, 2,
    # and 10 for want of a season. Only the first series shows a change over a season: 2 on average.
    assert (report["mae"], report["mase"]) == pytest.approx((45 / 5, 5 / 3 / 2))
    assert report["smape"] == pytest.approx(200 * np.mean([2 / 10, 2 / 14, 1 / 11, 1 / 3, 3 / 5]))
    baseline = report["baseline"]
    assert (baseline["method"], baseline["season"]) == ("seasonal naive", 2)
    assert (baseline["mae"], baseline["mase"]) == pytest.approx((47 / 5, 7 / 3 / 2))
    assert report["intervals"] == [
        pytest.approx({"lower": 0.1, "upper": 0.9, "coverage": 0.6, "width": 7.6})
    ]
    assert report["pinball_loss"] == pytest.approx((0.1 * 58 + 0.1 * 10 + 0.9 * 30) / 10)
    assert [step["mae"] for step in report["targets"]["y"]["steps"]] == [6, 2, 15.5]
