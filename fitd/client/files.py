"""Users' paths as files to send. A folder travels as one archive."""

import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fitd.errors import InvalidInputError

_MOST_LOOSE_FILES = 32
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|p[bgp]m|avif|hei[cf])")


def as_paths(things: Sequence[Any]) -> list[Path]:
    """An empty list, unless every one of `things` is a path."""
    if not all(isinstance(thing, str | os.PathLike) for thing in things):
        return []
    # pathlib would take "" for this folder, and raise on a very long name or on `~$book.xlsx`.
    names = [os.path.expanduser(thing) for thing in things]  # noqa: PTH111
    for name in names:
        if not os.path.exists(name):  # noqa: PTH110
            raise InvalidInputError(f"There is no file or folder {name!r}.")
    return [Path(name) for name in names]


def to_send(paths: Sequence[Path], scratch: Path) -> list[Path]:
    few = len({path.name for path in paths}) == len(paths) <= _MOST_LOOSE_FILES
    if few and not any(path.is_dir() for path in paths):
        return [rereadable(path, scratch) for path in paths]
    return [archive([file for path in paths for file in _within(path)], paths, scratch)]


def rereadable(path: Path, scratch: Path) -> Path:
    """A pipe is saved first: it has no length, and a second try could not read it again."""
    if path.is_file():
        return path
    copy = Path(tempfile.mkdtemp(dir=scratch), path.name)
    with path.open("rb") as pipe, copy.open("wb") as out:
        shutil.copyfileobj(pipe, out)
    return copy


def images_in(paths: Sequence[Path]) -> list[Path]:
    """The files that are named, and the images in the folders that are."""
    return [
        file
        for path in paths
        for file in _within(path)
        if file == path or _IMAGE_SUFFIX.fullmatch(file.suffix.lower())
    ]


def archive(files: Sequence[Path], paths: Sequence[Path], scratch: Path) -> Path:
    """A tar of names and contents alone, so that the same files give the same hash."""
    if not files:
        raise InvalidInputError(f"There is nothing to send in {str(paths[0])!r}. Check the path.")
    folders = [_absolute(path if path.is_dir() else path.parent) for path in paths]
    root = Path(os.path.commonpath(folders))
    packed = scratch / f"{root.name or 'files'}.tar"
    with tarfile.open(packed, "w") as out:
        for file in files:
            member = tarfile.TarInfo(_absolute(file).relative_to(root).as_posix())
            member.size = file.stat().st_size
            with file.open("rb") as content:
                out.addfile(member, content)
    return packed


def printable(name: str) -> str:
    """A file's name may hold bytes that are no text."""
    return name.encode(errors="replace").decode()


def _within(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """In order, through links but not round their loops, and without hidden files."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and (child.is_file() or child.is_dir()):
                yield from _within(child, above | {real})


def _absolute(path: Path) -> Path:
    """Unlike `resolve`, it keeps the names of links, which may be those of classes."""
    return Path(os.path.normpath(path.absolute()))
