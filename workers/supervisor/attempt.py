"""One attempt at a claimed job, from the supervisor's side.

1. A thread renews the job's lease with heartbeats until step 5 is over.
2. The job's dataset is downloaded, and its checkpoint and pretrained model if it has them. The
   shards of a large dataset are downloaded later, as training asks for them.
3. A `Train` message goes to the training process, where `workers.training.process` gets it.
4. The progress, checkpoints and best weights that come back go to the service through the outbox.
5. After the `Finished` message, the outbox uploads the artifacts, such as the weights, and reports
   how the attempt ended.
"""

import logging
import shutil
import signal
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import dataclass

from fitd.errors import UnavailableError
from fitd.notice import Notice
from fitd.protocol.training import Claim, Directive, Failed, HandedBack, Log, Message, Warned
from workers import failures
from workers.child import Child, ChildDiedError
from workers.failures import DamagedFileError, LeaseLostError
from workers.messages import Download, Finished, Ping, Saved, SavedWeights, Stop, Stopping, Train
from workers.supervisor.api_client import Lease
from workers.supervisor.downloads import DownloadRelay
from workers.supervisor.file_cache import FileCache
from workers.supervisor.outbox import Outbox
from workers.supervisor.training_process import TrainingProcess, count_oom_kills
from workers.supervisor.watchdog import Watchdog
from workers.threads import in_background, log_failure

log = logging.getLogger(__name__)

_POLL_SECONDS, _REQUEUE_WAIT_SECONDS = 0.05, 1


@dataclass(frozen=True)
class Intervals:
    """The time between checkpoints, and the silence after which training counts as stalled."""

    checkpoint_seconds: float
    stall_seconds: float


class Attempt:
    """Runs one claimed job in the training process, and delivers the result to the service."""

    def __init__(self, claim: Claim, lease: Lease, cache: FileCache, intervals: Intervals) -> None:
        self._claim, self._lease, self._cache, self._intervals = claim, lease, cache, intervals
        self._folder = cache.scratch / claim.lease
        self._outbox = Outbox(lease, on_lost=self._abandon)
        self._downloads = DownloadRelay(lease)
        self._stop: Stop | None = None
        self._heartbeat_failure: Failed | None = None
        self._delivered = False

    def run(self, process: TrainingProcess) -> Future[None]:
        """Train the job, and return once `process` is free for the next one.

        The result is delivered in the background, and the returned future tells when that is done.
        Raises UnavailableError if no training process can be started.
        """
        log_failure(in_background(self._renew_lease), "The heartbeat")
        finished = self._train(process)
        if not finished.reusable:
            process.kill()
        if self._stop and isinstance(finished.ending, Failed) and finished.ending.retry:
            finished = Finished(HandedBack())  # A crash while stopping does not use up an attempt.
        if self._heartbeat_failure and isinstance(finished.ending, HandedBack):
            finished = Finished(self._heartbeat_failure)

        delivery = in_background(lambda: self._deliver(finished))
        log_failure(delivery, f"Delivering {self._claim.job}")
        if finished.ending.kind != "succeeded":
            # If the job goes back to the queue, it should be there before the next claim.
            wait([delivery], _REQUEUE_WAIT_SECONDS)
        return delivery

    def hand_back(self) -> None:
        """Ask training to save a checkpoint and stop. Any thread may call this."""
        self._stop = self._stop or Stop(checkpoint=True)

    def _abandon(self) -> None:
        """Ask training to stop without a checkpoint, since the service would not accept one."""
        self._stop = Stop(checkpoint=False)

    def _renew_lease(self) -> None:
        """Send heartbeats. Their replies are how a pause or a cancellation reaches the worker."""
        directive: Directive = "continue"
        try:
            while not self._delivered:
                directive = self._lease.heartbeat(directive, self._claim.lease_seconds / 2 + 0.5)
                if directive == "hand_back":
                    self.hand_back()
        except LeaseLostError:  # This also happens after the last report, which ends the lease.
            self._abandon()
        except Exception as error:
            self._heartbeat_failure = failures.from_supervisor_error(error)
            self.hand_back()

    def _train(self, process: TrainingProcess) -> Finished:
        """Download the job's files and train on them, unless a stop is requested first."""
        in_use = ExitStack()
        # This has its own thread, so that a stop need not wait for a download or a busy TPU.
        setup = in_background(lambda: (self._prepare_request(in_use), process.ensure_started()[0]))
        try:
            while not self._stop:
                if wait([setup], _POLL_SECONDS).done:
                    request, child = setup.result()
                    return self._run_in_child(child, request)
            log_failure(setup, "Setting up a job that has stopped", LeaseLostError)
        except LeaseLostError:
            pass
        except UnavailableError:
            raise
        except Exception as error:
            # The process may still be training, unless the job was never sent to it.
            never_sent = setup.exception() is not None
            return Finished(failures.from_supervisor_error(error), reusable=never_sent)
        finally:
            setup.add_done_callback(lambda _: in_use.close())
        return Finished(HandedBack())

    def _prepare_request(self, in_use: ExitStack) -> Train:
        """Download the job's files, and return the message that starts training."""
        claim, folder = self._claim, self._folder
        folder.mkdir(parents=True)
        files = claim.data.files(shards=False) + claim.data.pretrained_files()
        paths = self._cache.fetch(self._lease, files, in_use)
        if claim.checkpoint:
            try:
                paths[claim.checkpoint] = folder / "resume.npz"
                self._lease.download(claim.checkpoint, paths[claim.checkpoint])
            except DamagedFileError:
                message = "The checkpoint was damaged, so training starts again from the seed."
                self._outbox.post(Warned(notice=Notice(code="checkpoint_lost", message=message)))
                claim = claim.model_copy(update={"checkpoint": None})
        return Train(claim, paths, folder, self._cache.files, self._intervals.checkpoint_seconds)

    def _run_in_child(self, child: Child, request: Train) -> Finished:
        """Send the job to the child, and relay its messages until it finishes, dies or hangs."""
        # Sending a large message to a frozen child would block this thread.
        sending = in_background(lambda: child.send(request))
        watchdog = Watchdog(self._intervals.stall_seconds, self._folder)
        oom_kills, sent_stop = count_oom_kills(), None
        while True:
            stop = self._stop
            if sending.done():
                sending.result()
                if stop is not sent_stop:
                    child.send(sent_stop := stop)
                self._downloads.send_replies(child)
            if not child.poll(_POLL_SECONDS):
                if watchdog.has_expired(stop):
                    return Finished(self._report_hang(stop), reusable=False)
                continue
            try:
                message = child.receive()
            except ChildDiedError as error:
                if error.exit_code == -signal.SIGKILL and count_oom_kills() > oom_kills:
                    return Finished(failures.out_of_memory(self._claim), reusable=False)
                return Finished(failures.crashed(error.exit_code), reusable=False)
            watchdog.record(message)
            if isinstance(message, Finished):
                return message
            self._relay(message)

    def _relay(self, message: Download | Saved | SavedWeights | Ping | Stopping | Message) -> None:
        if isinstance(message, Download):
            self._downloads.start(message)
        elif isinstance(message, Saved):
            self._outbox.post_checkpoint(message)
        elif isinstance(message, SavedWeights):
            self._outbox.post_weights(message)
        elif not isinstance(message, Ping | Stopping):  # Those are only for the watchdog.
            self._outbox.post(message)

    def _report_hang(self, stop: Stop | None) -> Failed | HandedBack:
        """Return the ending for a child that has stalled, or log that it has ignored a stop."""
        if stop is None:
            return failures.stalled(self._intervals.stall_seconds)
        line = "The training process did not stop in time, and is killed."
        fields = {"action": "trainer.killed", "job": self._claim.job}
        log.info("%s: %s", self._claim.job, line, extra=fields)
        self._outbox.post(Log.at(time.time(), line))
        return HandedBack()

    def _deliver(self, finished: Finished) -> None:
        """Upload the artifacts, report the ending, and remove the attempt's folder."""
        try:
            ending = self._outbox.upload_and_finish(finished)
        finally:
            self._delivered = True
            shutil.rmtree(self._folder, ignore_errors=True)
        text = ending.failure.message if ending.kind == "failed" else ending.kind.replace("_", " ")
        fields = {"action": "attempt.ended", "job": self._claim.job}
        log.info("%s: %s", self._claim.job, text, extra=fields)
