"""A sheet's rows of cells, as its user sees them: with percentages and merged cells."""

from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from python_calamine import CalamineSheet

from service.datasets.readers.tables.outlines import Block, Outline
from service.datasets.readers.tables.source import Row, unambiguous, written


class Sheet:
    """Rows are counted from the top of the sheet, but their cells from its first used column."""

    def __init__(self, cells: CalamineSheet, outline: Outline) -> None:
        self._cells = cells
        top, left = cells.start or (0, 0)
        self._empty_rows_at_end = max(outline.height - top - cells.height, 0)
        shape = (top + cells.height, left + cells.width)
        below = (Block(row + 1, column, height - 1) for row, column, height, _ in outline.merges)
        beside = (Block(row, column + 1, 1, width - 1) for row, column, _, width in outline.merges)
        self._is_percentage = _mask(outline.percentages(), shape)[:, left:]
        self._continues_above = _mask(below, shape)[:, left:]
        self._continues_left = _mask(beside, shape)[:, left:]

    def rows(self, as_fractions: Collection[int] = ()) -> Iterator[Row]:
        """In the columns `as_fractions`, a cell that shows 20% is 0.2."""
        empty: list[Any] = [""] * self._cells.width
        rows = chain(self._cells.iter_rows(), repeat(empty, self._empty_rows_at_end))
        above = empty
        for index, values in enumerate(rows):
            if values == empty:
                yield Row(index + 1, empty)
                continue
            cells = [written(value) for value in values]
            for place in self._is_percentage[index].nonzero()[0].tolist():
                if type(values[place]) in (int, float) and place not in as_fractions:
                    cells[place] = _percentage(values[place])
            for place in self._continues_above[index].nonzero()[0].tolist():
                cells[place] = cells[place] or above[place]
            yield Row(index + 1, cells)
            above = cells

    def lines_merged_down(self, first_line: int) -> list[int]:
        lines = np.flatnonzero(self._continues_above.any(axis=1)) + 1
        return [line for line in lines.tolist() if line >= first_line]

    def lines_merged_across(self, first_line: int) -> list[int]:
        lines = np.flatnonzero(self._continues_left.any(axis=1)) + 1
        return [line for line in lines.tolist() if line >= first_line]


def _mask(blocks: Iterable[Block], shape: tuple[int, int]) -> NDArray[np.bool_]:
    mask = np.zeros(shape, bool)
    for row, column, height, width in blocks:
        mask[row : row + height, column : column + width] = True
    return mask


def _percentage(fraction: float) -> str:
    """A spreadsheet shows 15 digits at most, which hides the noise of binary fractions."""
    return unambiguous(f"{Decimal(f'{fraction:.15g}').scaleb(2):f}") + "%"
