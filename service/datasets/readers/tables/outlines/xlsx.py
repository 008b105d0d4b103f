"""The outlines of an xlsx workbook. A sheet's declared dimension is often wrong, and is ignored."""

from functools import cache
from string import ascii_uppercase, digits
from zipfile import ZipFile

from service.datasets.readers.tables.outlines.outline import Block, Outline
from service.datasets.readers.tables.outlines.package import (
    Attributes,
    elements,
    local,
    parse_part,
    percent_styles,
    related_parts,
)


def read_outlines(archive: ZipFile) -> dict[str, Outline]:
    parts = related_parts(archive, "workbook.xml")
    styles, lengths = _percent_styles(archive), _string_lengths(archive)
    outlines = {}
    for tag, sheet in elements(archive, "xl/workbook.xml"):
        if tag == "sheet" and sheet.get("id") in parts:
            handler = _SheetHandler(styles, lengths)
            parse_part(archive, parts[sheet["id"]], handler.on_start, handler.on_text)
            outlines[sheet["name"]] = handler.outline
    return outlines


class _SheetHandler:
    def __init__(self, percent_styles: set[int], string_lengths: list[int]) -> None:
        self.outline = Outline()
        self._percent_styles = set(map(str, percent_styles))
        self._string_lengths = string_lengths
        self._row = self._column = -1
        self._cell: Attributes = {}
        self._awaits_index = False

    def on_start(self, tag: str, attributes: Attributes) -> None:
        self._awaits_index = False
        match local(tag):
            case "c":
                self._cell = attributes
                if reference := attributes.get("r"):
                    self._row, self._column = _position(reference)
                else:
                    self._column += 1
                if attributes.get("t") == "inlineStr":  # Even if empty: pandas writes NaN so.
                    self.outline.add_cells(self._row, self._column)
            case "v":
                self.outline.add_cells(self._row, self._column)
                self._awaits_index = self._cell.get("t") == "s"
                if self._cell.get("s", "0") in self._percent_styles:
                    self.outline.add_percentages(Block(self._row, self._column))
            case "row":
                self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
            case "mergeCell":
                corners = attributes["ref"].split(":")
                (top, left), (bottom, right) = _position(corners[0]), _position(corners[-1])
                self.outline.merges.append(Block(top, left, bottom - top + 1, right - left + 1))

    def on_text(self, text: str) -> None:
        if self._awaits_index and text.isdecimal():
            self.outline.repeated_characters += self._string_lengths[int(text)]


def _position(reference: str) -> tuple[int, int]:
    letters = reference.rstrip(digits)
    return int(reference[len(letters) :]) - 1, _column_number(letters) - 1


@cache
def _column_number(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = 26 * number + ascii_uppercase.index(letter) + 1
    return number


def _percent_styles(archive: ZipFile) -> set[int]:
    format_ids, custom, section = [], {}, ""
    for tag, attributes in elements(archive, "xl/styles.xml"):
        if tag in ("numFmts", "cellStyleXfs", "cellXfs", "dxfs"):
            section = tag
        elif (section, tag) == ("numFmts", "numFmt"):
            custom[int(attributes["numFmtId"])] = attributes.get("formatCode", "")
        elif (section, tag) == ("cellXfs", "xf"):
            format_ids.append(int(attributes.get("numFmtId", 0)))
    return percent_styles(format_ids, custom)


def _string_lengths(archive: ZipFile) -> list[int]:
    lengths: list[int] = []

    def on_start(tag: str, _: Attributes) -> None:
        if local(tag) == "si":
            lengths.append(0)

    def on_text(text: str) -> None:
        if lengths:
            lengths[-1] += len(text)

    parse_part(archive, "xl/sharedStrings.xml", on_start, on_text)
    return lengths
