"""How fast a small worker trains on data that it cannot hold, and whether it resumes exactly.

python -m benchmarks.streaming [arrays] [table]

The data is 4 GB of float32 in 40 files. The worker may use 1.5 GB of memory (RLIMIT_DATA) and 1 GB
of cache. Each model is compared with itself on a tenth of the files, which a worker without limits
keeps in memory.
"""

import contextlib
import io
import resource
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
import psutil

from benchmarks.figures import format_spread, ratios, row
from tests.support.cluster import Api, Cluster, find_training_process, temporary, until

FILES, ROWS_PER_FILE, WIDTH = 40, 100_000, 250
MEMORY_BYTES, CACHE_MIB = 1_500_000_000, 900
MODELS = {"256-128, the default": [256, 128], "1024-512": [1024, 512]}
ROUNDS = 2


def write_files(folder: Path, kind: str) -> None:
    folder.mkdir()
    for number in range(FILES):
        x = np.random.default_rng(number).standard_normal((ROWS_PER_FILE, WIDTH), np.float32)
        y = (x[:, 0] * x[:, 1] + x[:, 2] > 0).astype(np.int8)
        if kind == "arrays":
            np.savez(folder / f"part-{number:02}.npz", x=x, y=y)
        else:
            pl.DataFrame(x).with_columns(label=y).write_parquet(
                folder / f"part-{number:02}.parquet"
            )


def import_files(api: Api, pattern: Path) -> str:
    dataset = api.json("POST", "/v1/datasets", json={"from": str(pattern)})
    dataset = api.json("GET", f"/v1/datasets/{dataset['id']}?wait=3600")
    assert dataset["status"] == "ready", dataset
    return dataset["id"]


@contextlib.contextmanager
def running_worker(cluster: Cluster, *, limited: bool) -> Iterator[dict[str, float]]:
    """Run a worker. Yield the peaks of its cache, and of its memory with any mapped files."""
    cache = cluster.folder / ("small" if limited else "large")
    worker = cluster.worker(f"--cache-dir={cache}", *[f"--cache-mib={CACHE_MIB}"] * limited)
    if limited:
        worker.rlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    trainer, done = until(lambda: find_training_process(worker)), threading.Event()
    peaks = {"memory": 0.0, "cache": 0.0}

    def watch() -> None:
        while not done.wait(0.5):
            with contextlib.suppress(psutil.Error, FileNotFoundError):
                memory = worker.memory_info().rss + trainer.memory_info().rss
                stored = sum(file.stat().st_size for file in (cache / "files").iterdir())
                peaks.update(memory=max(peaks["memory"], memory), cache=max(peaks["cache"], stored))

    threading.Thread(target=watch).start()
    try:
        yield peaks
    finally:
        done.set()
        worker.terminate()
        worker.wait()


def rate(api: Api, job: dict[str, Any]) -> float:
    """Return the examples a second over all epochs, with waiting for shards and with validation."""
    seconds = sum(epoch["seconds"] for epoch in api.epochs(job["id"]))
    return job["result"]["rows"]["train"] * job["spec"]["epochs"] / seconds


def read_weights(api: Api, job_id: str) -> bytes:
    values: list[bytes] = []
    with h5py.File(io.BytesIO(api.artifact(job_id, "model.weights.h5"))) as file:
        file.visititems(
            lambda _, item: values.append(item[()].tobytes()) if hasattr(item, "dtype") else None
        )
    return b"".join(values)


def resumes_exactly(cluster: Cluster, undisturbed: dict[str, Any]) -> bool:
    """Repeat a job, and replace its worker in the middle of the epoch."""
    api = cluster.api
    with running_worker(cluster, limited=True):
        job = api.submit(undisturbed["spec"])
        until(lambda: (p := api.job(job)["progress"])["step"] > 0.4 * (p["steps"] or 1), 600)
    with running_worker(cluster, limited=True):
        api.finish(job)
    assert "Resuming at step" in api.log(job)
    return read_weights(api, job) == read_weights(api, undisturbed["id"])


def measure(kind: str) -> None:
    with temporary() as cluster:
        api, folder = cluster.api, cluster.folder / "files"
        write_files(folder, kind)
        cluster.serve(f"--import-roots={folder}")
        whole, tenth = (import_files(api, folder / name) for name in ("part-*", "part-0[0-3]*"))
        options = {"target": "label"} if kind == "table" else {}
        finished = []
        for title, units in MODELS.items():
            spec = {"model": {"preset": "mlp", "units": units}, "batch_size": 1024, "seed": 0}
            small = {**spec, "data": {"dataset": tenth, "validation_split": 0.03, **options}}
            in_memory, streamed = [], []
            for _ in range(ROUNDS):
                with running_worker(cluster, limited=False):
                    job = api.train({**small, "epochs": 10})
                assert "stays on the device" in api.log(job["id"])
                in_memory.append(rate(api, job))
                with running_worker(cluster, limited=True) as peaks:
                    job = api.train({**spec, "data": {"dataset": whole, **options}, "epochs": 1})
                streamed.append(rate(api, job))
                finished.append(job)
            row(
                f"{kind}, {title}",
                format_spread(streamed, ",.0f"),
                format_spread(ratios(streamed, in_memory)),
                *(f"{peak / 1e9:.2f} GB" for peak in peaks.values()),
            )
        print(f"{kind}: resumes bit for bit: {resumes_exactly(cluster, finished[0])}", flush=True)


if __name__ == "__main__":
    row("Data and MLP", "Examples a second", "Of those in memory", "Peak memory", "Peak cache")
    for name in sys.argv[1:] or ["arrays", "table"]:
        measure(name)
