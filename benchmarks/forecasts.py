"""How good the default forecasts are, beside the seasonal naive forecast.

    python -m benchmarks.forecasts [--backend jax] [--seed 0] [NAME ...]

Each job names only its columns, its horizon, its quantiles and its test rows. The public files are
found through FITD_TEST_DATA, and `sales` and `monthly` are generated.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.figures import row
from tests.support.cluster import DATA, Api, temporary
from tests.support.series import monthly_demand, store_sales

INTERVAL = [0.1, 0.9]
_ETT_TRAIN_ROWS, _ETT_HELD_OUT_ROWS = 8640, 2880


class Bench:
    def __init__(self, api: Api, seed: int) -> None:
        self._api, self._seed = api, seed
        self.job: dict[str, Any] = {}
        """The last job that was trained."""

    def upload(self, table: pl.DataFrame) -> str:
        with tempfile.TemporaryDirectory() as folder:
            table.write_csv(path := Path(folder) / "series.csv")
            return str(self._api.upload(path)["id"])

    def train(self, table: pl.DataFrame, **data: Any) -> dict[str, Any]:
        """Train on the table, and return the report."""
        spec = {"data": {"dataset": self.upload(table), **data}, "seed": self._seed}
        self.job = self._api.train(spec)
        return dict(json.loads(self._api.artifact(self.job["id"], "report.json")))

    def forecast(
        self, history: pl.DataFrame, future: pl.DataFrame, target: str, season: int, **forecast: Any
    ) -> list[str]:
        """Train on `history`, predict `future`, and score that here, as the M4 competition did.

        Both tables have their series in the same order, each sorted by time.
        """
        keys = forecast["series"]
        self.train(history, target=target, forecast={**forecast, "quantiles": INTERVAL})
        rows = pl.concat([history, future.drop(target)], how="diagonal")
        path = f"/v1/jobs/{self.job['id']}/predict"
        steps = self._api.json("POST", path, json={"dataset": self.upload(rows)})["predictions"]
        assert [step["series"] for step in steps] == future[keys].to_dicts()

        shape = (-1, forecast["horizon"])
        y = future[target].to_numpy().reshape(shape)
        predicted = np.reshape([step["values"][target] for step in steps], shape)
        lower, upper = (
            np.reshape([step["quantiles"][target][str(q)] for step in steps], shape)
            for q in INTERVAL
        )
        pasts = [one[target].to_numpy() for one in history.partition_by(keys)]
        naive = np.array([np.resize(past[-season:], y.shape[1]) for past in pasts])
        units = np.array([np.abs(past[season:] - past[:-season]).mean() for past in pasts])

        def errors(values: np.ndarray) -> str:
            error, size = np.abs(values - y), np.abs(values) + np.abs(y)
            smape = np.mean(200 * error / np.where(size == 0, 1, size))
            return f"MASE {np.mean(error / units[:, None]):.3f}, sMAPE {smape:.2f}"

        coverage = np.mean((lower <= y) & (y <= upper))
        return [
            f"{errors(predicted)}, the 80% interval covers {coverage:.1%}",
            f"seasonal naive {errors(naive)}",
        ]


def m4_hourly(bench: Bench) -> list[str]:
    history, future = (
        pl.read_csv(DATA / f"series/m4_hourly_{part}.csv.gz", schema_overrides={"y": pl.Float64})
        for part in ("train", "test")
    )
    return bench.forecast(history, future, "y", 24, time="ds", series=["unique_id"], horizon=48)


def etth1(bench: Bench) -> list[str]:
    """Score all 7 columns on every test window, z-scored by the training rows."""
    table = pl.read_csv(DATA / "series/ETTh1.csv.gz", infer_schema_length=None)
    table = table.head(_ETT_TRAIN_ROWS + 2 * _ETT_HELD_OUT_ROWS)
    values, trained = pl.exclude("date"), pl.exclude("date").head(_ETT_TRAIN_ROWS)
    table = table.with_columns((values - trained.mean()) / trained.std(ddof=0))
    split = _ETT_HELD_OUT_ROWS / len(table)
    test = bench.train(
        table,
        target=table.columns[1:],
        validation_split=split,
        test_split=split,
        forecast={"time": "date", "horizon": 96},
    )["test"]
    model, naive = (
        f"MSE {s['rmse'] ** 2:.3f}, MAE {s['mae']:.3f}" for s in (test, test["baseline"])
    )
    return [model, f"seasonal naive {naive}"]


def weather(bench: Bench) -> list[str]:
    table = pl.read_csv(DATA / "pollution.csv", infer_schema=False)
    forecast = {"time": ["year", "month", "day", "hour"], "horizon": 24}
    test = bench.train(table, target="TEMP", test_split=0.1, forecast=forecast)["test"]
    last = test["targets"]["TEMP"]["steps"][-1]
    return [f"MAE at 24 h {last['mae']:.3f}", f"seasonal naive {last['baseline_mae']:.3f}"]


def airline(bench: Bench) -> list[str]:
    table = pl.read_csv(DATA / "tables/airline-passengers.csv")
    forecast = {"time": "Month", "horizon": 12, "quantiles": INTERVAL}
    test = bench.train(table, target="Passengers", test_split=0.2, forecast=forecast)["test"]
    return [
        f"MAE {test['mae']:.1f}, the 80% interval covers {test['coverage']:.1%}",
        f"seasonal naive {test['baseline']['mae']:.1f}",
    ]


def _hold_out(
    table: pl.DataFrame, keys: list[str], steps: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    is_future = pl.int_range(pl.len()).over(keys) >= pl.len().over(keys) - steps
    return table.filter(~is_future), table.filter(is_future)


def sales(bench: Bench) -> list[str]:
    keys = ["store", "item"]
    history, future = _hold_out(store_sales(stores=6, items=30, days=730), keys, 28)
    forecast = {"time": "date", "series": keys, "known": ["promotion", "price"], "horizon": 28}
    return bench.forecast(history, future, "sales", 7, **forecast)


def monthly(bench: Bench) -> list[str]:
    history, future = _hold_out(monthly_demand(products=200), ["product"], 12)
    return bench.forecast(
        history, future, "demand", 12, time="month", series=["product"], horizon=12
    )


BENCHMARKS: dict[str, Callable[[Bench], list[str]]] = {
    "m4-hourly": m4_hourly,
    "etth1": etth1,
    "weather": weather,
    "airline": airline,
    "sales": sales,
    "monthly": monthly,
}


def main(names: list[str], backend: str, seed: int) -> None:
    with temporary() as cluster:
        cluster.up(f"--backend={backend}")
        bench = Bench(cluster.api, seed)
        for name in names:
            cells = BENCHMARKS[name](bench)
            row(name, *cells, f"{sum(bench.job['result']['timing'].values()):.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--backend", choices=["tensorflow", "jax"], default="tensorflow")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
