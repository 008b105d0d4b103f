"""Streams a stored file as a response, with support for `Range`."""

import asyncio
import re

from fastapi import Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from fitd.errors import FitdError, NotFoundError
from fitd.protocol.files import Artifact, StoredFile, extents_of
from service import pretrained
from service.context import Service
from service.errors import DamagedFileError
from service.files.stores import FolderStore, read_extents

_MEDIA_TYPES = {"json": "application/json", "csv": "text/csv", "zip": "application/zip"}
_CHUNK_BYTES = 2**21
_MAX_POLL_SECONDS = 2
"""This is shorter than the time that a stopping service gives its requests."""
_ONE_RANGE = re.compile(r"bytes=(\d{0,19})-(\d{0,19})", re.ASCII | re.IGNORECASE)


class _FailedDependencyError(FitdError):
    """The service cannot get a model's file. A worker would wait out a 5xx, however long."""

    status = 424


async def download(
    request: Request, file: Artifact, name: str, *, attachment: bool = True, by_size: bool = False
) -> Response:
    """Return the response for a stored file, or for one that is made of extents.

    `name` decides the media type. If the file is an `attachment`, browsers save it under that name.
    With `by_size` its hash is not checked, which suits a worker, since that checks the hash itself.
    """
    service: Service = request.app.state.service
    store, size, extents = service.files.store, file.bytes, extents_of(file)
    stored = {extent.file for extent in extents}
    if damaged := await service.files.find_damaged(stored, by_size=by_size):
        damage = DamagedFileError(damaged)
        raise NotFoundError(damage.detail, code=damage.code)  # Workers rely on this being a 404.
    path, is_local = service.files.path(extents[0].file.key), isinstance(store, FolderStore)
    response = FileResponse(
        path,
        stat_result=path.stat() if is_local else None,
        filename=name if attachment else None,
        media_type=_MEDIA_TYPES.get(name.rpartition(".")[2], "application/octet-stream"),
        headers={"ETag": f'"{file.sha256}"', "X-Content-Type-Options": "nosniff"},
    )
    if is_local and isinstance(file, StoredFile):
        response.chunk_size = _CHUNK_BYTES
        return response

    # FileResponse reads only one whole file on the local disk, so only its headers are used.
    headers, status = dict(response.headers), 200
    span = _parse_range(request, headers["etag"], size)
    if span is None:
        span = range(size)
    elif span:
        headers["Content-Range"], status = f"bytes {span.start}-{span.stop - 1}/{size}", 206
    else:
        return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
    headers["content-length"] = str(len(span))
    return StreamingResponse(read_extents(store, extents, span), status, headers)


async def download_model_file(service: Service, file: StoredFile) -> Response:
    """Return the response to a worker that asks for a file of a pretrained model.

    Getting it from the hub may take longer than a request. So this is a long poll, and a 202 means
    that the worker should ask again. A 424 says why the file cannot be had.
    """
    try:
        async with asyncio.timeout(min(service.settings.poll_seconds, _MAX_POLL_SECONDS)):
            response = FileResponse(await pretrained.local_path(service, file))
    except TimeoutError:
        return Response(status_code=202)
    except FitdError as error:
        raise _FailedDependencyError(error.detail, code=error.code) from None
    response.chunk_size = _CHUNK_BYTES
    return response


def _parse_range(request: Request, etag: str, size: int) -> range | None:
    """Return the bytes that a request asks for, or None for the whole file.

    The whole file is also a valid response to a request for several ranges.
    """
    match = _ONE_RANGE.fullmatch(request.headers.get("range", ""))
    if not match or not any(match.groups()) or request.headers.get("if-range", etag) != etag:
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    return range(int(first), min(int(last) + 1, size) if last else size)
