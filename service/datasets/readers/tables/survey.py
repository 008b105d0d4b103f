"""What a column's cells look like, counted batch by batch in bounded memory."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from fitd.preprocessing.cells import NO_VALUE
from fitd.preprocessing.numerals import AMBIGUOUS, parse_numbers
from fitd.preprocessing.times import DAY_AND_MONTH, parse_clocks, parse_times

Mark = Literal[".", ","]

_OTHER_MARK: dict[Mark, Mark] = {".": ",", ",": "."}
_MOST_LABELS = 20_000
_LONGEST_LABEL = 200
_FEW_NUMBERS = 12
_CODE = r"^(?:0[0-9]+|[0-9]{19,})$"
_WITH_UNIT = r"^(?P<number>.*?\d)\s?(?P<unit>[\p{L}°℃℉][\p{L}°/²³.]{0,7})$"
_UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


@dataclass
class Survey:
    present: int = 0
    """Cells that hold anything but a spelling of `NO_VALUE`."""
    absent: Counter[str] = field(default_factory=Counter)
    """The spellings of `NO_VALUE`, but for the empty one."""

    numbers: int = 0
    plain: int = 0
    are_integers: bool = True
    has_codes: bool = False
    """Whether some digits would lose something as a number, such as a leading zero."""
    few_numbers: set[str] = field(default_factory=set)
    """The distinct numbers, for as long as `has_few_numbers`."""
    marks: set[Mark] = field(default_factory=set)
    """The decimal marks that some number shows beyond doubt."""
    doubtful_number: str | None = None
    units: Counter[str] = field(default_factory=Counter)

    times: int = 0
    clocks: int = 0
    day_orders: set[bool] = field(default_factory=set)
    """The values of `day_first` that some date shows beyond doubt."""
    doubtful_date: str | None = None

    labels: Counter[str] | None = field(default_factory=Counter)
    """The cells that are not plain numbers, unless they are too many or too long."""
    words: float = 0

    @property
    def has_few_numbers(self) -> bool:
        return len(self.few_numbers) <= _FEW_NUMBERS

    @property
    def is_plain(self) -> bool:
        """Whether every cell is empty or a number as a program writes it."""
        return self.plain == self.present and not self.absent

    def add(self, cells: pl.Series) -> None:
        # For plain numbers this keeps clear of expressions, whose fixed cost would be paid for
        # each of thousands of columns.
        cells = cells.filter(cells != "")
        numbers = cells.cast(pl.Float64, strict=False).to_numpy()
        is_plain = np.isfinite(numbers)
        if is_plain.any():
            self._add_plain(cells.filter(pl.Series(is_plain)), np.abs(numbers[is_plain]).max())
        if is_plain.all():
            return
        counts = cells.filter(pl.Series(~is_plain)).alias("cell").value_counts()
        is_absent = counts["cell"].is_in(list(NO_VALUE))
        self.absent.update(dict(counts.filter(is_absent).iter_rows()))
        if not is_absent.all():
            self._add_written(counts.filter(~is_absent))

    def _add_plain(self, numbers: pl.Series, largest: float) -> None:
        self.present += len(numbers)
        self.numbers += len(numbers)
        self.plain += len(numbers)
        self.words += len(numbers)
        may_be_codes = largest >= 2**63
        if self.are_integers:
            integers = numbers.cast(pl.Int64, strict=False)
            self.are_integers &= not integers.has_nulls()
            may_be_codes = may_be_codes or (integers.cast(pl.String) != numbers).any()
        if may_be_codes and not self.has_codes:
            self.has_codes = numbers.str.contains(_CODE).any()
        if self.has_few_numbers:
            self.few_numbers.update(numbers.unique()[: _FEW_NUMBERS + 1].to_list())
        if not self.are_integers and "." not in self.marks:
            if any("." in n and not re.match(AMBIGUOUS, n) for n in numbers[:20].to_list()):
                self.marks.add(".")
            else:
                self._add_marks(numbers)

    def _add_written(self, counts: pl.DataFrame) -> None:
        """Take in cells that are no plain numbers, as distinct `cell`s with their `count`s."""
        # Once thousands of cells are words, the rest need not be tried as numbers and times.
        is_open = self.present - self._values() < max(5_000, self.present / 2)
        self.present += int(counts["count"].sum())
        self._add_labels(counts)
        if is_open:
            counts = self._add_numbers(counts)
            counts = self._add_times(counts) if counts.height else counts
            if counts.height:
                self._add_units(counts)

    def _values(self) -> int:
        return self.numbers + self.times + self.clocks + self.units.total()

    def _add_labels(self, counts: pl.DataFrame) -> None:
        some = counts.head(2_000)
        cell = pl.col("cell").str
        words = (
            cell.count_matches(" ", literal=True) + 1 + cell.count_matches(_UNSPACED_SCRIPTS) / 2
        )
        mean = some.select((words * pl.col("count")).sum() / pl.col("count").sum()).item()
        self.words += mean * counts["count"].sum()
        if self.labels is not None and counts.height + len(self.labels) <= _MOST_LABELS:
            self.labels.update(dict(counts.filter(cell.len_bytes() <= _LONGEST_LABEL).iter_rows()))
        else:
            self.labels = None

    def _add_numbers(self, counts: pl.DataFrame) -> pl.DataFrame:
        is_number = parse_numbers(counts["cell"], ",").is_finite().fill_null(False)
        if is_number.any():
            numbers = counts.filter(is_number)
            self.numbers += int(numbers["count"].sum())
            self.are_integers = False
            if self.has_few_numbers:
                self.few_numbers.update(numbers["cell"].head(_FEW_NUMBERS + 1))
            self._add_marks(numbers["cell"])
        return counts.filter(~is_number)

    def _add_marks(self, numbers: pl.Series) -> None:
        is_doubtful = numbers.str.contains(AMBIGUOUS)
        if self.doubtful_number is None and is_doubtful.any():
            self.doubtful_number = str(numbers.filter(is_doubtful).min())
        sure = numbers.filter(~is_doubtful)
        for mark, other in _OTHER_MARK.items():
            # The last mark is the decimal one, unless it is repeated.
            shows = rf"^[^{mark}]*[{mark}][^.,]*$|^[^{mark}]*[{other}]\d+[{other}][^{mark}]*$"
            if mark not in self.marks and sure.str.contains(shows).any():
                self.marks.add(mark)

    def _add_times(self, counts: pl.DataFrame) -> pl.DataFrame:
        is_time = parse_times(counts["cell"], day_first=False).is_not_null()
        self.times += int(counts["count"].filter(is_time).sum())
        dates = counts["cell"].filter(is_time).str.extract(f"({DAY_AND_MONTH}(?:\\d\\d)?)", 1)
        for date in dates.drop_nulls().unique().sort():
            self._add_order(date)
        rest = counts.filter(~is_time)
        self.clocks += int(rest["count"].filter(parse_clocks(rest["cell"]).is_not_null()).sum())
        return rest

    def _add_order(self, date: str) -> None:
        first, second = map(int, re.findall(r"\d+", date)[:2])
        if max(first, second) > 12:
            self.day_orders.add(first > 12)
        elif first != second:
            self.doubtful_date = self.doubtful_date or date

    def _add_units(self, counts: pl.DataFrame) -> None:
        parts = counts["cell"].str.extract_groups(_WITH_UNIT).struct.unnest()
        is_measure = parse_numbers(parts["number"], ",").is_not_null()
        measures = parts.with_columns(counts["count"]).filter(is_measure)
        if measures.height:
            self._add_marks(measures["number"])
            by_unit = measures.group_by("unit").agg(pl.col("count").sum()).top_k(5, by="count")
            self.units.update(dict(by_unit.iter_rows()))
