"""Rows as callers give them, checked and brought into the form that encoders take."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from fitd.errors import InvalidInputError, pointer_to, suggest
from fitd.preprocessing import pixels
from fitd.preprocessing.cells import fold_name
from fitd.preprocessing.features import Matrix
from fitd.preprocessing.inputs import Arrays
from fitd.preprocessing.matching import match_name


def as_table(rows: Any, wanted: Sequence[str]) -> pl.DataFrame:
    """The wanted columns of a DataFrame or of a list of mappings. An absent key is missing."""
    if isinstance(rows, pl.DataFrame):
        return rows
    records = as_records(rows)
    by_key: dict[str, list[str]] = {}
    for name in names_in(records):
        by_key.setdefault(fold_name(str(name)), []).append(name)
    columns = {}
    for column in wanted:
        if spellings := by_key.get(fold_name(column)):
            cells = [next((r[s] for s in spellings if s in r), None) for r in records]
            columns[column] = _column(column, cells)
    if not columns:
        raise InvalidInputError(
            f"The rows have none of the model's columns: {', '.join(wanted)}.", pointer="/rows"
        )
    return pl.DataFrame(columns)


def names_in(records: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record))


def names_to_keep(keep: Iterable[str], names: list[str]) -> list[str]:
    """The rows' own spelling of each column that is to be echoed."""
    found = []
    for wanted in keep:
        if (name := match_name(wanted, names)) is None:
            raise InvalidInputError(f"No column {wanted!r} to keep. {suggest(wanted, names)}")
        found.append(name)
    return list(dict.fromkeys(found))


def as_records(rows: Any) -> Sequence[Mapping[str, Any]]:
    if isinstance(rows, pl.DataFrame):
        return rows.to_dicts()
    records: list[Any] = rows.to_dict("records") if hasattr(rows, "to_dict") else list(rows)
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InvalidInputError(
                'This model takes each row as an object, such as {"column": "value"}.',
                pointer=pointer_to("rows", index),
            )
    return records


def _column(name: str, cells: list[Any]) -> pl.Series:
    """Numbers stay numbers, so that a decimal point is never taken for a thousands mark."""
    cells = [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
    for index, cell in enumerate(cells):
        if isinstance(cell, list | dict):
            raise InvalidInputError(
                f"Column {name!r} takes one value a row.", pointer=pointer_to("rows", index, name)
            )
    if all(cell is None or (type(cell) in (int, float) and abs(cell) < 2**53) for cell in cells):
        return pl.Series(cells, dtype=pl.Float64)
    return pl.Series([None if cell is None else _written(cell) for cell in cells], dtype=pl.String)


def _written(cell: Any) -> str:
    """Among strings too: 1.234 becomes 1.2340, which no one could take for a thousand."""
    text = str(cell)
    return f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." else text


def as_array(rows: Any, expected: Arrays) -> Matrix:
    """Samples of the expected shape. Images may also be files' bytes or paths, of any size."""
    if expected.kind == "images":
        return np.stack([_picture(row, expected) for row in rows])
    array = _numbers(rows)
    if array.ndim < 1 or math.prod(array.shape[1:]) != math.prod(expected.shape):
        raise InvalidInputError(
            f"The model takes a list of samples of shape {expected.shape}, and the rows together "
            f"have shape {list(array.shape)}. Put a single sample in a list too.",
            pointer="/rows",
        )
    if expected.ids_below and not 0 <= array.min() <= array.max() < expected.ids_below:
        raise InvalidInputError(
            f"The model takes ids from 0 to {expected.ids_below - 1}.", pointer="/rows"
        )
    return array.reshape(-1, *expected.shape)


def _numbers(rows: Any) -> Matrix:
    try:
        array = np.asarray(rows, dtype=None if isinstance(rows, np.ndarray) else np.float64)
        if np.isfinite(array).all():
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise InvalidInputError(
        "The model takes nested lists of finite numbers, all of one shape.", pointer="/rows"
    )


def _picture(row: Any, expected: Arrays) -> Matrix:
    height, width, channels = expected.shape
    if isinstance(row, Path):
        row = row.read_bytes()
    if not isinstance(row, bytes):
        array = _numbers(row)
        if expected.pixel_range:
            array = pixels.to_8_bits(array, expected.pixel_range)
        if array.shape == (height, width, channels):
            return array
        plane = array[..., 0] if array.shape[2:] == (1,) else array
        if not plane.size or plane.ndim < 2 or plane.shape[2:] not in ((), (3,), (4,)):
            raise InvalidInputError(
                "Give each image as [height, width, channels] of 0 to 255, or upload a file.",
                pointer="/rows",
            )
        encoded = io.BytesIO()
        Image.fromarray(plane.clip(0, 255).astype(np.uint8)).save(encoded, "PNG")
        row = encoded.getvalue()
    return pixels.decode(row, (height, width, channels), expected.pixel_range)
