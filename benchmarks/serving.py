"""Benchmarks of the service alone, with a worker that trains nothing. `speed` runs them."""

import asyncio
import contextlib
import os
import re
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import format_spread, ratios, row, time_call
from fitd.protocol.training import Device, Epoch, Failed, Failure, Report
from tests.support.cluster import Cluster, free_port, temporary, until
from workers.supervisor.api_client import ApiClient
from workers.supervisor.outbox import Outbox

SPEC = {"data": {"dataset": "digits"}, "epochs": 1}
DEVICE = Device(accelerator="cpu", kind="stand-in", replicas=1, backend="none", bfloat16=False)
ENDING = Report(number=1, messages=[Failed(failure=Failure(code="none", message="", hint=""))])


async def requests_per_second(
    port: int, path: str, connections: int = 16, duration: float = 2
) -> float:
    """Measure a GET route, on bare sockets so that the client is not the bottleneck."""

    async def send_requests() -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        count = 0
        while time.perf_counter() < deadline:
            writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            count += 1
        writer.close()
        return count

    deadline = time.perf_counter() + duration
    return sum(await asyncio.gather(*(send_requests() for _ in range(connections)))) / duration


@contextlib.contextmanager
def serve_baseline(cluster: Cluster) -> Iterator[int]:
    """Serve `baseline_app` on the cluster's database, and yield its port."""
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "benchmarks.baseline_app:app", f"--port={port}"]
    environment = {**os.environ, "DATABASE": str(cluster.data_dir / "fitd.db")}
    with subprocess.Popen([*command, "--log-level=warning"], env=environment) as server:

        def is_ready() -> bool:
            with contextlib.suppress(OSError):
                return bool(asyncio.run(requests_per_second(port, "/openapi.json", 1, 0.01)))
            return False

        try:
            until(is_ready)
            yield port
        finally:
            server.terminate()


def measure_polls(cluster: Cluster, rounds: int) -> None:
    """Compare the rate of polls for a job with the baseline's."""
    api = cluster.api
    running, queued = api.submit(SPEC), api.submit(SPEC)
    ApiClient(cluster.url, None).claim_job(DEVICE)
    with serve_baseline(cluster) as baseline_port:
        targets = [(baseline_port, running), (cluster.port, running), (cluster.port, queued)]
        by_round = [
            [asyncio.run(requests_per_second(port, f"/v1/jobs/{job}")) for port, job in targets]
            for _ in range(rounds)
        ]
    baseline, *by_state = zip(*by_round, strict=True)
    for state, rates in zip(("running", "queued"), by_state, strict=True):
        medians = (f"{statistics.median(side):,.0f}" for side in (rates, baseline))
        row(f"Polls a second of a {state} job", *medians, format_spread(ratios(rates, baseline)))
    for job in (running, queued):
        api.act(job, "cancel")


def fill_database(cluster: Cluster, jobs: int) -> None:
    """Store `jobs` ended jobs, by copying one with its plan and its events."""
    cluster.api.act(template := cluster.api.submit(SPEC), "cancel")
    with contextlib.closing(sqlite3.connect(cluster.data_dir / "fitd.db")) as db, db:
        for table, key in {
            "jobs": "id",
            "plans": "job_id",
            "events": "job_id",
            "job_datasets": "job_id",
        }.items():
            names = [column[1] for column in db.execute(f"PRAGMA table_info({table})")]
            overrides = {key: "'job_' || hex(i * 2654435761 % 4294967296)"}
            if table == "jobs":
                overrides["number"] = "NULL"
            db.execute(
                f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
                f"INSERT INTO {table} SELECT {', '.join(overrides.get(n, n) for n in names)} "
                f"FROM {table}, n WHERE {key} = ?",
                [jobs - 1, template],
            )


def time_operations(cluster: Cluster, client: ApiClient) -> dict[str, float]:
    """Return the median seconds of each common operation."""
    api, times = cluster.api, {"Submit": [], "Claim": [], "Poll": [], "A list page": []}
    for _ in range(30):
        times["Submit"].append(time_call(api.submit, SPEC))
        started = time.perf_counter()
        claim, lease = client.claim_job(DEVICE)
        times["Claim"].append(time.perf_counter() - started)
        times["Poll"].append(time_call(api.job, claim.job))
        times["A list page"].append(time_call(api.get, "/v1/jobs"))
        lease.report(ENDING)
        api.delete(f"/v1/jobs/{claim.job}")
    return {operation: statistics.median(samples) for operation, samples in times.items()}


def measure_growth(small: Cluster, rounds: int) -> None:
    """Compare the common operations with 100,000 jobs stored and with 100."""
    with temporary() as large:
        large.serve()
        clients = {cluster: ApiClient(cluster.url, None) for cluster in (large, small)}
        fill_database(large, 100_000)
        fill_database(small, 100)
        by_round = [[time_operations(*pair) for pair in clients.items()] for _ in range(rounds)]
    for operation in by_round[0][0]:
        sides = [[times[side][operation] for times in by_round] for side in (0, 1)]
        medians = (f"{statistics.median(side) * 1000:.1f} ms" for side in sides)
        title = f"{operation}, with 100,000 jobs stored and with 100"
        row(title, *medians, format_spread(ratios(*sides)))


def measure_event_delay(cluster: Cluster) -> None:
    """Time an epoch's message from the supervisor's outbox to a client's event stream."""
    job = cluster.api.submit(SPEC)
    _, lease = ApiClient(cluster.url, None).claim_job(DEVICE)
    outbox, delays = Outbox(lease, on_lost=lambda: None), []
    with cluster.api.stream("GET", f"/v1/jobs/{job}/events") as events:
        arrivals = (line for line in events.iter_lines() if line == "event: epoch")
        for number in range(1, 31):
            time.sleep(0.1)
            pace = {"learning_rate": 1, "seconds": 1, "examples_per_second": 1}
            started = time.perf_counter()
            outbox.post(Epoch(epoch=number, metrics={"loss": 1}, **pace))
            next(arrivals)
            delays.append(1000 * (time.perf_counter() - started))
    print(f"From an epoch's end to its event: {format_spread(delays, '.1f')} ms")


def measure_submits(cluster: Cluster, rounds: int) -> None:
    with ThreadPoolExecutor(4) as clients:
        rates = [
            200 / time_call(lambda: list(clients.map(cluster.api.submit, [SPEC] * 200)))
            for _ in range(rounds)
        ]
    print(f"Durable submits a second, from 4 clients: {format_spread(rates, '.0f')}")


def main(rounds: int) -> None:
    with temporary() as cluster:
        cluster.serve("--lease-seconds=600")
        measure_polls(cluster, rounds)
        measure_growth(cluster, rounds)
        measure_event_delay(cluster)
        measure_submits(cluster, rounds)
