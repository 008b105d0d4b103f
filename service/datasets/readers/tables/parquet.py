"""Parquet files. Their cells are surveyed like any others, since strings may hide numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from fitd.errors import InvalidInputError, TooLargeError
from fitd.preprocessing.cells import as_strings
from fitd.preprocessing.numerals import AMBIGUOUS
from service.datasets.profile import Dialect
from service.datasets.readers.tables.findings import quoted
from service.datasets.readers.tables.source import BATCH_CELLS, LINE, Request, Source

_BATCH_ROWS = 32_768
"""Few enough that a batch of long texts stays small."""


def read_parquet(path: Path, request: Request) -> Source:
    with _blaming_the_file():
        schema = _flat(pq.read_schema(path).empty_table()).schema
    request.check_width(len(schema))
    places = [place for place, field in enumerate(schema) if _is_scalar(field.type)]
    if skipped := [field.name for field in schema if not _is_scalar(field.type)]:
        what = f"Skipped columns that hold lists or bytes: {quoted(skipped)}"
        request.findings.note("nested_columns", what, count=len(skipped))
    if not places:
        raise InvalidInputError("The Parquet file has no column of numbers, text or times.")
    names = [schema.field(place).name for place in places]
    strings = {n for n, at in enumerate(places) if _is_string(schema.field(at).type)}
    return Source(Dialect(format="parquet"), names, _batches(path, places, request), strings)


def _batches(path: Path, places: list[int], request: Request) -> Iterator[pl.DataFrame]:
    rows = inflated = 0
    with _blaming_the_file(), pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        for batch in file.iter_batches(min(_BATCH_ROWS, 4 * BATCH_CELLS // len(places) + 1)):
            inflated += batch.nbytes
            if inflated > request.limits.inflated_bytes:
                raise TooLargeError(
                    f"The Parquet file inflates to more than {request.limits.inflated_bytes:,} "
                    "bytes. Upload fewer rows, or raise FITD_MAX_INFLATED_BYTES."
                )
            table = _flat(pa.table(batch)).select(places)
            frame = pl.DataFrame(table.rename_columns([str(n) for n in range(len(places))]))
            lines = pl.int_range(rows + 1, rows + 1 + frame.height, eager=True).alias(LINE)
            yield pl.DataFrame([*map(_written, frame), lines])
            rows += frame.height


def _written(values: pl.Series) -> pl.Series:
    """Cells as `source.written` spells them."""
    cells = as_strings(values)
    if values.dtype.is_float() or values.dtype.is_decimal() or values.dtype == pl.Duration:
        return cells.zip_with(~cells.str.contains(AMBIGUOUS), cells + "0")
    return cells


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _is_string(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_string(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_scalar(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_scalar(kind.value_type)
    checks = (pa.types.is_primitive, pa.types.is_decimal, pa.types.is_null, _is_string)
    return any(check(kind) for check in checks)


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidInputError(
            f"The Parquet file is damaged or cut short ({error}). Write or upload it again."
        ) from None
