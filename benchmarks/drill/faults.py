"""The faults. Each returns whether it really met its mark; one that missed is made again.

Each says what must follow from it. Beyond that, every job must end as an undisturbed one does.
"""

import contextlib
import hashlib
import io
import random
import re
import threading
import time
import zipfile
from collections.abc import Callable, Container
from pathlib import Path

import numpy as np
import psutil

from benchmarks.cluster import until
from benchmarks.drill.rig import LEASE_SECONDS, STALL_SECONDS, Rig, Worker

_SLOW_TO_COMPILE = {
    "data": {"dataset": "digits"},
    "model": {"preset": "transformer", "blocks": 100},
    "priority": 1,
}
_FREED_SECONDS = 20
"""The grace after a cancel, and room for a fault of the other worker's to delay the news."""


class BrokenPromiseError(Exception):
    """What a fault must lead to did not happen."""


def require(kept: object, promise: str) -> None:
    if not kept:
        raise BrokenPromiseError(promise)


class Faults:
    """Those aimed at one worker and its jobs. The other worker meets its own at the same time."""

    _dataset_lock = threading.Lock()

    def __init__(self, rig: Rig, worker: Worker, jobs: Container[str], small_job: dict) -> None:
        """`jobs` are those that may be harmed. `small_job` is a spec on an uploaded dataset."""
        self._rig, self._api, self._worker = rig, rig.api, worker
        self._jobs, self._small_job = jobs, small_job
        self.random = random.Random()

    def kill_trainer(self) -> bool:
        """The worker notices, and reports the attempt as lost."""
        job = self._await_any_moment()
        with contextlib.suppress(psutil.NoSuchProcess):
            self._worker.trainer().kill()
        return "SIGKILL" in self._worker.await_ending(job)

    def kill_in_checkpoint(self) -> bool:
        """The same, with a checkpoint half written. No job ever resumes from that one."""
        job, trainer = self._await_training(), self._worker.trainer()
        scratch = self._worker.disk.folder
        with contextlib.suppress(psutil.NoSuchProcess):
            while self._worker.job() == job:
                for path in _checkpoints_within(scratch, seconds=0.3):
                    trainer.suspend()
                    until(lambda: trainer.status() == psutil.STATUS_STOPPED)
                    if not zipfile.is_zipfile(path) and path.exists():
                        trainer.kill()
                        return "SIGKILL" in self._worker.await_ending(job)
                    trainer.resume()
        return False

    def hang_step(self) -> bool:
        """The worker kills its training process by itself."""
        self._await_any_moment()
        mark, trainer = self._worker.mark(), self._worker.trainer()
        with contextlib.suppress(psutil.NoSuchProcess):
            trainer.suspend()
            _, alive = psutil.wait_procs([trainer], 3 * STALL_SECONDS)
            if alive:
                trainer.resume()
                require(not self._worker.job(), "a hung training process is killed")
        if job := self._worker.job():
            self._worker.await_ending(job)
        return "made no progress" in self._worker.log(mark)

    def kill_worker(self) -> bool:
        """Its lease runs out, and the job goes back to the queue."""
        job = self._await_any_moment()
        lost = self._lease_expiry(job)
        self._worker.process.kill()
        self._worker.process.wait()
        self._worker.start()
        return self._await(job, lost)

    def stop_worker(self) -> bool:
        """It exits with 0, and hands its job back at no cost, unless the service is away."""
        job = self._await_any_moment()
        lost, since = self._lease_expiry(job), time.time()
        self._worker.process.terminate()
        code, ending = self._worker.process.wait(120), self._worker.await_ending(job)
        self._worker.start()
        require(code == 0, "a stopped worker exits with 0")
        if not self._rig.had_outage_since(since):
            require(ending != "gone" and not lost(), "a stopped worker hands its job back")
        return ending == "handed back"

    def freeze_worker(self) -> bool:
        """Its lease runs out. When it wakes, it gives the job up."""
        job = self._await_any_moment()
        lost = self._lease_expiry(job)
        self._worker.process.suspend()
        met = self._await(job, lost)
        self._worker.process.resume()
        self._worker.await_ending(job)
        return met

    def cut_network(self) -> bool:
        """For a second, or until its lease has run out."""
        job = self._await_any_moment()
        lost, brief = self._lease_expiry(job), self.random.random() < 0.5
        self._worker.relay.cut = True
        time.sleep(1)
        met = not self._api.job(job)["done"] if brief else self._await(job, lost)
        self._worker.relay.cut = False
        if not brief:
            self._worker.await_ending(job)
        return met

    def lose_replies(self) -> bool:
        """Ten of them, each after its commit."""
        self._await_any_moment()
        relay = self._worker.relay
        for _ in range(10):
            relay.replies_to_lose = 1
            until(lambda: not relay.replies_to_lose)
            time.sleep(self.random.uniform(0, 0.2))
        return True

    def pause(self) -> bool:
        job = self._await_any_moment()
        if paused := self._pause(job):
            self._api.act(job, "resume")
        return paused

    def cancel_compile(self) -> bool:
        """A job that would build and compile for minutes frees its worker within seconds."""
        job = self._api.submit(_SLOW_TO_COMPILE)
        until(lambda: self._api.job(job)["status"] != "queued")
        time.sleep(self.random.uniform(0.5, 2))
        holders = [(each, each.mark()) for each in self._rig.workers if each.job() == job]
        self._api.post(f"/v1/jobs/{job}/cancel")
        since, view = time.time(), self._api.job(job)
        if not holders or view["status"] != "cancelled" or view["progress"]["step"]:
            return False
        worker, mark = holders[0]
        worker.await_ending(job)
        freed = time.time() - since < _FREED_SECONDS or self._rig.had_outage_since(since)
        require(freed, "a cancel frees a worker that compiles")
        return f"action=trainer.killed job={job}" in worker.log(mark)

    def damage_checkpoint(self) -> bool:
        """The job starts again from its seed, with a warning."""
        job = self._await_training()
        if not self._pause(job):
            return False
        resumes, warned = self._log_gains(job, "Resuming at"), self._warned(job, "checkpoint_lost")
        stored = [] if warned else list(self._rig.disk.folder.glob(f"files/jobs/{job}/*"))
        with self._rig.outage():  # The disk must have room for the damage.
            for path in stored:
                self._damage(path)
        starts = self._log_gains(job, "parameters, batch")
        self._api.act(job, "resume")
        if not stored:
            return False
        self._await(job, lambda: self._warned(job, "checkpoint_lost") or starts())
        met = self._warned(job, "checkpoint_lost")
        require(met or not resumes(), "a damaged checkpoint gets a warning")
        return met

    def damage_dataset(self) -> bool:
        """A file of a dataset, or its split. The job fails and says why, or the file is remade."""
        with self._dataset_lock:
            job = self._api.submit(self._small_job)
            if not self._pause(job) or self._api.job(job)["started_at"]:
                self._api.post(f"/v1/jobs/{job}/cancel")
                return False
            folder = self._rig.disk.folder / "files/datasets" / self._small_job["data"]["dataset"]
            kind = self.random.choice(["*.npy", "prepared/" + "?" * 64])
            path = self.random.choice(sorted(folder.rglob(kind)))
            intact = path.read_bytes()
            for worker in self._rig.workers:
                cached = worker.disk.folder / "files" / hashlib.sha256(intact).hexdigest()
                cached.unlink(missing_ok=True)
            with self._rig.outage():
                self._damage(path)
            self._api.act(job, "resume")
            until(lambda: self._api.job(job)["done"])
            remade = path.exists() and path.read_bytes() == intact
            with self._rig.outage():
                path.write_bytes(intact)
        code = (self._api.job(job)["error"] or {}).get("code")
        if code == "disk_full":
            return False
        require(code == (None if remade else "data_damaged"), "damaged data fails its job clearly")
        return True

    def damage_cache(self) -> bool:
        """The files that a job has just used. The next job fetches and encodes them again."""
        job, worker = self._await_training(), self._worker
        mark = worker.mark()
        worker.process.suspend()  # Damage between a file's check and its use is beyond any check.
        if met := worker.job() == job:
            files = sorted(
                (worker.disk.folder / "files").iterdir(), key=lambda p: p.stat().st_atime
            )
            for path in files[-4:]:  # Inputs, targets, the split, and the encoded targets
                self._damage(path, removing=False)
        worker.process.resume()
        for kind in [r"[0-9a-f]{64}", r"\.npy"] * met:
            until(lambda kind=kind: re.search(f"{kind} is damaged", worker.log(mark)))
        return met

    def fill_worker_disk(self) -> bool:
        """Checkpoints are skipped with a warning. A job that cannot write its model fails."""
        job, disk = self._await_training(), self._worker.disk
        skipped = self._log_gains(job, "could not write a checkpoint")
        with self._rig.full(disk):
            met = self._await(job, lambda: disk.fill() or skipped())
            if self.random.random() < 0.5:
                until(lambda: disk.fill() or self._worker.job() != job)
        return met

    def fill_service_disk(self) -> bool:
        """The same. Meanwhile uploads get 507, and a job can still be cancelled and deleted."""
        spare, rig = self._api.submit({**self._small_job, "accelerator": "gpu"}), self._rig
        job, at_once = self._await_training(), rig.cluster.api
        with rig.outage(), rig.full(rig.disk):
            upload = at_once.post("/v1/datasets", files={"file": ("more.npz", small_dataset())})
            cancel = at_once.post(f"/v1/jobs/{spare}/cancel")
            delete = at_once.delete(f"/v1/jobs/{spare}")
            end = time.monotonic() + self.random.choice([1, LEASE_SECONDS + 1])
            until(lambda: rig.disk.fill() or time.monotonic() > end)
            met = self._worker.job() == job or self._warned(job, "checkpoint_failed")
        require(cancel.is_success and delete.is_success, "cancel and delete work on a full disk")
        require(upload.is_success or upload.status_code == 507, "a full disk refuses with 507")
        return met and upload.status_code == 507

    def kill_service(self) -> bool:
        """The oldest process, which is the one that does the background duties."""
        self._await_any_moment()
        with self._rig.outage():
            port = next(iter(self._rig.services))
            service = self._rig.services.pop(port)
            service.kill()
            service.wait()
            self._rig.services[port] = self._rig.serve(port)
        return True

    def crash_database(self) -> bool:
        self._await_any_moment()
        with self._rig.outage():
            self._rig.postgres.crash()
            time.sleep(self.random.choice([0, LEASE_SECONDS + 1]))
            self._rig.postgres.start()
        return True

    def _await_job(self) -> str:
        def claimed() -> str | None:
            require(self._worker.process.poll() is None, "no worker exits by itself")
            return job if (job := self._worker.job()) in self._jobs else None

        return until(claimed)

    def _await_training(self) -> str:
        """A job that has just finished an epoch on this worker."""

        def trains() -> str | None:
            before = self._api.job(job := self._await_job())["progress"]["epoch"]
            while self._worker.job() == job:
                if (view := self._api.job(job))["progress"]["epoch"] != before:
                    return job if view["status"] == "running" else None
                time.sleep(0.1)
            return None

        return until(trains)

    def _await_any_moment(self) -> str:
        """Mostly in training, but also while a job loads, compiles or finishes."""
        while True:
            job = self._await_training() if self.random.random() < 0.75 else self._await_job()
            time.sleep(self.random.uniform(0, 0.7))
            if self._worker.job() == job:
                return job

    def _await(self, job: str, happened: Callable[[], object]) -> bool:
        """Whether it happens before the job ends."""
        until(lambda: happened() or self._api.job(job)["done"] or time.sleep(0.1))
        return bool(happened())

    def _log_gains(self, job: str, text: str) -> Callable[[], bool]:
        before = self._api.log(job).count(text)
        return lambda: self._api.log(job).count(text) > before

    def _lease_expiry(self, job: str) -> Callable[[], bool]:
        return self._log_gains(job, f"{self._api.job(job)['device']['worker']} was silent for")

    def _warned(self, job: str, code: str) -> bool:
        return any(warning["code"] == code for warning in self._api.job(job)["warnings"])

    def _pause(self, job: str) -> bool:
        self._api.post(f"/v1/jobs/{job}/pause")
        return self._await(job, lambda: self._api.job(job)["status"] == "paused")

    def _damage(self, path: Path, *, removing: bool = True) -> None:
        """Cuts it short, flips one bit, or removes it. Whoever has it open keeps a whole copy."""
        content = bytearray(path.read_bytes())
        place, how = self.random.randrange(len(content)), self.random.randrange(2 + removing)
        content[place] ^= 1
        path.unlink()
        if how < 2:
            path.write_bytes(content if how else content[:place])


def _checkpoints_within(cache: Path, seconds: float) -> list[Path]:
    """Those that a job's folder holds, as soon as it holds a new one."""
    folders, deadline = list(cache.glob("scratch-*/*/")), time.monotonic() + seconds

    def listed() -> set[Path]:
        with contextlib.suppress(FileNotFoundError):
            return {path for folder in folders for path in folder.glob("checkpoint-*")}
        return set()

    old = listed()
    while not (new := listed() - old) and time.monotonic() < deadline:
        time.sleep(0.0002)
    return list(new)


def small_dataset() -> bytes:
    x, out = np.random.default_rng(0).normal(size=(60, 4)), io.BytesIO()
    np.savez(out, x=x, y=x[:, 0] > 0)
    return out.getvalue()


Fault = Callable[[Faults], bool]

_ON_ANY_STORE: list[Fault] = [
    *(Faults.kill_trainer, Faults.kill_in_checkpoint, Faults.hang_step, Faults.kill_worker),
    *(Faults.stop_worker, Faults.freeze_worker, Faults.cut_network, Faults.lose_replies),
    *(Faults.pause, Faults.cancel_compile, Faults.damage_cache, Faults.fill_worker_disk),
]
LOCAL: list[Fault] = [
    *(Faults.kill_service, Faults.fill_service_disk),
    *(Faults.damage_checkpoint, Faults.damage_dataset, *_ON_ANY_STORE),
]
SHARED: list[Fault] = [Faults.kill_service, Faults.crash_database, *_ON_ANY_STORE]
"""The shortest drill has the first ones, which only a shared one can meet."""
