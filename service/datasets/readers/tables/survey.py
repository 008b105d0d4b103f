"""What a column's cells look like, counted batch by batch in bounded memory."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from fitd.preprocessing.cells import NO_VALUE, as_strings
from fitd.preprocessing.numerals import AMBIGUOUS, SYMBOL, parse_numbers
from fitd.preprocessing.times import parse_clocks, parse_times
from service.datasets.readers.tables.dates import DateSurvey

Mark = Literal[".", ","]

_OTHER_MARK: dict[Mark, Mark] = {".": ",", ",": "."}
_MOST_LABELS = 20_000
_LONGEST_LABEL = 200
_FEW_NUMBERS, _MANY_NUMBERS = 12, 32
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
    are_canonical: bool = True
    """Whether the integers are written as they would be printed: not +5, nor 007."""
    are_typed: bool = False
    """Whether the file's format holds every cell as a number, which has no text of its own."""
    few_numbers: set[str] = field(default_factory=set)
    """The distinct numbers, until there are `has_many_numbers`."""
    marks: set[Mark] = field(default_factory=set)
    """The decimal marks that some number shows beyond doubt."""
    doubtful_number: str | None = None
    units: Counter[str] = field(default_factory=Counter)
    symbols: Counter[str] = field(default_factory=Counter)
    """The currency and percent signs on the numbers."""

    times: int = 0
    clocks: int = 0
    dates: DateSurvey = field(default_factory=DateSurvey)

    labels: Counter[str] | None = field(default_factory=Counter)
    """The cells that are not plain numbers, unless they are too many or too long."""
    words: float = 0
    other_cells: set[str] = field(default_factory=set)
    """The first few distinct cells that are no numbers."""

    @property
    def has_few_numbers(self) -> bool:
        return len(self.few_numbers) <= _FEW_NUMBERS

    @property
    def has_many_numbers(self) -> bool:
        """More than a category would keep."""
        return len(self.few_numbers) > _MANY_NUMBERS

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
        self.are_typed = False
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
        if self.are_integers:
            integers = numbers.cast(pl.Int64, strict=False)
            self.are_integers &= not integers.has_nulls()
            self.are_canonical &= (integers.cast(pl.String) == numbers).all()
        if self.are_typed and not (self.are_integers and self.are_canonical):
            printed = as_strings(numbers.cast(pl.Float64))
            is_padded = printed.str.contains(AMBIGUOUS) & (numbers == printed + "0")
            self.are_typed = ((numbers == printed) | is_padded).all()
        if (largest >= 2**63 or not self.are_canonical) and not self.has_codes:
            self.has_codes = numbers.str.contains(_CODE).any()
        if not self.has_many_numbers:
            self.few_numbers.update(numbers.unique()[: _MANY_NUMBERS + 1].to_list())
        if not self.are_integers and "." not in self.marks:
            if any("." in n and not re.match(AMBIGUOUS, n) for n in numbers[:20].to_list()):
                self.marks.add(".")
            else:
                self._add_marks(numbers)

    def _add_written(self, counts: pl.DataFrame) -> None:
        """Take in cells that are no plain numbers, as distinct `cell`s with their `count`s."""
        # Once thousands of cells are words, the rest need not be tried as numbers and times.
        is_open = self.present - self._values() < max(5_000, self.present / 2)
        # Nor need cells without a digit.
        is_open = is_open and counts["cell"].str.contains(r"\d").any()
        self.present += int(counts["count"].sum())
        self._add_labels(counts)
        if is_open:
            counts = self._add_numbers(counts)
        if len(self.other_cells) < _FEW_NUMBERS:
            self.other_cells.update(counts["cell"].head(_FEW_NUMBERS))
        if is_open:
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
            if not self.has_many_numbers:
                self.few_numbers.update(numbers["cell"].head(_MANY_NUMBERS + 1))
            symbols = numbers.group_by(pl.col("cell").str.extract(SYMBOL, 0)).sum().drop_nulls()
            self.symbols.update(dict(symbols.iter_rows()))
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
        cells = counts["cell"]
        is_time = parse_times(cells).is_not_null()
        if not is_time.all():
            is_time |= self.dates.need_year_first(cells.set(is_time, None))
        if is_time.any():
            self.times += int(counts["count"].filter(is_time).sum())
            self.dates.add(cells.filter(is_time))
        rest = counts.filter(~is_time)
        self.clocks += int(rest["count"].filter(parse_clocks(rest["cell"]).is_not_null()).sum())
        return rest

    def _add_units(self, counts: pl.DataFrame) -> None:
        parts = counts["cell"].str.extract_groups(_WITH_UNIT).struct.unnest()
        is_measure = parse_numbers(parts["number"], ",").is_not_null()
        measures = parts.with_columns(counts["count"]).filter(is_measure)
        if measures.height:
            self._add_marks(measures["number"])
            by_unit = measures.group_by("unit").agg(pl.col("count").sum()).top_k(5, by="count")
            self.units.update(dict(by_unit.iter_rows()))
