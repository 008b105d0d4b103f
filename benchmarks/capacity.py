"""Whether fitd stays small and responsive under large data, many streams and many models.

python -m benchmarks.capacity [table] [array] [streams] [models]
"""

import asyncio
import contextlib
import resource
import statistics
import sys
import threading
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import polars as pl
import psutil

from benchmarks.figures import format_spread, ratios, time_call
from benchmarks.models import dense
from tests.support.cluster import Cluster, find_training_process, temporary, until

MIB = 2**20


@contextlib.contextmanager
def monitor_service(cluster: Cluster, service: psutil.Process, path: str) -> Iterator[None]:
    """Poll `path` during the block, and then print the API's latency and peak memory."""
    latencies, sizes, done = [], [], threading.Event()

    def watch() -> None:
        with httpx.Client(base_url=cluster.url, timeout=60, trust_env=False) as http:
            while not done.wait(0.1):
                latencies.append(time_call(lambda: http.get(path).raise_for_status()))
                sizes.append(service.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    print(
        f"  the API process peaked at {max(sizes) / 1e6:.0f} MB; {len(latencies)} polls took "
        f"{statistics.median(latencies) * 1000:.0f} ms at the median, "
        f"{max(latencies) * 1000:.0f} at most"
    )


def write_table(path: Path, blocks: int) -> None:
    """Write a CSV file in blocks of 100,000 rows, of about 100 bytes each."""
    random = np.random.default_rng(0)
    with path.open("wb") as out:
        for block in range(blocks):
            x = random.normal(size=(100_000, 10)).round(6)
            frame = pl.DataFrame(x).with_columns(
                region=random.choice(["north", "south", "east", "west"], len(x)),
                label=np.where(x[:, 0] * x[:, 1] + x[:, 2] > 0, "yes", "no"),
            )
            frame.write_csv(out, include_header=not block)


def measure_table() -> None:
    """Time the upload, the submit and the job, on a CSV file and on one ten times as long."""
    with temporary() as cluster:
        api, service, totals, specs = cluster.api, cluster.up(), [], []
        for blocks in (10, 100):
            write_table(path := cluster.folder / "big.csv", blocks)
            print(f"A CSV of {path.stat().st_size / 1e6:,.0f} MB:")
            with monitor_service(cluster, service, "/v1/jobs"):
                timestamps = [time.perf_counter()]
                data = {"dataset": api.upload(path)["id"], "target": "label"}
                timestamps.append(time.perf_counter())
                model = {"preset": "mlp", "units": [64]}
                job = api.submit({"data": data, "epochs": 1, "batch_size": 1024, "model": model})
                timestamps.append(time.perf_counter())
                accuracy = api.finish(job)["result"]["scores"]["validation"]["accuracy"]
                timestamps.append(time.perf_counter())
            print(
                "  upload {:.1f} s, submit {:.1f} s, job {:.1f} s".format(*np.diff(timestamps)),
                f"accuracy {accuracy:.3f}",
            )
            totals.append(timestamps[-1] - timestamps[0])
            specs.append({"data": data, "accelerator": "tpu"})  # No worker will take these.
        print(f"Ten times the rows took {totals[1] / totals[0]:.1f} times as long")

        def submit(spec: dict[str, Any], seed: int) -> float:
            """Each `split_seed` is prepared anew."""
            return time_call(api.submit, {**spec, "data": {**spec["data"], "split_seed": seed}})

        short, long = zip(*([submit(s, seed) for s in specs] for seed in range(1, 6)), strict=True)
        print(
            f"Submitting took {format_spread(long)} s, {format_spread(ratios(long, short))} times"
        )


def measure_array(cap: int = 1536 * MIB, rows: int = 600_000, width: int = 1000) -> None:
    """Train on arrays larger than `cap`, the worker's limit on writable memory (RLIMIT_DATA)."""
    with temporary() as cluster:
        block = np.random.default_rng(0).standard_normal((10_000, width), np.float32)
        with zipfile.ZipFile(path := cluster.folder / "big.npz", "w") as archive:
            with archive.open("x.npy", "w", force_zip64=True) as out:
                header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
                np.lib.format.write_array_header_1_0(out, header)
                for _ in range(rows // len(block)):
                    out.write(block.data)
            with archive.open("y.npy", "w") as out:
                np.save(out, np.resize(block[:, 0] > 0, rows))
        cluster.serve()
        worker = cluster.worker()
        worker.rlimit(resource.RLIMIT_DATA, (cap, cap))
        trainer = until(lambda: find_training_process(worker))
        assert trainer.rlimit(resource.RLIMIT_DATA) == (cap, cap)
        data = {"dataset": cluster.api.upload(path)["id"], "scale": "none"}
        job = cluster.api.train({"data": data, "model": {"layers": dense(16, 2)}, "epochs": 1})
        accuracy = job["result"]["scores"]["validation"]["accuracy"]
        size = path.stat().st_size / MIB
        print(
            f"{size:,.0f} MiB of arrays under a cap of {cap // MIB:,} MiB: accuracy {accuracy:.3f}"
        )


def measure_streams(count: int = 500, duration: float = 20) -> None:
    """Follow one job with `count` event streams, and check that each gets every epoch."""

    async def follow(job: str, port: int) -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"GET /v1/jobs/{job}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        text = b""
        while b'"done": true' not in text[-300:]:
            text += await reader.read(2**16)
        writer.close()
        return text.count(b"event: epoch")

    async def follow_all(job: str, port: int) -> list[int]:
        return await asyncio.gather(*(follow(job, port) for _ in range(count)))

    with temporary() as cluster:
        api, service = cluster.api, cluster.up("--lease-seconds=3")
        spec = {"data": {"dataset": "digits"}, "epochs": 10_000, "max_seconds": duration}
        job = api.submit(spec)
        print(f"{count} streams on one job, with a lease of 3 s:")
        with monitor_service(cluster, service, f"/v1/jobs/{job}"):
            received = asyncio.run(follow_all(job, cluster.port))
        epochs, attempt = len(api.epochs(job)), api.finish(job)["attempt"]
        print(f"  {received.count(epochs)} streams got all {epochs} epochs, on attempt {attempt}")


def measure_models(count: int = 300) -> None:
    """Track the worker's memory over `count` different models, each of which is compiled anew."""
    with temporary() as cluster:
        api, service = cluster.api, cluster.up("--memory-growth-mib=400")
        sizes, times, processes = [], [], set()
        for units in range(1, count + 1):
            layers = [{"type": "Flatten"}, *dense(units, 10)]
            spec = {"data": {"dataset": "digits"}, "model": {"layers": layers}, "epochs": 1}
            started = time.perf_counter()
            api.finish(api.submit(spec), wait=300)
            times.append(time.perf_counter() - started)
            with contextlib.suppress(psutil.NoSuchProcess):
                trainer = until(lambda: find_training_process(service))
                sizes.append(trainer.memory_info().rss // MIB)
                processes.add(trainer.pid)
                print(f"  {units}: {times[-1]:.1f} s, {sizes[-1]} MiB", flush=True)
        early, late = (statistics.median(part) for part in (times[:30], times[-30:]))
        print(
            f"{count} models, allowed to grow by 400 MiB: {sizes[0]} MiB after the first and "
            f"{max(sizes)} at most, in {len(processes)} training processes. The last 30 took "
            f"{late / early:.2f} times as long as the first 30, and all took {sum(times):.0f} s"
        )


if __name__ == "__main__":
    for measure in (measure_table, measure_array, measure_streams, measure_models):
        if measure.__name__.removeprefix("measure_") in sys.argv[1:] or not sys.argv[1:]:
            measure()
