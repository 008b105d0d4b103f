"""The supervisor's side: pull each inference, give it to the child, and send back the answer."""

import contextlib
import tempfile
import time
from concurrent.futures import Future
from pathlib import Path

from fitd import plugins
from fitd.errors import DiskFullError
from fitd.protocol import Failure, Inference
from workers import failures
from workers.cache import Cache
from workers.child import Child, ChildDiedError
from workers.connection import Connection, DamagedFileError, Lease, LeaseLostError, RefusedError
from workers.engines.interface import BackendName
from workers.messages import Infer
from workers.threads import in_background

_IDLE_SECONDS = 600


class Desk:
    def __init__(self, connection: Connection, cache: Cache, backend: BackendName) -> None:
        self._connection, self._cache, self._backend = connection, cache, backend
        self._child: Child | None = None

    def serve(self) -> None:
        used, installed = time.monotonic(), plugins.installed()
        while True:
            if claimed := self._connection.claim_inference(installed):
                with contextlib.suppress(LeaseLostError):
                    self._answer(*claimed)
                used = time.monotonic()
            elif time.monotonic() - used > _IDLE_SECONDS:
                self.close()

    def close(self) -> None:
        if child := self._child:
            child.kill()

    def _answer(self, inference: Inference, lease: Lease) -> None:
        def keep_lease() -> None:
            while True:
                lease.heartbeat("continue", timeout=30)

        held = in_background(keep_lease)
        try:
            with tempfile.TemporaryDirectory(dir=self._cache.scratch) as folder:
                order = self._fetch(inference, lease, Path(folder))
                if failure := self._ask_child(order, held):
                    lease.refuse(failure)
                else:
                    lease.upload(order.answer)
        except ChildDiedError as death:
            lease.refuse(failures.crashed(death.exit_code).failure)
        except (DamagedFileError, DiskFullError, RefusedError, OSError) as error:
            lease.refuse(failures.unexpected(error, retry=False).failure)

    def _ask_child(self, order: Infer, held: Future[None]) -> Failure | None:
        if not (self._child and self._child.alive):
            self._child = Child("workers.inference")
            self._child.send(self._backend)
        self._child.send(order)
        while not self._child.poll(0.1):
            if held.done():
                self.close()
                raise LeaseLostError("The caller has stopped waiting.")
        failure: Failure | None = self._child.receive()
        return failure

    def _fetch(self, inference: Inference, lease: Lease, folder: Path) -> Infer:
        question = inference.question
        if question.kind == "evaluation":
            paths = self._cache.fetch(lease, inference.files())
        else:
            # Users' rows are for this one answer, and are not kept.
            paths = self._cache.fetch(lease, [inference.bundle])
            paths[question.samples] = folder / "samples"
            lease.download(question.samples, paths[question.samples])
        return Infer(inference, paths, folder / "answer", self._cache.files)
