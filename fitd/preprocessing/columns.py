"""Taking one column out of a table, as the job said to read it."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from fitd.errors import InvalidInputError, suggest
from fitd.preprocessing import cells
from fitd.preprocessing.cells import Spelling


class Source(BaseModel, frozen=True):
    """A column, and the clean-up that comes before any encoding."""

    column: str
    spelling: Spelling = Spelling()
    missing_values: list[str] = []
    replace: dict[str, str | None] = {}
    verbatim: bool = False
    """Whether no label means missing. A folder of images may well be called "null"."""

    def numbers(self, table: pl.DataFrame) -> pl.Series:
        cleaned = self._cleaned(table)
        return self._parsed(cleaned, cells.as_numbers(cleaned, self.spelling), "a number")

    def times(self, table: pl.DataFrame) -> pl.Series:
        cleaned = self._cleaned(table)
        return self._parsed(cleaned, cells.as_times(cleaned, self.spelling), "a date or time")

    def labels(self, table: pl.DataFrame) -> pl.Series:
        cleaned = self._cleaned(table)
        return (
            cells.as_strings(cleaned) if self.verbatim else cells.as_labels(cleaned, self.spelling)
        )

    def _cleaned(self, table: pl.DataFrame) -> pl.Series:
        column = find_column(table, self.column)
        if self.replace:
            labels = cells.as_labels(column, self.spelling)
            keys, old = cells.fold(labels), cells.fold(pl.Series(list(self.replace)))
            new = pl.Series(list(self.replace.values()), dtype=pl.String)
            swaps = dict(zip(old, new, strict=True))
            swapped = keys.replace_strict(swaps, default=None, return_dtype=pl.String)
            column = swapped.zip_with(keys.is_in(list(swaps)).fill_null(False), labels)
        if self.missing_values:
            column = column.set(self._is_missing(column).fill_null(False), None)
        return column

    def _is_missing(self, column: pl.Series) -> pl.Series:
        marks = pl.Series(self.missing_values)
        numeric_marks = cells.as_numbers(marks, Spelling()).drop_nulls().to_list()
        by_value = cells.as_numbers(column, self.spelling).is_in(numeric_marks).fill_null(False)
        if column.dtype.is_numeric():
            return by_value
        by_label = cells.fold(cells.as_labels(column, self.spelling)).is_in(
            cells.fold(marks).to_list()
        )
        return by_value | by_label

    def _parsed(self, raw: pl.Series, parsed: pl.Series, meaning: str) -> pl.Series:
        if raw.dtype == pl.String and parsed.null_count() > raw.null_count():
            unread = (parsed.is_null() & cells.as_labels(raw).is_not_null()).arg_true()
            if len(unread):
                raise InvalidInputError(
                    f"Column {self.column!r} holds {raw[unread[0]]!r} in row {unread[0] + 1}, "
                    f"which is not {meaning}. Correct it, or leave the cell empty."
                )
        return parsed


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
