"""One claimed job, as the supervisor sees it: keep the lease, relay, and judge a silence."""

import errno
import logging
import shutil
import signal
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path

from fitd.notice import Notice
from fitd.protocol import Claim, Directive, HandedBack, Warned
from workers import failures
from workers.cache import Cache
from workers.child import Child, ChildDiedError
from workers.connection import Connection, DamagedFileError, Lease, LeaseLostError, RefusedError
from workers.messages import Finished, Pulse, Saved, Stop, Train
from workers.outbox import Outbox
from workers.threads import in_background
from workers.trainer_process import TrainerProcess, kills_for_memory

log = logging.getLogger(__name__)

_GLANCE_SECONDS, _QUICK_DELIVERY_SECONDS = 0.05, 1


@dataclass(frozen=True)
class Intervals:
    checkpoint_seconds: float
    stall_seconds: float


class Assignment:
    def __init__(
        self, claim: Claim, connection: Connection, cache: Cache, intervals: Intervals
    ) -> None:
        self._claim, self._cache, self._intervals = claim, cache, intervals
        self._lease = Lease(connection, f"/jobs/{claim.job}", claim.lease)
        self._outbox = Outbox(self._lease, self._abandon)
        self._stop: Stop | None = None
        self._delivered = False

    def hand_back(self) -> None:
        """Asks for a checkpoint and a stop. Any thread may call it."""
        self._stop = self._stop or Stop(checkpoint=True)

    def run(self, process: TrainerProcess) -> Future[None]:
        """Returns once the training process is free. The delivery goes on in the background."""
        in_background(self._keep_lease)
        folder = self._cache.scratch / self._claim.lease
        finished = self._attempt(process, folder)
        if not finished.sound:
            process.discard()

        def deliver() -> None:
            try:
                self._outbox.close(finished)
            finally:
                self._delivered = True
                shutil.rmtree(folder, ignore_errors=True)
            ending = finished.ending
            how = (
                ending.failure.message if ending.kind == "failed" else ending.kind.replace("_", " ")
            )
            facts = {"action": "attempt.ended", "job": self._claim.job}
            log.info("%s: %s", self._claim.job, how, extra=facts)

        delivery = in_background(deliver)
        if finished.ending.kind != "succeeded":
            # If it goes back to the queue, it should be there before the next claim.
            wait([delivery], _QUICK_DELIVERY_SECONDS)
        return delivery

    def _abandon(self) -> None:
        self._stop = Stop(checkpoint=False)

    def _keep_lease(self) -> None:
        directive: Directive = "continue"
        try:
            while not self._delivered:
                directive = self._lease.heartbeat(directive, self._claim.lease_seconds / 2 + 0.5)
                if directive == "hand_back":
                    self.hand_back()
        except (LeaseLostError, RefusedError):
            self._abandon()

    def _attempt(self, process: TrainerProcess, folder: Path) -> Finished:
        setting_up = in_background(lambda: (self._fetch(folder), process.ready()[0]))
        try:
            while not self._stop:
                try:
                    order, child = setting_up.result(_GLANCE_SECONDS)
                except TimeoutError:
                    continue
                return self._watch(child, order)
        except DamagedFileError as error:
            return Finished(failures.damaged(str(error)))
        except LeaseLostError:
            pass
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return Finished(failures.disk_full("worker"))
        return Finished(HandedBack())

    def _fetch(self, folder: Path) -> Train:
        claim = self._claim
        folder.mkdir()
        paths = self._cache.fetch(self._lease, claim.data.files())
        if claim.checkpoint:
            try:
                paths[claim.checkpoint] = folder / "resume.npz"
                self._cache.download(self._lease, claim.checkpoint, paths[claim.checkpoint])
            except DamagedFileError:
                message = "The checkpoint was damaged, so training starts again from the seed."
                self._outbox.post(Warned(notice=Notice(code="checkpoint_lost", message=message)))
                claim = claim.model_copy(update={"checkpoint": None})
        return Train(claim, paths, folder, self._cache.files, self._intervals.checkpoint_seconds)

    def _watch(self, child: Child, order: Train) -> Finished:
        sending = in_background(lambda: child.send(order))  # A frozen child takes no large order.
        heard, kills, passed_on = time.monotonic(), kills_for_memory(), None
        while True:
            if self._stop is not passed_on and sending.done():
                child.send(passed_on := self._stop)
            if not child.poll(_GLANCE_SECONDS):
                if time.monotonic() - heard > self._intervals.stall_seconds:
                    return Finished(failures.stalled(self._intervals.stall_seconds), sound=False)
                continue
            try:
                message, heard = child.receive(), time.monotonic()
            except ChildDiedError as death:
                if death.exit_code == -signal.SIGKILL and kills_for_memory() > kills:
                    return Finished(failures.out_of_memory(self._claim), sound=False)
                return Finished(failures.crashed(death.exit_code), sound=False)
            match message:
                case Finished():
                    return message
                case Saved():
                    self._outbox.post_checkpoint(message)
                case Pulse():
                    pass
                case _:
                    self._outbox.post(message)
