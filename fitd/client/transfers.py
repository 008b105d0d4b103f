"""Files to and from the service, streamed, with progress."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx

from fitd.client.connection import Connection, Patience, given
from fitd.client.files import printable
from fitd.client.shapes import Artifact, Json, OnProgress
from fitd.errors import FitdError


def send_files(
    connection: Connection,
    path: str,
    files: Sequence[Path],
    fields: Json,
    progress: OnProgress | None,
    **query: object,
) -> httpx.Response:
    with contextlib.ExitStack() as opened:
        parts = [
            ("file", (printable(file.name), opened.enter_context(file.open("rb"))))
            for file in files
        ]
        form = _Form(httpx.Request("POST", path, files=parts, data=given(fields)), progress)
        return connection.send("POST", path, content=form, headers=form.headers, params=query)


class _Form:
    """A multipart body that can be sent again, and tells how much of it has gone."""

    def __init__(self, request: httpx.Request, progress: OnProgress | None) -> None:
        assert isinstance(request.stream, httpx.SyncByteStream)
        self._stream, self._progress = request.stream, progress
        self.headers = {name: request.headers[name] for name in ("Content-Type", "Content-Length")}

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        for chunk in self._stream:
            yield chunk
            sent += len(chunk)
            if self._progress:
                self._progress(sent, int(self.headers["Content-Length"]))


def fetch(
    connection: Connection, path: str, artifact: Artifact, to: Path, progress: OnProgress | None
) -> None:
    """`to` appears only once it is whole. Until then a `.part` file holds what has come."""
    if to.is_file() and _matches(to, artifact):
        return
    part = to.with_name(f"{to.name}.{artifact['sha256'][:12]}.part")
    for _ in range(2):  # The first try may have built on a damaged part.
        _fill(connection, path, part, artifact["bytes"], progress)
        if _matches(part, artifact):
            part.replace(to)
            return
        part.unlink()
    raise FitdError(
        f"{artifact['name']} does not match its SHA-256, twice over, so the service's copy is "
        "damaged. Restore it from a backup, or train again.",
        code="damaged",
    )


def _fill(
    connection: Connection, path: str, part: Path, size: int, progress: OnProgress | None
) -> None:
    patience, furthest = Patience(connection), 0
    with part.open("ab") as out:
        while out.tell() < size:
            # A range of a compressed answer would not be a range of the file.
            headers = {"Range": f"bytes={out.tell()}-", "Accept-Encoding": "identity"}
            with patience, connection.open("GET", path, headers=headers) as answer:
                if answer.status_code != httpx.codes.PARTIAL_CONTENT:
                    out.truncate(out.seek(0))
                for chunk in answer.iter_bytes():
                    out.write(chunk)
                    if out.tell() > furthest:
                        furthest = out.tell()
                        patience.renew()
                    if progress:
                        progress(out.tell(), size)
                return


def _matches(path: Path, artifact: Artifact) -> bool:
    if path.stat().st_size != artifact["bytes"]:
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == artifact["sha256"]
