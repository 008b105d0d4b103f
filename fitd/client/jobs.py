"""A job: following it, steering it, and using its model."""

import tempfile
from collections.abc import Iterator, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from fitd.client import events, predictions, transfers
from fitd.client.connection import path_to
from fitd.client.documents import as_request
from fitd.client.records import Dataset, JobFailedError, Record
from fitd.client.shapes import (
    Artifact,
    Device,
    Epoch,
    Evaluation,
    Event,
    Failure,
    Json,
    Notice,
    OnProgress,
    Progress,
    QueuePlace,
    ReadOptions,
    Result,
    Scores,
    Status,
)
from fitd.predictions import Predictions

if TYPE_CHECKING:
    from fitd.bundle import Bundle


class Job(Record):
    """Made by `Client.submit`. The job goes on whatever becomes of this object."""

    _collection = "jobs"
    metadata: dict[str, str]
    owner: str | None
    status: Status
    done: bool
    attempt: int
    retry_of: str | None
    sweep: str | None
    spec: Json
    queue: QueuePlace | None
    progress: Progress
    metrics: Scores | None
    device: Device | None
    result: Result | None
    warnings: list[Notice]
    error: Failure | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    def wait(self, timeout: float | None = None) -> Self:
        """Returns once it has succeeded. Raises JobFailedError, or TimeoutError."""
        self._wait(lambda: self.done, timeout)
        if self.status == "cancelled":
            raise JobFailedError(f"{self.id} was cancelled.", code="cancelled")
        if error := self.error if self.status == "failed" else None:
            detail = f"{self.id} failed. {error['message']} {error['hint']}"
            raise JobFailedError(detail, code=error["code"])
        return self

    def events(self) -> Iterator[Event]:
        """All that has happened and will, as `(type, data)`, until the job has ended."""
        yield from events.follow(self._connection, f"{self._path}/events")
        self.refresh()

    def epochs(self) -> Iterator[Epoch]:
        """Each epoch from the first, as it ends. Then it raises what `wait` would.

        After a worker was lost, an epoch may come again, with a higher `attempt`.
        """
        yield from (event.data for event in self.events() if event.type == "epoch")
        self.wait()

    def history(self) -> dict[str, list[float | None]]:
        """The epochs so far, each once: a list for `epoch`, each metric and `learning_rate`."""
        rows = [
            {"epoch": row["epoch"], **row["metrics"], "learning_rate": row["learning_rate"]}
            for row in self._connection.walk(f"{self._path}/metrics", cursor="epoch")
        ]
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}

    def logs(self) -> str:
        return self._connection.send("GET", f"{self._path}/logs").text

    def cancel(self) -> Self:
        return self._act("cancel")

    def pause(self) -> Self:
        """A running job becomes `paused` a little later, once its checkpoint is safe."""
        return self._act("pause")

    def resume(self) -> Self:
        return self._act("resume")

    def retry(self) -> "Job":
        """A new job that goes on from this failed or cancelled one's checkpoint."""
        return Job(self._connection, self._connection.post(f"{self._path}/retry"))

    def delete(self) -> None:
        """Removes a job that has ended, with its files."""
        self._connection.send("DELETE", self._path)

    def artifacts(self) -> list[Artifact]:
        return list(self._connection.walk(f"{self._path}/artifacts", cursor="name"))

    def download(
        self,
        name: str = "bundle.zip",
        folder: str | PathLike[str] = ".",
        *,
        progress: OnProgress | None = None,
    ) -> Path:
        """Saves an artifact, checked against its hash. An interrupted download is resumed."""
        path = self._path + path_to("artifacts", name)
        listed = {each["name"]: each for each in self.artifacts()}
        if name not in listed:
            # The service says why there is none, unless the job has succeeded just now.
            self._connection.send("GET", path, headers={"Range": "bytes=0-0"})
            listed = {each["name"]: each for each in self.artifacts()}
        Path(folder).mkdir(parents=True, exist_ok=True)
        transfers.fetch(self._connection, path, listed[name], Path(folder, name), progress)
        return Path(folder, name)

    def report(self) -> Json:
        """`report.json`: the scores beside a baseline's, and the confusion matrix or residuals."""
        report: Json = self._connection.get(f"{self._path}/artifacts/report.json")
        return report

    def bundle(self) -> "Bundle":
        """The model with its preprocessing, to predict raw rows in this process. Loads Keras."""
        from fitd.bundle import load

        with tempfile.TemporaryDirectory() as folder:
            return load(self.download("bundle.zip", folder))

    def model(self) -> Any:
        """The trained `keras.Model`, uncompiled. It takes a table's rows only once encoded."""
        return self.bundle().model

    def predict(
        self,
        rows: Any,
        *,
        keep: str | Sequence[str] = (),
        top_k: int | None = None,
        progress: OnProgress | None = None,
        **options: Unpack[ReadOptions],
    ) -> Predictions:
        """One prediction a row, made by the service. `keep` names columns to echo.

        `rows` is a list of dicts, a DataFrame, an array, or a path or several. For a folder or
        several images, each prediction also has its `file`.

        The list has `warnings`, which are also logged. `top_k` keeps only so many of each row's
        probabilities, the highest first.
        """
        question = predictions.Question(rows, keep, top_k, dict(options), progress)
        return question.as_dicts(self._connection, f"{self._path}/predict")

    def predict_csv(
        self,
        rows: Any,
        *,
        keep: str | Sequence[str] = (),
        top_k: int | None = None,
        progress: OnProgress | None = None,
        **options: Unpack[ReadOptions],
    ) -> str:
        """As `predict`, in flat columns that are safe to open in a spreadsheet."""
        question = predictions.Question(rows, keep, top_k, dict(options), progress)
        return question.as_csv(self._connection, f"{self._path}/predict")

    def evaluate(self, dataset: Dataset | str) -> Evaluation:
        """Scores the model on a dataset's test part or, if it has none, on all of it."""
        body = as_request({"dataset": dataset})
        evaluation: Evaluation = self._connection.post(f"{self._path}/evaluate", **body)
        return evaluation
