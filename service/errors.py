"""The service's own errors: those of its database and its file store, and a lost lease."""

import logging
import math
import time
from typing import ClassVar

from fitd.errors import ConflictError, DiskFullError, UnavailableError
from fitd.protocol.files import StoredFile

log = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 10


class OutageError(UnavailableError):
    """The database or the bucket did not answer. A write that raises this may have taken effect."""

    _logged_at: ClassVar[dict[str, float]] = {}

    def __init__(self, part: str, cause: BaseException) -> None:
        super().__init__(
            f"The service cannot reach its {part}. Try again in a moment.",
            code=f"{part}_unavailable",
        )
        self.part = part
        self.cause = " ".join(str(cause).partition("\n\n")[0].split())
        """The driver's message. Only the operator may see it, since it names hosts."""

    def log_cause(self) -> None:
        """Log the cause, at most every few seconds, since every request meets the same outage."""
        if time.monotonic() - self._logged_at.get(self.part, -math.inf) > _LOG_INTERVAL_SECONDS:
            self._logged_at[self.part] = time.monotonic()
            log.warning("Cannot use the %s: %s", self.part, self.cause, extra={"action": "outage"})


class DamagedFileError(ConflictError):
    """A stored file is missing, truncated or changed."""

    code = "data_damaged"

    def __init__(self, file: StoredFile, *, pointer: str | None = None) -> None:
        folder, _, rest = file.key.partition("/")
        owner_id = rest.partition("/")[0]
        remedy = {
            "datasets": f"Upload the file of dataset {owner_id} again, with the same options.",
            "weights": f"Upload the file of {owner_id} again, and use the new id.",
            "jobs": f"Restore it from a backup, or submit the spec of {owner_id} again.",
        }.get(folder, "Send the request again.")
        super().__init__(
            f"The stored file {file.key} is missing or damaged. {remedy}", pointer=pointer
        )


def disk_full() -> DiskFullError:
    """Return the error for a full disk under the data folder."""
    return DiskFullError(
        "The service's disk is full. Nothing stored was harmed. Free some space under its "
        "--data-dir, or delete old jobs, datasets and weights, then try again."
    )


def lease_lost() -> ConflictError:
    """Return the error for a worker whose lease on a job or an inference has ended."""
    return ConflictError("This work is no longer held under that lease.", code="lease_lost")
