"""Streams files to and from the service, and reports the progress."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx

from fitd.client.connection import Connection, Retry, without_none
from fitd.client.files import valid_text
from fitd.client.types import Artifact, Json, ProgressCallback
from fitd.errors import FitdError
from fitd.hashing import sha256_of

_WEIGHTS_NAME = re.compile(r'filename="([\w-]+(?:\.\w+)+)"')


def upload_files(
    connection: Connection,
    path: str,
    files: Sequence[Path],
    fields: Json,
    progress: ProgressCallback | None,
    **query: object,
) -> httpx.Response:
    """POST files and form fields as a multipart body, and return the response."""
    with contextlib.ExitStack() as stack:
        parts = [
            ("file", (valid_text(file.name), stack.enter_context(file.open("rb"))))
            for file in files
        ]
        request = httpx.Request("POST", path, files=parts, data=without_none(fields))
        body = _MultipartBody(request, progress)
        return connection.send("POST", path, content=body, headers=body.headers, params=query)


class _MultipartBody:
    """A multipart body that can be sent more than once, and reports how much has been sent."""

    def __init__(self, request: httpx.Request, progress: ProgressCallback | None) -> None:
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


def describe_weights(connection: Connection, path: str) -> Artifact:
    """Return the name, size and hash of a job's weights, from the headers of their first byte."""
    first_byte = {"Range": "bytes=0-0", "Accept-Encoding": "identity"}
    response = connection.send("GET", path, headers=first_byte)
    headers = response.headers
    name = _WEIGHTS_NAME.search(headers.get("content-disposition", ""))
    sha256 = re.search("[0-9a-f]{64}", headers.get("etag", ""))
    if not (name and sha256):
        raise connection.not_fitd_error()
    size = headers.get("content-range", "").rpartition("/")[2] or len(response.content)
    return Artifact(name=name[1], bytes=int(size), sha256=sha256[0])


def download_artifact(
    connection: Connection,
    path: str,
    artifact: Artifact,
    target: Path,
    progress: ProgressCallback | None,
) -> None:
    """Download an artifact, and check its hash.

    The bytes go to a `.part` file, which a later call resumes, and which is renamed to `target`
    only once it is complete.
    """
    if target.is_file() and _is_complete(target, artifact):
        return
    part = target.with_name(f"{target.name}.{artifact['sha256'][:12]}.part")
    for _ in range(2):  # The first try may have resumed a damaged file.
        _download_rest(connection, path, part, artifact["bytes"], progress)
        if _is_complete(part, artifact):
            part.replace(target)
            return
        part.unlink()
    raise FitdError(
        f"{artifact['name']} does not match its SHA-256 after two downloads, so the service's copy "
        "is damaged. Restore it from a backup, or train again.",
        code="damaged",
    )


def _download_rest(
    connection: Connection, path: str, part: Path, size: int, progress: ProgressCallback | None
) -> None:
    """Append to `part` the bytes that it lacks, through any outage."""
    retry, furthest = Retry(connection), 0
    with part.open("ab") as file:
        while file.tell() < size:
            # A range of a compressed response would not be a range of the file.
            headers = {"Range": f"bytes={file.tell()}-", "Accept-Encoding": "identity"}
            with retry, connection.open("GET", path, headers=headers) as response:
                if response.status_code != httpx.codes.PARTIAL_CONTENT:
                    file.truncate(file.seek(0))
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    if file.tell() > furthest:
                        furthest = file.tell()
                        retry.reset()
                    if progress:
                        progress(file.tell(), size)
                return


def _is_complete(path: Path, artifact: Artifact) -> bool:
    """Return whether a file has the artifact's size and hash."""
    return path.stat().st_size == artifact["bytes"] and sha256_of(path) == artifact["sha256"]
