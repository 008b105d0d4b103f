"""Turning a target's labels into classes, for tables, arrays and images alike."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError, suggest
from fitd.preprocessing import cells
from fitd.preprocessing.cells import positions
from fitd.preprocessing.columns import Source
from fitd.preprocessing.outputs import Classes, MultiLabel, Numbers
from fitd.protocol.plan import Part
from fitd.spec.data import Data
from service.datasets.stored import Factorized, Subset

_MAX_CLASSES = 100_000
_NEGATIVE_LABELS = {"-1", "false", "f", "no", "n", "neg", "negative"}


def fit_classes(source: Source, column: Factorized, data: Data, pointer: str) -> Classes:
    """Return the classes of a column in natural order, except that of two the positive is second.

    `data` is that of one output. `pointer` is the field to report if the labels cannot be classes.
    """
    labels, rows = source.labels(column.present()), len(column.codes)
    if data.task and labels.n_unique() > 2 and non_numeric_majority(source, labels).is_empty():
        pointer = "/data/task"  # The labels are numbers, and only the task made classes of them.
    distinct = source.distinct(labels.drop_nulls().unique().sort())
    if len(distinct) < 2:
        raise InvalidInputError(
            f"The target has only the values {distinct}, so there is nothing to learn.",
            pointer=pointer,
        )
    if len(distinct) > _MAX_CLASSES or len(distinct) > max(20, 0.6 * rows):
        raise InvalidInputError(
            f"The target has {len(distinct)} different values in {rows} rows, too many to "
            'be classes. Choose another target, or for numbers set "task": "regression" and '
            "list any placeholder in `data.missing_values`.",
            pointer=pointer,
        )
    ordered, positive = sorted(distinct, key=natural_sort_key), None
    if isinstance(data.positive_class, str):
        positive = positions(pl.Series([data.positive_class]), ordered)[0]
        if positive is None:
            raise InvalidInputError(
                f"{data.positive_class!r} is not a class. {suggest(data.positive_class, ordered)}",
                pointer="/data/positive_class",
            )
    if len(ordered) == 2:
        if positive == 0 or (positive is None and ordered[1].casefold() in _NEGATIVE_LABELS):
            ordered.reverse()
        positive = 1
    return Classes(source=source, labels=ordered, positive=positive)


def encode_classes(classes: Classes, column: Factorized) -> NDArray[Any]:
    """Return each row's class number, in the smallest type that holds it, which sorts fastest."""
    dtype = np.min_scalar_type(-len(classes.labels))
    return column.map(lambda cells: classes.encode(cells).astype(dtype))


def non_numeric_majority(source: Source, labels: pl.Series) -> pl.Series:
    """Return the labels that are not numbers if they are the majority, and otherwise none."""
    labels = labels.drop_nulls()
    words = labels.filter(cells.as_numbers(labels, source.spelling).is_null())
    return words if len(words) > len(labels) / 2 else words.clear()


def count_classes(
    classes: Classes, parts: Mapping[Part, Subset], read: Callable[[Subset], Factorized]
) -> list[int]:
    """Count the training rows of each class, and refuse held-out labels that have none.

    `read` returns the labels of a part.
    """
    train, counts = read(parts["train"]), np.zeros(len(classes.labels), np.int64)
    np.add.at(counts, classes.encode(train.cells), train.counts())
    seen = [label for label, count in zip(classes.labels, counts, strict=True) if count]
    for part, rows in parts.items():
        if part != "train":
            require_known(classes.source.labels(read(rows).present()), seen, part, rows.pointer)
    return [int(count) for count in counts]


def require_known(labels: pl.Series, seen: list[str], part: str, pointer: str) -> None:
    """Refuse labels that are not among those `seen` in training. `part` names their rows."""
    unseen = labels.filter(positions(labels, seen).is_null()).unique(maintain_order=True)
    if len(unseen):
        raise InvalidInputError(
            f"The {part} rows have labels that training never saw: "
            f"{', '.join(map(repr, unseen.head(5)))}. {suggest(unseen[0], seen)} "
            "In a table, `data.replace` maps one spelling to another.",
            pointer=pointer,
        )


def task_fields(outputs: Mapping[str, Classes | Numbers]) -> dict[str, object]:
    """Return the fields of `data` that say what the tasks are: maps, if there are several."""
    tasks, positives = dict.fromkeys(outputs, "regression"), {}
    for name, output in outputs.items():
        if isinstance(output, Classes):
            tasks[name] = "classification"
            if output.positive is not None and not isinstance(output, MultiLabel):
                positives[name] = output.labels[output.positive]
    if len(outputs) > 1:
        return {"task": tasks, "positive_class": positives or None}
    return {"task": tasks.popitem()[1], "positive_class": next(iter(positives.values()), None)}


def natural_sort_key(label: str) -> tuple[float, list[str]]:
    """Sort numbers by value, and `class2` before `class10`."""
    number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", label)
    pieces = [p.zfill(20) if p.isdigit() else p for p in re.split(r"([0-9]+)", label.casefold())]
    return float(label) if number else float("inf"), pieces
