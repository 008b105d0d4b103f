"""Serving predictions and evaluations: claim each one, run it in a child, and upload the result."""

import logging
import math
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fitd import plugins
from fitd.pretrained import extra
from fitd.protocol.inference import Inference
from fitd.protocol.training import Failure
from workers import failures
from workers.child import Child, ChildDiedError
from workers.engines.devices import hardware
from workers.engines.devices.options import BackendName
from workers.failures import LeaseLostError, RefusedError
from workers.messages import Download, Infer, Loaded
from workers.supervisor.api_client import ApiClient, Lease
from workers.supervisor.downloads import DownloadRelay
from workers.supervisor.file_cache import FileCache
from workers.threads import in_background, log_failure

log = logging.getLogger(__name__)

_POLL_SECONDS, _MAX_IDLE_SECONDS = 0.02, 600
_LOAD_GRACE_SECONDS = 600
"""How long the process may go on starting, or loading a model, after the caller has gone."""
_ANSWER_GRACE_SECONDS = 5
"""How long it may go on computing an answer after the caller has gone."""


class InferenceWorker:
    """Claims inferences from the service, and runs them one at a time."""

    def __init__(self, client: ApiClient, cache: FileCache, process: "InferenceProcess") -> None:
        self._client, self._cache, self._process = client, cache, process

    def serve(self) -> None:
        """Serve forever. The process starts on demand, and is killed when it has long been idle."""
        used_at, installed = time.monotonic(), plugins.installed()
        has_extra = extra.has(extra.TO_TRAIN)
        while True:
            if claimed := self._client.claim_inference(installed, has_extra):
                self._handle(*claimed)
                self._process.kill_if_grown()
                used_at = time.monotonic()
            elif time.monotonic() - used_at > _MAX_IDLE_SECONDS:
                self._process.kill()

    def _handle(self, inference: Inference, lease: Lease) -> None:
        """Hold the lease until the answer or a failure is sent, or the caller has gone."""
        done = False

        def renew_lease() -> None:
            while not done:
                lease.heartbeat("continue", timeout=30)

        heartbeat = in_background(renew_lease)
        log_failure(heartbeat, f"The heartbeat of {inference.id}", LeaseLostError)
        try:
            if failure := self._run(inference, lease, is_abandoned=heartbeat.done):
                lease.fail_inference(failure)
        except LeaseLostError:
            pass
        except RefusedError as error:
            fields = {"action": "error"}
            log.error("The failure of %s cannot be reported. %s", inference.id, error, extra=fields)
        finally:
            done = True

    def _run(
        self, inference: Inference, lease: Lease, is_abandoned: Callable[[], bool]
    ) -> Failure | None:
        """Compute the answer and upload it. Return the failure, if there is one."""
        try:
            self._process.ensure_started()  # It starts up while the files are downloaded.
            with ExitStack() as in_use:
                request = self._download_files(inference, lease, in_use)
                if failure := self._process.run(request, DownloadRelay(lease), is_abandoned):
                    return failure
                lease.upload(request.answer)
        except LeaseLostError:
            raise
        except ChildDiedError as error:
            return failures.crashed(error.exit_code, "inference").failure
        except Exception as error:
            return failures.from_supervisor_error(error).failure
        return None

    def _download_files(self, inference: Inference, lease: Lease, in_use: ExitStack) -> Infer:
        """Download the model and the inputs, and return the message for the process."""
        folder = Path(in_use.enter_context(tempfile.TemporaryDirectory(dir=self._cache.scratch)))
        question = inference.question
        if question.kind == "evaluation":
            files = [inference.bundle, *question.data.files(shards=False)]
            paths = self._cache.fetch(lease, files, in_use)
        elif question.kind == "dataset_prediction":
            paths = self._cache.fetch(lease, [inference.bundle], in_use)
        else:
            # A user's rows are needed for this one answer, so they stay out of the cache.
            paths = self._cache.fetch(lease, [inference.bundle], in_use)
            paths[question.samples] = folder / "samples"
            lease.download(question.samples, paths[question.samples])
        return Infer(inference, paths, folder / "answer", self._cache.files)


class InferenceProcess:
    """The supervisor's handle on the child that runs `workers.inference`."""

    def __init__(self, backend: BackendName, max_growth_bytes: int) -> None:
        self._backend, self._max_growth_bytes = backend, max_growth_bytes
        self._child: Child | None = None
        self._initial_bytes: int | None = None
        """The child's memory use when it had finished starting, or None until then."""
        self._largest_model_bytes = 0

    def ensure_started(self) -> Child:
        """Start the child unless it is running, without waiting for it to be ready."""
        if not (self._child and self._child.alive):
            self._child = Child("workers.inference", hardware.blas_threads())
            self._child.send(self._backend)
            self._initial_bytes, self._largest_model_bytes = None, 0
        return self._child

    def run(
        self, request: Infer, downloads: DownloadRelay, is_abandoned: Callable[[], bool]
    ) -> Failure | None:
        """Have the child write its answer, and return the failure, if any. Raises ChildDiedError.

        A caller who has given up may well try again, so the child still starts and loads the model.
        It is killed only if the answer that nobody waits for then takes long.
        """
        child = self.ensure_started()
        if self._initial_bytes is None:
            _receive(child, is_abandoned, _LOAD_GRACE_SECONDS)
            self._initial_bytes = child.memory_bytes()
        sent_at, bytes_before = time.monotonic(), child.memory_bytes()
        child.send(request)
        reply: Loaded | Failure | None = _receive(child, is_abandoned, _LOAD_GRACE_SECONDS)
        if not isinstance(reply, Loaded):
            return reply
        model_bytes = max(child.memory_bytes() - bytes_before, reply.weight_bytes)
        self._largest_model_bytes = max(self._largest_model_bytes, model_bytes)
        # A model's first answer also traces it, and one that is slow to load is slow to trace.
        grace_seconds = _ANSWER_GRACE_SECONDS + 2 * (time.monotonic() - sent_at)
        failure: Failure | None = _receive(child, is_abandoned, grace_seconds, downloads)
        return failure

    def kill(self) -> None:
        if child := self._child:
            child.kill()

    def kill_if_grown(self) -> None:
        """Kill the child if its memory use has grown past the limit.

        Its largest model does not count, or a large one would be loaded again for every request.
        """
        if self._child and self._child.alive and self._initial_bytes is not None:
            growth = self._child.memory_bytes() - self._initial_bytes - self._largest_model_bytes
            if growth > self._max_growth_bytes:
                log.info("Replacing the inference process, which has grown by %d MiB", growth >> 20)
                self.kill()


def _receive(
    child: Child,
    is_abandoned: Callable[[], bool],
    grace_seconds: float,
    downloads: DownloadRelay | None = None,
) -> Any:
    """Return the child's next reply, or kill it `grace_seconds` after the caller has gone."""
    deadline = math.inf
    while True:
        if child.poll(_POLL_SECONDS):
            if not (isinstance(message := child.receive(), Download) and downloads):
                return message
            downloads.start(message)
        elif downloads:
            downloads.send_replies(child)
        if is_abandoned():
            deadline = min(deadline, time.monotonic() + grace_seconds)
        if time.monotonic() > deadline:
            log.info("Replacing the inference process, whose caller has stopped waiting")
            child.kill()
