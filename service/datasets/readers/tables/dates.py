"""What a column's dates show about the way that they are written."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from fitd.preprocessing.times import DAY_AND_MONTH, parse_times, short_years, utc_offsets

_THREE_PAIRS = r"^(?P<first>\d\d)[-/.](?:0[1-9]|1[0-2])[-/.](?P<last>0[1-9]|[12]\d|3[01])(?:\D|$)"
"""A date that could have its year first or last."""
_ZONES_SAMPLED = 2_000


@dataclass
class DateSurvey:
    day_orders: set[bool] = field(default_factory=set)
    """The values of `day_first` that some date shows beyond doubt."""
    doubtful_date: str | None = None
    """One that could have its day or its month first."""
    year_orders: set[bool] = field(default_factory=set)
    """The values of `year_first` that some date shows beyond doubt."""
    first_pairs: set[int] = field(default_factory=set)
    last_pairs: set[int] = field(default_factory=set)
    """Of the dates such as 23-01-02."""
    doubtful_year: str | None = None
    """One of those."""
    short_years: dict[bool, set[int]] = field(default_factory=lambda: {False: set(), True: set()})
    """The years that are given in two digits, for either value of `year_first`."""
    utc_offsets: Counter[int] = field(default_factory=Counter)

    @property
    def may_have_year_first(self) -> bool:
        """Unless the last pair varies less than the first, as a year does, and is not always 01."""
        is_like_a_year = len(self.last_pairs) < len(self.first_pairs) and self.last_pairs != {1}
        return bool(self.doubtful_year) and not self.year_orders and not is_like_a_year

    def need_year_first(self, cells: pl.Series) -> pl.Series:
        """Which of these cells, which are no times with the year last, are times with it first."""
        candidates = cells.set(~cells.str.contains(_THREE_PAIRS).fill_null(False), None)
        is_time = parse_times(candidates, year_first=True).is_not_null()
        if is_time.any():
            self.year_orders.add(True)
        return is_time

    def add(self, times: pl.Series) -> None:
        """Takes in distinct cells that are times."""
        sample = times.sort().gather_every(-(-len(times) // _ZONES_SAMPLED))
        self.utc_offsets.update(utc_offsets(sample).drop_nulls())
        times = times.filter(~times.str.contains(r"^\d{4}"))
        dates = times.str.replace(r"(?:T|,? +)\d\d?:\d\d.*", "").unique().sort()
        if dates.is_empty():
            return
        for year_first, years in self.short_years.items():
            years.update(short_years(dates, year_first=year_first).drop_nulls())

        numeric = dates.filter(dates.str.contains(DAY_AND_MONTH))
        for date, parts in zip(numeric, numeric.str.extract_groups(DAY_AND_MONTH), strict=True):
            first, second = int(parts["first"]), int(parts["second"])
            if max(first, second) > 12:
                self.day_orders.add(first > 12)
            elif first != second:
                self.doubtful_date = self.doubtful_date or date

        is_three_pairs = numeric.str.contains(_THREE_PAIRS)
        if not is_three_pairs.all():
            self.year_orders.add(False)
        if is_three_pairs.any():
            pairs = numeric.str.extract_groups(_THREE_PAIRS).struct.unnest().drop_nulls()
            self.first_pairs.update(map(int, pairs["first"]))
            self.last_pairs.update(map(int, pairs["last"]))
            self.doubtful_year = self.doubtful_year or numeric.filter(is_three_pairs)[0]
