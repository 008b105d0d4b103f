"""Warnings about values that a fitted model cannot use, or may take for something else."""

from collections import Counter
from collections.abc import Callable, Iterator

import polars as pl

from fitd.notice import Notice
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Category, Feature, Number, Time
from fitd.preprocessing.inputs import Arrays, Table
from fitd.preprocessing.matching import positions

_MAX_COLUMNS_PER_CODE = 10


def about(preprocessing: Preprocessing, read: Callable[[str], pl.DataFrame]) -> list[Notice]:
    """`read` gives a table with the named column. A cell that cannot be read raises an error."""
    samples = preprocessing.input
    if isinstance(samples, Arrays):
        return []
    notices: list[Notice] = []
    counts: Counter[str] = Counter()
    for feature in samples.features:
        for notice in _about(feature, read(feature.column), isinstance(samples, Table)):
            counts[notice.code] += 1
            if counts[notice.code] <= _MAX_COLUMNS_PER_CODE:
                notices.append(notice)
    for code, count in counts.items():
        if (more := count - _MAX_COLUMNS_PER_CODE) > 0:
            message = f"{more:,} more columns have the warning {code!r}."
            notices.append(Notice(code=code, message=message))
    return notices


def _about(feature: Feature, table: pl.DataFrame, fills_in: bool) -> Iterator[Notice]:
    """With `fills_in`, a missing number becomes the median, and not the value before it."""

    def notice(code: str, values: pl.Series, what: str) -> Iterator[Notice]:
        if count := len(values):
            example = "" if values[0] is None else f", such as {_shortened(values[0])!r}"
            rows = f"{count:,} rows" if count > 1 else "1 row"
            message = f"In {rows}, {feature.column!r} {what.replace('{example}', example)}"
            yield Notice(code=code, message=message, column=feature.column, count=count)

    strays = feature.strays(table)
    yield from notice("unreadable_cells", strays, "cannot be read{example}, and counts as missing.")
    if isinstance(feature, Category):
        labels = feature.labels(table).drop_nulls()
        yield from notice(
            "unseen_category",
            labels.filter(positions(labels, feature.categories).is_null()),
            "has a value that training never saw, or too rarely to learn{example}. It counts as "
            "missing.",
        )
    elif isinstance(feature, Time):
        feature.times(table)
    elif isinstance(feature, Number):
        numbers = feature.numbers(table)
        if fills_in and not feature.flag_missing:
            what = (
                f"is missing, as it never was in training. The median, {feature.fill:g}, is used."
            )
            yield from notice("missing_input", numbers.filter(numbers.is_null()), what)
        numbers = numbers.drop_nulls()
        if feature.spelling.percent and feature.fill > 1 and (numbers.abs() <= 1).all():
            what = "looks like a fraction{example}. Training had percentages: send 45 for 45%."
            yield from notice("percent_as_fraction", numbers.filter(numbers != 0), what)
        if feature.seen:
            low, high = feature.seen
            is_near = numbers.is_between(low - (high - low), high + (high - low))
            what = (
                f"lies far outside the {low:g} to {high:g} of training{{example}}. Check its unit."
            )
            yield from notice("out_of_range", numbers.filter(~is_near), what)


def _shortened(value: object) -> object:
    return value[:40] + "…" if isinstance(value, str) and len(value) > 40 else value
