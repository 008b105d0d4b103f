"""Which encoding a text file is in, and what is lost in decoding it."""

import codecs
from pathlib import Path

import chardet

from fitd.errors import InvalidInputError
from service.datasets.readers.names import check_encoding
from service.datasets.readers.tables.delimited import open_text
from service.datasets.readers.tables.source import Request
from service.limits import MIB

_SAMPLE_BYTES = 32 * MIB
_UNDECODED = "\N{REPLACEMENT CHARACTER}"


def detect_encoding(path: Path, request: Request) -> str:
    if request.options.encoding:
        return _checked(path, request.options.encoding)
    with path.open("rb") as file:
        encoding = chardet.detect(
            file.read(_SAMPLE_BYTES),
            max_bytes=_SAMPLE_BYTES,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            compat_names=False,
        )["encoding"]
    # chardet names none for text with control characters, which some exports have as delimiters.
    if encoding is None or encoding in ("ascii", "utf-8-sig"):
        return "utf-8"
    if not encoding.startswith("utf"):
        request.findings.note(
            "encoding_guessed",
            f"The file is not valid UTF-8, and was read as {encoding}",
            "If letters look wrong, set the option `encoding`.",
        )
    return encoding


def note_lost_characters(path: Path, encoding: str, request: Request) -> None:
    lines_before = 0
    with open_text(path, encoding) as text:
        while block := text.read(MIB) + text.readline(MIB):
            if _UNDECODED in block:
                lines = enumerate(block.split("\n"), lines_before + 1)
                request.findings.note_lines(
                    "undecodable_bytes",
                    f"Some characters were lost, as they are not valid {encoding}",
                    [number for number, line in lines if _UNDECODED in line],
                    "Set the option `encoding` if the file has another.",
                )
            lines_before += block.count("\n")


def _checked(path: Path, encoding: str) -> str:
    """The option, if the file is valid in it."""
    check_encoding(encoding)
    if codecs.lookup(encoding).name == "utf-8":
        return encoding  # Naming it is the only way to read a UTF-8 file with a damaged byte.
    try:
        with path.open(encoding=encoding) as text:
            while text.read(MIB):
                pass
    except UnicodeError:
        raise InvalidInputError(
            f"The file is not valid {encoding}. Name another `encoding`, or none to detect it.",
            pointer="/encoding",
        ) from None
    return encoding
