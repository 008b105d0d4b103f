"""Column names: one for each column, none blank, and no two alike even in another case."""

import re
import unicodedata

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import PADDING, fold_name
from service.datasets.readers.tables.findings import quoted
from service.datasets.readers.tables.source import Request

_PATTERN = re.compile(r"\*|\^.*\$")
"""Names that Polars would take for a choice of columns."""


def given_header(header: list[str], request: Request) -> list[str]:
    """The file's header with the option `columns` applied. Names may still be blank."""
    chosen = request.options.columns
    if chosen is None:
        return [_tidy(name) for name in header]
    names = [_tidy(name) for name in chosen]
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


def distinct_names(header: list[str], request: Request) -> list[str]:
    written = {fold_name(name) for name in header}
    names, taken, renamed = [], set[str](), []
    copies: dict[str, int] = {}
    for number, given in enumerate(header, 1):
        name = stem = given or f"column_{number}"
        while (
            fold_name(name) in taken
            or (name != given and fold_name(name) in written)
            or _PATTERN.fullmatch(name)
        ):
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}_{copies[stem]}"
        if given and name != given:
            renamed.append(name)
        names.append(name)
        taken.add(fold_name(name))
    if renamed:
        what = f"Numbered columns whose names were taken or reserved: {quoted(renamed)}"
        request.findings.note("renamed_columns", what, count=len(renamed))
    return names


def check_same_columns(header: list[str], names: list[str], wanted: list[str], file: str) -> None:
    """Refuse a further file unless it has the first one's columns, in any order and case."""
    held, expected = set(map(fold_name, names)), set(map(fold_name, wanted))
    remedy = "Every part needs the same columns."
    if absent := [name for name in wanted if fold_name(name) not in held]:
        raise InvalidInputError(f"{file} lacks the columns {quoted(absent)}. {remedy}")
    if extra := [name for name in header if name and fold_name(name) not in expected]:
        raise InvalidInputError(f"Only {file} has the columns {quoted(extra)}. {remedy}")


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).strip(PADDING).split())
