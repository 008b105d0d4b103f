"""Parses cells that hold several values: tags such as `a;b`, and vectors such as `[0.1, 0.2]`.

Uploads and rows to predict both go through these functions, as they do through those of `cells.py`.
"""

import ast
import json
import re
import warnings

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import PADDING, as_labels

SEPARATORS = (";", "|", ",")

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
STRING_LIST = rf"^\[\s*(?:{_QUOTED}\s*(?:,\s*)?)*\]$"
"""Matches a list of strings as JSON, Python or NumPy writes it."""


def as_tags(cells: pl.Series, separator: str | None) -> pl.Series:
    """Parse cells as lists of trimmed, non-empty strings. A missing cell has no tags.

    A cell such as `["a", "b"]` or `['a', 'b']` is read as that list. Any other is split at
    `separator`, or is one tag if there is no separator.
    """
    if cells.dtype in (pl.List, pl.Array):
        tags = cells.cast(pl.List(pl.String))
    else:
        strings = as_labels(cells)
        tags = strings.str.split(separator) if separator else strings.str.extract_all(r"(?s).+")
        is_list = strings.str.contains(STRING_LIST).fill_null(False)
        if is_list.any():
            texts = strings.filter(is_list).unique()
            lists = pl.Series([_parse_strings(text) for text in texts], dtype=pl.List(pl.String))
            positions = strings.replace_strict(texts, range(len(texts)), default=None)
            tags = lists.gather(positions).zip_with(is_list, tags)
    tag = pl.element().str.strip_chars(PADDING)
    return tags.fill_null([]).list.eval(tag.filter(tag != "")).alias(cells.name)


def find_separator(cells: pl.Series) -> str:
    """Return the one of `SEPARATORS` that the most cells have, or the first if there is a tie."""
    strings = as_labels(cells)
    strings = strings.filter(~strings.str.contains(STRING_LIST))
    return max(SEPARATORS, key=lambda mark: strings.str.contains(mark, literal=True).sum())


def parse_vectors(cells: pl.Series) -> pl.Series:
    """Parse cells as lists of Float32. A missing cell is null, and so is an item that is no number.

    In text, the items may be separated by commas or spaces, and the brackets may be left out.
    """
    if cells.dtype not in (pl.List, pl.Array):
        inside = as_labels(cells).str.replace(r"(?s)^\[(.*)\]$|^\((.*)\)$", "${1}${2}")
        cells = inside.str.extract_all(r"[^\s,]+")
    elif isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    if isinstance(cells.dtype, pl.List) and cells.dtype.inner.is_nested():
        cells = cells.list.eval(pl.repeat(None, pl.len(), dtype=pl.Float32))
    return cells.cast(pl.List(pl.Float32), strict=False)


def are_finite(lists: pl.Series) -> pl.Series:
    """Return whether each list from `parse_vectors` holds only finite numbers."""
    return lists.list.eval(pl.element().is_finite().fill_null(False)).list.all()


def as_vectors(cells: pl.Series, width: int) -> NDArray[np.float32]:
    """Parse cells as an array of shape `(rows, width)`. A missing cell becomes a row of NaN.

    Raises InvalidInputError for a cell that is not a list of `width` finite numbers.
    """
    lists = parse_vectors(cells)
    lengths = lists.list.len()
    if len(wrong := (lengths != width).arg_true()):
        raise InvalidInputError(
            f"Column {cells.name!r} takes lists of {width:,} numbers, and row {wrong[0] + 1} has "
            f"{lengths[wrong[0]]:,}. Correct it, or leave the cell empty."
        )
    rows = lists.is_not_null().arg_true().to_numpy()
    values = lists.drop_nulls().list.to_array(width).to_numpy().reshape(-1, width)
    if not (is_finite := np.isfinite(values)).all():
        row, item = divmod(int(is_finite.argmin()), width)
        raise InvalidInputError(
            f"Column {cells.name!r} takes lists of {width:,} numbers, and item {item + 1} in row "
            f"{rows[row] + 1} is not a finite number. Correct it, or leave the cell empty."
        )
    vectors = np.full((len(cells), width), np.nan, np.float32)
    vectors[rows] = values
    return vectors


def _parse_strings(text: str) -> list[str]:
    """Return the items of a text that matches `STRING_LIST`."""
    return [_unquote(item) for item in re.findall(_QUOTED, text)]


def _unquote(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escapes.
            text: str = json.loads(item) if item[0] == '"' else ast.literal_eval(item)
    except (SyntaxError, ValueError):
        return item[1:-1]
    return text.encode(errors="replace").decode()  # An escape may be a lone surrogate.
