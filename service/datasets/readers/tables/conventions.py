"""The decimal mark, and the order of day, month and year.

Each is settled by the first of these that has an answer: the user's option, the column's own
cells, the file's other columns, the model's training data, and a default with a warning.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import TypeVar

from fitd.preprocessing.cells import Spelling
from service.datasets.profile import Dialect
from service.datasets.readers.tables.dates import DateSurvey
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
        self._day_first = _only({order for survey in dated for order in survey.dates.day_orders})
        self._year_first = _only({order for s in dated for order in s.dates.year_orders})
        self.dialect = dialect.model_copy()
        """The file's dialect, with the conventions of the columns planned so far."""

    def spelling(self, name: str, survey: Survey, form: str, usual: Spelling) -> Spelling:
        if form in ("integers", "numbers"):
            decimal = self._decimal(name, survey, usual)
            if self.dialect.delimiter and self.dialect.decimal != ",":
                self.dialect.decimal = decimal
            return usual.model_copy(update={"decimal": decimal})
        return self._of_dates(name, survey.dates, usual) if form == "times" else usual

    def _of_dates(self, name: str, dates: DateSurvey, usual: Spelling) -> Spelling:
        year_first = self._is_year_first(name, dates, usual)
        day_first = not year_first and self._is_day_first(name, dates, usual)
        if not year_first and (dates.day_orders or dates.doubtful_date):
            self.dialect.day_first = day_first
        [(utc_offset, _)] = dates.utc_offsets.most_common(1) or [(0, 0)]
        found = {
            "day_first": day_first,
            "year_first": year_first,
            "latest_year": self._latest_year(name, dates.short_years[year_first], usual),
            "utc_offset": utc_offset,
        }
        return usual.model_copy(update=found)

    def _is_year_first(self, name: str, dates: DateSurvey, usual: Spelling) -> bool:
        options = self._request.options
        for answer in (options.year_first, _only(dates.year_orders), self._year_first):
            if answer is not None:
                return answer and bool(dates.short_years[True])
        if self._request.known:
            return usual.year_first
        if dates.may_have_year_first and options.day_first is None:
            self._request.findings.about(name).note(
                "ambiguous_dates",
                f"In {name!r}, dates such as {dates.doubtful_year!r} were read with the year last, "
                "though it may come first",
                "If it does, set the option `year_first` to true.",
            )
        return False

    def _latest_year(self, name: str, short_years: set[int], usual: Spelling) -> int:
        if given := self._request.options.latest_year:
            return given
        latest, now = usual.latest_year, datetime.now().year
        furthest = max((latest - (latest - year) % 100 for year in short_years), default=now)
        if furthest > now + 1 and not self._request.known:
            self._request.findings.about(name).note(
                "ambiguous_century",
                f"In {name!r}, the year {furthest % 100:02} was read as {furthest}",
                f"If it is {furthest - 100}, set the option `latest_year`, such as to {now}.",
            )
        return latest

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
            # Semicolons come from locales with decimal commas.
            mark = "," if self._delimiter == ";" else "."
            is_doubtful = "," in number or self._delimiter == ";"
        if is_doubtful:
            role, other = "decimals" if mark in number else "thousands", "," if mark == "." else "."
            self._request.findings.about(name).note(
                "ambiguous_decimal",
                f"In {name!r}, the mark in {number!r} was taken to set off {role}",
                f"If not, set the option `decimal` to {other!r}.",
            )
        return mark

    def _is_day_first(self, name: str, dates: DateSurvey, usual: Spelling) -> bool:
        findings = self._request.findings.about(name)
        answers = (self._request.options.day_first, _only(dates.day_orders), self._day_first)
        day_first = next((answer for answer in answers if answer is not None), None)
        if day_first is None and self._request.known:
            day_first = usual.day_first
        if day_first is None:
            date = dates.doubtful_date or ""
            day_first = bool(date) and ("." in date or self._delimiter == ";" or self._mark == ",")
            if date:
                findings.note(
                    "ambiguous_dates",
                    f"In {name!r}, dates such as {date!r} were read with the "
                    f"{'day' if day_first else 'month'} first, though nothing shows the order",
                    f"If not, set the option `day_first` to {str(not day_first).lower()}.",
                )
        if (not day_first) in dates.day_orders:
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
