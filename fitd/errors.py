"""The errors that fitd raises, each with a message that the user can act on.

FitdError
├── InvalidInputError    the request, spec or file is wrong
├── TooLargeError        it is over a limit
├── NotFoundError        there is no such job, dataset, sweep or file
├── ConflictError        it is not in the state that the request needs
├── UnauthorizedError    the token is missing or not valid
├── ForbiddenError       the request is not allowed
├── BusyError            there are too many at once; try later
├── UnavailableError     something that fitd needs is not there
└── DiskFullError        there is no room to store it
"""

import difflib
import itertools
from collections.abc import Iterable, Mapping
from typing import ClassVar

MAX_FAULTS = 20
_MAX_COMPARED_LENGTH = 200
"""Only this much of a name is compared with others, since comparing takes quadratic time."""


class FitdError(Exception):
    """An expected failure, and the base class of fitd's errors.

    Args:
        detail: A message that names the cause and the remedy.
        code: A stable name for programs to check. Defaults to the class's.
        pointer: The JSON Pointer of the one place in the request that `detail` is about.
        faults: What is wrong at each of several places, by JSON Pointer. The first 20 are kept.

    Attributes:
        status: The HTTP status that the API answers with.

    Example:

    >>> try:
    ...     client.submit(data="digits", epoch=5)
    ... except fitd.FitdError as error:
    ...     print(error.code, error.faults)
    invalid {'/epoch': "Unknown field 'epoch'. Did you mean 'epochs'?"}
    """

    status: ClassVar[int] = 500
    code = "internal_error"

    def __init__(
        self,
        detail: str,
        *,
        code: str | None = None,
        pointer: str | None = None,
        faults: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        faults = (faults or {}) if pointer is None else {pointer: detail}
        self.faults = dict(itertools.islice(faults.items(), MAX_FAULTS))


class InvalidInputError(FitdError, ValueError):
    status, code = 422, "invalid"


class TooLargeError(FitdError):
    status, code = 413, "too_large"


class NotFoundError(FitdError):
    status, code = 404, "not_found"


class ConflictError(FitdError):
    status, code = 409, "conflict"


class UnauthorizedError(FitdError):
    status, code = 401, "unauthorized"


class ForbiddenError(FitdError):
    status, code = 403, "forbidden"


class BusyError(FitdError):
    status, code = 429, "busy"


class UnavailableError(FitdError):
    status, code = 503, "unavailable"


class DiskFullError(FitdError):
    status, code = 507, "disk_full"


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or lists some if none is close."""
    by_folded = {option.casefold(): option for option in known}
    if nearest := difflib.get_close_matches(name[:_MAX_COMPARED_LENGTH].casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    if not (options := [repr(option) for option in by_folded.values()]):
        return ""
    return f"Choose from {', '.join(options[:12])}{', …' if len(options) > 12 else ''}."


def pointer_to(*path: str | int) -> str:
    """Return the JSON Pointer (RFC 6901) for a path of keys and indices."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
