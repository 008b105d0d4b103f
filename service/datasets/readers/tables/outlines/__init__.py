"""What calamine does not tell of a sheet, or tells only once it has built the whole grid.

Each format's module streams through the file, and returns an `Outline` for each sheet's name.
"""

import struct
import zipfile
import zlib
from pathlib import Path
from xml.parsers.expat import ExpatError

from fitd.errors import InvalidInputError
from service.datasets.readers.tables.outlines import ods, xlsb, xlsx
from service.datasets.readers.tables.outlines.outline import Block, Outline

__all__ = ["Block", "Outline", "read_outlines", "unreadable"]

_READERS = {"xlsx": xlsx.read_outlines, "xlsb": xlsb.read_outlines, "ods": ods.read_outlines}
_DAMAGE = (ExpatError, LookupError, ValueError, struct.error, zipfile.BadZipFile, zlib.error)


def read_outlines(path: Path, kind: str) -> dict[str, Outline]:
    """`kind` is one of the zipped formats: xlsx, xlsb or ods."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _READERS[kind](archive)
    except _DAMAGE as error:
        raise unreadable(error) from None


def unreadable(cause: Exception) -> InvalidInputError:
    return InvalidInputError(
        f"The workbook cannot be read ({cause}). Save it again without a password, or as CSV."
    )
