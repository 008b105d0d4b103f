"""Asking the service for predictions, whatever form the rows have."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from fitd.client import files, packing, transfers
from fitd.client.connection import Connection
from fitd.client.documents import as_request
from fitd.client.shapes import Json, OnProgress
from fitd.errors import InvalidInputError
from fitd.predictions import Predictions, log_warnings


@dataclass
class Question:
    rows: Any
    keep: str | Sequence[str]
    top_k: int | None
    options: Json
    progress: OnProgress | None

    def as_dicts(self, connection: Connection, path: str) -> Predictions:
        answer, images = self._ask(connection, path, "json")
        body = connection.parsed(answer)
        predictions, warnings = body["predictions"], body.get("warnings", [])
        log_warnings(warnings)
        if images:
            _check_count(images, len(predictions))
            named = zip(images, predictions, strict=True)
            predictions = [{"file": name, **each} for name, each in named]
        return Predictions(predictions, warnings)

    def as_csv(self, connection: Connection, path: str) -> str:
        answer, images = self._ask(connection, path, "csv")
        log_warnings(map(json.loads, answer.headers.get_list("Fitd-Warning")))
        if not images:
            return answer.text
        import polars as pl

        from fitd import spreadsheet

        table = pl.read_csv(answer.content, infer_schema=False)
        _check_count(images, table.height)
        return spreadsheet.to_csv(table.insert_column(0, pl.Series("file", images))).decode()

    def _ask(
        self, connection: Connection, path: str, format: str
    ) -> tuple[httpx.Response, list[str]]:
        """The answer and, if we packed images, their paths in order."""
        query: Json = {"format": format, "keep": self.keep or []}
        if self.top_k is not None:
            query["top_k"] = self.top_k
        with tempfile.TemporaryDirectory() as scratch:
            file, images = _as_file(self.rows, Path(scratch))
            if file:
                fields = packing.as_fields(self.options)
                answer = transfers.send_files(
                    connection, path, [file], fields, self.progress, **query
                )
            else:
                rows = [self.rows] if isinstance(self.rows, Mapping) else self.rows
                body = as_request({"rows": rows}, allow_nan=True)
                answer = connection.send("POST", path, params=query, **body)
        return answer, [files.printable(str(image)) for image in images]


def _as_file(rows: Any, scratch: Path) -> tuple[Path | None, list[Path]]:
    if paths := files.as_paths(rows if isinstance(rows, list | tuple) else [rows]):
        if len(paths) == 1 and not paths[0].is_dir():
            return files.rereadable(paths[0], scratch), []
        images = files.images_in(paths)
        return files.archive(images, paths, scratch), images
    return packing.samples_file(rows, scratch), []


def _check_count(images: list[str], predictions: int) -> None:
    if len(images) != predictions:
        raise InvalidInputError(
            f"{len(images)} files gave {predictions} predictions, so they are not all images. "
            "Send a table or an array by itself."
        )
