"""The outlines of an xlsb workbook, whose parts are series of binary records ([MS-XLSB])."""

from collections.abc import Iterator
from io import BufferedReader
from struct import unpack_from
from typing import IO
from zipfile import ZipFile

from service.datasets.readers.tables.outlines.outline import Block, Outline
from service.datasets.readers.tables.outlines.package import (
    open_part,
    percent_styles,
    related_parts,
)

_ROW, _SHARED_STRING_CELL, _SHARED_STRING, _FORMAT, _STYLE = 0, 7, 19, 44, 47
_SHEET, _MERGE, _BEGIN_CELL_STYLES = 156, 176, 617
_FILLED_CELLS = range(2, 12)
_NO_STRING = 0xFFFF_FFFF


def read_outlines(archive: ZipFile) -> dict[str, Outline]:
    parts, styles = related_parts(archive, "workbook.bin"), _percent_styles(archive)
    strings = _records(archive, "xl/sharedStrings.bin")
    lengths = [unpack_from("<I", data, 1)[0] for kind, data in strings if kind == _SHARED_STRING]
    outlines = {}
    for kind, data in _records(archive, "xl/workbook.bin"):
        if kind == _SHEET and unpack_from("<I", data, 8) != (_NO_STRING,):
            part_id, end = _string(data, 8)
            name, _ = _string(data, end)
            outlines[name] = _outline(_records(archive, parts[part_id]), styles, lengths)
    return outlines


def _outline(
    records: Iterator[tuple[int, bytes]], percent_styles: set[int], string_lengths: list[int]
) -> Outline:
    outline, row = Outline(), 0
    for kind, data in records:
        if kind in _FILLED_CELLS:
            column, style = unpack_from("<IH", data)
            outline.add_cells(row, column)
            if kind == _SHARED_STRING_CELL:
                outline.repeated_characters += string_lengths[unpack_from("<I", data, 8)[0]]
            elif style in percent_styles:
                outline.add_percentages(Block(row, column))
        elif kind == _ROW:
            (row,) = unpack_from("<I", data)
        elif kind == _MERGE:
            top, bottom, left, right = unpack_from("<4I", data)
            outline.merges.append(Block(top, left, bottom - top + 1, right - left + 1))
    return outline


def _percent_styles(archive: ZipFile) -> set[int]:
    format_ids: list[int] = []
    custom = {}
    for kind, data in _records(archive, "xl/styles.bin"):
        if kind == _FORMAT:
            custom[unpack_from("<H", data)[0]], _ = _string(data, 2)
        elif kind == _BEGIN_CELL_STYLES:
            format_ids.clear()  # Those so far were of named styles, which no cell refers to.
        elif kind == _STYLE:
            format_ids.append(unpack_from("<H", data, 2)[0])
    return percent_styles(format_ids, custom)


def _records(archive: ZipFile, name: str) -> Iterator[tuple[int, bytes]]:
    """The type and the data of each record of a part."""
    if part := open_part(archive, name):
        with BufferedReader(part) as file:  # type: ignore[type-var]
            while file.peek(1):
                kind = _varint(file)
                yield kind, file.read(_varint(file))


def _varint(file: IO[bytes]) -> int:
    number = 0
    for shift in (0, 7, 14, 21):
        (byte,) = file.read(1)
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number


def _string(data: bytes, start: int) -> tuple[str, int]:
    """The string at `start`, and where it ends."""
    end = start + 4 + 2 * unpack_from("<I", data, start)[0]
    return data[start + 4 : end].decode("utf-16-le", "replace"), end
