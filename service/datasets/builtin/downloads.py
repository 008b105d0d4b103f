"""Gets files from Keras's cache or the network, and returns only those whose hash matches."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import httpx

from fitd.errors import UnavailableError
from fitd.hashing import sha256_of

TIMEOUT = httpx.Timeout(30, connect=10)


@dataclass(frozen=True)
class PinnedFile:
    """A file to download, pinned by its hash."""

    url: str
    sha256: tuple[str, ...]
    """The publisher's hash, followed by those of repackaged copies of the same data."""
    max_bytes: int
    cached_as: tuple[str, ...]
    """Its names under Keras's `datasets` folder. A download is saved under the first."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch_file(pinned: PinnedFile, scratch: Path) -> Path:
    """Return the path of a verified copy: the cached one, or a download into `scratch`."""
    home = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser()
    cached = [home / "datasets" / name for name in pinned.cached_as]
    stale = ""
    for path in cached:
        with suppress(OSError):
            if sha256_of(path) in pinned.sha256:
                return path
            stale = f" The cached {path.name} was not used, because it has the wrong hash."

    mirror = os.environ.get("FITD_DATASET_MIRROR")
    url = f"{mirror.rstrip('/')}/{pinned.name}" if mirror else pinned.url
    download = scratch / pinned.name
    if problem := _download(url, download, pinned):
        # The mirror's address may hold a password, and any user can read this message.
        origin = "FITD_DATASET_MIRROR" if mirror else pinned.url
        raise UnavailableError(
            f"Could not get {pinned.name} from {origin}: {problem}.{stale} Upload the data "
            f"yourself, or put a copy of {pinned.url} at {cached[0]}, or set FITD_DATASET_MIRROR "
            "to a server that has it, or use the dataset 'digits', which needs no network.",
            code="dataset_unavailable",
        )
    _add_to_cache(download, cached[0])
    return download


def _download(url: str, path: Path, pinned: PinnedFile) -> str | None:
    """Download `url` to `path` and verify it. Return what went wrong, or None on success."""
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
            # Some servers declare a .gz file as gzip-encoded. The hash is of the undecoded bytes.
            for chunk in response.iter_raw():
                file.write(chunk)
                if file.tell() > pinned.max_bytes:
                    return f"the server sent more than {pinned.max_bytes:,} bytes"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return f"{type(error).__name__}: {error}".rstrip(".: ")
    if (digest := sha256_of(path)) not in pinned.sha256:
        return f"its SHA-256 is {digest}, not the pinned {pinned.sha256[0]}"
    return None


def _add_to_cache(download: Path, cached: Path) -> None:
    """Copy a download into the cache for Keras and later builds, if the cache is writable."""
    partial = cached.with_name(f".{uuid4().hex}.partial")
    with suppress(OSError):
        cached.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(download, partial)
            partial.replace(cached)
        finally:
            partial.unlink(missing_ok=True)
