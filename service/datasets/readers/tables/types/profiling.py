"""Counts the values in a stored table's columns, and gives each column its type.

Ids, categories and free text can be told apart only now, by how often their values repeat.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from fitd.preprocessing.cells import ColumnType
from service.datasets.profile import Column
from service.datasets.readers.tables.types.conversion import ColumnConverter
from service.datasets.readers.tables.types.distinct import DistinctCounter

_MAX_HASHES = 2**23
"""How many distinct values are counted exactly, over all columns."""
_MIN_ROWS = 20
"""With fewer rows than this, values may be all distinct or consecutive by chance."""
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid|key)$|^id[\W_]|^(?:no\.?|nr\.?|#|index|idx|row|unnamed: 0)$"
    r"|^row.?(?:id|num|no)|^serial|^__index_level)|[a-z](?:Id|ID)$"
)
_MEASURE_NAME = re.compile(r"(?i)(?:^|[\W_])(?:year|yr|jahr|age|price|cost|amount)s?(?:$|[\W_])")


@dataclass
class _ValueCounts:
    """Running counts over one stored column."""

    distinct: DistinctCounter
    present: int = 0
    increments: int = 0
    """How many numbers are one more than the one before."""
    low: float = math.inf
    high: float = -math.inf
    are_whole: bool = True

    def add(self, values: pl.Series) -> None:
        values = values.drop_nulls() if values.has_nulls() else values
        self.present += len(values)
        self.distinct.add(values)
        if values.dtype.is_numeric() and len(values):
            numbers = values.to_numpy()
            self.increments += int(np.count_nonzero(numbers[1:] == numbers[:-1] + 1))
            self.low, self.high = min(self.low, numbers.min()), max(self.high, numbers.max())
            self.are_whole = self.are_whole and bool((numbers == numbers.round()).all())


class TableProfiler:
    """Counts a table's values as they are stored, and then describes its columns."""

    def __init__(self, converters: Sequence[ColumnConverter]) -> None:
        self._converters, self._rows = converters, 0
        capacity = _MAX_HASHES // len(converters) + 1
        self._counts = [_ValueCounts(DistinctCounter(capacity)) for _ in converters]

    def add(self, batch: pl.DataFrame) -> None:
        self._rows += batch.height
        for counts, values in zip(self._counts, batch, strict=True):
            counts.add(values)

    def columns(self) -> list[Column]:
        return [
            Column(
                name=converter.name,
                type=_column_type(converter, counts),
                missing=self._rows - counts.present,
                distinct=counts.distinct.count(),
                spelling=converter.spelling,
                shape=[converter.length] if converter.length else None,
            )
            for converter, counts in zip(self._converters, self._counts, strict=True)
        ]


def _column_type(converter: ColumnConverter, counts: _ValueCounts) -> ColumnType:
    if converter.type:
        return converter.type
    match converter.kind:
        case "integers" | "numbers":
            return "id" if _is_numeric_id(converter, counts) else "number"
        case "times":
            return "time"
        case "clocks":
            return "category"
    return _string_type(converter, counts.present, counts.distinct.count())


def _is_numeric_id(converter: ColumnConverter, counts: _ValueCounts) -> bool:
    """Return whether a column of numbers is an identifier or a row number, not a quantity."""
    present, distinct = counts.present, counts.distinct.count()
    if present < 2 or not counts.are_whole or _MEASURE_NAME.search(converter.name):
        return False
    # Row numbers may start again in each part, and lose a few where rows were skipped.
    counts_up = counts.increments >= 0.95 * (present - 1)
    if _is_named_as_id(converter):
        return distinct == present or counts_up
    are_years = counts.low >= 1500 and counts.high <= 2200
    is_shuffled_count = distinct == present == float(counts.high) - float(counts.low) + 1
    is_count = (counts_up and distinct >= present / 3) or is_shuffled_count
    return is_count and present >= _MIN_ROWS and not are_years


def _is_named_as_id(converter: ColumnConverter) -> bool:
    return converter.column.is_index or bool(_ID_NAME.search(converter.name))


def _string_type(converter: ColumnConverter, present: int, distinct: int) -> ColumnType:
    """Return whether a column of strings is an id, a category or free text."""
    stats = converter.column.stats
    if not stats.present or not present:
        return "category"
    words, variety = stats.words / stats.present, distinct / present
    if _is_named_as_id(converter) and distinct == present > 1 and words < 3:
        return "id"
    if words >= 4 and (variety > 0.5 or distinct > 200 or (words >= 8 and distinct > 20)):
        return "text"
    if present < _MIN_ROWS:
        return "category"
    if variety > 0.95 and words < 2.5:
        return "id"
    return "text" if words >= 2 and variety > 0.5 else "category"
