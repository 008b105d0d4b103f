"""What can go wrong, in words that the user can act on.

FitdError
├── InvalidInputError    the request, spec or file is wrong
├── TooLargeError        it is past a limit
├── NotFoundError
├── ConflictError        not in the state that the request needs
├── UnauthorizedError
├── ForbiddenError
├── BusyError            too many at once; try later
├── UnavailableError     something that fitd needs is not there
└── DiskFullError
"""

import difflib
import itertools
from collections.abc import Iterable, Mapping
from typing import ClassVar

MOST_FAULTS = 20
_LONGEST_NAME = 200
"""Only so much of a name is compared, since comparing takes quadratic time."""


class FitdError(Exception):
    """An expected failure. `detail` names the cause and the remedy.

    `faults` maps a JSON Pointer into the request to what is wrong there; `pointer` is the
    short way to give one. Only the first `MOST_FAULTS` are kept.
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
        self.faults = dict(itertools.islice(faults.items(), MOST_FAULTS))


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
    """A sentence that offers the nearest known name or, failing that, lists some."""
    by_folded = {option.casefold(): option for option in known}
    if nearest := difflib.get_close_matches(name[:_LONGEST_NAME].casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    options = [repr(option) for option in by_folded.values()]
    return f"Choose from {', '.join(options[:12])}{', …' if len(options) > 12 else ''}."


def pointer_to(*path: str | int) -> str:
    """The JSON Pointer (RFC 6901) for a path of keys and indices."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
