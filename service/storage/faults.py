"""Faults of the storage itself. Neither says anything about the request or the data."""

import logging
import math
import time
from typing import ClassVar

from fitd.errors import DiskFullError, UnavailableError

log = logging.getLogger(__name__)

_QUIET_SECONDS = 10


class OutageError(UnavailableError):
    """The database or the bucket did not answer. A write that meets it may have taken effect."""

    _reported_at: ClassVar[dict[str, float]] = {}

    def __init__(self, part: str, cause: BaseException) -> None:
        super().__init__(
            f"The service cannot reach its {part}. Try again in a moment.",
            code=f"{part}_unavailable",
        )
        self.part = part
        self.cause = " ".join(str(cause).partition("\n\n")[0].split())
        """For the operator alone, since it names hosts."""

    def report(self) -> None:
        """Logs the cause, now and then: every request and duty meets the same outage."""
        if time.monotonic() - self._reported_at.get(self.part, -math.inf) > _QUIET_SECONDS:
            self._reported_at[self.part] = time.monotonic()
            log.warning("The %s fails: %s", self.part, self.cause, extra={"action": "outage"})


def disk_full() -> DiskFullError:
    return DiskFullError(
        "The service's disk is full. Nothing stored was harmed. Free some space under its "
        "--data-dir, or delete old jobs and datasets, then try again."
    )
