"""The parts of a zipped workbook, and the number formats that xlsx and xlsb share."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import IO
from xml.parsers import expat
from zipfile import ZipFile

Attributes = dict[str, str]

_BUILT_IN_FORMATS = {9: "0%", 10: "0.00%"}
_LITERAL = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].')


def open_part(archive: ZipFile, name: str) -> IO[bytes] | None:
    """None if the workbook has no such part. Programs differ in case and in slashes."""
    for member in archive.namelist():
        if member.replace("\\", "/").lower() == name.lower():
            return archive.open(member)
    return None


def parse_part(
    archive: ZipFile,
    name: str,
    on_start: Callable[[str, Attributes], None],
    on_text: Callable[[str], None] | None = None,
    on_end: Callable[[str], None] | None = None,
) -> None:
    """Streams an XML part through the handlers. Tags keep their prefixes."""
    if part := open_part(archive, name):
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = on_start
        parser.CharacterDataHandler = on_text
        parser.EndElementHandler = on_end
        with part:
            parser.ParseFile(part)


def elements(archive: ZipFile, name: str) -> list[tuple[str, Attributes]]:
    """Every element of a small part, in order. Tags and attributes lose their prefixes."""
    found = []

    def on_start(tag: str, attributes: Attributes) -> None:
        found.append((local(tag), {local(key): value for key, value in attributes.items()}))

    parse_part(archive, name, on_start)
    return found


def local(name: str) -> str:
    return name.rpartition(":")[2]


def related_parts(archive: ZipFile, workbook: str) -> dict[str, str]:
    """The names of the parts that `xl/<workbook>` refers to, by their ids."""
    return {
        link["Id"]: "xl/" + link["Target"].removeprefix("/").removeprefix("xl/")
        for tag, link in elements(archive, f"xl/_rels/{workbook}.rels")
        if tag == "Relationship"
    }


def percent_styles(format_ids: Sequence[int], custom: Mapping[int, str]) -> set[int]:
    """The styles whose format shows 0.2 as 20%. One with a literal, as in `0"%"`, does not."""
    codes = {**_BUILT_IN_FORMATS, **custom}
    return {
        style
        for style, format_id in enumerate(format_ids)
        if "%" in _LITERAL.sub("", codes.get(format_id, ""))
    }
