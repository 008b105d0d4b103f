"""The stored columns, counted and typed. Ids, categories and text differ in how they repeat."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from fitd.preprocessing.cells import ColumnType
from service.datasets.profile import Column
from service.datasets.readers.tables.plan import Plan
from service.datasets.readers.tables.survey import Survey

_CELLS_AT_ONCE = 10_000_000
_ENOUGH_ROWS = 20
"""Below this, values may be all distinct or consecutive by chance."""
_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid|key)$|^id[\W_]|^(?:no\.?|nr\.?|#|index|idx|row|unnamed: 0)$"
    r"|^row.?(?:id|num|no)|^serial|^__index_level)|[a-z](?:Id|ID)$"
)
_MEASURE_NAME = re.compile(r"(?i)(?:^|[\W_])(?:year|yr|jahr|age|price|cost|amount)s?(?:$|[\W_])")


def describe(path: Path, rows: int, columns: Sequence[tuple[Plan, Survey]]) -> list[Column]:
    table = pl.scan_parquet(path, glob=False)
    step = max(1, _CELLS_AT_ONCE // rows)
    described = []
    for start in range(0, len(columns), step):
        some = list(enumerate(columns[start : start + step], start))
        figures = table.select(_figures(place, plan) for place, (plan, _) in some)
        for (_, (plan, survey)), found in zip(some, figures.collect().row(0), strict=True):
            described.append(
                Column(
                    name=plan.name,
                    type=_type(plan, survey, found),
                    missing=rows - found["present"],
                    distinct=found["distinct"],
                    spelling=plan.spelling,
                )
            )
    return described


def _figures(place: int, plan: Plan) -> pl.Expr:
    values = pl.nth(place).drop_nulls()  # By place, as a name such as ^a$ would be a pattern.
    figures = {"present": values.len(), "distinct": values.hash().n_unique()}
    if plan.form == "integers":
        figures |= {"low": values.min(), "high": values.max(), "steps": (values.diff() == 1).sum()}
    return pl.struct(**figures).alias(str(place))


def _type(plan: Plan, survey: Survey, found: dict[str, Any]) -> ColumnType:
    if plan.known:
        return plan.known.type
    match plan.form:
        case "integers":
            return "id" if _numbers_rows(plan, found) else "number"
        case "numbers":
            return "number"
        case "times":
            return "time"
        case "clocks":
            return "category"
    return _type_of_strings(plan, survey, found["present"], found["distinct"])


def _numbers_rows(plan: Plan, found: dict[str, Any]) -> bool:
    present, distinct = found["present"], found["distinct"]
    if present < 2 or _MEASURE_NAME.search(plan.name):
        return False
    # Row numbers may start again in each part, and lose a few where rows were skipped.
    counts_up = found["steps"] >= 0.95 * (present - 1)
    if plan.is_index or _ID_NAME.search(plan.name):
        return distinct == present or counts_up
    are_years = found["low"] >= 1500 and found["high"] <= 2200
    is_shuffled_count = distinct == present == found["high"] - found["low"] + 1
    is_count = (counts_up and distinct > present / 3) or is_shuffled_count
    return is_count and present >= _ENOUGH_ROWS and not are_years


def _type_of_strings(plan: Plan, survey: Survey, present: int, distinct: int) -> ColumnType:
    if not survey.present or not present:
        return "category"
    words, variety = survey.words / survey.present, distinct / present
    is_named_id = plan.is_index or _ID_NAME.search(plan.name)
    if is_named_id and distinct == present > 1 and words < 3:
        return "id"
    if words >= 4 and (variety > 0.5 or distinct > 200 or (words >= 8 and distinct > 20)):
        return "text"
    if present < _ENOUGH_ROWS:
        return "category"
    if variety > 0.95 and words < 2.5:
        return "id"
    return "text" if words >= 2 and variety > 0.5 else "category"
