"""Counts the kinds of cell in a column, batch by batch and in bounded memory."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from fitd.preprocessing.cells import NO_VALUE, ColumnType, as_strings
from fitd.preprocessing.lists import STRING_LIST, are_finite, parse_vectors
from fitd.preprocessing.numerals import AMBIGUOUS, SYMBOL, parse_numbers
from fitd.preprocessing.times import parse_clocks, parse_times
from service.datasets.readers.tables.batches import to_cells
from service.datasets.readers.tables.types.date_stats import DateStats

DecimalMark = Literal[".", ","]

_OTHER_MARK: dict[DecimalMark, DecimalMark] = {".": ",", ",": "."}
_MAX_LABELS = 20_000
_MAX_LABEL_BYTES = 200
_FEW_NUMBERS, _MANY_NUMBERS = 12, 32
# Matches digits that a number would not keep: with a leading zero, or too many for an Int64.
_CODE = r"^(?:0[0-9]+|[0-9]{19,})$"
_WITH_UNIT = r"^(?P<number>.*?\d)\s?(?P<unit>[\p{L}°℃℉][\p{L}°/²³.]{0,7})$"
_UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_SAMPLED_LABELS = 2_000


@dataclass
class ListStats:
    """Counts of the cells that are lists, which stop at the first batch that has any other cell."""

    lengths: Counter[int] = field(default_factory=Counter)
    """How many lists have each length."""
    incomplete: int = 0
    """The number of lists with an item that is not a finite number."""
    of_strings: int = 0
    """The number of lists that hold only strings, which includes the empty ones."""

    def add_written(self, cells: pl.Series) -> None:
        """Add cells that all begin with a bracket."""
        if cells.str.ends_with("]").all():
            self.of_strings += int(cells.str.contains(STRING_LIST).sum())
            self.add(parse_vectors(cells))

    def add(self, lists: pl.Series) -> None:
        self.lengths.update(dict(lists.list.len().alias("length").value_counts().iter_rows()))
        self.incomplete += int((~are_finite(lists)).sum())


@dataclass
class ColumnStats:
    """Counts and examples of one column's cells, from which its type is decided.

    A plain number is one that is written as a program writes it, such as `-1.5e3`, without
    thousands separators, symbols or units.
    """

    present: int = 0
    """The number of cells that hold anything other than a spelling of `NO_VALUE`."""
    missing: Counter[str] = field(default_factory=Counter)
    """How often each spelling of `NO_VALUE` occurs, except for the empty one."""

    numbers: int = 0
    plain_numbers: int = 0
    are_integers: bool = True
    has_codes: bool = False
    """Whether some digits would lose something as a number, such as a leading zero."""
    are_canonical: bool = True
    """Whether the integers are written as they would be printed: not +5, nor 007."""
    are_typed: bool = False
    """Whether the file's format holds every cell as a number, which has no text of its own."""
    distinct_numbers: set[str] = field(default_factory=set)
    """The distinct numbers, which are collected only until `has_many_numbers` is true."""
    decimal_marks: set[DecimalMark] = field(default_factory=set)
    """The decimal marks that some number shows beyond doubt."""
    ambiguous_number: str | None = None
    """An example such as 1,234, whose mark could be a decimal mark or a thousands separator."""
    units: Counter[str] = field(default_factory=Counter)
    """The letters after numbers, such as kg. These cells are not counted in `numbers`."""
    symbols: Counter[str] = field(default_factory=Counter)
    """The currency and percent signs on the numbers."""

    times: int = 0
    clocks: int = 0
    """The number of cells that are a time of day without a date."""
    dates: DateStats = field(default_factory=DateStats)

    labels: Counter[str] | None = field(default_factory=Counter)
    """The cells that are not plain numbers, unless they are too many or too long."""
    label_sample: dict[str, int] = field(default_factory=dict)
    """Some of those cells with their counts, once they are too many for `labels`."""
    lists: ListStats = field(default_factory=ListStats)
    words: float = 0
    """An estimate of the number of words in all the cells."""
    other_cells: set[str] = field(default_factory=set)
    """The first few distinct cells that are not numbers."""

    @property
    def has_few_numbers(self) -> bool:
        return len(self.distinct_numbers) <= _FEW_NUMBERS

    @property
    def has_many_numbers(self) -> bool:
        """Whether there are more distinct numbers than a categorical column would have."""
        return len(self.distinct_numbers) > _MANY_NUMBERS

    @property
    def is_plain(self) -> bool:
        """Whether every cell is empty or a plain number."""
        return self.plain_numbers == self.present and not self.missing

    @property
    def is_numeric(self) -> bool:
        return self.numbers + self.units.total() > 0.9 * self.present

    @property
    def is_dated(self) -> bool:
        return self.times > 0.9 * self.present

    def add(self, cells: pl.Series) -> None:
        """Add a batch's cells in this column to the counts."""
        if cells.dtype == pl.String:
            self._add_strings(cells)
        elif cells.dtype.is_numeric():
            self._add_typed(cells.drop_nulls())
        else:
            self.present += cells.count()
            self.are_typed = False
            if cells.dtype == pl.List:
                self.lists.add(cells.drop_nulls())

    def _add_typed(self, values: pl.Series) -> None:
        """Add numbers as if they were strings, but spell out only those that can change a flag."""
        numbers = values.to_numpy()
        if not len(numbers) or not np.isfinite(numbers).all():
            self._add_strings(to_cells(values))
            return
        has_fractions = not self.are_integers and "." in self.decimal_marks
        if values.dtype.is_float() and has_fractions and self.has_many_numbers:
            self._count_plain(len(values))
            return
        rows = [np.array([numbers.argmin(), numbers.argmax()])]
        if not self.has_many_numbers:
            rows.append(values.arg_unique().head(_MANY_NUMBERS + 1).to_numpy())
        if values.dtype.is_float() and not has_fractions:
            rows.append(np.flatnonzero(numbers != np.rint(numbers))[:_MANY_NUMBERS])
        examples = values.gather(np.unique(np.concatenate(rows)))
        self._add_strings(to_cells(examples))
        self._count_plain(len(values) - len(examples))

    def _add_strings(self, cells: pl.Series) -> None:
        # Plain numbers are handled without Polars expressions, whose fixed cost would be paid
        # for each of thousands of columns.
        cells = cells.filter(cells != "")
        numbers = cells.cast(pl.Float64, strict=False).to_numpy()
        is_plain = np.isfinite(numbers)
        if is_plain.any():
            self._add_plain(cells.filter(pl.Series(is_plain)), np.abs(numbers[is_plain]).max())
        if is_plain.all():
            return
        self.are_typed = False
        others = cells.filter(pl.Series(~is_plain)).alias("cell")
        counts = others.value_counts()
        is_missing = counts["cell"].is_in(list(NO_VALUE))
        self.missing.update(dict(counts.filter(is_missing).iter_rows()))
        if not is_missing.all():
            may_be_lists = self.lists.lengths.total() == self.present
            if may_be_lists and (is_missing | counts["cell"].str.starts_with("[")).all():
                self.lists.add_written(others.filter(others.str.starts_with("[")))
            self._add_others(counts.filter(~is_missing))

    def _count_plain(self, count: int) -> None:
        self.present += count
        self.numbers += count
        self.plain_numbers += count
        self.words += count

    def _add_plain(self, numbers: pl.Series, largest: float) -> None:
        self._count_plain(len(numbers))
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
            self.distinct_numbers.update(numbers.unique()[: _MANY_NUMBERS + 1].to_list())
        if not self.are_integers and "." not in self.decimal_marks:
            if any("." in n and not re.match(AMBIGUOUS, n) for n in numbers[:20].to_list()):
                self.decimal_marks.add(".")
            else:
                self._add_marks(numbers)

    def _add_others(self, counts: pl.DataFrame) -> None:
        """Add cells that are not plain numbers, given as distinct `cell`s with their `count`s."""
        # Parsing is skipped once thousands of cells have proved to be words, and if none of
        # these cells has a digit.
        parsed = self.numbers + self.times + self.clocks + self.units.total()
        should_parse = self.present - parsed < max(5_000, self.present / 2)
        should_parse = should_parse and counts["cell"].str.contains(r"\d").any()
        self.present += int(counts["count"].sum())
        self._add_labels(counts)
        if should_parse:
            counts = self._add_numbers(counts)
        if len(self.other_cells) < _FEW_NUMBERS:
            self.other_cells.update(counts["cell"].head(_FEW_NUMBERS))
        if should_parse:
            counts = self._add_times(counts) if counts.height else counts
            if counts.height:
                self._add_units(counts)

    def _add_labels(self, counts: pl.DataFrame) -> None:
        sample = counts.head(2_000)
        cell = pl.col("cell").str
        words = (
            cell.count_matches(" ", literal=True) + 1 + cell.count_matches(_UNSPACED_SCRIPTS) / 2
        )
        mean = sample.select((words * pl.col("count")).sum() / pl.col("count").sum()).item()
        self.words += mean * counts["count"].sum()
        if self.labels is not None and counts.height + len(self.labels) <= _MAX_LABELS:
            self.labels.update(
                dict(counts.filter(cell.len_bytes() <= _MAX_LABEL_BYTES).iter_rows())
            )
        elif self.labels is not None:
            sample = counts.sort(pl.col("cell").hash()).head(_SAMPLED_LABELS)
            shortened = sample.with_columns(cell.slice(0, _MAX_LABEL_BYTES))
            self.labels, self.label_sample = None, dict(shortened.iter_rows())

    def _add_numbers(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Count the cells that are numbers in any spelling, and return the other cells."""
        is_number = parse_numbers(counts["cell"], ",").is_finite().fill_null(False)
        if is_number.any():
            numbers = counts.filter(is_number)
            self.numbers += int(numbers["count"].sum())
            self.are_integers = False
            if not self.has_many_numbers:
                self.distinct_numbers.update(numbers["cell"].head(_MANY_NUMBERS + 1))
            symbols = numbers.group_by(pl.col("cell").str.extract(SYMBOL, 0)).sum().drop_nulls()
            self.symbols.update(dict(symbols.iter_rows()))
            self._add_marks(numbers["cell"])
        return counts.filter(~is_number)

    def _add_marks(self, numbers: pl.Series) -> None:
        """Record the decimal marks that these numbers show, and the first ambiguous number."""
        is_ambiguous = numbers.str.contains(AMBIGUOUS)
        if self.ambiguous_number is None and is_ambiguous.any():
            self.ambiguous_number = str(numbers.filter(is_ambiguous).min())
        unambiguous = numbers.filter(~is_ambiguous)
        for mark, other in _OTHER_MARK.items():
            # The last mark is the decimal one, unless it is repeated.
            pattern = rf"^[^{mark}]*[{mark}][^.,]*$|^[^{mark}]*[{other}]\d+[{other}][^{mark}]*$"
            if mark not in self.decimal_marks and unambiguous.str.contains(pattern).any():
                self.decimal_marks.add(mark)

    def _add_times(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Count dates and times of day, and return the cells that are not dates."""
        cells = counts["cell"]
        is_time = parse_times(cells).is_not_null()
        if not is_time.all():
            is_time |= self.dates.retry_year_first(cells.set(is_time, None))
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


@dataclass(eq=False)
class RawColumn:
    """A column whose type is not decided yet: its name, its origin and its statistics."""

    name: str
    stats: ColumnStats
    is_named: bool = True
    is_index: bool = False
    """Whether it is an unnamed first column in a header, as pandas and R write row labels."""
    is_declared_string: bool = False
    is_nested: bool = False
    """Whether the file holds it as lists or bytes."""
    declared_type: ColumnType | None = None
    """Its type, if that is known from something other than the statistics."""

    @property
    def is_filled(self) -> bool:
        return bool(self.stats.present or self.stats.missing)
