"""The fault drill: jobs on two workers while things break, and an audit of every promise."""

import collections
import contextlib
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future
from datetime import datetime
from typing import Any

from benchmarks.cluster import Cluster, temporary
from benchmarks.drill.audit import broken_promises, outcome, stateful_job
from benchmarks.drill.disks import SimulatedDisk, Tmpfs
from benchmarks.drill.faults import LOCAL, SHARED, BrokenPromiseError, Fault, Faults, small_dataset
from benchmarks.drill.rig import Rig, Worker
from benchmarks.servers import Postgres, new_bucket
from workers.threads import in_background

__all__ = ["outcome", "run", "stateful_job"]

_VARIANTS, _MAX_MISSES, _STUCK_SECONDS = 4, 20, 300
_COUNTED_IN_LOGS = {
    "attempts lost": " was lost. ",
    "leases expired": "was silent for",
    "resumes from a checkpoint": "Resuming at step",
}


class Drill:
    """A thread for each worker makes the faults. This one keeps the queue fed, and audits."""

    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig, self._api, self._seed = rig, rig.api, seed
        self._unaudited: dict[str, int] = {}
        """The variant of each job."""
        self._counts = collections.Counter(dict.fromkeys(["jobs", *_COUNTED_IN_LOGS], 0))
        self._met: list[str] = []
        self._missed: list[str] = []
        self._broken: dict[str, list[str]] = collections.defaultdict(list)
        self._started = self._last_audit = time.monotonic()

    def run(self, jobs: int, faults: Sequence[Fault]) -> dict[str, Any]:
        undisturbed = [self._api.submit(stateful_job(seed)) for seed in range(_VARIANTS)]
        upload = {"file": ("small.npz", small_dataset())}
        dataset = self._api.json("POST", "/v1/datasets", files=upload)["id"]
        small_job = {"data": {"dataset": dataset}, "epochs": 1, "seed": 0, "priority": 1}
        expected = [outcome(self._api, self._rig.cluster.api.finish(job)) for job in undisturbed]

        waiting = collections.deque(enumerate(faults, start=1))
        lanes: list[Future[None]] = [
            in_background(lambda worker=worker: self._make_faults(worker, waiting, small_job))
            for worker in self._rig.workers
        ]
        while True:
            # `result` raises whatever has ended a lane early.
            going = [lane for lane in lanes if not lane.done() or lane.result()]
            if going or self._counts["jobs"] < jobs:
                self._feed()
            elif not self._unaudited:
                break
            self._audit(expected)
            time.sleep(0.2)
        return {
            "faults": dict(collections.Counter(self._met)),
            "faults that missed, and were made again": dict(collections.Counter(self._missed)),
            **self._counts,
            "replies lost": sum(worker.relay.replies_lost for worker in self._rig.workers),
            "minutes": round((time.monotonic() - self._started) / 60, 1),
            "promises broken": dict(self._broken),
        }

    def _make_faults(
        self, worker: Worker, waiting: collections.deque[tuple[int, Fault]], small_job: dict
    ) -> None:
        faults = Faults(self._rig, worker, self._unaudited, small_job)
        while True:
            try:
                number, fault = waiting.popleft()
            except IndexError:
                return
            name, started = f"fault {number}, {fault.__name__} on {worker.name}", time.monotonic()
            faults.random.seed(f"{self._seed} {number}")
            try:
                self._repeat_until_met(fault, faults)
            except BrokenPromiseError as promise:
                self._break(str(promise), name)
            except Exception as error:
                error.add_note(f"In {name}, at {datetime.now():%T}")
                raise
            _say(f"{name}: {time.monotonic() - started:.1f} s")

    def _repeat_until_met(self, fault: Fault, faults: Faults) -> None:
        for _ in range(_MAX_MISSES):
            if fault(faults):
                self._met.append(fault.__name__)
                return
            self._missed.append(fault.__name__)
        raise BrokenPromiseError("each fault can be made to happen")

    def _feed(self) -> None:
        running = len(self._rig.workers)
        while len(self._unaudited) <= running:
            variant = self._counts["jobs"] % _VARIANTS
            self._unaudited[self._api.submit(stateful_job(variant))] = variant
            self._counts["jobs"] += 1

    def _audit(self, expected: list[dict[str, Any]]) -> None:
        for job in [view for view in map(self._api.job, list(self._unaudited)) if view["done"]]:
            variant, log = self._unaudited.pop(job["id"]), self._api.log(job["id"])
            self._counts.update({name: log.count(text) for name, text in _COUNTED_IN_LOGS.items()})
            self._last_audit = time.monotonic()
            if self._failed_on_a_full_disk(job):
                self._unaudited[self._api.act(job["id"], "retry")["id"]] = variant
                self._counts["retries after a full disk"] += 1
                continue
            for promise in broken_promises(self._api, job, expected[variant]):
                self._break(promise, job["id"])
                _say(log)
        if time.monotonic() - self._last_audit > _STUCK_SECONDS:
            raise TimeoutError(f"For {_STUCK_SECONDS} s none has ended of {list(self._unaudited)}.")

    def _failed_on_a_full_disk(self, job: dict[str, Any]) -> bool:
        if (job["error"] or {}).get("code") != "disk_full":
            return False
        times = (datetime.fromisoformat(job[key]) for key in ("started_at", "finished_at"))
        return self._rig.had_full_disk(*(each.timestamp() for each in times))

    def _break(self, promise: str, where: str) -> None:
        self._broken[promise].append(where)
        _say(f"BROKEN by {where}: {promise}")


def run(
    jobs: int,
    faults: int,
    seed: int,
    shared: bool = False,
    tmpfs: bool = False,
    only: Sequence[str] = (),
) -> dict[str, Any]:
    """At least `jobs` jobs. With `only`, no other kinds of fault than those."""
    kinds = {kind.__name__: kind for kind in (SHARED if shared else LOCAL)}
    chosen = [kinds[name] for name in only or kinds]
    plan = [chosen[number % len(chosen)] for number in range(faults)]
    random.Random(seed).shuffle(plan)
    with contextlib.ExitStack() as stack:

        def closing(thing: Any) -> Any:
            return stack.enter_context(contextlib.closing(thing))

        postgres, environment = None, {}
        if shared:
            bucket, postgres = new_bucket(), closing(Postgres())
            urls = {"FITD_DATABASE_URL": postgres.url, "FITD_STORAGE_URL": bucket.url}
            environment = urls | bucket.environment
        cluster = stack.enter_context(temporary(**environment))
        folders = [cluster.data_dir, cluster.folder / "cache-1", cluster.folder / "cache-2"]
        disks = [closing((Tmpfs if tmpfs else SimulatedDisk)(folder)) for folder in folders]
        try:
            report = Drill(closing(Rig(cluster, disks, postgres)), seed).run(jobs, plan)
        except BaseException as error:
            error.add_note(f"The processes' last output:\n{cluster.output(last=3000)}")
            _keep_logs(cluster)
            raise
        if report["promises broken"]:
            _keep_logs(cluster)
        return report


def _keep_logs(cluster: Cluster) -> None:
    folder = tempfile.mkdtemp(prefix="fitd-drill-")
    for log in cluster.folder.glob("*.log"):
        shutil.copy(log, folder)
    _say(f"The logs are kept in {folder}")


def _say(line: str) -> None:
    print(f"{datetime.now():%T} {line}", file=sys.stderr, flush=True)
