"""Lists and downloads the objects of an import, with the service's own credentials."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from obstore import exceptions

from service.datasets.importing.patterns import Pattern
from service.datasets.importing.sources import SourceError, SourceFile, changed
from service.errors import OutageError
from service.files.bucket import open_for_transfers
from service.files.locations import ImportRoots, Location
from service.files.stores import PART_BYTES

_THREADS = 16
_PARTS_AT_ONCE = 1024

_client = functools.cache(open_for_transfers)


def find(base: Location, pattern: Pattern, roots: ImportRoots) -> Iterator[SourceFile]:
    """Yield the object at `base` if there is one, or else those under it that match.

    Empty objects are left out, since many tools create one to stand for each folder.
    """
    with _translate_errors(base):
        client, key = _client(base.bucket), "/".join(base.parts)
        if key and pattern.is_match:
            with contextlib.suppress(FileNotFoundError):
                if (entry := client.head(key))["size"]:
                    yield _to_file(base, entry)
                    return
        for entry in itertools.chain.from_iterable(client.list(key or None)):
            location = Location(base.bucket, tuple(entry["path"].split("/")))
            is_match = pattern.after(*location.parts[len(base.parts) :]).is_match
            if is_match and entry["size"] and base.contains(location) and roots.allows(location):
                yield _to_file(location, entry)


def download(paths: Mapping[SourceFile, Path]) -> None:
    """Download each object to its path, several parts at a time."""

    def download_part(part: tuple[SourceFile, int]) -> None:
        file, start = part
        span = start, min(start + PART_BYTES, file.bytes)
        options: Any = {"range": span} | ({"if_match": file.version} if file.version else {})
        with _translate_errors(file.location):
            client = _client(file.target.bucket)
            content = client.get("/".join(file.target.parts), options=options).bytes()
        with paths[file].open("r+b") as copy:
            copy.seek(start)
            copy.write(content)

    for path in paths.values():
        path.touch()
    parts = ((file, start) for file in paths for start in range(0, file.bytes, PART_BYTES))
    with ThreadPoolExecutor(_THREADS) as threads:
        while batch := list(itertools.islice(parts, _PARTS_AT_ONCE)):
            list(threads.map(download_part, batch))


def _to_file(location: Location, entry: Any) -> SourceFile:
    return SourceFile(location, location, entry["size"], entry["e_tag"] or "")


@contextlib.contextmanager
def _translate_errors(location: Location) -> Iterator[None]:
    try:
        yield
    except exceptions.PreconditionError:
        raise changed(location) from None
    except (exceptions.BaseError, OutageError, OSError, ValueError) as cause:
        error = SourceError(
            f"The service cannot read {str(location)!r}. Check that it exists and that the "
            "service's credentials may list and read it, and try again. The service's log has the "
            "cause.",
            pointer="/from",
        )
        error.cause = OutageError("storage", getattr(cause, "__cause__", None) or cause).cause
        raise error from None
