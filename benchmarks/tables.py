"""fitd's default for tables beside CatBoost's, in error and in time.

    python -m benchmarks.tables --peers PYTHON [--seed 0] [--split-seed 0] [NAME ...]

PYTHON is an interpreter with requirements/peers.txt installed. The files are found through
FITD_TEST_DATA. Run the benchmark with nothing else on the machine.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.figures import row
from tests.support.cluster import DATA, Api, temporary


class Table(NamedTuple):
    file: str
    task: str
    target: str | None = None
    """By default, the last column."""
    has_header: bool = True


TABLES = {
    "housing": Table("tables/housing.csv", "regression", "median_house_value"),
    "wine": Table("benchmark/wine.csv.gz", "regression", "quality"),
    "concrete": Table("benchmark/concrete.csv.gz", "regression"),
    "abalone": Table("benchmark/abalone.csv.gz", "regression", has_header=False),
    "telescope": Table("benchmark/telescope.csv.gz", "classification"),
    "satellite": Table("benchmark/satellite.csv.gz", "classification"),
    "phoneme": Table("benchmark/phoneme.csv.gz", "classification", has_header=False),
    "german": Table("benchmark/german.csv.gz", "classification", has_header=False),
}


class Run(NamedTuple):
    error: float
    """On the test rows: the root mean squared error for numbers, and the log loss for classes."""
    seconds: float


def write_parts(table: Table, folder: Path, seed: int) -> tuple[Path, Path, str]:
    """Write a random fifth of the rows as a test file, and the others as a training file."""
    rows = pl.read_csv(DATA / table.file, has_header=table.has_header, infer_schema=False)
    rows = rows.rename(str.strip)
    order, held_out = np.random.RandomState(seed).permutation(len(rows)), len(rows) // 5
    rows[order[held_out:]].write_csv(train := folder / "train.csv")
    rows[order[:held_out]].write_csv(test := folder / "test.csv")
    return train, test, table.target or rows.columns[-1]


def run_fitd(api: Api, train: Path, test: Path, target: str, task: str, seed: int) -> Run:
    """The time is from the POST to the result."""
    data = {"dataset": api.upload(train)["id"], "test_dataset": api.upload(test)["id"]}
    started = time.perf_counter()
    job = api.train({"data": data | {"target": target, "task": task}, "seed": seed})
    seconds, loss = time.perf_counter() - started, job["result"]["scores"]["test"]["loss"]
    return Run(loss**0.5 if task == "regression" else loss, seconds)


def run_catboost(python: str, train: Path, test: Path, target: str, task: str) -> Run:
    """The time is that of fitting and predicting, without imports and reading."""
    command = [python, "-m", "benchmarks.trees", str(train), str(test), target, task]
    return Run(*json.loads(subprocess.check_output(command)))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--peers", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split-seed", type=int, default=0)
    parser.add_argument("names", nargs="*", default=list(TABLES))
    options, pairs = parser.parse_args(), []
    row("Table", "fitd", "CatBoost", "Error, as a share", "fitd's seconds", "CatBoost's")
    with temporary() as cluster:
        cluster.up()
        cluster.api.train({"data": {"dataset": "digits"}, "epochs": 1})  # The worker has started.
        for name in options.names:
            table = TABLES[name]
            parts = write_parts(table, cluster.folder, options.split_seed)
            ours = run_fitd(cluster.api, *parts, table.task, options.seed)
            theirs = run_catboost(options.peers, *parts, table.task)
            pairs.append((ours, theirs))
            errors = f"{ours.error:.5g}", f"{theirs.error:.5g}", f"{ours.error / theirs.error:.3f}"
            row(name, *errors, f"{ours.seconds:.1f}", f"{theirs.seconds:.1f}")
    share = statistics.geometric_mean(ours.error / theirs.error for ours, theirs in pairs)
    totals = [sum(run.seconds for run in runs) for runs in zip(*pairs, strict=True)]
    row("All", "", "", f"{share:.3f}", *(f"{total:.1f}" for total in totals))
    print(f"fitd took {totals[0] / totals[1]:.2f} times as long.")


if __name__ == "__main__":
    main()
