"""Pinned files, from Keras's cache or the network. Nothing is handed on before its hash matches."""

import hashlib
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import httpx

from fitd.errors import UnavailableError

TIMEOUT = httpx.Timeout(30, connect=10)


@dataclass(frozen=True)
class Source:
    url: str
    sha256: tuple[str, ...]
    """The publisher's hash, then those of other packings of the same bytes."""
    max_bytes: int
    cached_as: tuple[str, ...]
    """Its names under Keras's `datasets` folder. A download is kept under the first."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def obtain(source: Source, scratch: Path) -> Path:
    """A file with one of the source's hashes: the cached one, or a download into `scratch`."""
    home = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser()
    cached = [home / "datasets" / name for name in source.cached_as]
    stale = ""
    for path in cached:
        with suppress(OSError):
            if _sha256(path) in source.sha256:
                return path
            stale = f" The cached {path.name} was passed over, because it has the wrong hash."

    mirror = os.environ.get("FITD_DATASET_MIRROR")
    url = f"{mirror.rstrip('/')}/{source.name}" if mirror else source.url
    download = scratch / source.name
    if fault := _download(url, download, source):
        # The mirror's address may hold a password, and any user can read this message.
        origin = "FITD_DATASET_MIRROR" if mirror else source.url
        raise UnavailableError(
            f"Could not get {source.name} from {origin}: {fault}.{stale} Upload the data yourself, "
            f"or put a copy of {source.url} at {cached[0]}, or set FITD_DATASET_MIRROR to a server "
            "that has it, or use the dataset 'digits', which needs no network.",
            code="dataset_unavailable",
        )
    _keep(download, cached[0])
    return download


def _download(url: str, path: Path, source: Source) -> str | None:
    """Returns what went wrong, if anything did."""
    try:
        with (
            httpx.stream(
                "GET",
                url,
                headers={"Accept-Encoding": "identity"},
                timeout=TIMEOUT,
                follow_redirects=True,
            ) as response,
            path.open("wb") as file,
        ):
            if not response.is_success:
                return f"the server answered {response.status_code}"
            # Raw, because some servers call a .gz file gzip-encoded, and the pin is of the file.
            for chunk in response.iter_raw():
                file.write(chunk)
                if file.tell() > source.max_bytes:
                    return f"the server sent more than {source.max_bytes:,} bytes"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return f"{type(error).__name__}: {error}".rstrip(".: ")
    if (digest := _sha256(path)) not in source.sha256:
        return f"its SHA-256 is {digest}, not the pinned {source.sha256[0]}"
    return None


def _keep(download: Path, cached: Path) -> None:
    """Shares a download with Keras and later builds, if the cache can be written."""
    partial = cached.with_name(f".{uuid4().hex}.partial")
    with suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(download, partial)
            partial.replace(cached)
        finally:
            partial.unlink(missing_ok=True)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
