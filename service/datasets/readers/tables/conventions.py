"""The decimal mark and the order of day and month.

Each is settled by the first of these that has an answer: the user's option, the column's own
cells, the file's other columns, the model's training data, and a default with a warning.
"""

from collections.abc import Sequence
from typing import TypeVar

from fitd.preprocessing.cells import Spelling
from service.datasets.profile import Dialect
from service.datasets.readers.tables.source import Request
from service.datasets.readers.tables.survey import Mark, Survey

_Answer = TypeVar("_Answer")


class Conventions:
    def __init__(self, surveys: Sequence[Survey], dialect: Dialect, request: Request) -> None:
        self._request = request
        self._delimiter = dialect.delimiter
        numeric = [s for s in surveys if s.numbers + s.units.total() > 0.9 * s.present]
        dated = [survey for survey in surveys if survey.times > 0.9 * survey.present]
        self._mark = _only({mark for survey in numeric for mark in survey.marks})
        self._day_first = _only({order for survey in dated for order in survey.day_orders})
        self.dialect = dialect.model_copy()
        """The file's dialect, with the conventions of the columns planned so far."""

    def spelling(self, name: str, survey: Survey, form: str, usual: Spelling) -> Spelling:
        if form in ("integers", "numbers"):
            decimal = self._decimal(name, survey, usual)
            if self.dialect.delimiter and self.dialect.decimal != ",":
                self.dialect.decimal = decimal
            return usual.model_copy(update={"decimal": decimal})
        if form == "times":
            day_first = self._order(name, survey, usual)
            if survey.day_orders or survey.doubtful_date:
                self.dialect.day_first = day_first
            return usual.model_copy(update={"day_first": day_first})
        return usual

    def _decimal(self, name: str, survey: Survey, usual: Spelling) -> Mark:
        certain = self._request.options.decimal or _only(survey.marks)
        number = survey.doubtful_number
        if certain or number is None:
            return certain or self._mark or usual.decimal
        if self._mark:
            mark = self._mark
            is_doubtful = mark == "," and mark in number and survey.plain > 0  # 1,360 beside 955
        elif self._request.known:
            return usual.decimal
        else:
            # Semicolons come from locales with decimal commas. Even so, 1.234 is rarely 1234.
            mark = "," if self._delimiter == ";" and "," in number else "."
            is_doubtful = "," in number or self._delimiter == ";"
        if is_doubtful:
            role, other = "decimals" if mark in number else "thousands", "," if mark == "." else "."
            self._request.findings.note(
                "ambiguous_decimal",
                f"In {name!r}, the mark in {number!r} was taken to set off {role}",
                f"If not, set the option `decimal` to {other!r}.",
            )
        return mark

    def _order(self, name: str, survey: Survey, usual: Spelling) -> bool:
        findings = self._request.findings
        answers = (self._request.options.day_first, _only(survey.day_orders), self._day_first)
        day_first = next((answer for answer in answers if answer is not None), None)
        if day_first is None and self._request.known:
            day_first = usual.day_first
        if day_first is None:
            date = survey.doubtful_date or ""
            day_first = bool(date) and ("." in date or self._delimiter == ";" or self._mark == ",")
            if date:
                findings.note(
                    "ambiguous_dates",
                    f"In {name!r}, dates such as {date!r} were read with the "
                    f"{'day' if day_first else 'month'} first, though nothing shows the order",
                    f"If not, set the option `day_first` to {str(not day_first).lower()}.",
                )
        if (not day_first) in survey.day_orders:
            first, other = ("day", "month") if day_first else ("month", "day")
            findings.note(
                "mixed_dates",
                f"In {name!r}, dates were read with the {first} first, but for those that only "
                f"make sense with the {other} first",
                "Check the file, and the option `day_first`.",
            )
        return day_first


def _only(answers: set[_Answer]) -> _Answer | None:
    return next(iter(answers)) if len(answers) == 1 else None
