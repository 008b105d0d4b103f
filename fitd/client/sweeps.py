"""A sweep, and its trials' jobs."""

from datetime import datetime
from typing import Literal, Self

from fitd.client.connection import path_to
from fitd.client.jobs import Job
from fitd.client.records import JobFailedError, Record
from fitd.client.shapes import Json, Trial
from fitd.errors import ConflictError


class Sweep(Record):
    """Made by `Client.submit_sweep`."""

    _collection = "sweeps"
    owner: str | None
    status: Literal["running", "succeeded", "failed", "cancelled"]
    done: bool
    spec: Json
    trials: list[Trial]
    best: Trial | None
    created_at: datetime
    finished_at: datetime | None

    def wait(self, timeout: float | None = None) -> Self:
        """Returns once it has succeeded. Raises JobFailedError, or TimeoutError."""
        self._wait(lambda: self.done, timeout)
        if self.status == "cancelled":
            raise JobFailedError(f"{self.id} was cancelled.", code="cancelled")
        if self.status == "failed":
            why = next((trial["error"] for trial in self.trials if trial["error"]), "")
            raise JobFailedError(f"No trial of {self.id} succeeded. {why}".strip())
        return self

    def cancel(self) -> Self:
        """Finished trials keep their models."""
        return self._act("cancel")

    def best_job(self) -> Job:
        """The job of the best trial so far."""
        best = self.refresh().best
        if not best or not best["job"]:
            raise ConflictError(f"No trial of {self.id} has a model to give.", code="not_ready")
        return Job(self._connection, self._connection.get(path_to("jobs", best["job"])))
