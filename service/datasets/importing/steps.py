"""The two steps of an import: list the files within the limits, and then read them.

Each runs in a child process. A listing may have millions of files, so it passes from one step to
the other in a scratch folder, and the service sees only its summary.
"""

import os
import pickle
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from fitd.errors import InvalidInputError
from fitd.hashing import sha256_of
from service.datasets import readers
from service.datasets.importing.folders import Folders, choose_in_place
from service.datasets.importing.patterns import Pattern, split_glob
from service.datasets.importing.sources import SourceFile
from service.datasets.profile import Profile, ReadOptions, Upload
from service.datasets.readers.messages import limit_error, quote_names, skip_warnings
from service.errors import disk_full
from service.files.hashes import combine_hashes
from service.files.locations import ImportRoots, Location
from service.limits import Limits

_LISTING = "listing"
_MAX_SHOWN_NAMES = 100


class Summary(NamedTuple):
    names: list[str]
    """The names of the first files."""
    file_count: int
    bytes: int


class _Listing(NamedTuple):
    files: list[SourceFile]
    names: list[str]
    """Each file's path from the folder that all the URLs have in common."""
    skipped: list[str]


def list_files(urls: Sequence[str], roots: ImportRoots, limits: Limits, scratch: Path) -> Summary:
    """Find the files that the URLs name, check the limits, and save the listing in `scratch`."""
    files: dict[Location, SourceFile] = {}
    folders, skipped, entries, total_bytes = [], [], 0, 0
    for url in urls:
        root, rest = roots.split(url)
        literal, glob = split_glob(rest)
        base, matches, irregular = root.join(*literal), [], []
        for file in _find(base, Pattern.start(glob), roots):
            entries += 1
            if file and file.version is None:
                irregular.append(str(file.location))
            elif file:
                matches.append(file)
                total_bytes += 0 if file.location in files else file.bytes
            _check_limits(entries, total_bytes, limits)
        if not matches:
            raise _nothing_found(url, irregular)
        files |= {f.location: f for f in sorted(matches, key=lambda file: file.location.parts)}
        folders.append((base.bucket, *(base.parts[:-1] if base in files else base.parts)))
        skipped += irregular

    depth = len(os.path.commonprefix(folders))  # noqa: RUF071 (these are tuples of names)
    names = [_relative_name(location, depth) for location in files]
    (scratch / _LISTING).write_bytes(pickle.dumps(_Listing(list(files.values()), names, skipped)))
    return Summary(names[:_MAX_SHOWN_NAMES], len(names), total_bytes)


def read_files(
    roots: ImportRoots, scratch: Path, into: Path, options: ReadOptions, limits: Limits
) -> tuple[Profile, str]:
    """Read the files that `list_files` found into the empty folder `into`.

    Return the dataset's profile, and the hash that an upload of the same files would have.
    """
    listing: _Listing = pickle.loads((scratch / _LISTING).read_bytes())
    with ExitStack() as open_files:
        paths = _make_readable(listing.files, roots, scratch, open_files)
        uploads = [Upload(name, path) for name, path in zip(listing.names, paths, strict=True)]
        profile = readers.read(uploads, into, options, limits)
        sha256 = combine_hashes([sha256_of(path) for path in paths])
    what = "pipes, devices and broken links"
    profile.warnings += skip_warnings("skipped_files", what, listing.skipped)
    return profile, sha256


def _find(base: Location, pattern: Pattern, roots: ImportRoots) -> Iterator[SourceFile | None]:
    if not base.bucket:
        return Folders(roots).find(base, pattern)
    from service.datasets.importing import buckets  # It needs obstore, which is optional.

    return buckets.find(base, pattern, roots)


def _make_readable(
    files: Sequence[SourceFile], roots: ImportRoots, scratch: Path, open_files: ExitStack
) -> list[Path]:
    """Return a local path for each file. It is a copy in `scratch` only where that is needed."""
    folders, in_place = Folders(roots), choose_in_place(files)
    copies = {file: scratch / str(n) for n, file in enumerate(files) if file not in in_place}
    if sum(file.bytes for file in copies) > shutil.disk_usage(scratch).free:
        raise disk_full()
    if downloads := {file: path for file, path in copies.items() if file.target.bucket}:
        from service.datasets.importing import buckets

        buckets.download(downloads)
    for file, path in copies.items():
        if file not in downloads:
            folders.copy(file, path)
    return [
        copies.get(file) or open_files.enter_context(folders.open_in_place(file)) for file in files
    ]


def _relative_name(location: Location, depth: int) -> str:
    """Return the path without its first `depth` parts, of which the bucket is the first."""
    parts = (location.bucket.rpartition("/")[2], *location.parts)[depth:]
    return str(Location("", parts)).lstrip("/")


def _check_limits(entries: int, total_bytes: int, limits: Limits) -> None:
    if entries > limits.archive_entries:
        cause = f"The import has more than {limits.archive_entries:,} files and folders"
        raise limit_error(cause, "archive_entries", "Import fewer files")
    if total_bytes > limits.upload_bytes:
        cause = f"The import has more than {limits.upload_bytes:,} bytes"
        raise limit_error(cause, "upload_bytes", "Import fewer files")


def _nothing_found(url: str, irregular: Sequence[str]) -> InvalidInputError:
    if irregular:
        detail = (
            f"{url!r} has no regular file, only {quote_names(irregular)}. Pipes, devices and "
            "broken links are not read, so put the data in a file."
        )
    else:
        detail = (
            f"No file matches {url!r}. Check the path as the service sees it. `*` stays within one "
            "folder, `**` goes through any number, and both leave out hidden files."
        )
    return InvalidInputError(detail, code="source_not_found", pointer="/from")
