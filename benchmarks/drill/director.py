"""Running a drill: a thread for each worker makes the faults, while one feeds and audits jobs."""

import collections
import sys
import time
import traceback
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

from benchmarks.drill.audit import broken_promises, outcome
from benchmarks.drill.faults import Fault
from benchmarks.drill.jobs import small_dataset, stateful_job
from benchmarks.drill.lane import BrokenPromiseError, Lane
from benchmarks.drill.rig import Rig, Worker
from workers.threads import in_background

_VARIANTS, _MAX_MISSES, _STUCK_SECONDS = 4, 20, 300
_EPOCHS = 100
"""Enough that a fault seldom finds its job ended."""
_COUNTED_IN_LOGS = {
    "attempts lost": " was lost. ",
    "leases expired": "was silent for",
    "resumes from a checkpoint": "Resuming at step",
}


class Director:
    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig, self._api, self._seed = rig, rig.api, seed
        self._specs = [stateful_job(variant, _EPOCHS) for variant in range(_VARIANTS)]
        self._unaudited: dict[str, int] = {}
        """The variant of each job."""
        self._changes: dict[str, tuple[object, float]] = {}
        """Each job's last progress, and when it was first seen."""
        self._counts = collections.Counter(dict.fromkeys(["jobs", *_COUNTED_IN_LOGS], 0))
        self._met: list[str] = []
        self._missed: list[str] = []
        self._errors: list[str] = []
        self._broken: dict[str, list[str]] = collections.defaultdict(list)
        self._started = time.monotonic()

    def run(self, jobs: int, faults: Sequence[Fault]) -> None:
        undisturbed = [self._api.submit(spec) for spec in self._specs]
        upload = {"file": ("small.npz", small_dataset())}
        dataset = self._api.json("POST", "/v1/datasets", files=upload)["id"]
        expected = [outcome(self._api, self._rig.cluster.api.finish(job)) for job in undisturbed]

        waiting = collections.deque(enumerate(faults, start=1))
        lanes = [
            in_background(partial(self._make_faults, worker, waiting, dataset))
            for worker in self._rig.workers
        ]
        while True:
            # `result` raises whatever has ended a lane early.
            going = [lane for lane in lanes if not lane.done() or lane.result()]
            if going or self._counts["jobs"] < jobs:
                self._feed()
            elif not self._unaudited:
                return
            self._audit(expected)
            time.sleep(0.4)

    def report(self) -> dict[str, Any]:
        return {
            "faults": dict(collections.Counter(sorted(self._met))),
            "faults that missed, and were made again": dict(collections.Counter(self._missed)),
            "faults that met an error, and were made again": self._errors,
            **self._counts,
            "replies lost": sum(worker.relay.replies_lost for worker in self._rig.workers),
            "minutes": round((time.monotonic() - self._started) / 60, 1),
            "promises broken": dict(self._broken),
        }

    def _make_faults(
        self, worker: Worker, waiting: collections.deque[tuple[int, Fault]], dataset: str
    ) -> None:
        lane = Lane(self._rig, worker, self._unaudited, dataset)
        while True:
            try:
                number, fault = waiting.popleft()
            except IndexError:
                return
            name, started = f"fault {number}, {fault.__name__} on {worker.name}", time.monotonic()
            lane.random.seed(f"{self._seed} {number}")
            try:
                self._repeat_until_met(fault, lane, name)
            except BrokenPromiseError as promise:
                self._break(str(promise), name)
            else:
                self._met.append(fault.__name__)
                say(f"{name}: {time.monotonic() - started:.1f} s")

    def _repeat_until_met(self, fault: Fault, lane: Lane, name: str) -> None:
        """One error, such as a wait that ran out, is reported and forgiven. A second is not."""
        forgiven = False
        for _ in range(_MAX_MISSES):
            try:
                if fault(lane):
                    return
                self._missed.append(fault.__name__)
            except BrokenPromiseError:
                raise
            except Exception as error:
                say(f"{name}: {traceback.format_exc()}")
                if forgiven:
                    break
                forgiven = True
                self._errors.append(f"{name}: {error!r}")
        raise BrokenPromiseError("each fault can be made to happen")

    def _feed(self) -> None:
        while len(self._unaudited) <= len(self._rig.workers):
            variant = self._counts["jobs"] % _VARIANTS
            self._unaudited[self._api.submit(self._specs[variant])] = variant
            self._counts["jobs"] += 1

    def _audit(self, expected: list[dict[str, Any]]) -> None:
        for job in [self._api.job(each) for each in self._unaudited]:
            if not job["done"]:
                self._cancel_if_stuck(job)
                continue
            variant, log = self._unaudited.pop(job["id"]), self._api.log(job["id"])
            self._counts.update({name: log.count(text) for name, text in _COUNTED_IN_LOGS.items()})
            if self._failed_on_a_full_disk(job):
                self._unaudited[self._api.act(job["id"], "retry")["id"]] = variant
                self._counts["retries after a full disk"] += 1
                continue
            for promise in broken_promises(self._api, job, expected[variant]):
                self._break(promise, job["id"])
                say(log)

    def _cancel_if_stuck(self, job: dict[str, Any]) -> None:
        """Its audit then finds that it did not succeed."""
        now = time.monotonic()
        progress, since = self._changes.setdefault(job["id"], (job["progress"], now))
        if progress != job["progress"]:
            self._changes[job["id"]] = job["progress"], now
        elif now - since > _STUCK_SECONDS:
            say(f"{job['id']} is {job['status']}, and has made no progress for {_STUCK_SECONDS} s")
            self._api.post(f"/v1/jobs/{job['id']}/cancel")

    def _failed_on_a_full_disk(self, job: dict[str, Any]) -> bool:
        if (job["error"] or {}).get("code") != "disk_full":
            return False
        times = (datetime.fromisoformat(job[key]) for key in ("started_at", "finished_at"))
        return self._rig.had_full_disk(*(each.timestamp() for each in times))

    def _break(self, promise: str, where: str) -> None:
        self._broken[promise].append(where)
        say(f"BROKEN by {where}: {promise}")


def say(line: str) -> None:
    print(f"{datetime.now():%T} {line}", file=sys.stderr, flush=True)
