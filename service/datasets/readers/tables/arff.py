"""ARFF, the format of Weka and OpenML: a list of attributes, and then a line for each row."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import PADDING
from service.datasets.profile import Dialect
from service.datasets.readers.tables.delimited import open_text
from service.datasets.readers.tables.source import (
    BATCH_CELLS,
    CELLS,
    SURPLUS,
    Request,
    Row,
    Source,
    batch_of,
)

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)", re.IGNORECASE)
_CELL = re.compile(rf",\s*({_QUOTED}|[^,]*)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

Line = tuple[int, str]


def is_arff(path: Path, encoding: str) -> bool:
    _, first = next(_lines(path, encoding), (0, ""))
    return bool(re.match(r"@relation\s", first, re.IGNORECASE))


def read_arff(path: Path, encoding: str, request: Request) -> Source:
    lines, names = _lines(path, encoding), []
    for _, line in lines:
        if line.lower().startswith("@data"):
            break
        if attribute := _ATTRIBUTE.match(line):
            names.append(_unquoted(attribute[1]))
    if not names:
        raise InvalidInputError("The ARFF file has no @attribute. Check its export.", code="empty")
    request.check_width(len(names))
    return Source(Dialect(format="arff", encoding=encoding), names, _batches(lines, len(names)))


def _lines(path: Path, encoding: str) -> Iterator[Line]:
    """The lines that are neither blank nor comments, with their numbers."""
    with open_text(path, encoding) as text:
        for number, line in enumerate(map(str.strip, text), 1):
            if line and not line.startswith("%"):
                yield number, line


def _batches(lines: Iterator[Line], width: int) -> Iterator[pl.DataFrame]:
    while rows := [_row(*line, width) for line in islice(lines, BATCH_CELLS // width + 1)]:
        yield batch_of(rows, width).drop(SURPLUS).with_columns(CELLS.str.strip_chars(PADDING))


def _row(number: int, line: str, width: int) -> Row:
    if line.startswith("{"):
        raise InvalidInputError(
            f"Line {number} is a sparse ARFF row, which cannot be read. Save the file as CSV."
        )
    cells = _CELL.findall(f",{line}")
    if len(cells) != width:
        raise InvalidInputError(
            f"Line {number} has {len(cells)} values, and the ARFF file has {width} attributes. "
            "Mend the line, or save the file as CSV."
        )
    return Row(number, [_unquoted(cell) for cell in cells])


def _unquoted(text: str) -> str:
    if not (text.startswith(("'", '"')) and re.fullmatch(_QUOTED, text)):
        return text
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), text[1:-1])
