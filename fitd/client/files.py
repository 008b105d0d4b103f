"""Prepares a user's files and folders for upload. A folder is sent as one tar archive."""

import glob
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fitd.errors import InvalidInputError

_MAX_SEPARATE_FILES = 32
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|p[bgp]m|avif|hei[cf])")
_TEXT_SUFFIX = re.compile(r"\.txt")


def as_paths(values: Sequence[Any]) -> list[Path]:
    """Return `values` as paths that exist, or an empty list unless every one is a path.

    A glob is replaced with its matches, unless a file has that very name.
    """
    if not all(isinstance(value, str | os.PathLike) for value in values):
        return []
    # pathlib would take "" for this folder, and raise on a very long name or on `~$book.xlsx`.
    names = [os.path.expanduser(value) for value in values]  # noqa: PTH111
    return [path for name in names for path in _expand(name)]


def _expand(name: str) -> list[Path]:
    if os.path.exists(name):  # noqa: PTH110
        return [Path(name)]
    if "://" in name:
        raise InvalidInputError(
            f"{name!r} is a URL, and only files on this machine can be sent. To have the service "
            "read a dataset from it, use `Client.import_dataset` or `fitd import`."
        )
    matches = {Path(match) for match in glob.glob(name, recursive=True)}  # noqa: PTH207
    if not matches:
        raise InvalidInputError(f"There is no file or folder {name!r}.")
    # A folder that matches already stands for all that is in it.
    return sorted(path for path in matches if matches.isdisjoint(path.parents))


def pack_paths(paths: Sequence[Path], scratch: Path) -> list[Path]:
    """Return the files to upload for `paths`: the files themselves, or else one archive."""
    are_few = len({path.name for path in paths}) == len(paths) <= _MAX_SEPARATE_FILES
    # Only an archive keeps the folders' names, which may be those of parts or classes.
    in_one_folder = len({_absolute(path).parent for path in paths if path.is_file()}) <= 1
    if are_few and in_one_folder and not any(path.is_dir() for path in paths):
        return [as_regular_file(path, scratch) for path in paths]
    return [create_archive(find_all(paths), paths, scratch)]


def as_regular_file(path: Path, scratch: Path) -> Path:
    """Return `path`, or a copy in `scratch` if it is a pipe.

    A pipe has no length, and a retry could not read it again.
    """
    if path.is_file():
        return path
    copy = Path(tempfile.mkdtemp(dir=scratch), path.name)
    with path.open("rb") as pipe, copy.open("wb") as output:
        shutil.copyfileobj(pipe, output)
    return copy


def find_samples(paths: Sequence[Path]) -> list[Path]:
    """Return the files in `paths`, and the images or else the texts in the folders in `paths`."""
    files = find_all(paths)
    suffix = _IMAGE_SUFFIX if any(_has(_IMAGE_SUFFIX, file) for file in files) else _TEXT_SUFFIX
    named = set(paths)
    return [file for file in files if file in named or _has(suffix, file)]


def find_all(paths: Sequence[Path]) -> list[Path]:
    """Return the files in `paths`, and those in the folders in `paths`."""
    return [file for path in paths for file in _walk(path)]


def _has(suffix: re.Pattern[str], file: Path) -> bool:
    return bool(suffix.fullmatch(file.suffix.lower()))


def create_archive(files: Sequence[Path], paths: Sequence[Path], scratch: Path) -> Path:
    """Write `files` to a tar in `scratch`, named relative to the common folder of `paths`.

    It holds only names and contents, so that the same files always give the same hash.
    """
    if not files:
        raise InvalidInputError(f"There is nothing to send in {str(paths[0])!r}. Check the path.")
    folders = [_absolute(path if path.is_dir() else path.parent) for path in paths]
    root = Path(os.path.commonpath(folders))
    archive = scratch / f"{root.name or 'files'}.tar"
    with tarfile.open(archive, "w") as output:
        for file in files:
            member = tarfile.TarInfo(_absolute(file).relative_to(root).as_posix())
            member.size = file.stat().st_size
            with file.open("rb") as content:
                output.addfile(member, content)
    return archive


def valid_text(name: str) -> str:
    """Replace the bytes of a file's name that are not valid text."""
    return name.encode(errors="replace").decode()


def _walk(path: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files under `path` in sorted order, skipping hidden ones and loops of links."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in ancestors:
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and (child.is_file() or child.is_dir()):
                yield from _walk(child, ancestors | {real})


def _absolute(path: Path) -> Path:
    """Return an absolute path. Unlike `resolve` it keeps links' names, which may name classes."""
    return Path(os.path.normpath(path.absolute()))
