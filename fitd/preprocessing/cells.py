"""What a table's cells mean, however they are spelled."""

from typing import Literal

import polars as pl
from pydantic import BaseModel

ColumnType = Literal["number", "category", "text", "time", "id"]


class Spelling(BaseModel, frozen=True):
    """The conventions that a column's cells cannot tell one by one."""

    decimal: Literal[".", ","] = "."
    day_first: bool = False


def as_numbers(cells: pl.Series, spelling: Spelling) -> pl.Series:
    """Float64, null where a cell is missing or is no finite number."""
    raise NotImplementedError


def as_times(cells: pl.Series, spelling: Spelling) -> pl.Series:
    """Naive microsecond datetimes (UTC if a zone was given), null where missing or no time."""
    raise NotImplementedError


def as_labels(cells: pl.Series) -> pl.Series:
    """Trimmed strings, null where missing. Numbers read as people write them: 1, not 1.0."""
    raise NotImplementedError


def fold(labels: pl.Series) -> pl.Series:
    """The keys under which labels that differ only in spelling are equal."""
    raise NotImplementedError


def fold_name(name: str) -> str:
    """The key under which column names that differ only in case and spacing are equal."""
    raise NotImplementedError
