"""Resolves a column's decimal mark, and its order of day, month and year.

Each is taken from the first of these that has an answer: the user's option, the column's own cells,
the file's other columns, the model's training data, and a default with a warning.
"""

from datetime import datetime
from typing import TypeVar

from fitd.preprocessing.cells import Spelling
from service.datasets.profile import Dialect
from service.datasets.readers.tables.context import ReadContext
from service.datasets.readers.tables.types.date_stats import DateStats
from service.datasets.readers.tables.types.stats import ColumnStats, DecimalMark, RawColumn

_T = TypeVar("_T")


class SpellingResolver:
    """Resolves the `Spelling` of a file's columns, with the evidence from all of them."""

    def __init__(self, columns: list[RawColumn], dialect: Dialect, context: ReadContext) -> None:
        self._context = context
        self._delimiter = dialect.delimiter
        all_stats = [column.stats for column in columns]
        numeric = [stats for stats in all_stats if stats.is_numeric]
        dated = [stats for stats in all_stats if stats.is_dated]
        self._mark = sole({mark for stats in numeric for mark in stats.decimal_marks})
        self._day_first = sole({order for stats in dated for order in stats.dates.day_orders})
        self._year_first = sole({order for s in dated for order in s.dates.year_orders})
        self.dialect = dialect.model_copy()
        """The file's dialect, with the decimal mark and date order resolved so far."""

    def resolve(self, name: str, stats: ColumnStats, kind: str, default: Spelling) -> Spelling:
        """Return `default` with the decimal mark or the date order resolved for this column."""
        if kind in ("integers", "numbers"):
            decimal = self._resolve_decimal(name, stats, default)
            if self.dialect.delimiter and self.dialect.decimal != ",":
                self.dialect.decimal = decimal
            return default.model_copy(update={"decimal": decimal})
        return self._resolve_dates(name, stats.dates, default) if kind == "times" else default

    def _resolve_dates(self, name: str, dates: DateStats, default: Spelling) -> Spelling:
        year_first = self._resolve_year_first(name, dates, default)
        day_first = not year_first and self._resolve_day_first(name, dates, default)
        if not year_first and (dates.day_orders or dates.ambiguous_date):
            self.dialect.day_first = day_first
        [(utc_offset, _)] = dates.utc_offsets.most_common(1) or [(0, 0)]
        resolved = {
            "day_first": day_first,
            "year_first": year_first,
            "latest_year": self._resolve_latest_year(name, dates.short_years[year_first], default),
            "utc_offset": utc_offset,
        }
        return default.model_copy(update=resolved)

    def _resolve_year_first(self, name: str, dates: DateStats, default: Spelling) -> bool:
        options = self._context.options
        for answer in (options.year_first, sole(dates.year_orders), self._year_first):
            if answer is not None:
                return answer and bool(dates.short_years[True])
        if self._context.is_prediction:
            return default.year_first
        if dates.may_have_year_first and options.day_first is None:
            self._context.warnings.for_column(name).note(
                "ambiguous_dates",
                f"In {name!r}, dates such as {dates.ambiguous_year!r} were read with the year "
                "last, though it may come first",
                "If it does, set the option `year_first` to true.",
            )
        return False

    def _resolve_latest_year(self, name: str, short_years: set[int], default: Spelling) -> int:
        """Return the last year that two digits can stand for. Warn of dates in the future."""
        if chosen := self._context.options.latest_year:
            return chosen
        latest, now = default.latest_year, datetime.now().year
        furthest = max((latest - (latest - year) % 100 for year in short_years), default=now)
        if furthest > now + 1 and not self._context.is_prediction:
            self._context.warnings.for_column(name).note(
                "ambiguous_century",
                f"In {name!r}, the year {furthest % 100:02} was read as {furthest}",
                f"If it is {furthest - 100}, set the option `latest_year`, such as to {now}.",
            )
        return latest

    def _resolve_decimal(self, name: str, stats: ColumnStats, default: Spelling) -> DecimalMark:
        certain = self._context.options.decimal or sole(stats.decimal_marks)
        number = stats.ambiguous_number
        if certain or number is None:
            return certain or self._mark or default.decimal
        if self._mark:
            mark = self._mark
            # Beside a plain 955, the comma in 1,360 may be a thousands separator after all.
            is_ambiguous = mark == "," and mark in number and stats.plain_numbers > 0
        elif self._context.is_prediction:
            return default.decimal
        else:
            # Semicolons come from locales with decimal commas.
            mark = "," if self._delimiter == ";" else "."
            is_ambiguous = "," in number or self._delimiter == ";"
        if is_ambiguous:
            role = "decimal mark" if mark in number else "thousands separator"
            other = "," if mark == "." else "."
            self._context.warnings.for_column(name).note(
                "ambiguous_decimal",
                f"In {name!r}, the mark in {number!r} was read as a {role}",
                f"If not, set the option `decimal` to {other!r}.",
            )
        return mark

    def _resolve_day_first(self, name: str, dates: DateStats, default: Spelling) -> bool:
        warnings = self._context.warnings.for_column(name)
        answers = (self._context.options.day_first, sole(dates.day_orders), self._day_first)
        day_first = next((answer for answer in answers if answer is not None), None)
        if day_first is None and self._context.is_prediction:
            day_first = default.day_first
        if day_first is None:
            date = dates.ambiguous_date or ""
            day_first = bool(date) and ("." in date or self._delimiter == ";" or self._mark == ",")
            if date:
                warnings.note(
                    "ambiguous_dates",
                    f"In {name!r}, dates such as {date!r} were read with the "
                    f"{'day' if day_first else 'month'} first, though nothing shows the order",
                    f"If not, set the option `day_first` to {str(not day_first).lower()}.",
                )
        if (not day_first) in dates.day_orders:
            first, other = ("day", "month") if day_first else ("month", "day")
            warnings.note(
                "mixed_dates",
                f"In {name!r}, dates were read with the {first} first, except those that only "
                f"make sense with the {other} first",
                "Check the file, and the option `day_first`.",
            )
        return day_first


def sole(answers: set[_T]) -> _T | None:
    """Return the set's only element, or None if it has none or several."""
    return next(iter(answers)) if len(answers) == 1 else None
