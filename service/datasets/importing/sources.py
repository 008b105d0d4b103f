"""A file to import, and the errors that folders and buckets both raise."""

from typing import NamedTuple

from fitd.errors import ConflictError, InvalidInputError
from service.files.locations import Location


class SourceFile(NamedTuple):
    """A file as it was when it was listed."""

    location: Location
    """Where it was found. A link keeps its own name, which may be that of a class or a part."""
    target: Location
    """Where its bytes are, after following links."""
    bytes: int
    version: str | None
    """It changes when the content does. It is None for what is not a regular file."""


class SourceError(InvalidInputError):
    """A folder or a bucket could not be read."""

    code = "source_unavailable"
    cause = ""
    """The storage library's message. Only the operator may see it, since it names hosts."""


def changed(location: Location) -> ConflictError:
    return ConflictError(
        f"{str(location)!r} changed during the import. Import it again once nothing writes to it.",
        code="source_changed",
        pointer="/from",
    )
