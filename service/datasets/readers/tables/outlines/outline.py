"""A sheet's extent, and which of its cells are merged or shown as percentages."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_CELL_BYTES = 32
"""What calamine takes for each cell of the grid, filled or not."""


class Block(NamedTuple):
    """A rectangle of cells. A1 is row 0 and column 0."""

    row: int
    column: int
    height: int = 1
    width: int = 1


@dataclass
class Outline:
    height: int = 0
    width: int = 0
    """With `height`, the grid from A1 to the farthest cells that are filled."""
    filled: int = 0
    repeated_characters: int = 0
    """Of text that the file holds once, and the grid in every cell that refers to it."""
    merges: list[Block] = field(default_factory=list)
    _percentages: dict[int, list[Block]] = field(default_factory=lambda: defaultdict(list))

    @property
    def inflated_bytes(self) -> int:
        return _CELL_BYTES * self.height * self.width + self.repeated_characters

    def add_cells(self, row: int, column: int, height: int = 1, width: int = 1) -> None:
        self.filled += height * width
        if row + height > self.height:
            self.height = row + height
        if column + width > self.width:
            self.width = column + width

    def add_percentages(self, block: Block) -> None:
        """Blocks that continue one another downwards are kept as one."""
        runs = self._percentages[block.column]
        if runs and runs[-1].width == block.width and runs[-1].row + runs[-1].height == block.row:
            above = runs.pop()
            block = Block(above.row, block.column, above.height + block.height, block.width)
        runs.append(block)

    def percentages(self) -> Iterator[Block]:
        return (block for runs in self._percentages.values() for block in runs)
