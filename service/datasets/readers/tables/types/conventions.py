"""Reads each of several joined files with its own decimal mark and order of day and month.

A column has one `Spelling`, with which jobs also parse its original cells. So where files disagree,
the cells that depend on a convention are rewritten to mean the same under the column's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import polars as pl

from fitd.preprocessing.numerals import AMBIGUOUS
from service.datasets.profile import Dialect
from service.datasets.readers.tables.context import ReadContext, WarningCollector
from service.datasets.readers.tables.types.conversion import ColumnConverter
from service.datasets.readers.tables.types.spelling import sole
from service.datasets.readers.tables.types.stats import ColumnStats, RawColumn

_Option = Literal["decimal", "day_first"]

_DAY_AND_MONTH = r"^((?:[A-Za-z]+,? )?)(\d\d?)([-/.] ?)(\d\d?)([-/.] ?\d\d)"
_WORDS: dict[_Option, str] = {"decimal": "decimal mark", "day_first": "order of day and month"}


class _Evidence(NamedTuple):
    """The values of an option that one column's cells show, and a cell that could have either."""

    shown: set[Any]
    ambiguous: str | None


@dataclass
class FileConventions:
    """What one file's own cells show, by option and column."""

    evidence: dict[tuple[_Option, str], _Evidence] = field(default_factory=dict)
    answers: dict[tuple[_Option, str], Any] = field(default_factory=dict)
    """The option's value in this file, only for columns in which the files disagree."""

    def take_evidence(self, columns: Sequence[RawColumn]) -> None:
        """Move the evidence out of the columns' statistics, when this file has just been added."""
        for column in columns:
            stats, dates = column.stats, column.stats.dates
            self.evidence["decimal", column.name] = _Evidence(
                stats.decimal_marks, stats.ambiguous_number
            )
            self.evidence["day_first", column.name] = _Evidence(
                dates.day_orders, dates.ambiguous_date
            )
            for option in _WORDS:
                _put_evidence(stats, option, _Evidence(set(), None))

    def respell(self, cells: pl.Series, converter: ColumnConverter) -> pl.Series:
        """Return the cells, rewritten where the converter would misread this file's convention."""
        if not self.answers or cells.dtype != pl.String:
            return cells
        spelling = converter.spelling
        mark = self.answers.get(("decimal", converter.name), spelling.decimal)
        if converter.kind == "numbers" and mark != spelling.decimal:
            # 1,234 becomes 1,2340 if the comma is its decimal mark, and 1234 if not.
            padded = cells.str.replace(rf"(\d[{mark}]\d{{3}})", "${1}0")
            certain = padded.str.replace(rf"(\d)[{spelling.decimal}](\d)", "${1}${2}")
            return certain.zip_with(cells.str.contains(AMBIGUOUS), cells)
        day_first = self.answers.get(("day_first", converter.name), spelling.day_first)
        if (
            converter.kind == "times"
            and day_first != spelling.day_first
            and not spelling.year_first
        ):
            return cells.str.replace(_DAY_AND_MONTH, "${1}${4}${3}${2}${5}")
        return cells


_File = tuple[FileConventions, Dialect, WarningCollector]


def reconcile(files: Sequence[_File], columns: Sequence[RawColumn], context: ReadContext) -> None:
    """Put the files' evidence back into the columns, keeping only the first where they disagree.

    An option that the user has set applies to every file.
    """
    for option in _WORDS:
        relevant = [column.name for column in columns if _is_relevant(column.stats, option)]
        by_file = [_own_answers(conventions, option, relevant) for conventions, _, _ in files]
        for column in columns:
            evidence = [conventions.evidence[option, column.name] for conventions, _, _ in files]
            shown = {value for found in evidence for value in found.shown}
            if column.name in relevant and getattr(context.options, option) is None:
                answers = [answers[column.name] for answers in by_file]
                shown = _resolve(files, option, column.name, answers, context) or shown
            ambiguous = next(filter(None, (found.ambiguous for found in evidence)), None)
            _put_evidence(column.stats, option, _Evidence(shown, ambiguous))


def _own_answers(file: FileConventions, option: _Option, columns: list[str]) -> dict[str, Any]:
    """Return what each column shows in this file, or else what the file's other columns do."""
    shown = {name: file.evidence[option, name].shown for name in columns}
    in_file = {value for values in shown.values() for value in values}
    return {name: sole(values or in_file) for name, values in shown.items()}


def _resolve(
    files: Sequence[_File], option: _Option, column: str, answers: list[Any], context: ReadContext
) -> set[Any]:
    """Warn where a column's files may disagree. If they do, return the first one's answer."""
    known = [(a, file[1]) for a, file in zip(answers, files, strict=True) if a is not None]
    disagree = len({answer for answer, _ in known}) > 1
    for answer, (conventions, dialect, warnings) in zip(answers, files, strict=True):
        cell = conventions.evidence[option, column].ambiguous
        if answer is not None and disagree:
            conventions.answers[option, column] = answer
        elif answer is None and cell:
            model = known[0][1] if known else files[0][1]
            if disagree or (dialect.delimiter == ";") != (model.delimiter == ";"):
                warnings.for_column(column).note(
                    "ambiguous_decimal" if option == "decimal" else "ambiguous_dates",
                    f"In {column!r}, nothing in this file shows the {_WORDS[option]} in {cell!r}, "
                    "so that of the first file to show one was assumed",
                    "If that is wrong, save the files with the same settings.",
                )
    if not disagree:
        return set()
    what = f"The files differ in the {_WORDS[option]} in {column!r}, and each was read with its own"
    context.warnings.for_column(column).note("mixed_files", what)
    return {known[0][0]}


def _is_relevant(stats: ColumnStats, option: _Option) -> bool:
    return stats.is_numeric if option == "decimal" else stats.is_dated


def _put_evidence(stats: ColumnStats, option: _Option, evidence: _Evidence) -> None:
    if option == "decimal":
        stats.decimal_marks, stats.ambiguous_number = evidence
    else:
        stats.dates.day_orders, stats.dates.ambiguous_date = evidence
