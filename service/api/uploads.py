"""Streaming files from a request to disk: multipart, or the raw bytes."""

import hashlib
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from fitd.errors import InvalidInputError, TooLargeError
from fitd.spec.parsing import parse
from service.api.parameters import refuse_unknown
from service.datasets.intake import Arrival
from service.datasets.profile import ReadOptions

_BYTES_A_WRITE = 2**20
_MOST_PARTS, _LONGEST_FIELD = 64, 2**20


class Sink:
    """Writes one file, and hashes it on the way."""

    def __init__(self, name: str, path: Path) -> None:
        self._name, self._path, self._digest = name, path, hashlib.sha256()
        path.touch()

    def write(self, data: bytes) -> None:
        self._digest.update(data)
        with self._path.open("ab") as out:
            out.write(data)

    def arrival(self) -> Arrival:
        return Arrival(self._name, self._path, self._digest.hexdigest())


@dataclass
class Form:
    files: list[Arrival] = field(default_factory=list)
    fields: list[tuple[str, str]] = field(default_factory=list)

    def read_options(self, others: tuple[str, ...]) -> tuple[ReadOptions, dict[str, str]]:
        """The reader's overrides, and the fields named in `others`."""
        refuse_unknown((name for name, _ in self.fields), [*ReadOptions.model_fields, *others])
        given: dict[str, Any] = {name: value for name, value in self.fields if value}
        if columns := [value for name, value in self.fields if name == "columns" and value]:
            given["columns"] = columns if len(columns) > 1 else _names(columns[0])
        rest = {name: given.pop(name) for name in others if name in given}
        return parse(ReadOptions, given), rest


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


async def receive(request: Request, body: AsyncIterator[bytes], folder: Path) -> Form:
    """The query's parameters count as fields too."""
    fields = request.query_params.multi_items()
    if not is_multipart(request):
        name = request.query_params.get("filename", "upload")
        return Form([await receive_raw(body, name, folder / "0")], fields)

    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary", b"")
    parts = _Parts(folder)
    try:
        parser = MultipartParser(boundary, parts.callbacks())
        await _pour(body, parser.write)
    except FormParserError:
        parts.ended = False
    if not parts.ended:
        raise InvalidInputError(
            "The multipart body is malformed or cut short. With curl, use -F file=@PATH and set no "
            "Content-Type.",
            code="malformed",
        )
    if not parts.form.files:
        raise InvalidInputError(
            "Send the file in a field named `file`. With curl: -F file=@PATH.", pointer="/file"
        )
    return Form(parts.form.files, fields + parts.form.fields)


async def receive_raw(body: AsyncIterator[bytes], name: str, path: Path) -> Arrival:
    sink = Sink(name, path)
    await _pour(body, sink.write)
    return sink.arrival()


async def _pour(body: AsyncIterator[bytes], write: Callable[[bytes], object]) -> None:
    pending = bytearray()
    async for chunk in body:
        pending += chunk
        if len(pending) >= _BYTES_A_WRITE:
            await anyio.to_thread.run_sync(write, bytes(pending))
            pending.clear()
    await anyio.to_thread.run_sync(write, bytes(pending))


def _names(text: str) -> Any:
    """A JSON list, or names between commas."""
    try:
        return json.loads(text) if text.startswith("[") else [n.strip() for n in text.split(",")]
    except (ValueError, RecursionError):
        raise InvalidInputError("Give the names as a,b,c.", pointer="/columns") from None


class _Parts:
    """The multipart parser's callbacks. Only the field `file` goes to disk."""

    def __init__(self, folder: Path) -> None:
        self.form, self.ended = Form(), False
        self._folder = folder
        self._buffer = bytearray()
        self._name = ""
        self._sink: Sink | None = None

    def callbacks(self) -> Any:
        return {
            "on_header_field": self._take,
            "on_header_value": self._take,
            "on_header_end": self._end_header,
            "on_part_data": self._take_data,
            "on_part_end": self._end_part,
            "on_end": lambda: setattr(self, "ended", True),
        }

    def _take(self, data: bytes, start: int, end: int) -> None:
        self._buffer += data[start:end]
        if len(self._buffer) > _LONGEST_FIELD:
            raise TooLargeError(
                f"The field {self._name!r} is too long. Name a file's field `file`."
            )

    def _end_header(self) -> None:
        header, self._buffer = bytes(self._buffer), bytearray()
        if header.lower().startswith(name := b"content-disposition"):
            options = parse_options_header(header[len(name) :])[1]
            self._name = options.get(b"name", b"").decode(errors="replace")
            if self._name == "file":
                filename = options.get(b"filename", b"upload").decode(errors="replace")
                self._sink = Sink(filename, self._folder / str(len(self.form.files)))

    def _take_data(self, data: bytes, start: int, end: int) -> None:
        if self._sink:
            self._sink.write(data[start:end])
        else:
            self._take(data, start, end)

    def _end_part(self) -> None:
        if self._sink:
            self.form.files.append(self._sink.arrival())
        else:
            self.form.fields.append((self._name, self._buffer.decode(errors="replace")))
        self._sink, self._name, self._buffer = None, "", bytearray()
        if len(self.form.files) + len(self.form.fields) > _MOST_PARTS:
            raise TooLargeError(f"A form has at most {_MOST_PARTS} parts. Send a zip archive.")
