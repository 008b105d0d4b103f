"""Lines of text into rows of cells.

Arrow parses a block that is regular, at several times the speed. Any other goes through `csv`,
which copes with ragged rows and tells on which line each starts.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv

from fitd.errors import InvalidInputError
from service.datasets.readers.tables.source import LINE, SURPLUS, Row, batch_of

WHITESPACE = "whitespace"
NONE = "none"
"""The delimiter of a file with one column."""

csv.field_size_limit(2**24)  # The default of 128 KiB is less than a long article.

_QUOTATION = re.compile(r'"(?<![^\t\n]")[^"\t\n]*" *[^" \t\n]')
_PIECE_LINES = 2_000
_STAND_IN = "\x1f"
"""For a delimiter of several characters, since the parsers take only one."""
_REPAIRS: tuple[dict[str, Any], ...] = ({}, {"escapechar": "\\"}, {"quoting": csv.QUOTE_NONE})


class Splitter:
    """Splits consecutive blocks of lines, drawing on `rest` to finish a quoted cell."""

    def __init__(self, rest: Iterator[str], delimiter: str, line: int = 1) -> None:
        self._rest = rest
        self._spaced = delimiter == WHITESPACE
        self._delimiter = {WHITESPACE: " ", NONE: "\x1e"}.get(delimiter, delimiter)
        self._is_long = len(self._delimiter) > 1
        self._mark = _STAND_IN if self._is_long else self._delimiter
        self.line = line
        self._width = 0
        self.misquoted: list[int] = []
        """The lines so far whose quotes did not pair up."""

    def batch(self, lines: Sequence[str], width: int) -> pl.DataFrame:
        self._width = width
        if (regular := self._regular_batch(lines)) is not None:
            return regular
        # One odd line should not slow the whole block.
        pieces, waiting = [], iter(lines)
        while some := list(islice(waiting, _PIECE_LINES)):
            piece = self._regular_batch(some)
            if piece is None:
                piece = batch_of(self.split(some, waiting), width, self._delimiter)
            pieces.append(piece)
        return pl.concat(pieces, rechunk=True)

    def split(self, lines: Sequence[str], following: Iterable[str] = ()) -> list[Row]:
        rest = chain(following, self._rest)
        waiting, taken = deque(lines), list[str]()

        def feed() -> Iterator[str]:
            while line := waiting.popleft() if waiting else next(rest, ""):
                taken.append(line)
                yield line.replace("\t", " ").strip() + "\n" if self._spaced else line

        rows = []
        reader = self._reader(feed(), strict=True)
        while waiting:
            try:
                cells = next(reader)
            except csv.Error:
                # Left alone, a stray quote would swallow the lines below it.
                waiting.extendleft(reversed(taken[1:]))
                del taken[1:]
                cells = self._repaired(taken[0])
                reader = self._reader(feed(), strict=True)
            rows.append(Row(self.line, cells))
            self.line += len(taken)
            taken.clear()
        return rows

    def _reader(self, lines: Iterator[str], **quirks: Any) -> Iterator[list[str]]:
        if self._is_long:
            lines = (line.replace(self._delimiter, _STAND_IN) for line in lines)
        rows = csv.reader(lines, delimiter=self._mark, skipinitialspace=True, **quirks)
        if self._is_long:
            return ([cell.replace(_STAND_IN, self._delimiter) for cell in row] for row in rows)
        return rows

    def _repaired(self, line: str) -> list[str]:
        line = line.replace("\t", " ").strip() if self._spaced else line.rstrip("\n")
        try:
            readings = [next(self._reader(iter([line]), **quirks)) for quirks in _REPAIRS]
        except csv.Error as error:
            raise InvalidInputError(
                f"Line {self.line} cannot be read ({error}). Check the option `delimiter`."
            ) from None
        if self._opens_with_quotation(line):
            readings.reverse()
        if line.count('"') % 2 or len(readings[0]) != self._width:
            self.misquoted.append(self.line)
        return next((cells for cells in readings if len(cells) == self._width), readings[0])

    def _opens_with_quotation(self, text: str) -> bool:
        """Whether a cell is like `"Hi" he said`. Most TSV is written with no quoting at all."""
        return self._mark == "\t" and bool(_QUOTATION.search(text))

    def _regular_batch(self, lines: Sequence[str]) -> pl.DataFrame | None:
        """The batch, if each line is one row of the right width."""
        text = "".join(lines)
        if self._is_long:
            if '"' in text:
                return None
            text = text.replace(self._delimiter, _STAND_IN)
        if self._spaced and '"' not in text:
            text = "".join(" ".join(line.split()) + "\n" for line in lines)
        elif self._spaced or not self._mark.isascii() or f'{self._mark} "' in text:
            return None
        if lines[-1].count('"') % 2 or self._opens_with_quotation(text):
            return None
        names = [str(place) for place in range(self._width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(encoded := text.encode()),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(encoded) + 1),
                pyarrow.csv.ParseOptions(delimiter=self._mark),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != len(lines):
            return None
        first, self.line = self.line, self.line + len(lines)
        return pl.DataFrame(table).with_columns(
            pl.int_range(first, self.line).alias(LINE), pl.lit(None, pl.String).alias(SURPLUS)
        )
