"""Lists and opens files on this machine, without following a link out of the import roots.

Others may write under a root, and could swap a link in after a check. So a path is resolved and
checked first, and is then opened one name at a time, in a way that fails on any link.
"""

import contextlib
import errno
import os
import resource
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from service.datasets.importing.patterns import Pattern
from service.datasets.importing.sources import SourceError, SourceFile, changed
from service.files.locations import ImportRoots, Location

_OPEN_FILES = Path("/proc/self/fd")
_TRAVERSE = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
"""Without O_NONBLOCK, opening a FIFO would wait for a writer."""


class Folders:
    """The files on this machine that `roots` allows."""

    def __init__(self, roots: ImportRoots) -> None:
        self._roots = roots
        # A bind mount, or a disk that ignores case, gives the service's own files other paths.
        paths = [Path(private.path) for private in roots.private if not private.bucket]
        self._private = {_identity(path.stat()) for path in paths if path.exists()}

    def find(self, base: Location, pattern: Pattern) -> Iterator[SourceFile | None]:
        """Yield the files at or under `base` that match, and None for each folder on the way."""
        pending: list[tuple[Location, Location, Pattern, tuple[Location, ...]]]
        pending = [(base, self._resolve(base, base), pattern, ())]
        while pending:
            location, target, pattern, ancestors = pending.pop()
            found = self._inspect(location, target)
            if isinstance(found, SourceFile) and pattern.is_match:
                yield found
            elif isinstance(found, dict):
                yield None
                ancestors = (*ancestors, target)
                for name, is_link in found.items():
                    if rest := pattern.after(name):
                        child, real = location.join(name), target.join(name)
                        real = self._resolve(child, real) if is_link else real
                        if is_link and rest.is_match and not os.path.lexists(real.path):
                            yield SourceFile(child, real, 0, None)
                        elif real not in ancestors:  # Or it is a loop of links.
                            pending.append((child, real, rest, ancestors))

    @contextlib.contextmanager
    def open_in_place(self, file: SourceFile) -> Iterator[Path]:
        """Yield a path that leads to this very file, whatever happens to its name meanwhile."""
        with self._open(file) as descriptor:
            yield _OPEN_FILES / str(descriptor)

    def copy(self, file: SourceFile, path: Path) -> None:
        with (
            self._open(file) as descriptor,
            open(descriptor, "rb", closefd=False) as content,
            path.open("wb") as copy,
        ):
            shutil.copyfileobj(content, copy)

    def _inspect(self, location: Location, target: Location) -> SourceFile | dict[str, bool] | None:
        """Return a file, the result of `_list` for a folder, or None if it is absent or private."""
        with (
            _translate_errors(location),
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            self._open_parent(location, target) as (parent, name),
        ):
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if self._roots.is_private(target) or _identity(status) in self._private:
                return None
            if stat.S_ISDIR(status.st_mode):
                return _list(os.open(name, _READ | os.O_DIRECTORY, dir_fd=parent))
            return SourceFile(location, target, status.st_size, _version(status))
        return None

    def _resolve(self, location: Location, path: Location) -> Location:
        """Follow the links in `path`, and refuse it under the name `location` if it leads out."""
        with _translate_errors(location):
            target = Location.of_path(path.path)
        if not self._roots.allows(target):
            raise self._roots.refusal(str(location))
        return target

    @contextlib.contextmanager
    def _open(self, file: SourceFile) -> Iterator[int]:
        """Open a listed file. Raise unless it is as it was listed, before the block and after."""
        with (
            _translate_errors(file.location),
            self._open_parent(file.location, file.target) as (parent, name),
        ):
            descriptor = os.open(name, _READ, dir_fd=parent)
        try:
            _check_unchanged(file, descriptor)
            yield descriptor
            _check_unchanged(file, descriptor)
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def _open_parent(self, location: Location, target: Location) -> Iterator[tuple[int, str]]:
        """Yield the descriptor of the folder that holds `target`, and the name within it."""
        *folders, name = target.parts or (".",)
        descriptor = os.open("/", _TRAVERSE)
        try:
            for folder in folders:
                outer, descriptor = descriptor, os.open(folder, _TRAVERSE, dir_fd=descriptor)
                os.close(outer)
                if _identity(os.fstat(descriptor)) in self._private:
                    raise self._roots.refusal(str(location))
            yield descriptor, name
        finally:
            os.close(descriptor)


def choose_in_place(files: Sequence[SourceFile]) -> set[SourceFile]:
    """Return the files to read where they are: the largest, as many as can be held open."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 if _OPEN_FILES.is_dir() else 0
    local = [file for file in files if not file.target.bucket]
    return set(sorted(local, key=lambda file: -file.bytes)[:limit])


def _list(folder: int) -> dict[str, bool]:
    """Return each name in an open folder with whether it is a link, and close the folder."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_symlink() for entry in entries}
    finally:
        os.close(folder)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _version(status: os.stat_result) -> str | None:
    # The inode's number is left out, since some network file systems do not keep it stable.
    return f"{status.st_size} {status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else None


def _check_unchanged(file: SourceFile, descriptor: int) -> None:
    if _version(os.fstat(descriptor)) != file.version:
        raise changed(file.location)


@contextlib.contextmanager
def _translate_errors(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise changed(location) from None
        raise SourceError(
            f"The service cannot read {str(location)!r}: {error.strerror}. Check the path, and "
            "that the service's account may read it.",
            pointer="/from",
        ) from None
