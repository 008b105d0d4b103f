"""Which mark separates a text file's cells."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import mode

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import fold_name
from service.datasets.readers.tables.grid import are_values, is_comment
from service.datasets.readers.tables.source import Request
from service.datasets.readers.tables.splitter import NONE, WHITESPACE, Splitter

# In order of preference: a comma is the likeliest of these to be part of a cell.
_USUAL = ("\t", ";", "|", ",", "::")
_UNUSUAL = (WHITESPACE, "\x01", "\x1f", "^", "~", ":")
_NAMED = {"tab": "\t", r"\t": "\t", "whitespace": WHITESPACE, "space": WHITESPACE, " ": WHITESPACE}
_NUMBER = r"[-+]?[\d.,]*\d\.?(?:[eE][-+]?\d+)?"


def detect_delimiter(lines: Sequence[str], request: Request) -> str:
    """The delimiter of a file that starts with these lines. `NONE` if it has one column."""
    if request.options.delimiter is not None:
        return _chosen(request.options.delimiter)
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE):
        return _NAMED.get(declared[1], declared[1])
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not is_comment(line)] or lines
    if _is_one_column(lines, request):
        return NONE
    tables = {mark: _split(lines, mark) for mark in _USUAL + _UNUSUAL}
    scores = {mark: _regularity(table) for mark, table in tables.items()}
    best = max(scores[mark] for mark in _USUAL)
    # Decimal commas and lists such as a;b are as regular as the delimiter, but not in the header.
    close = [mark for mark in _USUAL if scores[mark] >= max(best - 0.1, best / 2)]
    usual = min(close, key=lambda mark: _first_regular_row(tables[mark]))
    # Spaces may set out a table that also has a tab before its last cell, or decimal commas.
    is_spaced = scores[WHITESPACE] >= best - 0.1 and _hides_columns(tables[usual])
    is_spaced |= scores[WHITESPACE] > best and usual not in lines[0] and _has_decimals(lines)
    if best >= 0.5 and not is_spaced:
        return usual
    for mark in _UNUSUAL:
        if scores[mark] >= 0.7 and (mark != WHITESPACE or _is_spaced_table(tables[mark])):
            return mark
    return usual if len(tables[usual][0]) > 1 else NONE


def _chosen(delimiter: str) -> str:
    if delimiter.lower() in _NAMED:
        return _NAMED[delimiter.lower()]
    # A word is more likely a name that we lack, such as "comma", than a delimiter.
    if not re.fullmatch(r'[^"\r\n\0]|[^"\r\n\0a-zA-Z]+', delimiter):
        raise InvalidInputError(
            f"{delimiter!r} cannot be a delimiter. Give the mark itself, such as ';' or '::', "
            "or 'tab' or 'whitespace'.",
            pointer="/delimiter",
        )
    return delimiter


def _split(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    if delimiter != WHITESPACE and not any(delimiter in line for line in lines):
        return [[line] for line in lines]
    return [row.cells for row in Splitter(iter(()), delimiter).split(lines)]


def _regularity(table: list[list[str]]) -> float:
    """The share of rows that have the commonest width of two or more. Titles count little."""
    widths = [len(row) for row in table]
    split = Counter(width for width in widths if width > 1)
    if not split:
        return 0
    [(width, rows)] = split.most_common(1)
    titles = min(widths.index(width), 30) if rows > 1 else 0
    return rows / (len(widths) - 0.75 * titles)


def _first_regular_row(table: list[list[str]]) -> int:
    pairs = enumerate(pairwise(map(len, table)))
    width = mode(map(len, table))
    return next((index for index, pair in pairs if pair == (width, width)), len(table))


def _is_one_column(lines: Sequence[str], request: Request) -> bool:
    """A name above cells such as 1,5 or 2024-01-01 10:00, which only look like two."""
    name, *cells = (line.strip() for line in lines)
    if any(mark in name for mark in _USUAL):
        return False
    if fold_name(name.strip('"')) in request.known_by_name:
        return True
    most_words = 3 if any("," in cell for cell in cells) else 1  # more are names of columns
    return len(name.split()) <= most_words and sum(are_values(cells)) > 0.9 * len(cells)


def _hides_columns(table: list[list[str]]) -> bool:
    """Whether most rows are left with runs of numbers in one cell."""
    run = re.compile(rf"\s*{_NUMBER}(?:(?: +{_NUMBER}){{2}}| {{2,}}\d)")
    cells = [next((cell for cell in row if run.match(cell)), "") for row in table[:50]]
    runs = [cell.strip() for cell in cells if cell]
    return len(runs) - sum(are_values(runs)) > 0.8 * len(cells)


def _has_decimals(lines: Sequence[str]) -> bool:
    words = [word for line in lines for word in line.split() if "," in word]
    return bool(words) and all(re.fullmatch(r"-?\d+,\d+", word) for word in words)


def _is_spaced_table(table: list[list[str]]) -> bool:
    """Names and sentences have spaces too, but no column of numbers."""
    rows = table[:50]
    numeric = sum(any(re.fullmatch(_NUMBER, cell) for cell in row) for row in rows)
    return numeric >= 0.5 * len(rows)
