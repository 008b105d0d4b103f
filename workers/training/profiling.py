"""`"profile": true`: a trace of a little of the training, for TensorBoard's profiler."""

import contextlib
import shutil
import time
from pathlib import Path

from workers.engines.interface import Backend

_SECONDS = 0.5


class Profiler:
    """Starts after the first call, which is mostly compilation. It is short: traces grow fast."""

    def __init__(self, backend: Backend, folder: Path) -> None:
        self._backend, self._folder = backend, folder
        self._tracing = contextlib.ExitStack()
        self._started: float | None = None

    def after_call(self) -> None:
        if self._started is None:
            self._tracing.enter_context(self._backend.trace(self._folder))
            self._started = time.monotonic()
        elif time.monotonic() - self._started > _SECONDS:
            self.stop()

    def stop(self) -> None:
        self._tracing.close()

    def pack(self, path: Path) -> None:
        if self._folder.exists():
            shutil.make_archive(str(path.with_suffix("")), "zip", self._folder)
