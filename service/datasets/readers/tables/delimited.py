"""CSV, TSV and tables set out with spaces."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import polars as pl

from fitd.errors import InvalidInputError
from service.datasets.profile import Dialect
from service.datasets.readers.tables.body import data_rows
from service.datasets.readers.tables.delimiter import detect_delimiter
from service.datasets.readers.tables.layout import HEAD_ROWS, Layout, find_layout
from service.datasets.readers.tables.source import Request, Source
from service.datasets.readers.tables.splitter import NONE, WHITESPACE, Splitter

BLOCK_CHARACTERS = 2**23
_HEAD_CHARACTERS = 2**20


def open_text(path: Path, encoding: str) -> TextIO:
    """The file with its line ends made alike, and without a byte order mark."""
    text = path.open(encoding=encoding, errors="replace")
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def read_delimited(path: Path, encoding: str, request: Request) -> Source:
    with open_text(path, encoding) as text:
        head = text.readlines(_HEAD_CHARACTERS)[:HEAD_ROWS]
    _check_is_text("".join(head))
    delimiter = detect_delimiter(head, request)
    with open_text(path, encoding) as text:
        rows = Splitter(text, delimiter).split(list(islice(text, len(head))))
    layout = find_layout(rows, request)
    dialect = Dialect(
        format={"\t": "tsv", WHITESPACE: "whitespace"}.get(delimiter, "csv"),
        delimiter=None if delimiter == NONE else delimiter,
        encoding=encoding,
        header=layout.has_header,
    )
    batches = _batches(path, encoding, delimiter, layout, request)
    joiner = " " if delimiter == WHITESPACE else delimiter
    return Source(dialect, layout.header, data_rows(batches, layout, request, joiner))


def _check_is_text(head: str) -> None:
    if not head.strip():
        raise InvalidInputError("The file is empty. Check the export that made it.", code="empty")
    controls = len(re.findall(r"[\x02-\x08\x0e-\x19]", head))
    if controls > len(head) / 100 or head.count("\0") > len(head) / 2:
        raise InvalidInputError(
            "The file is not a table in a format that can be read. "
            "Save it as CSV, Parquet, xlsx or JSON Lines.",
            code="unknown_format",
        )
    if re.match(r"\s*(?:<!doctype|<html|<\?xml|%pdf-)", head, re.IGNORECASE):
        raise InvalidInputError(
            "The file is a web page or a document, not a table. "
            "If it was downloaded, use the link to the raw file.",
            code="unknown_format",
        )


def _batches(
    path: Path, encoding: str, delimiter: str, layout: Layout, request: Request
) -> Iterator[pl.DataFrame]:
    with open_text(path, encoding) as text:
        for _ in range(layout.first_line - 1):
            text.readline()
        splitter = Splitter(iter(text.readline, ""), delimiter, layout.first_line)
        while lines := text.readlines(BLOCK_CHARACTERS):
            yield splitter.batch(lines, len(layout.header))
    request.findings.note_lines(
        "stray_quotes", "Read lines with unpaired quotes as one row each", splitter.misquoted
    )
