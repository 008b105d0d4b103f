"""Where a program starts: uploading, submitting, and finding what is there."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self, Unpack

from fitd.client import packing, transfers
from fitd.client.connection import Connection, path_to
from fitd.client.documents import as_request, job_spec
from fitd.client.jobs import Job
from fitd.client.records import Dataset
from fitd.client.shapes import Json, OnProgress, ReadOptions, Worker
from fitd.client.sweeps import Sweep


class Client:
    """A fitd service. `url` and `token` are FITD_URL and FITD_TOKEN unless given.

    A call is tried again for `retry_seconds` of an outage, and never creates anything twice.
    A refusal raises its class from `fitd.errors`. Threads may share a client.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_seconds: float = 60
    ) -> None:
        url = url or os.environ.get("FITD_URL") or "http://127.0.0.1:8000"
        token = os.environ.get("FITD_TOKEN") if token is None else token
        self._connection = Connection(url, token, retry_seconds)
        self.url = self._connection.url

    def __repr__(self) -> str:
        return f"<Client {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def upload(
        self,
        *data: Any,
        name: str | None = None,
        progress: OnProgress | None = None,
        **options: Unpack[ReadOptions],
    ) -> Dataset:
        """Returns once the service has read the data.

        That is a path or several (files or folders), a pandas or Polars DataFrame, a list of
        dicts, `x, y`, `(x, y), (x_test, y_test)`, or a dict of arrays by name.
        """
        fields = packing.as_fields({"name": name, **options})
        with tempfile.TemporaryDirectory() as scratch:
            files = packing.dataset_files(data, Path(scratch))
            answer = transfers.send_files(self._connection, "/datasets", files, fields, progress)
        return Dataset(self._connection, self._connection.parsed(answer)).wait()

    def submit(self, spec: Any = None, /, **fields: Any) -> Job:
        """Queues a job. `spec` is a dict or a Keras model, and keywords are more of its fields.

        `data` may be just a dataset. Of a Keras model, the layers are sent and the weights are not.
        """
        body = as_request(job_spec(spec, fields))
        return Job(self._connection, self._connection.post("/jobs", **body))

    def validate(self, spec: Any = None, /, **fields: Any) -> Json:
        """What `submit` would do, as `{spec, summary, warnings}`, without making a job."""
        outcome: Json = self._connection.post(
            "/jobs/validate", **as_request(job_spec(spec, fields))
        )
        return outcome

    def submit_sweep(self, spec: Mapping[str, Any] | None = None, /, **fields: Any) -> Sweep:
        """Starts a sweep. Its `job` is whatever `submit` takes."""
        sweep = {**(spec or {}), **fields}
        if "job" in sweep:
            sweep["job"] = job_spec(sweep["job"], {})
        return Sweep(self._connection, self._connection.post("/sweeps", **as_request(sweep)))

    def job(self, job_id: str) -> Job:
        return Job(self._connection, self._connection.get(path_to("jobs", job_id)))

    def jobs(
        self,
        *,
        status: str | None = None,
        name: str | None = None,
        owner: str | None = None,
        sweep: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> Iterator[Job]:
        """Every job that matches, newest first."""
        tags = {f"metadata.{key}": value for key, value in (metadata or {}).items()}
        found = self._connection.walk(
            "/jobs", status=status, name=name, owner=owner, sweep=sweep, **tags
        )
        return (Job(self._connection, each) for each in found)

    def dataset(self, id_or_name: str) -> Dataset:
        """A name means its newest upload."""
        if "/" in id_or_name:  # A path cannot carry such a name, but a filter can.
            for dataset in self.datasets(name=id_or_name):
                if dataset.status != "failed":
                    return dataset
        return Dataset(self._connection, self._connection.get(path_to("datasets", id_or_name)))

    def datasets(self, *, name: str | None = None) -> Iterator[Dataset]:
        """Newest first, with the built-in ones at the end."""
        found = self._connection.walk("/datasets", name=name)
        return (Dataset(self._connection, each) for each in found)

    def sweep(self, sweep_id: str) -> Sweep:
        return Sweep(self._connection, self._connection.get(path_to("sweeps", sweep_id)))

    def sweeps(self) -> Iterator[Sweep]:
        return (Sweep(self._connection, each) for each in self._connection.walk("/sweeps"))

    def workers(self) -> list[Worker]:
        return list(self._connection.walk("/workers"))
