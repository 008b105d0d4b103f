"""Which encoding a text file is in."""

import codecs
import re
from pathlib import Path

import charset_normalizer

from fitd.errors import InvalidInputError
from service.datasets.readers.tables.source import Request

_BLOCK_BYTES = 2**20
_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# On a few accents or one name the detector is no better than chance. So Latin encodings are told
# apart by whether their letters make up one language's alphabet, and it gets only likely others.
_ALPHABETS = {
    "cp1252": ("àâçèéêëîïôùûüœ", "äöüßé", "áéíñóúü¿¡", "àáâãçéêíóôõú", "àèéìòù", "åäæöøé"),
    "cp1250": ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áéíóöőúüű", "čćđšž", "ăâîşţ"),
    "cp1254": ("çğöşüİ\N{LATIN SMALL LETTER DOTLESS I}",),
    "mac_roman": ("àâçèéêëîïôùûü", "äöüßé", "áéíñóúü"),
}
_TYPOGRAPHY = "\u2018\u2019\u201c\u201d\u2013\u2014…«»°µ\xa0"
_OTHER_SCRIPTS = ["cp1251", "cp932", "gb18030", "cp949", "big5", "cp1253", "cp1255", "cp1256"]


def detect_encoding(path: Path, request: Request) -> str:
    if request.options.encoding:
        return _checked(path, request.options.encoding)
    with path.open("rb") as file:
        start = file.read(4096)
    if wide := _wide_encoding(start):
        return wide
    sample = _around_first_fault(path, "utf-8")
    if sample is None or _is_damaged_utf8(sample):
        return "utf-8"
    encoding = _legacy_encoding(sample)
    request.findings.note(
        "encoding_guessed",
        f"The file is not UTF-8, and was read as {encoding}",
        "If letters look wrong, set the option `encoding`.",
    )
    return encoding


def _checked(path: Path, encoding: str) -> str:
    try:
        "".encode(encoding)  # Unlike a lookup, this refuses codecs such as zlib.
        fits = _around_first_fault(path, encoding) is None
    except (LookupError, ValueError):
        raise InvalidInputError(
            f"{encoding!r} is not an encoding. Try 'utf-8', 'cp1252' or 'utf-16'.",
            pointer="/encoding",
        ) from None
    if not fits:
        raise InvalidInputError(
            f"The file is not valid {encoding}. Name another `encoding`, or none to detect it.",
            pointer="/encoding",
        )
    return encoding


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    # With no mark, digits and delimiters still show as a zero in every other byte.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _around_first_fault(path: Path, encoding: str) -> bytes | None:
    """The block in which the file first fails to decode, if it does."""
    decoder = codecs.getincrementaldecoder(encoding)()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
            try:
                decoder.decode(block, final=not file.peek(1))
            except UnicodeError:
                return block
    return None


def _is_damaged_utf8(sample: bytes) -> bool:
    text = sample.decode("utf-8", "replace")
    faults = text.count("\N{REPLACEMENT CHARACTER}")
    sound = len(text) - len(text.encode("ascii", "ignore")) - faults
    return sample.startswith(codecs.BOM_UTF8) or sound > 2 * faults


def _legacy_encoding(block: bytes) -> str:
    # Digits and ASCII words would drown the few bytes that tell encodings apart.
    fields = [field for field in re.split(rb'[,;\t"\r\n]', block) if not field.isascii()]
    sample = b"\n".join(list(dict.fromkeys(fields))[:2_000])
    if not _looks_latin(sample):
        match = charset_normalizer.from_bytes(sample, cp_isolation=_OTHER_SCRIPTS).best()
        if match:
            return match.encoding
    fits = {encoding: _alphabet_fit(sample, encoding) for encoding in _ALPHABETS}
    best = max(fits, key=fits.__getitem__)
    if fits[best] > max(0.9, fits["cp1252"] + 0.1):
        return best
    # Windows' own encoding leaves these five bytes undefined.
    return "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", block) else "cp1252"


def _alphabet_fit(sample: bytes, encoding: str) -> float:
    """The share of the characters beyond ASCII, inside words, that one language accounts for."""
    text = sample[:_BLOCK_BYTES].decode(encoding, "replace")
    marks = re.findall(r"(?<=[A-Za-z])[^\0-\x7f]+(?=[A-Za-z])|[^\0-\x7f](?=[a-z]{3})", text)
    letters = "".join(marks)
    alphabets = (set(own + own.upper() + _TYPOGRAPHY) for own in _ALPHABETS[encoding])
    return max(sum(map(own.__contains__, letters)) for own in alphabets) / max(1, len(letters))


def _looks_latin(sample: bytes) -> bool:
    """Accents stand alone among ASCII letters, while other scripts come in runs."""
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{4,}|(?:[\x81-\x9f][\x40-\xfc]){3,}", sample)))
    return in_runs < len(re.findall(rb"[\x80-\xff]", sample)) / 3
