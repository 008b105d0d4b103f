"""Gives each column a name that is not blank, and that differs from the rest even in case."""

import re
import unicodedata
from collections.abc import Iterable

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import PADDING, fold_name
from service.datasets.readers.messages import quote_cells
from service.datasets.readers.tables.context import ReadContext

_POLARS_SELECTOR = re.compile(r"\*|\^.*\$")
"""Names that Polars would read as a wildcard or a regular expression."""


def apply_option(header: list[str], context: ReadContext) -> list[str]:
    """Return the normalized header, or the option `columns` if set. Names may still be blank."""
    chosen = context.options.columns
    if chosen is None:
        return [_normalize(name) for name in header]
    names = [_normalize(name) for name in chosen]
    if len(names) > len(header) or any(header[len(names) :]) or len(names) < len(header) - 1:
        raise InvalidInputError(
            f"`columns` has {len(names)} names, but the table has {len(header)} columns.",
            pointer="/columns",
        )
    if not all(names) or len(set(map(fold_name, names))) < len(names):
        raise InvalidInputError(
            "The names in `columns` must not be blank or repeated.", pointer="/columns"
        )
    return names + [""] * (len(header) - len(names))


def make_unique(header: list[str], context: ReadContext) -> list[str]:
    """Name the blank columns `column_<n>`, and number those whose name is taken or reserved."""
    in_header = {fold_name(name) for name in header}
    names, taken, renamed = [], set[str](), []
    copies: dict[str, int] = {}
    for number, original in enumerate(header, 1):
        name = stem = original or f"column_{number}"
        while (
            fold_name(name) in taken
            or (name != original and fold_name(name) in in_header)
            or _POLARS_SELECTOR.fullmatch(name)
        ):
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}_{copies[stem]}"
        if original and name != original:
            renamed.append(name)
        names.append(name)
        taken.add(fold_name(name))
    if renamed:
        what = f"Numbered columns whose names were taken or reserved: {quote_cells(renamed)}"
        context.warnings.note("renamed_columns", what, count=len(renamed))
    return names


def are_generated(names: Iterable[str]) -> bool:
    """Return whether these are all names that `make_unique` gives to unnamed columns."""
    return all(re.fullmatch(r"column_\d+", name) for name in names)


def check_same(
    header: list[str], names: list[str], wanted: list[str], file: str, first: str
) -> None:
    """Raise unless a later file has the first file's columns, in any order and any case.

    `header` is the later file's own, `names` is that made unique, and `wanted` is the first file's.
    """
    present, expected = set(map(fold_name, names)), set(map(fold_name, wanted))
    faults = []
    if absent := [name for name in wanted if fold_name(name) not in present]:
        faults.append(f"lacks the columns {quote_cells(absent)}, which {first} has")
    if extra := [name for name in header if name and fold_name(name) not in expected]:
        faults.append(f"has the columns {quote_cells(extra)}, which {first} lacks")
    if faults:
        raise InvalidInputError(
            f"{file} {', and '.join(faults)}. The files of one dataset need the same columns. "
            "Make them agree, or leave one out."
        )


def _normalize(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).strip(PADDING).split())
