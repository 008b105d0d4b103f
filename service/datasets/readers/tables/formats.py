"""A file's format, told from its content, since names mislead."""

import re
import zipfile
from pathlib import Path

from fitd.errors import InvalidInputError
from service.datasets.readers.allowance import Allowance
from service.datasets.readers.tables.arff import is_arff, read_arff
from service.datasets.readers.tables.delimited import open_text, read_delimited
from service.datasets.readers.tables.encoding import detect_encoding, note_lost_characters
from service.datasets.readers.tables.parquet import read_parquet
from service.datasets.readers.tables.records import read_records
from service.datasets.readers.tables.source import Request, Source
from service.datasets.readers.tables.workbook import read_workbook
from service.limits import Limits

_WORKBOOK_MEMBERS = {"xl/workbook.xml": "xlsx", "xl/workbook.bin": "xlsb", "content.xml": "ods"}
_JSON = re.compile(r'(?:(?:#|//|```).*\n)*\s*(?:\{\s*["}]|\[\s*(?:[\[{]|\]\s*$))')


def open_source(path: Path, request: Request) -> Source:
    with path.open("rb") as file:
        magic = file.read(8)
    if re.match(rb"PAR1[^ -~\t\r\n]", magic):  # A header may start with those letters too.
        return read_parquet(path, request)
    if magic.startswith(b"PK\x03\x04"):
        return read_workbook(path, _zipped_workbook(path, request.limits), request)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        return read_workbook(path, "xls", request)
    encoding = detect_encoding(path, request)
    note_lost_characters(path, encoding, request)
    if is_arff(path, encoding):
        return read_arff(path, encoding, request)
    with open_text(path, encoding) as text:
        is_json = _JSON.match(text.read(4096)) and request.options.delimiter is None
    return (read_records if is_json else read_delimited)(path, encoding, request)


def _zipped_workbook(path: Path, limits: Limits) -> str:
    """Which kind of workbook a zip file is, once it is known to be of a size to open."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename: member.file_size for member in archive.infolist()}
    except zipfile.BadZipFile:
        members = {}
    kind = next((kind for name, kind in _WORKBOOK_MEMBERS.items() if name in members), None)
    if kind is None:
        raise InvalidInputError(
            "The file is a damaged workbook, or none at all. Save it again as xlsx or CSV."
        )
    allowance = Allowance(path.stat().st_size, limits)
    allowance.check_bytes(sum(members.values()), "The workbook", "Save it as CSV")
    return kind
