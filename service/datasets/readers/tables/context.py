"""What every step of reading a table shares: the options, the limits and the warnings so far."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import polars as pl

from fitd.errors import TooLargeError
from fitd.notice import Notice
from fitd.preprocessing.cells import fold_name
from service.datasets.profile import Column, ReadOptions
from service.datasets.readers.archives.budget import ExtractionBudget
from service.limits import Limits

_LINES_SHOWN = 5
_MAX_PER_CODE = 10


@dataclass
class _Occurrences:
    """How often one warning has been noted, and its first few lines."""

    column: str | None
    count: int = 0
    lines: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class WarningCollector:
    """Collects what was skipped, repaired or assumed, and merges repeats into one warning.

    The views from `for_file` and `for_column` add to the collector that they were made from.
    """

    _prefix: str = ""
    _column: str | None = None
    _entries: dict[tuple[str, str, str], _Occurrences] = field(default_factory=dict)
    _examples: dict[str, str] = field(default_factory=dict)

    def first_example(self, column: str, cell: str) -> str:
        """Return the first cell offered for this column, so all batches word a warning alike."""
        return self._examples.setdefault(self._prefix + column, cell)

    def for_file(self, file: str) -> Self:
        """Return a view whose warnings begin with the file's name, for when there are several."""
        return replace(self, _prefix=f"{file}: ")

    def for_column(self, column: str) -> Self:
        """Return a view whose warnings are marked as concerning that column."""
        return replace(self, _column=column)

    def note(self, code: str, what: str, remedy: str = "", count: int = 0) -> None:
        """Add a warning that has no line number. `what` is a sentence without its full stop."""
        self._entry(code, what, remedy).count += count

    def note_lines(
        self, code: str, what: str, lines: Sequence[int] | pl.Series, remedy: str = ""
    ) -> None:
        """Add these lines, if there are any, to the warning that has the same words."""
        if len(lines):
            entry = self._entry(code, what, remedy)
            entry.count += len(lines)
            entry.lines = sorted({*entry.lines, *lines[:_LINES_SHOWN]})[:_LINES_SHOWN]

    def to_notices(self) -> list[Notice]:
        """Return the warnings in the order in which they were first noted."""
        notices = []
        per_code: Counter[str] = Counter()
        for (code, what, remedy), entry in self._entries.items():
            per_code[code] += 1
            if per_code[code] <= _MAX_PER_CODE:
                message = f"{what}{_describe_lines(entry)}. {remedy}".strip()
                column, count, lines = entry.column, entry.count or None, tuple(entry.lines)
                notice = Notice(code=code, message=message, column=column, count=count, lines=lines)
                notices.append(notice)
        for code, total in per_code.items():
            if (more := total - _MAX_PER_CODE) > 0:
                message = f"There are {more} more warnings of the kind {code!r}."
                notices.append(Notice(code=code, message=message, count=more))
        return notices

    def _entry(self, code: str, what: str, remedy: str) -> _Occurrences:
        key = code, self._prefix + what, remedy
        return self._entries.setdefault(key, _Occurrences(self._column))


def _describe_lines(entry: _Occurrences) -> str:
    lines = ", ".join(map(str, entry.lines))
    if not lines:
        return ""
    if entry.count == 1:
        return f" (line {lines})"
    return f" ({entry.count:,} in all: lines {lines}{', …' * (entry.count > len(entry.lines))})"


@dataclass(frozen=True)
class ReadContext:
    """The settings for reading one table, and the collector of its warnings."""

    options: ReadOptions
    limits: Limits
    model_columns: Sequence[Column]
    """For rows to predict on, the columns that the model was trained on. Otherwise empty."""
    warnings: WarningCollector
    image_budget: ExtractionBudget
    """Limits how far the upload grows when each row gets a copy of the image that it names."""

    @property
    def is_prediction(self) -> bool:
        return bool(self.model_columns)

    @cached_property
    def model_columns_by_name(self) -> dict[str, Column]:
        """The model's columns, keyed by `fold_name` of their names."""
        return {fold_name(column.name): column for column in self.model_columns}

    def check_width(self, columns: int) -> None:
        """Raise `TooLargeError` if a table of this many columns exceeds the limit."""
        if columns > self.limits.columns:
            raise TooLargeError(
                f"The table has {columns:,} columns, and the limit is {self.limits.columns:,}. "
                "Upload it as a NumPy array, or raise FITD_MAX_COLUMNS."
            )
