"""The outlines of an ods workbook, in which one element may stand for many rows or cells."""

from zipfile import ZipFile

from service.datasets.readers.tables.outlines.outline import Block, Outline
from service.datasets.readers.tables.outlines.package import Attributes, parse_part

_CELL_TAGS = ("table:table-cell", "table:covered-table-cell")
_CONTENT = {"office:value-type", "office:value", "office:string-value", "table:formula"}


def read_outlines(archive: ZipFile) -> dict[str, Outline]:
    handler = _ContentHandler()
    parse_part(archive, "content.xml", handler.on_start, handler.on_text, handler.on_end)
    return handler.outlines


class _ContentHandler:
    def __init__(self) -> None:
        self.outlines: dict[str, Outline] = {}
        self._outline = Outline()
        self._block = Block(0, 0, 0, 0)
        """What the latest cell element stands for."""
        self._open_cells = 0
        """Tables within a cell, such as those of a chart, are no sheets."""

    def on_start(self, tag: str, attributes: Attributes) -> None:
        row, column, height, width = self._block
        if self._open_cells:
            if tag == "text:s":
                self._add_characters(int(attributes.get("text:c", 1)))
        elif tag in _CELL_TAGS:
            repeats = int(attributes.get("table:number-columns-repeated", 1))
            self._block = Block(row, column + width, height, repeats)
            self._add_cell(attributes)
        elif tag == "table:table-row":
            repeats = int(attributes.get("table:number-rows-repeated", 1))
            self._block = Block(row + height, 0, repeats, 0)
        elif tag == "table:table":
            self._outline = self.outlines.setdefault(attributes.get("table:name", ""), Outline())
            self._block = Block(0, 0, 0, 0)
        self._open_cells += tag in _CELL_TAGS

    def on_text(self, text: str) -> None:
        if self._open_cells:
            self._add_characters(len(text))

    def on_end(self, tag: str) -> None:
        self._open_cells -= tag in _CELL_TAGS

    def _add_cell(self, attributes: Attributes) -> None:
        if _CONTENT.isdisjoint(attributes):
            return
        self._outline.add_cells(*self._block)
        self._add_characters(sum(len(attributes.get(name, "")) for name in _CONTENT))
        if attributes.get("office:value-type") == "percentage":
            self._outline.add_percentages(self._block)
        height = int(attributes.get("table:number-rows-spanned", 1))
        width = int(attributes.get("table:number-columns-spanned", 1))
        if height * width > 1:
            self._outline.merges.append(self._block._replace(height=height, width=width))

    def _add_characters(self, count: int) -> None:
        self._outline.repeated_characters += count * self._block.height * self._block.width
