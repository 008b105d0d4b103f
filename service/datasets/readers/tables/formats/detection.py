"""Detects a table's format from the file's content, since names mislead, and opens it."""

import re
import zipfile
from pathlib import Path

from fitd.errors import InvalidInputError
from service.datasets.readers.archives.budget import ExtractionBudget
from service.datasets.readers.tables.batches import RawTable
from service.datasets.readers.tables.context import ReadContext
from service.datasets.readers.tables.formats import text
from service.datasets.readers.tables.formats.arff import is_arff, read_arff
from service.datasets.readers.tables.formats.delimited import read_delimited
from service.datasets.readers.tables.formats.json import read_json
from service.datasets.readers.tables.formats.parquet import read_parquet
from service.datasets.readers.tables.formats.workbooks.reader import read_workbook
from service.limits import Limits

_WORKBOOK_MEMBERS = {"xl/workbook.xml": "xlsx", "xl/workbook.bin": "xlsb", "content.xml": "ods"}
# Matches the start of a JSON object or array, after any comment lines.
_JSON = re.compile(r'(?:(?:#|//|```).*\n)*\s*(?:\{\s*["}]|\[\s*(?:[\[{]|\]\s*$))')


def open_table(path: Path, budget: ExtractionBudget, context: ReadContext) -> RawTable:
    """Open a file with the reader for its format. Text of no other format is delimited.

    What a Parquet file inflates to is charged to `budget`.
    """
    with path.open("rb") as binary:
        magic = binary.read(8)
    if re.match(rb"PAR1[^ -~\t\r\n]", magic):  # A header may start with those letters too.
        return read_parquet(path, budget, context)
    if magic.startswith(b"PK\x03\x04"):
        return read_workbook(path, _zipped_workbook_format(path, context.limits), context)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        return read_workbook(path, "xls", context)
    encoding = text.detect_encoding(path, context)
    text.note_lost_characters(path, encoding, context)
    if is_arff(path, encoding):
        return read_arff(path, encoding, context)
    with text.open_text(path, encoding) as file:
        is_json = _JSON.match(file.read(4096)) and context.options.delimiter is None
    return (read_json if is_json else read_delimited)(path, encoding, context)


def _zipped_workbook_format(path: Path, limits: Limits) -> str:
    """Return "xlsx", "xlsb" or "ods", after checking that the zip is small enough to open."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename: member.file_size for member in archive.infolist()}
    except zipfile.BadZipFile:
        members = {}
    format = next((format for name, format in _WORKBOOK_MEMBERS.items() if name in members), None)
    if format is None:
        raise InvalidInputError(
            "The file is a damaged workbook, or is not a workbook. Save it again as xlsx or CSV."
        )
    budget = ExtractionBudget(path.stat().st_size, limits)
    budget.check_bytes(sum(members.values()), "The workbook", "Save it as CSV")
    return format
