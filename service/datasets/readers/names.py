"""What the names of files, folders and classes say, and how messages list them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar, get_args

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from service.datasets.profile import Part

T = TypeVar("T")

PARTS: tuple[Part, ...] = get_args(Part)
PART_WORDS: Mapping[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validate": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
    "t10k": "test",
}


def part_named(name: str) -> Part | None:
    """The one part that a name speaks of: `seg_train`, `TestSet`, but not `contest`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = (re.sub(r"(data)?(set)?$", "", word) for word in re.findall(r"t10k|[^\W\d_]+", spaced))
    parts = {PART_WORDS[word] for word in words if word in PART_WORDS}
    return parts.pop() if len(parts) == 1 else None


def part_of(path: str) -> Part | None:
    """The part that a file's name gives or, failing that, its nearest folder's."""
    return next(filter(None, map(part_named, reversed(path.split("/")))), None)


def in_order(found: Mapping[Part, T]) -> dict[Part, T]:
    """Train, validation, test. Without a training part, the first one found stands as it."""
    first, *others = (part for part in PARTS if part in found)
    return {"train": found[first], **{part: found[part] for part in others}}


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorted as people would: -1 before 0.5, and `class 2` before `Class 10`."""

    def key(name: str) -> tuple[float, list[tuple[int, str]], str]:
        value = float(name) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", name) else float("inf")
        runs = re.findall(r"0*([0-9]+)|([^0-9]+)", name.casefold())
        return value, [(len(digits), digits or text) for digits, text in runs], name

    return sorted(names, key=key)


def check_encoding(name: str) -> None:
    """Refuses a value of the option `encoding` that names none."""
    try:
        "".encode(name)  # Unlike a lookup, this refuses codecs such as zlib.
    except (LookupError, ValueError):
        raise InvalidInputError(
            f"{name!r} is not an encoding. Try 'utf-8', 'cp1252' or 'utf-16'.", pointer="/encoding"
        ) from None


def listing(names: Sequence[str], most: int = 5) -> str:
    """The first few names, quoted, and how many more there are."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def skipped(code: str, what: str, names: Sequence[str]) -> list[Notice]:
    """The warning that `names` were left out, or none if there are none."""
    if not names:
        return []
    message = f"Skipped {what} ({len(names):,}): {listing(names)}."
    return [Notice(code=code, message=message, count=len(names))]
