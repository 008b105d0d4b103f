"""Eight folds in one job beside eight jobs, and the README's small table with its default folds.

    python -m benchmarks.folds [--backend jax] [--rounds 3]

Run it with nothing else on the machine.
"""

import argparse
from typing import Any

import numpy as np

from benchmarks.figures import format_spread, ratios, row, time_call
from benchmarks.models import MODELS
from tests.support.cluster import Api, temporary
from tests.support.samples import upload, upload_arrays

FOLDS, ROWS, EPOCHS = 8, 8000, 20


def train_apart(api: Api, spec: dict[str, Any]) -> None:
    """Queue a job for each fold at once. Each trains and validates on as many rows as a member."""
    data = spec["data"] | {"validation_split": 1 / FOLDS}
    jobs = [api.submit(spec | {"data": data | {"split_seed": seed}}) for seed in range(FOLDS)]
    for job in jobs:
        assert api.job(job, 600)["status"] == "succeeded"


def compare(api: Api, title: str, model: dict[str, Any], rounds: int) -> None:
    """The first round compiles both programs, and is shown apart."""
    x, y = (array[:ROWS] for array in MODELS["table"].data())
    spec = {"data": {"dataset": upload_arrays(api, x=x, y=y)}, "model": model, "epochs": EPOCHS}
    spec |= {"batch_size": MODELS["table"].batch_size}
    together, apart = [], []
    for _ in range(rounds + 1):
        together.append(time_call(api.train, spec | {"folds": FOLDS}))
        apart.append(time_call(train_apart, api, spec))
    first, *later = ratios(apart, together)
    row(title, f"{first:.2f}", format_spread(later), f"{np.median(together[1:]):.1f} s")


def time_small_table(api: Api) -> float:
    lines = (f"{n % 10},5;{'yes' if n % 10 > 4 else 'no'}\n" for n in range(100))
    dataset = upload(api, f"Hours;Passed\n{''.join(lines)}".encode(), "exams.csv")
    return time_call(api.train, {"data": {"dataset": dataset, "target": "Passed"}})


def main(backend: str, rounds: int) -> None:
    with temporary() as cluster:
        cluster.up(f"--backend={backend}")
        api = cluster.api
        api.train(
            {"data": {"dataset": "digits"}, "epochs": 10}
        )  # As in the README, it comes first.
        first, *later = (time_small_table(api) for _ in range(rounds + 1))
        print(f"The README's table takes {first:.1f} s, and then {format_spread(later, '.1f')} s.")
        row("Model", "Times as fast, with compiling", "Without", "The job with folds")
        compare(api, MODELS["table"].title, {"layers": MODELS["table"].layers}, rounds)
        compare(api, "The preset `mlp`", {"preset": "mlp"}, rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["tensorflow", "jax"], default="tensorflow")
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
