"""What a table's cells mean, however they are spelled.

An upload is stored through these functions and rows to predict pass through them too, so a raw
cell and its stored form give the same value. Each takes a series of any type.
"""

import functools
import math
import re
import unicodedata
from typing import Literal

import polars as pl
from pydantic import BaseModel

from fitd.preprocessing.numerals import parse_abbreviated, parse_numbers
from fitd.preprocessing.times import LATEST_YEAR, parse_clocks, parse_times

ColumnType = Literal["number", "category", "text", "time", "id"]

MISSING = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "<NA>", "NaN", "nan", "NAN", "NaT"}
    | {"NULL", "null", "Null", "(null)", r"\N"}
    | {"#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
"""Missing in any column. Case counts, since Na is sodium and Nan a name. "None" and "-" are
left out: among labels they are usually answers, and among numbers they are no number anyway."""

_NO_VALUE_WORDS = ("none", "nil", "missing", "unknown", "n.d.", "nd", "na", "nan")
_INFINITIES = [sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "\u221e")]
NO_VALUE = (
    MISSING
    | {
        spell(word)
        for word in (*_NO_VALUE_WORDS, *_INFINITIES)
        for spell in (str.lower, str.upper, str.title)
    }
    | {"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", "\u2026", ":", "*"}
)
"""What stands for a missing value among numbers and times."""

PADDING = " \t\r\n\v\f\0\x1a\x85\xa0\u2003\u2009\u200b\u202f\u3000\ufeff"
TYPOGRAPHY = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2013": "-"}
_TRUTHS = {"true": 1.0, "True": 1.0, "TRUE": 1.0, "false": 0.0, "False": 0.0, "FALSE": 0.0}


class Spelling(BaseModel, frozen=True):
    """The conventions that a column's cells cannot tell one by one."""

    decimal: Literal[".", ","] = "."
    day_first: bool = False
    year_first: bool = False
    """Whether 23-01-02 is in 2023."""
    latest_year: int = LATEST_YEAR
    """The last year that two digits can stand for."""
    unit: str = ""
    """What is written after the numbers, such as kg."""
    abbreviated: bool = False
    """Whether K, M and B after a number stand for thousands, millions and billions."""
    percent: bool = False
    """Whether the numbers had a percent sign, so that 45 stands for 0.45."""
    has_strays: bool = False
    """Whether some cells were no numbers or times, and became missing. Then later ones do too."""
    na_is_label: bool = False
    """Whether NA is a code like the column's others: Namibia, or North America."""
    utc_offset: int = 0
    """The minutes that most of the times were ahead of UTC, before they were stored in UTC."""
    version: Literal[1, 2] = 1
    """Of the rules for reading cells. A stored dataset or model keeps those it was made with."""


def as_numbers(cells: pl.Series, spelling: Spelling) -> pl.Series:
    """Float64, null where a cell is missing or is no finite number. True is 1 and false is 0."""
    if cells.dtype == pl.Float32:
        numbers = cells.cast(pl.String).cast(pl.Float64)  # 0.1, not 0.10000000149
    elif cells.dtype.is_numeric():
        numbers = cells.cast(pl.Float64)
    else:
        strings = as_strings(cells)
        if spelling.unit:
            strings = strings.str.strip_suffix(spelling.unit).str.strip_chars_end(PADDING)
        parse = parse_abbreviated if spelling.abbreviated else parse_numbers
        numbers = parse(strings, spelling.decimal)
        if numbers.null_count() > strings.null_count():
            truths = strings.replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
            numbers = numbers.fill_null(truths)
    # The sum is far quicker to check, which counts in a table with thousands of columns.
    return numbers if math.isfinite(numbers.sum()) else numbers.set(~numbers.is_finite(), None)


def as_times(cells: pl.Series, spelling: Spelling) -> pl.Series:
    """Naive microsecond datetimes (UTC if a zone was given), null where missing or no time."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return _naive(cells)
    return parse_times(
        as_strings(cells),
        day_first=spelling.day_first,
        year_first=spelling.year_first,
        latest_year=spelling.latest_year,
    )


def as_labels(cells: pl.Series, spelling: Spelling | None = None) -> pl.Series:
    """Trimmed strings, null where missing. Numbers read as people write them: 1, not 1.0."""
    missing = MISSING - {"NA"} if spelling and spelling.na_is_label else MISSING
    strings = as_strings(cells)
    return strings.set(strings.is_in(list(missing)), None)


def as_strings(cells: pl.Series) -> pl.Series:
    """Trimmed strings, with spellings of a missing value left as they are."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0").replace("-0", "0")
    if cells.dtype in (pl.Date, pl.Datetime):
        return _naive(cells).dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    if cells.dtype == pl.Duration:
        return as_strings(cells.dt.total_microseconds() / 1e6)
    if cells.dtype == pl.Time:
        return cells.dt.to_string("%H:%M:%S%.f")
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        written = [None if cell is None else str(cell) for cell in cells.to_list()]
        cells = pl.Series(cells.name, written, pl.String)
    return cells.cast(pl.String).str.strip_chars(PADDING)


def fold(labels: pl.Series) -> pl.Series:
    """The keys under which labels that differ only in spelling are equal."""
    strings = as_strings(labels)
    spellings = strings.drop_nulls().unique()
    keys = spellings.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    keys = keys.str.replace_many(TYPOGRAPHY)
    # Plain digits stay as they are: 007 is not 7, and a long code has more digits than a float.
    is_fraction = keys.str.contains(r"^[+-]?(?:0|[1-9]\d*)?(?:\.\d*(?:e[+-]?\d+)?|e[+-]\d+)$")
    numbers = as_strings(keys.set(~is_fraction, None).cast(pl.Float64, strict=False))
    keys = numbers.fill_null(parse_clocks(keys)).fill_null(keys)
    return strings.replace_strict(spellings, keys, default=None, return_dtype=pl.String)


@functools.lru_cache(maxsize=2**16)
def fold_name(name: str) -> str:
    """The key under which column names that differ only in case and spacing are equal."""
    key = unicodedata.normalize("NFKC", name.strip(PADDING)).casefold()
    # Between digits a gap has meaning: pixel_1_11 is not pixel_11_1.
    return re.sub(r"(?<!\d)_|_(?!\d)", "", re.sub(r"[\s_]+", "_", key)) or key


def _naive(times: pl.Series) -> pl.Series:
    if getattr(times.dtype, "time_zone", None):
        times = times.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return times.cast(pl.Datetime("us"))
