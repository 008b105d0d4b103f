"""JSON Lines, and JSON arrays of objects."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from fitd.errors import InvalidInputError, TooLargeError
from fitd.preprocessing.cells import PADDING
from service.datasets.profile import Dialect
from service.datasets.readers.tables.delimited import BLOCK_CHARACTERS, open_text
from service.datasets.readers.tables.findings import Findings
from service.datasets.readers.tables.grid import is_comment
from service.datasets.readers.tables.source import (
    BATCH_CELLS,
    CELLS,
    SURPLUS,
    Request,
    Row,
    Source,
    batch_of,
    written,
)
from service.limits import MIB

_LARGEST_DOCUMENT = 256 * MIB
"""Unlike JSON Lines, one document has to be held in memory whole."""

Record = tuple[int, dict[str, str]]
"""The line, or the place in the array, and the cells by name."""


def read_records(path: Path, encoding: str, request: Request) -> Source:
    records: Iterable[Record]
    if _is_lines(path, encoding):
        # Any record may bring a new key, so the file is read once for those alone.
        kind, names = "jsonl", _names(_lines(path, encoding), request)
        records = _lines(path, encoding, request.findings)
    else:
        records = _document(path, encoding)
        kind, names = "json", _names(records, request)
    return Source(Dialect(format=kind, encoding=encoding), names, _batches(records, names))


def _is_lines(path: Path, encoding: str) -> bool:
    with open_text(path, encoding) as text:
        lines = filter(_is_content, iter(lambda: text.readline(BLOCK_CHARACTERS), ""))
        try:
            first = json.loads(next(lines))
        except (ValueError, RecursionError):
            return False
        return any(lines) or _table_in(first) is None


def _is_content(line: str) -> bool:
    return bool(line.strip()) and not is_comment(line)


def _lines(path: Path, encoding: str, findings: Findings | None = None) -> Iterator[Record]:
    with open_text(path, encoding) as text:
        for number, line in enumerate(text, 1):
            if _is_content(line):
                yield number, _cells(_parse(line, number), f"Line {number}")
            elif findings and line.strip():
                findings.note_lines("comment_lines", "Skipped comments", [number])
            elif findings:
                findings.note_lines("empty_rows", "Skipped empty rows", [number])


def _document(path: Path, encoding: str) -> list[Record]:
    if path.stat().st_size > _LARGEST_DOCUMENT:
        raise TooLargeError(
            f"A JSON document may have {_LARGEST_DOCUMENT // MIB} MiB at most. "
            "Write it as JSON Lines, one object a line."
        )
    with open_text(path, encoding) as text:
        items = _table_in(_parse("".join(line if _is_content(line) else "\n" for line in text), 1))
    if items is None:
        raise InvalidInputError("The JSON is not a table. Give an array of objects, one a row.")
    return [(number, _cells(item, f"Item {number}")) for number, item in enumerate(items, 1)]


def _table_in(document: Any) -> list[Any] | None:
    """The document if it is an array, or its one array of objects, as in `{"data": [...]}`."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    arrays = [value for value in document.values() if isinstance(value, list) and value]
    tables = [array for array in arrays if isinstance(array[0], dict)]
    return tables[0] if len(tables) == 1 else None


def _parse(text: str, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip(), strict=False)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InvalidInputError(
            f"Line {line} is not valid JSON: {error.msg} at character {error.colno}. "
            "Mend or remove it."
        ) from None
    except (ValueError, RecursionError):
        raise InvalidInputError(
            f"The JSON from line {first_line} is nested too deeply or has too long a number."
        ) from None


def _cells(record: Any, place: str) -> dict[str, str]:
    """The record's values, with those of nested objects under names such as `user.age`."""
    if not isinstance(record, dict):
        raise InvalidInputError(f"{place} is not a JSON object. Give one object for each row.")
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells |= {f"{key}.{inner}": cell for inner, cell in _cells(value, place).items()}
        else:
            cells[key] = _encodable(written(value))
    return cells


def _encodable(cell: str) -> str:
    """JSON can escape half of a surrogate pair, as where a text was cut inside an emoji."""
    return cell if cell.isascii() else cell.encode(errors="replace").decode()


def _names(records: Iterable[Record], request: Request) -> list[str]:
    names: dict[str, str] = {}
    for _, cells in records:
        if not cells.keys() <= names.keys():
            names |= cells
            request.check_width(len(names))
    if not names:
        raise InvalidInputError("The JSON holds no rows. Check its export.", code="no_rows")
    return list(names)


def _batches(records: Iterable[Record], names: list[str]) -> Iterator[pl.DataFrame]:
    rows, characters = [], 0
    for line, cells in records:
        rows.append(Row(line, [cells.get(name, "") for name in names]))
        characters += sum(map(len, cells.values()))
        if characters > BLOCK_CHARACTERS or len(rows) * len(names) > BATCH_CELLS:
            yield _batch(rows, len(names))
            rows, characters = [], 0
    if rows:
        yield _batch(rows, len(names))


def _batch(rows: list[Row], width: int) -> pl.DataFrame:
    return batch_of(rows, width).drop(SURPLUS).with_columns(CELLS.str.strip_chars(PADDING))
