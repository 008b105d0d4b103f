"""Deciding when a training process has been silent, or has ignored a stop, for too long."""

import contextlib
import time
from pathlib import Path

from fitd.protocol.training import Progress
from workers.messages import Stop, Stopping

STOP_GRACE_SECONDS = 3
"""How long a job has to react to a stop. It cannot while it builds or compiles its model."""
_MAX_STEP_SECONDS = 30
"""The most extra time that a job with slow steps gets, to finish its current step and save."""
_COPY_SECONDS = 60
"""How long a job that has acknowledged a stop has, to copy its state off the devices."""


class Watchdog:
    """Tracks one job's signs of life: its messages, and its writes to the checkpoint `folder`."""

    def __init__(self, stall_seconds: float, folder: Path) -> None:
        self._stall_seconds, self._folder = stall_seconds, folder
        self._active_at = time.monotonic()
        self._progress_at: float | None = None
        self._longest_step_seconds = 0.0
        self._stop: Stop | None = None
        self._stop_seen_at = 0.0
        self._stop_acknowledged = False
        self._last_write_ns = 0

    def record(self, message: object) -> None:
        """Note that a message has arrived from the process."""
        now = self._active_at = time.monotonic()
        self._stop_acknowledged |= isinstance(message, Stopping)
        if isinstance(message, Progress):
            if self._progress_at is not None:
                self._longest_step_seconds = max(
                    self._longest_step_seconds, now - self._progress_at
                )
            self._progress_at = now

    def has_expired(self, stop: Stop | None) -> bool:
        """Return whether to kill the process, given the stop that was requested of it, if any.

        A process that is saving a checkpoint for a stop is spared as long as it keeps writing.
        """
        now = time.monotonic()
        if stop is None:
            return now - self._active_at > self._stall_seconds
        if stop != self._stop:
            self._stop, self._stop_seen_at = stop, now
        if not stop.checkpoint:
            return now - self._stop_seen_at > STOP_GRACE_SECONDS
        if (last_write := self._find_last_write()) > self._last_write_ns:
            self._last_write_ns, self._active_at = last_write, now
        grace = STOP_GRACE_SECONDS + min(self._longest_step_seconds, _MAX_STEP_SECONDS)
        if self._stop_acknowledged:
            grace = _COPY_SECONDS
        return now - max(self._stop_seen_at, self._active_at) > grace

    def _find_last_write(self) -> int:
        """Return the latest modification time in the folder, in nanoseconds."""
        with contextlib.suppress(FileNotFoundError):  # A checkpoint was sent and removed meanwhile.
            return max((path.stat().st_mtime_ns for path in self._folder.rglob("*")), default=0)
        return 0
