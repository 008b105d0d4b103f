"""Whether one oversized request blocks the service, or fills its memory.

python -m benchmarks.oversized [specs] [files] [columns] [predictions]
"""

import contextlib
import http.client
import io
import json
import multiprocessing
import resource
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import httpx
import numpy as np
import openpyxl
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.figures import format_spread, ratios, row, time_call
from tests.support.cluster import Api, Cluster, temporary

CAP_BYTES = 2 * 10**9
"""The limit on each process's writable memory (RLIMIT_DATA)."""
PROBE_SECONDS = 0.005
MIN_SECONDS = 3
"""A quick request is repeated for this long, so that enough health checks overlap with it."""
JSON = {"Content-Type": "application/json"}

Send = Callable[[], int]
"""Sends a request, reads the whole answer, and returns its status, or 0 if there was none."""


def probe_health(port: int, pipe: Connection) -> None:
    """Time health checks between a start and a stop message, and reply with the 99th percentile.

    This runs in its own process, so that sending the oversized request cannot slow it.
    """
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def check() -> None:
        connection.request("GET", "/healthz")
        response = connection.getresponse()
        assert (response.status, bool(response.read())) == (200, True)

    while True:
        pipe.recv()
        connection.close()
        check()
        pipe.send("started")
        latencies: list[float] = []
        while not pipe.poll(PROBE_SECONDS):
            # A stall also counts for each check that was due meanwhile.
            latencies.extend(np.arange(time_call(check), 0, -PROBE_SECONDS))
        pipe.recv()
        pipe.send(float(np.percentile(latencies, 99)))


def cap_memory(process: psutil.Process) -> psutil.Process:
    """Limit the memory of a process and its children. Later children inherit the limit."""
    for member in [process, *process.children(recursive=True)]:
        member.rlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    return process


def resident_bytes(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


class Harness:
    """A service with capped memory, whose health checks and memory are watched during a request."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.api = cluster, cluster.api
        self.service = cap_memory(cluster.serve())
        self.worker: psutil.Process | None = None
        self._probe, child_end = multiprocessing.Pipe()
        context = multiprocessing.get_context("spawn")
        arguments = cluster.port, child_end
        self._prober = context.Process(target=probe_health, args=arguments, daemon=True)
        self._prober.start()

    def close(self) -> None:
        self._prober.kill()

    def measure(self, name: str, send: Send) -> None:
        """Print a row for one request. The idle latency to compare with is measured just before."""
        with self._time_health_checks() as idle:
            time.sleep(MIN_SECONDS / 2)
        statuses, times = set(), []
        with self._time_health_checks() as busy, self._sample_memory() as sizes:
            while sum(times) < MIN_SECONDS:
                times.append(time_call(lambda: statuses.add(send())))
        row(
            name,
            ", ".join(map(str, sorted(statuses))),
            f"{max(times):.2f}",
            f"{max(sizes) / 1e6:,.0f}",
            f"{busy[0] / idle[0]:.1f} ({busy[0] * 1000:.1f} to {idle[0] * 1000:.1f} ms)",
        )

    @contextlib.contextmanager
    def _time_health_checks(self) -> Iterator[list[float]]:
        """Yield a list that holds the 99th percentile of the health checks after the block."""
        self._probe.send("start")
        self._probe.recv()
        yield (percentile := [])
        self._probe.send("stop")
        percentile.append(self._probe.recv())

    @contextlib.contextmanager
    def _sample_memory(self) -> Iterator[list[int]]:
        sizes, done = [], threading.Event()

        def watch() -> None:
            while not done.wait(0.05):
                processes = [self.service, *self.service.children(recursive=True)]
                sizes.append(resident_bytes(processes + self._inference_processes()))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield sizes
        finally:
            done.set()
            watcher.join()

    def _inference_processes(self) -> list[psutil.Process]:
        processes = []
        for child in self.worker.children(recursive=True) if self.worker else []:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes += [child] * ("workers.inference" in child.cmdline())
        return processes


def post(api: Api, path: str, **request: Any) -> int:
    try:
        with api.stream("POST", path, **request) as response:
            for _ in response.iter_raw():
                pass
    except httpx.TransportError:
        return 0
    return response.status_code


def validate_request(api: Api, spec: dict[str, Any]) -> Send:
    body = json.dumps(spec, separators=(",", ":")).encode()
    return lambda: post(api, "/v1/jobs/validate", content=body, headers=JSON)


def upload_request(api: Api, name: str, content: bytes) -> Send:
    return lambda: post(api, "/v1/datasets", files={"file": (name, content)})


def upload(api: Api, table: pl.DataFrame) -> str:
    return api.json("POST", "/v1/datasets", files={"file": ("table.csv", table.write_csv())})["id"]


def measure_specs(harness: Harness) -> None:
    digits = {"dataset": "digits"}
    harness.api.json("POST", "/v1/jobs/validate", json={"data": digits})
    for count in (10_000, 60_000):
        spec = {"data": digits, "model": {"layers": [f"layer{n}" for n in range(count)]}}
        harness.measure(f"Validate {count:,} unknown layers", validate_request(harness.api, spec))
    spec = {"data": {**digits, "augment": ["random_flip"] * 70_000}}
    harness.measure("Validate an `augment` of 70,000", validate_request(harness.api, spec))


def measure_files(harness: Harness) -> None:
    upload(harness.api, wide_table(2))
    book = openpyxl.Workbook()
    for cells in (["a", "b"], [1, 2], [3, 4]):
        book.active.append(cells)
    book.active["CV1000000"] = "stray"
    book.save(workbook := io.BytesIO())
    name = f"Upload a workbook of {workbook.tell():,} bytes with a cell at CV1000000"
    harness.measure(name, upload_request(harness.api, "stray.xlsx", workbook.getvalue()))

    text = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), ["x" * 10**6])
    pq.write_table(
        pa.table({"text": text}), parquet := io.BytesIO(), compression="zstd", store_schema=False
    )
    name = f"Upload a Parquet file of {parquet.tell():,} bytes: 2,000 times one 1 MB string"
    harness.measure(name, upload_request(harness.api, "repeated.parquet", parquet.getvalue()))


def wide_table(width: int, seed: int = 0, rows: int = 500) -> pl.DataFrame:
    """Return a table in which every tenth column holds categories."""
    x = np.random.default_rng(seed).normal(size=(rows, width)).round(3)
    features = {
        f"c{n}": np.where(column > 0, "up", "down") if n % 10 == 9 else column
        for n, column in enumerate(x.T)
    }
    return pl.DataFrame({**features, "label": np.where(x[:, 0] + x[:, 1] > 0, "yes", "no")})


def measure_columns(harness: Harness, rounds: int = 3) -> None:
    """Compare 2,000 columns with 200. `validate` caches nothing, so each call does all the work."""
    api, latest = harness.api, {}

    def time_round(width: int, seed: int) -> tuple[float, float]:
        content, dataset = wide_table(width, seed).write_csv(), {}
        file = {"file": ("wide.csv", content)}
        uploaded = time_call(lambda: dataset.update(api.json("POST", "/v1/datasets", files=file)))
        spec = latest[width] = {"data": {"dataset": dataset["id"], "target": "label"}}
        return uploaded, time_call(lambda: api.json("POST", "/v1/jobs/validate", json=spec))

    time_round(10, 0)
    times = np.array([[time_round(width, seed) for width in (2000, 200)] for seed in range(rounds)])
    harness.measure("Validate on 2,000 columns", validate_request(api, latest[2000]))
    for step, (wide, narrow) in zip(("Upload", "Validate"), times.T, strict=True):
        medians = f"{statistics.median(wide):.2f} s to {statistics.median(narrow):.2f} s"
        ratio = f"{format_spread(ratios(wide, narrow), '.1f')} times"
        row(f"{step}, 2,000 columns to 200", "", f"{ratio}: {medians}", "", "")


def measure_predictions(harness: Harness, classes: int = 2000, rows: int = 30_000) -> None:
    api, random = harness.api, np.random.default_rng(0)

    def features(count: int) -> pl.DataFrame:
        return pl.DataFrame(random.normal(size=(count, 4)).round(3), schema=list("abcd"))

    worker = harness.cluster.worker()
    labels = [f"class{n % classes}" for n in range(5 * classes)]
    table = features(len(labels)).with_columns(label=pl.Series(labels))
    data = {"dataset": upload(api, table), "target": "label", "task": "classification"}
    job = api.train({"data": data, "model": {"preset": "mlp", "units": [16]}, "epochs": 1})["id"]
    harness.worker = cap_memory(worker)
    # This starts the inference process. A small request would start only the online one.
    api.act(job, "predict", json={"rows": features(rows).to_dicts()}, params={"top_k": 1})

    def predict_request(count: int, **query: int) -> Send:
        body = json.dumps({"rows": features(count).to_dicts()}).encode()
        path = f"/v1/jobs/{job}/predict"
        return lambda: post(api, path, content=body, headers=JSON, params=query)

    name = f"Predict {rows:,} rows of {classes:,} classes"
    harness.measure(name, predict_request(rows))
    harness.measure(f"{name}, with `top_k=5`", predict_request(rows, top_k=5))
    max_rows = api.json("GET", "/v1/catalog")["limits"]["answer_values"] // classes
    name = f"Predict {max_rows:,} such rows, the most that is allowed"
    harness.measure(name, predict_request(max_rows))


def main(names: list[str]) -> None:
    with temporary() as cluster, contextlib.closing(Harness(cluster)) as harness:
        row("Request", "Status", "Seconds", "Peak MB", "Health checks' 99th percentile, to idle")
        row(*["---"] * 5)
        for measure in (measure_specs, measure_files, measure_columns, measure_predictions):
            if measure.__name__.removeprefix("measure_") in names or not names:
                measure(harness)


if __name__ == "__main__":
    main(sys.argv[1:])
