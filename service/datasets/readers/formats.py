"""What a file is, told by its first bytes."""

import re
from enum import StrEnum

HEAD_BYTES = 512


class Format(StrEnum):
    """The values are fit for a message: "data.bin is {format}"."""

    GZIP = "a gzip file"
    BZIP2 = "a bzip2 file"
    XZ = "an xz file"
    ZIP = "a zip archive"
    TAR = "a tar archive"
    NPY = "a NumPy array"
    IDX = "an IDX array"
    IMAGE = "an image"
    PARQUET = "a Parquet table"
    WORKBOOK = "a workbook"
    SEVEN_ZIP = "a 7z archive"
    RAR = "a RAR archive"
    ZSTD = "a Zstandard file"
    HDF5 = "an HDF5 file"
    PICKLE = "a Python pickle"
    DOCUMENT = "a document"
    UNKNOWN = "a file of no known format"
    """Text has no signature, so this is what a CSV file is."""


# A signature made of letters takes in enough of the header that a table can't begin with it by
# chance: "BMI,age" is no bitmap, and "mustard" at byte 256 no tar archive.
_SIGNATURES = {
    Format.TAR: rb".{257}ustar(\x0000|  \x00)",
    Format.GZIP: rb"\x1f\x8b\x08",
    Format.BZIP2: rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    Format.XZ: rb"\xfd7zXZ\x00",
    Format.ZIP: rb"PK(\x03\x04|\x05\x06)",
    Format.NPY: rb"\x93NUMPY",
    Format.IDX: rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x08]",
    Format.IMAGE: (
        rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF.{4}WEBP|II[*+]\x00|MM\x00[*+]|BM.{13}\x00{3}"
        rb"|.{4}ftyp(avi[fs]|hei[cx]|mif1)|P[1-6]\s+(#[^\n]*\n)*\d+\s+\d+\s"
    ),
    Format.PARQUET: rb"PAR1[\x15\x00]",
    Format.WORKBOOK: rb"\xd0\xcf\x11\xe0",
    Format.SEVEN_ZIP: rb"7z\xbc\xaf\x27\x1c",
    Format.RAR: rb"Rar!\x1a\x07",
    Format.ZSTD: rb"\x28\xb5\x2f\xfd",
    Format.HDF5: rb"\x89HDF",
    Format.PICKLE: rb"\x80[\x02-\x05]",
    Format.DOCUMENT: rb"%PDF-",
}
_PATTERNS = {format: re.compile(pattern, re.DOTALL) for format, pattern in _SIGNATURES.items()}


def sniff(head: bytes) -> Format:
    """The format of a file that begins with `head`, which is `HEAD_BYTES` long if the file is."""
    matches = (format for format, pattern in _PATTERNS.items() if pattern.match(head))
    return next(matches, Format.UNKNOWN)
