"""Collects the evidence in one column for how its dates are written."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from fitd.preprocessing.times import DAY_AND_MONTH, parse_times, short_years, utc_offsets

_THREE_PAIRS = r"^(?P<first>\d\d)[-/.](?:0[1-9]|1[0-2])[-/.](?P<last>0[1-9]|[12]\d|3[01])(?:\D|$)"
"""Matches a date such as 23-01-02, which could have its year first or last."""
_ZONE_SAMPLE_SIZE = 2_000


@dataclass
class DateStats:
    """The evidence in one column for how its dates are written."""

    day_orders: set[bool] = field(default_factory=set)
    """The values of `day_first` that some date shows beyond doubt."""
    ambiguous_date: str | None = None
    """An example of a date that could have its day or its month first."""
    year_orders: set[bool] = field(default_factory=set)
    """The values of `year_first` that some date shows beyond doubt."""
    first_pairs: set[int] = field(default_factory=set)
    last_pairs: set[int] = field(default_factory=set)
    """With `first_pairs`, the numbers at the two ends of dates such as 23-01-02."""
    ambiguous_year: str | None = None
    """An example of a date that could have its year first or last."""
    short_years: dict[bool, set[int]] = field(default_factory=lambda: {False: set(), True: set()})
    """The years that are given in two digits, for either value of `year_first`."""
    utc_offsets: Counter[int] = field(default_factory=Counter)

    @property
    def may_have_year_first(self) -> bool:
        """Whether dates such as 23-01-02 leave it open that the year comes first.

        They do not if the last pair varies less than the first, as a year does, unless it is always
        01.
        """
        is_like_a_year = len(self.last_pairs) < len(self.first_pairs) and self.last_pairs != {1}
        return bool(self.ambiguous_year) and not self.year_orders and not is_like_a_year

    def retry_year_first(self, cells: pl.Series) -> pl.Series:
        """Return which cells, having failed to parse with the year last, parse with it first."""
        candidates = cells.set(~cells.str.contains(_THREE_PAIRS).fill_null(False), None)
        is_time = parse_times(candidates, year_first=True).is_not_null()
        if is_time.any():
            self.year_orders.add(True)
        return is_time

    def add(self, times: pl.Series) -> None:
        """Add distinct cells that are known to be dates, with or without a time of day."""
        sample = times.sort().gather_every(-(-len(times) // _ZONE_SAMPLE_SIZE))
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
                self.ambiguous_date = self.ambiguous_date or date

        is_three_pairs = numeric.str.contains(_THREE_PAIRS)
        if not is_three_pairs.all():
            self.year_orders.add(False)
        if is_three_pairs.any():
            pairs = numeric.str.extract_groups(_THREE_PAIRS).struct.unnest().drop_nulls()
            self.first_pairs.update(map(int, pairs["first"]))
            self.last_pairs.update(map(int, pairs["last"]))
            self.ambiguous_year = self.ambiguous_year or numeric.filter(is_three_pairs)[0]
