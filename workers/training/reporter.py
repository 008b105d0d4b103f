"""Sends a running job's metrics, logs and checkpoints to the supervisor, which delivers them.

Nothing here waits for the network, so an outage of the service does not slow training.
"""

import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from fitd.notice import Notice
from fitd.protocol.training import Failure, Log, Warned
from workers.engines.step_runner import CallResult
from workers.failures import summarize
from workers.messages import Ping, Saved, SavedWeights, Stop, Stopping
from workers.threads import log_failure
from workers.training.checkpoint import Checkpoint
from workers.training.timing import Timing


class StoppedError(Exception):
    """The supervisor asked the job to stop."""


class JobFailedError(Exception):
    """The job cannot succeed, here or on any other worker."""

    def __init__(self, code: str, message: str, hint: str) -> None:
        super().__init__(message)
        self.failure = Failure(code=code, message=message, hint=hint)


class Reporter:
    """One job's connection to the supervisor."""

    def __init__(self, send: Callable[[object], None], folder: Path) -> None:
        self.send = send
        self.stop_request: Stop | None = None
        """Set by the thread that listens to the supervisor."""
        self.timing = Timing()
        self._folder = folder
        self._writer = ThreadPoolExecutor(1, "writer")
        self._checkpoint_write: Future[None] | None = None
        self._weights_write: Future[None] | None = None
        self._pinged_at = time.monotonic()

    def log(self, text: str) -> None:
        self.send(Log.at(time.time(), text))

    def warn(self, code: str, message: str) -> None:
        self.send(Warned(notice=Notice(code=code, message=message)))
        self.log(f"Warning: {message}")

    def ping_or_stop(self) -> None:
        """Tell the supervisor that the job is alive, or raise StoppedError if it asked for a stop.

        Call it only where the job's state is consistent, so that a checkpoint can follow.
        """
        if stop := self.stop_request:
            if stop.checkpoint:
                self.send(Stopping())
            raise StoppedError
        self.ping()

    def ping(self) -> None:
        if time.monotonic() - self._pinged_at > 0.5:
            self._pinged_at = time.monotonic()
            self.send(Ping())

    def after_evaluation_call(self, result: CallResult, phase: str = "evaluate") -> None:
        """Record the call's time. The job may be stopped here."""
        self.timing.record(phase, result)
        self.ping_or_stop()

    @property
    def is_saving(self) -> bool:
        return self._checkpoint_write is not None and not self._checkpoint_write.done()

    @property
    def is_saving_weights(self) -> bool:
        return self._weights_write is not None and not self._weights_write.done()

    def save_weights(self, write: Callable[[Path], None], epoch: int) -> None:
        """Have `write` save an epoch's weights, on another thread. Training goes on if it fails."""

        def write_and_send() -> None:
            path = self._folder / f"best-{time.monotonic_ns()}.weights.h5"
            try:
                write(path)
            except Exception as error:
                path.unlink(missing_ok=True)
                self.log(f"The weights of epoch {epoch} could not be saved: {summarize(error)}")
            else:
                self.send(SavedWeights(path, epoch))

        self._weights_write = self.in_background(write_and_send)

    def save(self, checkpoint: Checkpoint) -> None:
        """Write a checkpoint on another thread. The caller must not change it afterwards."""
        self._checkpoint_write = self.in_background(lambda: self._write(checkpoint))

    def in_background(self, write: Callable[[], None]) -> Future[None]:
        """Run `write` on the writer thread. An error is logged, even if nobody reads the result."""
        writing = self._writer.submit(write)
        log_failure(writing, "Writing a job's files")
        return writing

    def close(self) -> None:
        """Wait until every checkpoint has been written and sent."""
        self._writer.shutdown()

    def _write(self, checkpoint: Checkpoint) -> None:
        path = self._folder / f"checkpoint-{time.monotonic_ns()}.npz"
        try:
            checkpoint.write(path)
        except OSError as error:
            path.unlink(missing_ok=True)
            self.warn(
                "checkpoint_failed",
                f"The worker could not write a checkpoint ({error.strerror}). Training goes on; "
                "free some space in its --cache-dir.",
            )
        except Exception:
            path.unlink(missing_ok=True)
            self.log(traceback.format_exc().rstrip())
            self.warn(
                "checkpoint_failed",
                "The worker could not write a checkpoint because of an unexpected error. Training "
                "goes on; the job's log has the traceback.",
            )
        else:
            self.send(Saved(path, checkpoint.state.epoch))
