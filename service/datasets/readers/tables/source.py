"""The one form that every format is brought to: batches of string cells, with line numbers."""

import json
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import polars as pl

from fitd.errors import TooLargeError
from fitd.preprocessing.cells import PADDING, fold_name
from fitd.preprocessing.numerals import AMBIGUOUS
from service.datasets.profile import Column, Dialect, ReadOptions
from service.datasets.readers.tables.findings import Findings
from service.limits import Limits

BATCH_CELLS = 1_000_000

LINE = "line"
"""A batch's column of line numbers. Its cells are in columns named "0", "1", and so on."""
SURPLUS = "surplus"
"""In the batch of a grid, whatever a row holds beyond the table's last column."""
CELLS = pl.exclude(LINE, SURPLUS)


@dataclass(frozen=True)
class Request:
    """What holds for the whole of reading one file."""

    options: ReadOptions
    limits: Limits
    known: Sequence[Column]
    findings: Findings

    @cached_property
    def known_by_name(self) -> dict[str, Column]:
        return {fold_name(column.name): column for column in self.known}

    def check_width(self, columns: int) -> None:
        if columns > self.limits.columns:
            raise TooLargeError(
                f"The table has {columns:,} columns, and the limit is {self.limits.columns:,}. "
                "Upload it as a NumPy array, or raise FITD_MAX_COLUMNS."
            )


@dataclass(frozen=True)
class Source:
    dialect: Dialect
    header: list[str]
    """One name a column as the file gives it, so perhaps blank or repeated."""
    batches: Iterator[pl.DataFrame]
    """Data rows alone, with trimmed cells."""
    declared_strings: Container[int] = ()
    """The columns that the format itself types as strings."""


class Row(NamedTuple):
    """A row of a grid: of a text file or a sheet, which may hold more than the table."""

    line: int
    cells: list[str]


def batch_of(rows: Sequence[Row], width: int, joiner: str = " ") -> pl.DataFrame:
    """Rows of any length as a batch. The cells that a short row lacks are null."""
    fitted = (row.cells if len(row.cells) == width else _fit(row.cells, width) for row in rows)
    cells = pl.Series(list(chain.from_iterable(fitted)), dtype=pl.String)
    surplus = [joiner.join(row.cells[width:]).rstrip(joiner + PADDING) or None for row in rows]
    columns = {str(place): cells.gather_every(width, place) for place in range(width)}
    lines = pl.Series([row.line for row in rows], dtype=pl.Int64)
    return pl.DataFrame({**columns, LINE: lines, SURPLUS: pl.Series(surplus, dtype=pl.String)})


def _fit(cells: list[str], width: int) -> list[str | None]:
    return [*cells[:width], *[None] * (width - len(cells))]


def written(value: object) -> str:
    """A typed value as a cell, spelled so that no convention can change its meaning."""
    match value:
        case None:
            return ""
        case str():
            return value
        case bool() | list() | dict():
            return json.dumps(value, ensure_ascii=False)
        case float():
            return unambiguous(repr(value).removesuffix(".0"))
        case timedelta():
            return written(value.total_seconds())
    return str(value)


def unambiguous(number: str) -> str:
    """1.234 becomes 1.2340, which no one could take for a thousand."""
    return number + "0" if re.match(AMBIGUOUS, number) else number
