"""Interprets the names of files, folders, classes and encodings."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar, get_args

from fitd.errors import InvalidInputError
from service.datasets.profile import Part

T = TypeVar("T")

IMAGE_SUFFIX = re.compile(r"\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|p[bgp]m|avif|hei[cf])")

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


def part_in_name(name: str) -> Part | None:
    """Return the part that a name mentions, or None unless it mentions exactly one.

    `seg_train` and `TestSet` each mention a part, but `contest` does not.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = (re.sub(r"(data)?(set)?$", "", word) for word in re.findall(r"t10k|[^\W\d_]+", spaced))
    parts = {PART_WORDS[word] for word in words if word in PART_WORDS}
    return parts.pop() if len(parts) == 1 else None


def part_in_path(path: str) -> Part | None:
    """Return the part that a file's name mentions, or else the one that its nearest folder does."""
    return next(filter(None, map(part_in_name, reversed(path.split("/")))), None)


def order_parts(by_part: Mapping[Part, T]) -> dict[Part, T]:
    """Return the mapping in the order train, validation, test.

    If there is no training part, the first of the others becomes it.
    """
    first, *others = (part for part in PARTS if part in by_part)
    return {"train": by_part[first], **{part: by_part[part] for part in others}}


def natural_sort(names: Iterable[str]) -> list[str]:
    """Sort names as a person would: -1 before 0.5, and `class 2` before `Class 10`."""
    return sorted(names, key=natural_key)


def natural_key(name: str) -> tuple[float, list[tuple[int, str]], str]:
    value = float(name) if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", name) else float("inf")
    runs = re.findall(r"0*([0-9]+)|([^0-9]+)", name.casefold())
    return value, [(len(digits), digits or text) for digits, text in runs], name


def validate_encoding(name: str) -> None:
    """Raise `InvalidInputError` unless the option `encoding` names a text encoding."""
    try:
        "".encode(name)  # Unlike `codecs.lookup`, this refuses codecs such as zlib.
    except (LookupError, ValueError):
        raise InvalidInputError(
            f"{name!r} is not an encoding. Try 'utf-8', 'cp1252' or 'utf-16'.", pointer="/encoding"
        ) from None
