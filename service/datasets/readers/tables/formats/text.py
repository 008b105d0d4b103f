"""Opens text files, detects their encoding, and reports the characters that do not decode."""

import codecs
from pathlib import Path
from typing import TextIO

import chardet

from fitd.errors import InvalidInputError
from service.datasets.readers.names import validate_encoding
from service.datasets.readers.tables.context import ReadContext
from service.limits import MIB

BLOCK_CHARACTERS = 2**23
"""About how much text goes into one batch."""

_SAMPLE_BYTES = 32 * MIB
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


def detect_encoding(path: Path, context: ReadContext) -> str:
    """Return the encoding that the user chose, or else the one that chardet detects."""
    if context.options.encoding:
        _check_decodes(path, context.options.encoding)
        return context.options.encoding
    with path.open("rb") as file:
        encoding = guess_encoding(file.read(_SAMPLE_BYTES))
    if not encoding.startswith("utf"):
        context.warnings.note(
            "encoding_guessed",
            f"The file is not valid UTF-8, and was read as {encoding}",
            "If letters look wrong, set the option `encoding`.",
        )
    return encoding


def guess_encoding(content: bytes) -> str:
    """Return the encoding that chardet detects, with UTF-8 in place of ASCII."""
    encoding = chardet.detect(
        content,
        max_bytes=_SAMPLE_BYTES,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        compat_names=False,
    )["encoding"]
    # chardet gives None for text with control characters, which some exports use as delimiters.
    return "utf-8" if encoding is None or encoding in ("ascii", "utf-8-sig") else encoding


def note_lost_characters(path: Path, encoding: str, context: ReadContext) -> None:
    """Warn about the lines that have bytes which are not valid in the encoding."""
    lines_before = 0
    with open_text(path, encoding) as text:
        while block := text.read(MIB) + text.readline(MIB):
            if _REPLACEMENT in block:
                lines = enumerate(block.split("\n"), lines_before + 1)
                context.warnings.note_lines(
                    "undecodable_bytes",
                    f"Some characters were lost, as they are not valid {encoding}",
                    [number for number, line in lines if _REPLACEMENT in line],
                    "Set the option `encoding` if the file has another.",
                )
            lines_before += block.count("\n")


def _check_decodes(path: Path, encoding: str) -> None:
    """Raise unless the file is valid in the encoding that the user chose."""
    validate_encoding(encoding)
    if codecs.lookup(encoding).name == "utf-8":
        return  # Naming it is the only way to read a UTF-8 file with a damaged byte.
    try:
        with path.open(encoding=encoding) as text:
            while text.read(MIB):
                pass
    except UnicodeError:
        raise InvalidInputError(
            f"The file is not valid {encoding}. Name another `encoding`, or none to detect it.",
            pointer="/encoding",
        ) from None


def open_text(path: Path, encoding: str) -> TextIO:
    """Open a text file with universal newlines, positioned after any byte order mark."""
    text = path.open(encoding=encoding, errors="replace")
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text
