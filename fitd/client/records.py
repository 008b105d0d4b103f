"""Things that the service keeps, as they stood when last fetched."""

import inspect
import math
import time
from collections.abc import Callable
from datetime import datetime
from typing import ClassVar, Literal, Self

from fitd.client.connection import LONGEST_POLL, Connection, path_to
from fitd.client.shapes import Column, Json, Notice
from fitd.errors import FitdError, InvalidInputError


class JobFailedError(FitdError):
    """A job or sweep that was waited for failed or was cancelled. `code` says how."""

    code = "failed"


class Record:
    """A subclass's annotations become its attributes. `json` is the whole answer."""

    _collection: ClassVar[str]
    id: str
    name: str | None
    status: str

    def __init__(self, connection: Connection, json: Json) -> None:
        self._connection = connection
        self._take(json)
        self._path = path_to(self._collection, self.id)

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<{type(self).__name__} {self.id}{name} {self.status}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def refresh(self) -> Self:
        return self._take(self._connection.get(self._path))

    def _act(self, action: str) -> Self:
        return self._take(self._connection.post(f"{self._path}/{action}"))

    def _wait(self, settled: Callable[[], bool], timeout: float | None) -> None:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not settled():
            seconds = min(max(deadline - time.monotonic(), 0), LONGEST_POLL)
            self._take(self._connection.get(self._path, wait=round(seconds, 3)))
            if not settled() and time.monotonic() >= deadline:
                raise TimeoutError(f"{self.id} is still {self.status} after {timeout:g} s.")

    def _take(self, json: Json) -> Self:
        if "id" not in json:
            raise self._connection.stranger()
        self.json = json
        for name in {"id", "name", *inspect.get_annotations(type(self))}:
            value = json.get(name)
            is_time = value and name.endswith("_at")
            setattr(self, name, datetime.fromisoformat(json[name]) if is_time else value)
        return self


class Dataset(Record):
    """Made by `Client.upload`. It stands for its id wherever a dataset is named."""

    _collection = "datasets"
    owner: str | None
    status: Literal["processing", "ready", "failed", "on_demand"]
    filenames: list[str]
    kind: Literal["arrays", "table", "images"] | None
    rows: int | None
    parts: dict[str, int] | None
    bytes: int | None
    sha256: str | None
    columns: list[Column] | None
    dialect: Json | None
    sample_shape: list[int] | None
    classes: list[str] | None
    warnings: list[Notice]
    error: Notice | None
    created_at: datetime

    def wait(self, timeout: float | None = None) -> Self:
        """Returns once the files have been read, and raises if they could not be."""
        self._wait(lambda: self.status != "processing", timeout)
        if self.error:
            raise InvalidInputError(self.error["message"], code=self.error["code"])
        return self

    def delete(self) -> None:
        """Finished jobs keep their models."""
        self._connection.send("DELETE", self._path)
