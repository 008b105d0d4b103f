"""The fault drill: jobs on two workers while things break, then an audit of every promise.

    python -m benchmarks.drill [--jobs 108] [--faults 54] [--seed 0] [--shared]

The seed fixes which faults come, in what order and at what intervals. With --shared, two service
processes run on PostgreSQL and S3 behind one address, and the database is crashed too.
"""

import argparse
import collections
import contextlib
import hashlib
import io
import json
import math
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import h5py
import numpy as np
import psutil

from benchmarks.cluster import Api, Cluster, free_port, temporary, trainer_of, until
from benchmarks.network import Relay
from benchmarks.servers import Postgres, new_bucket

LEASE_SECONDS, STALL_SECONDS = 3, 10
VARIANTS = 4
SERVICE_FLAGS = [f"--lease-seconds={LEASE_SECONDS}", "--max-attempts=1000"]
"""Bad luck alone may hit one job three times here, and that should not count as its fault."""


def stateful_job(seed: int, epochs: int = 40) -> dict[str, Any]:
    """It has every kind of state that a checkpoint must carry."""
    layers = [
        {"type": "Flatten"},
        {"type": "Dense", "units": 32, "activation": "relu"},
        {"type": "BatchNormalization"},
        {"type": "Dropout", "rate": 0.3},
        {"type": "Dense", "units": 10, "activation": "softmax"},
    ]
    return {
        "data": {"dataset": "digits"},
        "model": {"layers": layers},
        "schedule": {"type": "plateau", "patience": 2, "factor": 0.7},
        "early_stopping": {"patience": epochs // 2},
        "epochs": epochs,
        "batch_size": 4,
        "seed": seed,
    }


class HollowError(Exception):
    """An outcome that is empty or not finite, which would equal any other that is so too."""


def outcome(api: Api, job: dict[str, Any]) -> dict[str, Any]:
    """All that must not depend on what happened on the way."""
    arrays = []
    with h5py.File(io.BytesIO(api.artifact(job["id"], "model.weights.h5"))) as stored:
        stored.visititems(
            lambda _, node: arrays.append(node[()]) if hasattr(node, "dtype") else None
        )
    curve = [(row["epoch"], row["metrics"], row["learning_rate"]) for row in api.epochs(job["id"])]
    result = {
        key: value
        for key, value in job["result"].items()
        if key not in ("timing", "host_wait_share")
    }
    for name, groups in {
        "weights": arrays,
        "curve": [list(metrics.values()) for _, metrics, _ in curve],
        "scores": [list(scores.values()) for scores in result["scores"].values()],
    }.items():
        numbers = [np.asarray(group, float) for group in groups]  # None becomes NaN.
        if not numbers or not all(each.size and np.isfinite(each).all() for each in numbers):
            raise HollowError(f"empty or not finite: {name}")
    weights = hashlib.sha256(b"".join(array.tobytes() for array in arrays))
    return {"weights": weights.hexdigest(), "curve": curve, "result": result}


class Drill:
    def __init__(self, cluster: Cluster, seed: int, processes: int = 1) -> None:
        self.cluster, self.api, self.random = cluster, cluster.api, random.Random(seed)
        self.ports = [cluster.port, *(free_port() for _ in range(processes - 1))]
        self.services = {port: cluster.serve(*SERVICE_FLAGS, port=port) for port in self.ports}
        """The oldest first."""
        self.relays = [Relay(*self.ports), Relay(*self.ports)]
        self.workers = [self._start_worker(relay) for relay in self.relays]
        self.faults: list[Callable[[int], None]] = [
            *(self.kill_trainer, self.kill_worker, self.stop_worker, self.freeze_worker),
            *(self.hang_step, self.kill_service, self.cut_network, self.lose_replies, self.pause),
        ]

    def run(self, jobs: int, faults: int) -> dict[str, Any]:
        seeds = range(min(VARIANTS, math.ceil(jobs / VARIANTS)))
        undisturbed = [self.api.submit(stateful_job(seed)) for seed in seeds]
        expected = [outcome(self.api, self.api.finish(job)) for job in undisturbed]
        kinds = [self.faults[number % len(self.faults)] for number in range(faults)]
        self.random.shuffle(kinds)
        accepted: list[str] = []
        for number, fault in enumerate(kinds, start=1):
            # Both workers get a job just before each fault, so that it meets one in training.
            self._await_workers()
            for _ in range(max(2, math.ceil(jobs * number / faults) - len(accepted))):
                accepted.append(self.api.submit(stateful_job(len(accepted) % len(expected))))
            until(lambda: len(self._running()) == 2 or self.api.job(accepted[-1])["done"])
            time.sleep(self.random.uniform(0.1, 0.9))
            fault(self.random.randrange(2))
            if any(worker.poll() is not None for worker in self.workers):
                raise RuntimeError(f"A worker exited by itself, by the time of {fault.__name__}.")

        broken: collections.Counter[str] = collections.Counter()
        attempts = 0
        for number, job_id in enumerate(accepted):
            job = self.api.job(job_id, wait=600)
            broken.update(self._audit(job, expected[number % len(expected)]))
            attempts += job["attempt"] - 1
        logs = "".join(self.api.get(f"/v1/jobs/{job}/logs").text for job in accepted)
        return {
            "jobs": len(accepted),
            "faults": dict(collections.Counter(fault.__name__ for fault in kinds)),
            "attempts lost": attempts,
            "leases expired": logs.count("was silent for"),
            "resumes from a checkpoint": logs.count("Resuming at step"),
            "replies lost": sum(relay.replies_lost for relay in self.relays),
            "promises broken": dict(broken),
        }

    def kill_trainer(self, which: int) -> None:
        until(lambda: trainer_of(self.workers[which])).kill()

    def kill_worker(self, which: int) -> None:
        self._replace_worker(which, self.workers[which].kill)

    def stop_worker(self, which: int) -> None:
        self._replace_worker(which, self.workers[which].terminate)

    def freeze_worker(self, which: int) -> None:
        self.workers[which].suspend()
        time.sleep(LEASE_SECONDS + 1)
        self.workers[which].resume()

    def hang_step(self, which: int) -> None:
        """The supervisor must notice by itself. A process that was not yet training goes on."""
        trainer = until(lambda: trainer_of(self.workers[which]))
        with contextlib.suppress(psutil.NoSuchProcess):
            trainer.suspend()
            psutil.wait_procs([trainer], STALL_SECONDS + 1)
            trainer.resume()

    def kill_service(self, _: int) -> None:
        """The oldest, which is the one that does the background duties."""
        port = next(iter(self.services))
        service = self.services.pop(port)
        service.kill()
        service.wait()
        self.services[port] = self.cluster.serve(*SERVICE_FLAGS, port=port)

    def cut_network(self, which: int) -> None:
        self.relays[which].cut = True
        time.sleep(self.random.choice([1, LEASE_SECONDS + 1]))
        self.relays[which].cut = False

    def lose_replies(self, which: int) -> None:
        for _ in range(10):
            self.relays[which].replies_to_lose += 1
            time.sleep(self.random.uniform(0, 0.3))

    def pause(self, _: int) -> None:
        for job in self._running():
            self.api.post(f"/v1/jobs/{job}/pause")
            time.sleep(0.5)
            self.api.post(f"/v1/jobs/{job}/resume")

    def _audit(self, job: dict[str, Any], expected: dict[str, Any]) -> list[str]:
        if job["status"] != "succeeded":
            return [f"a job is {job['status']}: {job['error']}"]
        try:
            path, found = f"/v1/jobs/{job['id']}", outcome(self.api, job)
        except HollowError as hollow:
            return [str(hollow)]
        artifacts = self.api.json("GET", f"{path}/artifacts")["data"]
        hashes_match = bool(artifacts) and all(
            hashlib.sha256(self.api.artifact(job["id"], each["name"])).hexdigest() == each["sha256"]
            for each in artifacts
        )
        epochs = [epoch for epoch, *_ in found["curve"]]
        promises = {
            "ends once": self.api.get(f"{path}/events").text.count('"done": true') == 1,
            "every epoch once": epochs == list(range(1, job["progress"]["epoch"] + 1)),
            "artifacts match their hashes": hashes_match,
            **{f"same {key} as undisturbed": found[key] == expected[key] for key in expected},
        }
        return [promise for promise, kept in promises.items() if not kept]

    def _running(self) -> list[str]:
        return [job["id"] for job in self.api.json("GET", "/v1/jobs?status=running")["data"]]

    def _await_workers(self) -> None:
        """A worker that is dead or still starting may be listed, but does not call in."""
        since = datetime.now(UTC)

        def heard_from() -> int:
            listed = self.api.workers("idle", "busy")
            return sum(datetime.fromisoformat(worker["last_seen_at"]) > since for worker in listed)

        until(lambda: heard_from() == 2)

    def _replace_worker(self, which: int, end: Callable[[], None]) -> None:
        end()
        self.workers[which].wait()
        self.workers[which] = self._start_worker(self.relays[which])

    def _start_worker(self, relay: Relay) -> psutil.Popen:
        flags = ["--checkpoint-seconds=0.1", f"--stall-seconds={STALL_SECONDS}"]
        return self.cluster.worker(f"--url={relay.url}", *flags)


class SharedDrill(Drill):
    def __init__(self, cluster: Cluster, seed: int, postgres: Postgres) -> None:
        super().__init__(cluster, seed, processes=2)
        self.postgres = postgres
        self.relays.append(Relay(*self.ports))
        # A connection for each request, so that one after another they go to different processes.
        self.api = Api(
            base_url=self.relays[-1].url,
            headers={"Connection": "close"},
            timeout=3700,
            trust_env=False,
        )
        # First, so that the shortest drill has the faults that only this one can meet.
        self.faults.remove(self.kill_service)
        self.faults[:0] = [self.kill_service, self.crash_database]

    def crash_database(self, _: int) -> None:
        self.postgres.crash()
        time.sleep(self.random.choice([0, LEASE_SECONDS + 1]))
        self.postgres.start()


def run(jobs: int, faults: int, seed: int, shared: bool = False) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        if shared:
            bucket, postgres = new_bucket(), stack.enter_context(contextlib.closing(Postgres()))
            urls = {"FITD_DATABASE_URL": postgres.url, "FITD_STORAGE_URL": bucket.url}
            cluster = stack.enter_context(temporary(**urls, **bucket.environment))
            drill: Drill = SharedDrill(cluster, seed, postgres)
        else:
            drill = Drill(cluster := stack.enter_context(temporary()), seed)
        try:
            return drill.run(jobs, faults)
        except Exception as error:
            error.add_note(f"The processes' last output:\n{cluster.output()[-8000:]}")
            raise
        finally:
            for relay in drill.relays:
                relay.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"jobs": 108, "faults": 54, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--shared", action="store_true")
    report = run(**vars(parser.parse_args()))
    print(json.dumps(report, indent=2))
    raise SystemExit(bool(report["promises broken"]))
