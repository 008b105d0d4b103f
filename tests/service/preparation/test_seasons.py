"""The season of a series follows from its dates, or else from its values."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from fitd.preprocessing.columns import Source
from service.preparation.forecasting.clock import fit_clock
from service.preparation.forecasting.seasons import find_season

START = datetime(2024, 1, 1)
STEPS = np.arange(600)
NOISE = np.random.default_rng(0).normal(size=(5, len(STEPS)))


def every(interval, keep=True):
    times = pl.datetime_range(START, START + timedelta(days=9000), interval, eager=True).head(2000)
    return times.to_frame("t").filter(keep)


@pytest.mark.parametrize(
    ("table", "season"),
    [
        (every("1h"), 24),
        (every("1h", pl.col("t").dt.hour().is_between(9, 16)), 8),
        (every("1d"), 7),
        (every("1d", pl.col("t").dt.weekday() <= 5), 5),
        (every("1d", pl.col("t").dt.weekday() <= 6), 6),
        (every("1mo"), 12),
        (every("1q"), 4),
        (every("1y"), 1),
        (every("1w").head(40), 1),
    ],
)
def test_by_the_calendar(table, season):
    clock = fit_clock([Source(column="t")], table)
    assert find_season(clock, [np.zeros(len(table))]) == season


@pytest.mark.parametrize(
    ("series", "season"),
    [
        (np.sin(2 * np.pi * STEPS / 24) + STEPS / 50 + NOISE / 2, 24),
        (3.0 * (STEPS % 7 == 0) + NOISE, 7),
        (NOISE, 1),
        (NOISE.cumsum(axis=1), 1),
        (np.ones_like(NOISE), 1),
    ],
    ids=["a wave with a trend", "a weekly peak", "noise", "random walks", "constant"],
)
def test_by_the_values(series, season):
    assert find_season(None, list(np.where(NOISE[::-1] > 2, np.nan, series))) == season
