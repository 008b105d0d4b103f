"""Taking one column out of a table, as the job said to read it."""

from collections.abc import Iterable
from typing import Literal, Self

import polars as pl
from pydantic import BaseModel

from fitd.errors import InvalidInputError, suggest
from fitd.preprocessing import cells
from fitd.preprocessing.cells import Spelling
from fitd.preprocessing.matching import match_name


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
    original: bool = False
    """Whether a stored table gives its cells as they were written, and not as the upload read
    them. With `verbatim`, labels are then the same only if they are written the same."""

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

    def label_keys(self, labels: pl.Series) -> pl.Series:
        """Equal for those of its labels that are one and the same."""
        if not self.original:
            return cells.fold(labels)
        labels = cells.as_strings(labels)
        if self.verbatim:
            return labels
        # 1.10 may be a code, and another than 1.1.
        return labels.zip_with(labels.str.contains(r"^\d+\.\d*[1-9]0+$"), cells.fold(labels))

    def distinct(self, labels: pl.Series) -> list[str]:
        """The first spelling of each label."""
        return labels.filter(self.label_keys(labels).is_first_distinct()).to_list()

    def strays(self, table: pl.DataFrame) -> pl.Series:
        """The cells that become missing since they are no number or time, as some in training."""
        column = find_column(table, self.column)
        if column.dtype != pl.String or not (self.stored_as and self.spelling.has_strays):
            return column.clear()
        words = self._parsed(column)[1].drop_nulls()
        return words.filter(~self._is_among(words, [*self.replace, *self.missing_values]))

    def unused_replacements(self, table: pl.DataFrame) -> list[str]:
        """The keys of `replace` that match no cell."""
        labels = self._replaceable(self._as_stored(find_column(table, self.column)))
        old = pl.Series(list(self.replace), dtype=pl.String)
        return old.filter(~self._is_among(old, labels.drop_nulls().unique())).to_list()

    def as_is(self) -> Self:
        """This without its clean-up, for values that have been through it."""
        return self.model_copy(update={"stored_as": None, "missing_values": [], "replace": {}})

    @property
    def _cleaned_spelling(self) -> Spelling:
        return Spelling() if self.stored_as else self.spelling

    def _cleaned(self, table: pl.DataFrame) -> pl.Series:
        column = self._as_stored(find_column(table, self.column))
        if self.replace:
            labels = self._replaceable(column)
            swaps = dict(zip(self._keys_of(self.replace), self.replace.values(), strict=True))
            swapped = self.label_keys(labels).replace_strict(
                swaps, default=None, return_dtype=pl.String
            )
            column = swapped.zip_with(self._is_among(labels, self.replace), labels)
        if self.missing_values:
            column = column.set(self._is_missing(column), None)
        return column

    def _replaceable(self, column: pl.Series) -> pl.Series:
        """The labels that the keys of `replace` are compared with."""
        as_written = self.original or self.verbatim
        return cells.as_strings(column) if as_written else cells.as_labels(column, self.spelling)

    def _as_stored(self, column: pl.Series) -> pl.Series:
        if column.dtype != pl.String or self.stored_as is None:
            return column
        parsed, words = self._parsed(column)
        # Unless the cells are the originals, the upload made words missing before any `replace`.
        is_replaced = self._is_among(words, self.replace)
        if self.original:
            words = words.set(~is_replaced, None) if self.spelling.has_strays else words
        else:
            words = words.set(is_replaced | self.spelling.has_strays, None)
        # Any other word stays, to be named in an error.
        return cells.as_strings(parsed).fill_null(words) if words.count() else parsed

    def _parsed(self, column: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The cells that are numbers or times, and those that are words, each null elsewhere."""
        parse = cells.as_numbers if self.stored_as == "number" else cells.as_times
        parsed = parse(column, self.spelling)
        words = cells.as_strings(column).set(parsed.is_not_null(), None)
        if not words.count():
            return parsed, words
        is_blank = cells.fold(words).is_in(_folded(cells.NO_VALUE)).fill_null(False)
        if self.original:
            is_blank &= ~self._is_among(words, self.replace)
        return parsed, words.set(is_blank, None)

    def _is_missing(self, column: pl.Series) -> pl.Series:
        if self.original and self.stored_as is None:
            return self._is_among(column, self.missing_values)
        marks = cells.as_numbers(pl.Series(self.missing_values), Spelling()).drop_nulls().to_list()
        by_value = cells.as_numbers(column, self._cleaned_spelling).is_in(marks).fill_null(False)
        if column.dtype.is_numeric():
            return by_value
        return by_value | self._is_among(column, self.missing_values)

    def _is_among(self, labels: pl.Series, given: Iterable[str]) -> pl.Series:
        return self.label_keys(labels).is_in(self._keys_of(given)).fill_null(False)

    def _keys_of(self, labels: Iterable[str]) -> list[str]:
        return self.label_keys(pl.Series(list(labels), dtype=pl.String)).to_list()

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
    column: pl.Series | None = table.get_column(name, default=None)
    if column is not None:
        return column
    if (found := match_name(name, table.columns)) is None:
        raise InvalidInputError(
            f"The rows have no column {name!r}, which the model needs. "
            f"{suggest(name, table.columns)}"
        )
    return table[found]
