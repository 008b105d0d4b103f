"""Reading a job's stored spec and plan, which another version of fitd may have written."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from fitd.errors import ConflictError
from fitd.protocol.training import Failure
from service.db.database import Row


class UnreadableJobError(ConflictError):
    """A job's stored spec or plan does not validate. `failure` is the error to store on the job."""

    code = "job_unreadable"

    def __init__(self, job_id: str, invalid: ValidationError) -> None:
        first = invalid.errors()[0]
        field = ".".join(map(str, first["loc"])) or invalid.title
        self.failure = Failure(
            code=self.code,
            message=f"This version of fitd cannot read what was stored for {job_id} "
            f"({field}: {first['msg'].rstrip('.')}).",
            hint="Submit its spec again as a new job, and correct any errors that this reports.",
        )
        super().__init__(f"{self.failure.message} {self.failure.hint}")


@contextmanager
def validating(job_id: str) -> Iterator[None]:
    """Turn a ValidationError inside the block into an UnreadableJobError."""
    try:
        yield
    except ValidationError as invalid:
        raise UnreadableJobError(job_id, invalid) from None


def get_spec(job: Row) -> dict[str, Any]:
    """Return the spec without validating it, since an unreadable job must still be listed."""
    return job.spec if isinstance(job.spec, dict) else {}


def get_metadata(job: Row) -> dict[str, str]:
    entries = get_spec(job).get("metadata")
    return {key: str(value) for key, value in entries.items()} if isinstance(entries, dict) else {}


def get_epochs(job: Row) -> int:
    epochs = get_spec(job).get("epochs")
    return epochs if isinstance(epochs, int) else 0
