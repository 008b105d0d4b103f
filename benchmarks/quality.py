"""How good the models are, on public data: the defaults, and the reference jobs.

    python -m benchmarks.quality [NAME ...]

The files are found through FITD_TEST_DATA, and the reference jobs in `jobs/` beside that folder.
"""

import json
import statistics
import sys
from typing import Any

from benchmarks.cluster import DATA, FASHION, Api, temporary

SPLIT_SEEDS = range(5)

# All that a file cannot say for itself. No job here names a model.
TABLES: dict[str, dict[str, Any]] = {
    "tables/titanic.csv": {"target": "Survived"},
    "tables/titanic.parquet": {"target": "Survived"},
    "tables/iris.csv": {"target": "column_5"},
    "tables/penguins.csv": {"target": "species"},
    "tables/spam.csv": {"target": "v1"},
    "tables/winequality-red.csv": {"target": "quality", "task": "regression"},
    "tables/auto-mpg.data": {"target": "column_1"},
    "tables/housing.csv": {"target": "median_house_value"},
    "tables/AirQualityUCI.csv": {"target": "C6H6(GT)", "missing_values": [-200]},
    "tables/airline-passengers.csv": {"target": "Passengers", "forecast": {"time": "Month"}},
    "sign-language-digits.zip": {},
}


def defaults(api: Api, name: str) -> None:
    """Scores on a fifth of the rows that neither training nor early stopping has seen."""
    dataset = api.upload(DATA / name)["id"]
    found = []
    for seed in SPLIT_SEEDS:
        data = {"dataset": dataset, "test_split": 0.2, "split_seed": seed, **TABLES[name]}
        found.append(report(api, api.train({"data": data, "seed": seed}))["test"])
    key = "accuracy" if "accuracy" in found[0] else "mae"
    scores = [each[key] for each in found]
    baseline = statistics.mean(each["baseline"][key] for each in found)
    print(
        f"{name}: test {key} {statistics.mean(scores):.4g} "
        f"({min(scores):.4g} to {max(scores):.4g}), baseline {baseline:.4g}"
    )


def reference(api: Api, name: str) -> None:
    spec = {"seed": 0, **reference_spec(api, name)}
    job = api.train(spec)
    test = report(api, job)["test"]
    if "accuracy" in test:
        outcome = f"test accuracy {test['accuracy']:.4f}"
    else:
        temperature = test["targets"]["TEMP"]["steps"][-1]
        outcome = "TEMP MAE at {step} h {mae:.3f}, baseline {baseline_mae:.3f}".format(
            **temperature
        )
    seconds = sum(job["result"]["timing"].values())
    print(f"{name}: {outcome}; {job['progress']['epoch']} epochs, {seconds:.0f} s")


def reference_spec(api: Api, name: str) -> dict[str, Any]:
    def job(stem: str) -> dict[str, Any]:
        return json.loads((DATA.parent / "jobs" / f"{stem}.json").read_text())

    def on(spec: dict[str, Any], dataset: dict[str, Any]) -> dict[str, Any]:
        return {**spec, "data": {**spec.get("data", {}), "dataset": dataset["id"]}}

    if name.startswith("mnist"):
        return on(job(name), api.upload(DATA / "mnist.npz"))
    if name.startswith("fashion"):
        preset = {"model": {"preset": "cnn"}}
        spec = {**job(name), "epochs": 2} if name == "fashion-cnn" else preset
        return on(spec, api.upload(*FASHION.glob("*.gz")))
    if name == "imdb-lstm":
        for part in ("train", "test"):
            api.upload(DATA / f"imdb_{part}.csv.gz", name=f"imdb-{part}")
        return job(name)
    weather = job("weather-gru")
    if name == "weather-default":
        forecast = {"time": weather["data"]["forecast"]["time"], "horizon": 24}
        weather = {"data": {"target": "TEMP", "test_split": 0.1, "forecast": forecast}}
    return on(weather, api.upload(DATA / "pollution.csv"))


REFERENCES = [
    "mnist-small", "mnist-mlp", "weather-default", "imdb-lstm", "weather-gru", "fashion-preset",
    "fashion-cnn",
]  # fmt: skip


def report(api: Api, job: dict[str, Any]) -> dict[str, Any]:
    return json.loads(api.artifact(job["id"], "report.json"))


def main(wanted: list[str]) -> None:
    with temporary() as cluster:
        cluster.up()
        for name in [*TABLES, *REFERENCES]:
            if not wanted or any(part in name for part in wanted):
                (defaults if name in TABLES else reference)(cluster.api, name)
                sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
