"""The stored columns, counted and typed. Ids, categories and text differ in how they repeat."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from fitd.preprocessing.cells import ColumnType
from service.datasets.profile import Column
from service.datasets.readers.tables.plan import Plan

_CELLS_AT_ONCE = 10_000_000
_ENOUGH_ROWS = 20
"""Below this, values may be all distinct or consecutive by chance."""
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid|key)$|^id[\W_]|^(?:no\.?|nr\.?|#|index|idx|row|unnamed: 0)$"
    r"|^row.?(?:id|num|no)|^serial|^__index_level)|[a-z](?:Id|ID)$"
)
_MEASURE_NAME = re.compile(r"(?i)(?:^|[\W_])(?:year|yr|jahr|age|price|cost|amount)s?(?:$|[\W_])")


@dataclass
class _Figures:
    present: int = 0
    distinct: int = 0
    steps: int = 0
    """How many numbers are one more than the one before."""
    low: float = math.inf
    high: float = -math.inf
    are_whole: bool = True
    hashes: list[pl.Series] = field(default_factory=list)

    def add(self, values: pl.Series) -> None:
        values = values.drop_nulls() if values.has_nulls() else values
        self.present += len(values)
        self.hashes.append(values.hash().unique())
        if values.dtype.is_numeric() and len(values):
            numbers = values.to_numpy()
            self.steps += int(np.count_nonzero(numbers[1:] == numbers[:-1] + 1))
            self.low, self.high = min(self.low, numbers.min()), max(self.high, numbers.max())
            self.are_whole = self.are_whole and bool((numbers == numbers.round()).all())


def describe(path: Path, plans: Sequence[Plan]) -> list[Column]:
    with pq.ParquetFile(path) as file:
        rows = file.metadata.num_rows
        step = max(1, _CELLS_AT_ONCE // rows)
        groups = (plans[start : start + step] for start in range(0, len(plans), step))
        return [
            Column(
                name=plan.name,
                type=_type(plan, figures),
                missing=rows - figures.present,
                distinct=figures.distinct,
                spelling=plan.spelling,
            )
            for some in groups
            for plan, figures in zip(some, _count(file, [p.name for p in some]), strict=True)
        ]


def _count(file: pq.ParquetFile, names: list[str]) -> list[_Figures]:
    """Distinct values are counted by their hashes, so that no column of text is held whole."""
    counted = [_Figures() for _ in names]
    for group in range(file.num_row_groups):
        table = pl.DataFrame(file.read_row_group(group, names).select(names))
        for figures, values in zip(counted, table, strict=True):
            figures.add(values)
    for figures in counted:
        figures.distinct = pl.concat(figures.hashes).n_unique()
    return counted


def _type(plan: Plan, figures: _Figures) -> ColumnType:
    if plan.known:
        return plan.known.type
    match plan.form:
        case "integers" | "numbers":
            return "id" if _is_numeric_id(plan, figures) else "number"
        case "times":
            return "time"
        case "clocks":
            return "category"
    return _type_of_strings(plan, figures.present, figures.distinct)


def _is_numeric_id(plan: Plan, figures: _Figures) -> bool:
    present, distinct = figures.present, figures.distinct
    if present < 2 or not figures.are_whole or _MEASURE_NAME.search(plan.name):
        return False
    # Row numbers may start again in each part, and lose a few where rows were skipped.
    counts_up = figures.steps >= 0.95 * (present - 1)
    if _is_named_as_id(plan):
        return distinct == present or counts_up
    are_years = figures.low >= 1500 and figures.high <= 2200
    is_shuffled_count = distinct == present == float(figures.high) - float(figures.low) + 1
    is_count = (counts_up and distinct >= present / 3) or is_shuffled_count
    return is_count and present >= _ENOUGH_ROWS and not are_years


def _is_named_as_id(plan: Plan) -> bool:
    return plan.column.is_index or bool(_ID_NAME.search(plan.name))


def _type_of_strings(plan: Plan, present: int, distinct: int) -> ColumnType:
    survey = plan.column.survey
    if not survey.present or not present:
        return "category"
    words, variety = survey.words / survey.present, distinct / present
    if _is_named_as_id(plan) and distinct == present > 1 and words < 3:
        return "id"
    if words >= 4 and (variety > 0.5 or distinct > 200 or (words >= 8 and distinct > 20)):
        return "text"
    if present < _ENOUGH_ROWS:
        return "category"
    if variety > 0.95 and words < 2.5:
        return "id"
    return "text" if words >= 2 and variety > 0.5 else "category"
