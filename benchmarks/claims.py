"""Measures claims per second, with a long queue and with many idle workers.

    python -m benchmarks.claims [--workers 200] [--jobs 10000] [--processes 2] [DATABASE ...]

The workers train nothing. First they drain a queue, which checks that no job runs twice. Then they
hand a single job back and forth, so that all but one of them are always idle. Both databases sync
every commit to the disk. --processes is the number of service processes, on PostgreSQL only.
"""

import argparse
import asyncio
import collections
import contextlib
import json
import re
import secrets
import time
from typing import Any, Self

import sqlalchemy as sa
from pydantic import BaseModel

from benchmarks.figures import format_spread, ratios, row
from benchmarks.serving import DEVICE, SPEC
from fitd import protocol
from fitd.protocol.training import ClaimRequest, Ending, HandedBack, Report, Result, Succeeded
from service.db import tables
from service.db.database import Database, Transaction
from service.db.tables import new_id
from service.settings import Settings
from tests.support.cluster import free_port, temporary
from tests.support.servers import Postgres

RESULT = Result(epoch=1, stop_reason="epochs", timing={}, rows={}, scores={})
SUCCEEDED = Succeeded(result=RESULT, epochs=1)
ROUNDS, SETTLING_SECONDS, WATCHED_SECONDS = 5, 2, 10
"""Each idle worker renews its long poll once while it is watched."""


def copy_job(tx: Transaction, count: int) -> None:
    """Copy the one submitted job until there are `count`, which is faster than submitting them."""
    job = tx.first(sa.select(tables.jobs))._asdict()
    del job["number"]
    ids = [new_id("job") for _ in range(count - 1)]
    tx.run(tables.jobs.insert(), [{**job, "id": id, "turn": n} for n, id in enumerate(ids, 1)])
    for table in (tables.plans, tables.job_datasets, tables.events):
        for original in tx.all(sa.select(table)):
            tx.run(table.insert(), [{**original._asdict(), "job_id": id} for id in ids])
    if tx.connection.dialect.name == "postgresql":
        tx.run(sa.text("ANALYZE"))  # Autovacuum would do this while a real queue filled.


class SimulatedWorker:
    """It speaks HTTP on a raw socket, so that hundreds of them cost the machine little."""

    def __init__(self, number: int, streams: tuple[Any, Any]) -> None:
        self._id, (self._reader, self.writer) = f"wrk_{number}", streams

    @classmethod
    async def connect(cls, number: int, ports: list[int]) -> Self:
        return cls(number, await asyncio.open_connection("127.0.0.1", ports[number % len(ports)]))

    async def run_job(self, ending: Ending) -> str | None:
        """Claim a job, report that it has ended in this way, and return its id."""
        request = ClaimRequest(lease=secrets.token_hex(16), device=DEVICE)
        if not (claim := await self._post(f"/workers/{self._id}/claim", "", request)):
            return None
        job, report = json.loads(claim)["job"], Report(number=1, messages=[ending])
        await self._post(f"/jobs/{job}/reports", request.lease, report)
        return job

    async def _post(self, path: str, lease: str, message: BaseModel) -> bytes:
        body = message.model_dump_json()
        self.writer.write(
            f"POST /internal{path} HTTP/1.1\r\nHost: localhost\r\n"
            f"{protocol.VERSION_HEADER}: {protocol.VERSION}\r\n"
            f"{protocol.LEASE_HEADER}: {lease}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head)
        return await self._reader.readexactly(int(length[1])) if length else b""


async def drain(ports: list[int], workers: int, jobs: int) -> tuple[list[str], float]:
    """Return the ids of all claimed jobs, and the seconds taken."""
    claimed, tickets = [], iter(range(jobs))

    async def work(number: int) -> None:
        worker = await SimulatedWorker.connect(number, ports)
        for _ in tickets:
            claimed.extend(filter(None, [await worker.run_job(SUCCEEDED)]))
        worker.writer.close()

    started = time.perf_counter()
    await asyncio.gather(*map(work, range(workers)))
    return claimed, time.perf_counter() - started


async def circulate(ports: list[int], workers: int) -> float:
    """Return the claims per second while the workers hand the only queued job back and forth."""
    claims = 0

    async def work(number: int) -> None:
        nonlocal claims
        worker = await SimulatedWorker.connect(number, ports)
        with contextlib.closing(worker.writer):
            while not stopping.is_set():
                was_claimed = await worker.run_job(HandedBack())
                claims += bool(was_claimed)

    stopping = asyncio.Event()
    tasks = [asyncio.create_task(work(number)) for number in range(workers)]
    await asyncio.sleep(SETTLING_SECONDS)
    before, started = claims, time.perf_counter()
    await asyncio.sleep(WATCHED_SECONDS)
    rate = (claims - before) / (time.perf_counter() - started)
    stopping.set()  # Each worker leaves once it has had the job, so none leaves with its lease.
    await asyncio.gather(*tasks)
    return rate


def run(database: str, workers: int, jobs: int, processes: int) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        url = ""
        if database == "postgres":
            url = stack.enter_context(contextlib.closing(Postgres())).url
        cluster = stack.enter_context(temporary(FITD_DATABASE_URL=url))
        ports = [cluster.port, *(free_port() for _ in range(processes - 1 if url else 0))]
        for port in ports:
            cluster.serve(port=port)
        cluster.api.submit(SPEC)
        db = stack.enter_context(
            contextlib.closing(Database(Settings(cluster.data_dir, url).database))
        )
        with db.writing() as tx:
            copy_job(tx, jobs)

        claimed, seconds = asyncio.run(drain(ports, workers, jobs))
        with db.reading() as tx:
            # A job that ran once has three events: queued, running and succeeded.
            once = tx.count(
                tables.jobs, tables.jobs.c.status == "succeeded", tables.jobs.c.events == 3
            )
        cluster.api.submit(SPEC)
        rounds = [[asyncio.run(circulate(ports, n)) for n in (2, workers)] for _ in range(ROUNDS)]
    few, many = zip(*rounds, strict=True)
    return {
        "database": database,
        "processes": len(ports),
        "jobs": jobs,
        "ran exactly once": once,
        "claimed twice": sum(count > 1 for count in collections.Counter(claimed).values()),
        "seconds": round(seconds, 1),
        "claims a second": round(len(claimed) / seconds),
        "with one job and 2 workers": format_spread(few, ".0f"),
        f"and {workers}": format_spread(many, ".0f"),
        "ratio": format_spread(ratios(many, few)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("databases", nargs="*", metavar="sqlite|postgres")
    for name, default in {"workers": 200, "jobs": 10_000, "processes": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = vars(parser.parse_args())
    databases = sizes.pop("databases") or ["sqlite", "postgres"]
    if unknown := set(databases) - {"sqlite", "postgres"}:
        parser.error(f"Choose sqlite or postgres, not {unknown.pop()}.")
    results = [run(database, **sizes) for database in databases]
    for cells in (results[0], *(result.values() for result in results)):
        row(*cells)
    raise SystemExit(any(r["claimed twice"] or r["ran exactly once"] < r["jobs"] for r in results))
