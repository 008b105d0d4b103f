"""Taking one column out of a table, as the job said to read it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

import polars as pl
from pydantic import BaseModel

from fitd.errors import InvalidInputError, suggest
from fitd.preprocessing import cells
from fitd.preprocessing.cells import Spelling


class Source(BaseModel, frozen=True):
    """A column, and the clean-up that comes before any encoding."""

    column: str
    spelling: Spelling = Spelling()
    stored_as: Literal["number", "time"] | None = None
    """What the upload made of its cells. Raw ones are made the same first, so that both agree."""
    missing_values: list[str] = []
    replace: dict[str, str | None] = {}
    verbatim: bool = False
    """Whether no label means missing. A folder of images may well be called "null"."""

    def numbers(self, table: pl.DataFrame) -> pl.Series:
        cleaned = self._cleaned(table)
        return self._checked(cleaned, cells.as_numbers(cleaned, self._cleaned_spelling), "a number")

    def times(self, table: pl.DataFrame) -> pl.Series:
        cleaned = self._cleaned(table)
        return self._checked(cleaned, cells.as_times(cleaned, self._cleaned_spelling), "a time")

    def labels(self, table: pl.DataFrame) -> pl.Series:
        cleaned = self._cleaned(table)
        return (
            cells.as_strings(cleaned) if self.verbatim else cells.as_labels(cleaned, self.spelling)
        )

    def as_is(self) -> Self:
        """This without its clean-up, for values that have been through it."""
        return self.model_copy(update={"stored_as": None, "missing_values": [], "replace": {}})

    @property
    def _cleaned_spelling(self) -> Spelling:
        return Spelling() if self.stored_as else self.spelling

    def _cleaned(self, table: pl.DataFrame) -> pl.Series:
        column = self._as_stored(find_column(table, self.column))
        if self.replace:
            labels = cells.as_labels(column, self.spelling)
            swaps = dict(zip(_folded(self.replace), self.replace.values(), strict=True))
            keys = cells.fold(labels)
            swapped = keys.replace_strict(swaps, default=None, return_dtype=pl.String)
            column = swapped.zip_with(keys.is_in(list(swaps)).fill_null(False), labels)
        if self.missing_values:
            column = column.set(self._is_missing(column).fill_null(False), None)
        return column

    def _as_stored(self, column: pl.Series) -> pl.Series:
        if column.dtype != pl.String or self.stored_as is None:
            return column
        parse = cells.as_numbers if self.stored_as == "number" else cells.as_times
        parsed, labels = parse(column, self.spelling), cells.as_labels(column)
        # The upload read these as missing. Any other word stays, to be named in an error.
        blanks = _folded([*cells.NO_VALUE, *self.replace])
        words = labels.set(
            parsed.is_not_null() | cells.fold(labels).is_in(blanks).fill_null(True), None
        )
        return cells.as_strings(parsed).fill_null(words) if words.count() else parsed

    def _is_missing(self, column: pl.Series) -> pl.Series:
        marks = cells.as_numbers(pl.Series(self.missing_values), Spelling()).drop_nulls().to_list()
        by_value = cells.as_numbers(column, self._cleaned_spelling).is_in(marks).fill_null(False)
        if column.dtype.is_numeric():
            return by_value
        return by_value | cells.fold(column).is_in(_folded(self.missing_values))

    def _checked(self, raw: pl.Series, parsed: pl.Series, meaning: str) -> pl.Series:
        if raw.dtype == pl.String and parsed.null_count() > raw.null_count():
            blank = cells.as_strings(raw).is_in(list(cells.NO_VALUE)).fill_null(True)
            if len(unread := (parsed.is_null() & ~blank).arg_true()):
                raise InvalidInputError(
                    f"Column {self.column!r} holds {raw[unread[0]]!r} in row {unread[0] + 1}, "
                    f"which is not {meaning}. Correct it, or leave the cell empty."
                )
        return parsed


def _folded(labels: Iterable[str]) -> list[str]:
    return cells.fold(pl.Series(list(labels), dtype=pl.String)).to_list()


def find_column(table: pl.DataFrame, name: str) -> pl.Series:
    """The column of that name, whatever its case and spacing."""
    if (found := match_name(name, table.columns)) is None:
        raise InvalidInputError(
            f"The rows have no column {name!r}, which the model needs. "
            f"{suggest(name, table.columns)}"
        )
    return table[found]


def read_columns(path: Path, names: Iterable[str]) -> pl.DataFrame:
    """Those of the named columns that a stored table has."""
    # By position, since Polars would take a name such as "*" or "^a$" for a pattern.
    stored = list(pl.read_parquet_schema(path))
    found = {match_name(name, stored) for name in names}
    return pl.read_parquet(path, columns=[i for i, name in enumerate(stored) if name in found])


def match_name(name: str, names: list[str]) -> str | None:
    if name in names:
        return name
    key = cells.fold_name(name)
    return next((other for other in names if cells.fold_name(other) == key), None)


def positions(labels: pl.Series, known: list[str]) -> pl.Series:
    """The place of each label in `known`, or null."""
    places = {key: place for place, key in enumerate(cells.fold(pl.Series(known, dtype=pl.String)))}
    return cells.fold(labels).replace_strict(places, default=None, return_dtype=pl.Int32)
