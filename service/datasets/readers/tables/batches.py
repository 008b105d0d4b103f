"""The common form that every table format is read into: batches of cells.

A batch is a Polars frame. Its cells are in String columns named "0", "1" and so on, followed by a
`LINE` column. A grid is the whole of a text file or a sheet, which may hold titles and notes as
well as the table. A batch that is cut from a grid also has an `OVERFLOW` column.

A format that has types may leave a column as numbers, as lists of Float32, or as images in a struct
of `bytes` and `path`. Numbers are only a short cut, and give the same result as their `to_cells`.
"""

import json
import re
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain
from typing import NamedTuple

import polars as pl

from fitd.preprocessing.cells import PADDING, ColumnType, as_strings
from fitd.preprocessing.numerals import AMBIGUOUS
from service.datasets.profile import Dialect

BATCH_CELLS = 1_000_000

LINE = "line"
"""The column that holds each row's line number in the file, counted from 1."""
OVERFLOW = "overflow"
"""The column that holds whatever a row has beyond the table's last column, or null."""
CELLS = pl.exclude(LINE, OVERFLOW)


@dataclass(frozen=True)
class RawTable:
    """An open table file, whose cells are not parsed yet."""

    dialect: Dialect
    header: list[str]
    """Each column's name as the file gives it, which may be blank or repeated."""
    batches: Iterator[pl.DataFrame]
    """The data rows only, with trimmed cells and no `OVERFLOW` column."""
    declared_strings: Container[int] = ()
    """The positions of the columns that the file itself declares to be strings."""
    nested: Collection[int] = ()
    """The positions of the columns of lists or bytes, which are skipped unless they fit a type."""
    declared_types: Mapping[int, ColumnType] = field(default_factory=dict)
    """The types of the columns that are to be stored as they are, by position."""


class RawRow(NamedTuple):
    """A row of string cells, and the line of the file on which it starts."""

    line: int
    cells: list[str]


def to_grid_batch(rows: Sequence[RawRow], width: int, joiner: str = " ") -> pl.DataFrame:
    """Return rows of any length as a batch of `width` cells, with an `OVERFLOW` column.

    A short row is padded with nulls. A long row's extra cells are joined with `joiner`.
    """
    fitted = (cells if len(cells) == width else _pad_or_trim(cells, width) for _, cells in rows)
    cells = pl.Series(list(chain.from_iterable(fitted)), dtype=pl.String)
    overflow = [joiner.join(row.cells[width:]).rstrip(joiner + PADDING) or None for row in rows]
    columns = {str(position): cells.gather_every(width, position) for position in range(width)}
    lines = pl.Series([row.line for row in rows], dtype=pl.Int64)
    return pl.DataFrame({**columns, LINE: lines, OVERFLOW: pl.Series(overflow, dtype=pl.String)})


def to_batch(rows: Sequence[RawRow], width: int) -> pl.DataFrame:
    """Return rows that are all data, and `width` cells long, as a batch for a `RawTable`."""
    return to_grid_batch(rows, width).drop(OVERFLOW).with_columns(CELLS.str.strip_chars(PADDING))


def _pad_or_trim(cells: list[str], width: int) -> list[str | None]:
    return [*cells[:width], *[None] * (width - len(cells))]


def to_cell(value: object) -> str:
    """Return a typed value as a string that reads the same under either decimal mark."""
    match value:
        case None:
            return ""
        case str():
            return value
        case bool() | list() | dict():
            return json.dumps(value, ensure_ascii=False)
        case float():
            return disambiguate(repr(value).removesuffix(".0"))
        case timedelta():
            return to_cell(value.total_seconds())
    return str(value)


def to_cells(values: pl.Series) -> pl.Series:
    """Return a typed column as strings, spelled as `to_cell` spells single values."""
    if values.dtype == pl.Struct:
        return as_strings(values.struct["path"])
    if values.dtype == pl.List:
        lists = values.to_list()
        return pl.Series(
            [None if items is None else to_cell(items) for items in lists], dtype=pl.String
        )
    cells = as_strings(values)
    if values.dtype.is_float() or values.dtype.is_decimal() or values.dtype == pl.Duration:
        return cells.zip_with(~cells.str.contains(AMBIGUOUS), cells + "0")
    return cells


def disambiguate(number: str) -> str:
    """Append a zero to a number such as 1.234, so that its point can't mean thousands."""
    return number + "0" if re.match(AMBIGUOUS, number) else number
