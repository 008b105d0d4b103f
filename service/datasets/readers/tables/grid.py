"""What the first rows of a text file or a sheet look like, row by row and column by column."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from fitd.preprocessing.cells import NO_VALUE, Spelling, as_numbers, as_times
from fitd.preprocessing.times import parse_clocks
from service.datasets.readers.tables.source import Row

MOST_TITLES = 60


def are_values(cells: Sequence[str]) -> list[bool]:
    """Which cells are numbers, times or booleans."""
    series = pl.Series(cells, dtype=pl.String)
    is_value = as_numbers(series, Spelling()).is_not_null()
    rest = series.set(is_value, None)
    is_value |= as_times(rest, Spelling()).is_not_null() | parse_clocks(rest).is_not_null()
    return is_value.fill_null(False).to_list()


def is_comment(text: str) -> bool:
    return text.startswith(("#", "```", "//"))


class Grid:
    """The first rows that hold anything, and what their columns are like."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        # The later half is the table proper, whatever stands above it.
        self.lower = rows[min(len(rows) // 2, MOST_TITLES) :]
        widths = Counter(len(row.cells) for row in [*self.lower, *rows])
        self.width = max(widths, key=lambda width: (widths[width] * min(width, 3), width))
        cells = list({cell for row in rows for cell in row.cells})
        self._values = {c for c, is_value in zip(cells, are_values(cells), strict=True) if is_value}
        self.value_columns = frozenset(filter(self._holds_values, range(self.width)))

    def _holds_values(self, place: int) -> bool:
        cells = [cell for cell in column_of(self.lower, place) if cell not in NO_VALUE]
        return sum(cell in self._values for cell in cells) > 0.6 * len(cells)

    def words_and_values(self, row: Row) -> tuple[int, int]:
        """How many of each the row has in the columns of values."""
        cells = [cell for place, cell in enumerate(row.cells) if place in self.value_columns]
        values = sum(cell in self._values for cell in cells)
        return sum(cell not in NO_VALUE for cell in cells) - values, values

    def is_wordy(self, row: Row) -> bool:
        words, values = self.words_and_values(row)
        return words > values

    def is_units(self, row: Row) -> bool:
        """Whether a row just below the header holds units, or rules it off."""
        words, values = self.words_and_values(row)
        filled = [cell for cell in row.cells if cell not in NO_VALUE]
        if all(re.fullmatch(r"[-=:]*|[(\[]\D.*", cell) for cell in row.cells):
            return values == 0 and bool(self.value_columns or not filled)
        return words > 0 == values and (words > 1 or len(filled) == 1)

    def is_subheading(self, row: Row) -> bool:
        """Whether a second row of words names the columns, and the one above only groups them."""
        words, _ = self.words_and_values(row)
        units = sum(bool(re.search(r"^.{0,4}$|[\d/%°(\[]", cell)) for cell in row.cells)
        return words == len(self.value_columns) > 1 and units < len(row.cells) / 2

    def starts_afresh(self, index: int) -> bool:
        """Whether a new header follows a gap, below a few lines of details as wide as the table."""
        row, above = self.rows[index], self.rows[:index]
        is_header = self.is_wordy(row) and self.words_and_values(row)[0] == len(self.value_columns)
        is_new = all(other.cells != row.cells for other in above)
        is_early = index <= min(10, len(self.rows) / 2)
        return is_early and is_header and is_new and row.line > above[-1].line + 1

    def is_numbered(self, row: Row) -> bool:
        """Whether the row names columns by years or positions, and the rows below do not."""
        below = [other for other in self.lower if other is not row]
        return self._counts_up(row) and not any(map(self._counts_up, below)) and bool(below)

    def _counts_up(self, row: Row) -> bool:
        numbers = [int(cell) for cell in row.cells if re.fullmatch(r"[0-9]{1,4}", cell)]
        steps = {later - earlier for earlier, later in pairwise(numbers)}
        if not steps:
            return False
        are_most = len(numbers) >= count_filled(row) / 2
        if min(numbers) >= 1800 and max(numbers) <= 2100:
            are_in_order = min(steps) > 0 or max(steps) < 0
            return are_in_order and (are_most or len(numbers) >= self.words_and_values(row)[1])
        return are_most and steps == {1} and numbers[0] == 0 and len(numbers) > 2


def count_filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def column_of(rows: Sequence[Row], place: int) -> list[str]:
    return [row.cells[place] for row in rows if place < len(row.cells)]
