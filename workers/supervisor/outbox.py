"""Sending a job's messages and files to the service in the background, while training goes on.

`Lease.report` calls the service's route `report`, and `Lease.upload` calls `put_job_file`. Both are
in `service/api/routes/internal.py`.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from fitd.notice import Notice
from fitd.protocol.training import (
    BestWeights,
    Checkpointed,
    Ending,
    Failed,
    HandedBack,
    Log,
    Message,
    Progress,
    Report,
    Warned,
)
from workers import failures
from workers.failures import LeaseLostError
from workers.messages import Finished, Saved, SavedWeights
from workers.supervisor.api_client import Lease
from workers.supervisor.artifact_upload import upload_artifacts
from workers.threads import in_background, log_failure

log = logging.getLogger(__name__)

_MAX_MESSAGES_PER_REPORT = 200
_SECONDS_BETWEEN_REPORTS = 0.1

_FileMessage = type[Checkpointed] | type[BestWeights]


class Outbox:
    """A queue of one attempt's messages, which are delivered in order through any outage.

    A checkpoint is announced only after every epoch before it, so a resumed job has no gap in its
    history. `on_lost` is called when the lease is lost, or a report cannot be delivered.
    """

    def __init__(self, lease: Lease, on_lost: Callable[[], None]) -> None:
        self._lease, self._on_lost = lease, on_lost
        self._pending: list[Message] = []
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._last_uploads: dict[_FileMessage, tuple[Future[None], Path]] = {}
        self._uploads = ThreadPoolExecutor(1, "upload")
        self._sender = in_background(self._send_reports)
        log_failure(self._sender, "Reporting to the service")

    def post(self, message: Message) -> None:
        """Queue a message. A `Progress` replaces any earlier one that has not been sent."""
        with self._changed:
            if isinstance(message, Progress):
                self._pending = [old for old in self._pending if not isinstance(old, Progress)]
            self._pending.append(message)
            self._changed.notify()

    def post_checkpoint(self, saved: Saved) -> None:
        """Queue a checkpoint for upload, in place of any earlier one that is still waiting.

        The outbox deletes the file when it is done with it.
        """
        self._queue_upload(Checkpointed, saved.checkpoint, saved.epoch)

    def post_weights(self, saved: SavedWeights) -> None:
        """Queue the best weights for upload, as `post_checkpoint` does a checkpoint."""
        self._queue_upload(BestWeights, saved.path, saved.epoch)

    def upload_and_finish(self, finished: Finished) -> Ending:
        """Upload the artifacts, report the ending, and wait until that is delivered or cannot be.

        Return the ending that was reported. It differs from `finished.ending` if an upload fails.
        """
        ending = finished.ending
        if ending.kind == "succeeded":
            self._drop_waiting_upload(BestWeights)
        self._uploads.shutdown()
        try:
            if ending.kind == "succeeded":
                ending.artifacts = upload_artifacts(finished.artifacts, self._lease.upload)
        except LeaseLostError:
            ending = HandedBack()
        except Exception as error:
            ending = failures.from_supervisor_error(error)
        with self._changed:
            self._closed.set()
            self.post(ending)
        wait([self._sender])
        return ending

    def _queue_upload(self, kind: _FileMessage, path: Path, epoch: int) -> None:
        self._drop_waiting_upload(kind)
        upload = self._uploads.submit(self._upload, kind, path, epoch)
        log_failure(upload, "Sending a checkpoint or weights")
        self._last_uploads[kind] = upload, path

    def _drop_waiting_upload(self, kind: _FileMessage) -> None:
        if (last := self._last_uploads.get(kind)) and last[0].cancel():
            last[1].unlink(missing_ok=True)

    def _upload(self, kind: _FileMessage, path: Path, epoch: int) -> None:
        try:
            self.post(kind(file=self._lease.upload(path), epoch=epoch))
        except LeaseLostError:
            self._on_lost()
        except Exception as error:
            cause = failures.from_supervisor_error(error).failure.message
            if kind is Checkpointed:
                message = f"Checkpoints are not being kept. {cause}"
                self.post(Warned(notice=Notice(code="checkpoint_failed", message=message)))
            else:
                self.post(
                    Log.at(time.time(), f"The weights of epoch {epoch} are not kept. {cause}")
                )
        finally:
            path.unlink(missing_ok=True)

    def _send_reports(self) -> None:
        """Send batches of messages. They are numbered, so the service can ignore a repeated one."""
        number = 0
        while messages := self._take_batch():
            number += 1
            try:
                self._lease.report(Report(number=number, messages=messages))
            except LeaseLostError:
                self._on_lost()
                return
            except Exception as error:
                self._on_lost()
                self._report_failure(number + 1, failures.from_supervisor_error(error))
                return
            self._closed.wait(_SECONDS_BETWEEN_REPORTS)

    def _report_failure(self, number: int, failed: Failed) -> None:
        """Fail the job. If even that fails, the lease expires, which uses up an attempt."""
        log.error("A report cannot be delivered. %s", failed.failure.message)
        with contextlib.suppress(LeaseLostError):
            self._lease.report(Report(number=number, messages=[failed]))

    def _take_batch(self) -> list[Message]:
        """Wait for messages and dequeue them. The list is empty only after the ending."""
        with self._changed:
            self._changed.wait_for(lambda: self._pending or self._closed.is_set())
            messages = self._pending[:_MAX_MESSAGES_PER_REPORT]
            del self._pending[:_MAX_MESSAGES_PER_REPORT]
            return messages
