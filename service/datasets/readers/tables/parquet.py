"""Parquet files. Their cells are surveyed like any others, since strings may hide numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import as_strings
from fitd.preprocessing.numerals import AMBIGUOUS
from service.datasets.profile import Dialect
from service.datasets.readers.allowance import Allowance
from service.datasets.readers.tables.findings import quoted
from service.datasets.readers.tables.source import BATCH_CELLS, LINE, Request, Source
from service.limits import MIB

_BATCH_ROWS, _BATCH_BYTES = 32_768, 16 * MIB
_CELL_BYTES = 8
_MEASURED_BYTES = 32 * MIB
"""The most text that is inflated at once in order to measure it."""
_SUBJECT, _REMEDY = "The Parquet file", "Upload fewer rows, or save it as CSV"


def read_parquet(path: Path, request: Request) -> Source:
    with _blaming_the_file(), _open(path) as file:
        fields = _flat(file.schema_arrow.empty_table()).schema
        request.check_width(len(fields))
        if skipped := [field.name for field in fields if not _is_scalar(field.type)]:
            what = f"Skipped columns that hold lists or bytes: {quoted(skipped)}"
            request.findings.note("nested_columns", what, count=len(skipped))
        wanted = list(dict.fromkeys(field.name for field in fields if _is_scalar(field.type)))
        if not wanted:
            raise InvalidInputError("The Parquet file has no column of numbers, text or times.")
        schema = _scalars(file.read_row_groups([], wanted)).schema
        row_bytes = _measure(file, schema, Allowance(path.stat().st_size, request.limits))
    rows = min(_BATCH_ROWS, 4 * BATCH_CELLS // len(schema) + 1, _BATCH_BYTES // row_bytes + 1)
    strings = {place for place, field in enumerate(schema) if _is_string(field.type)}
    return Source(Dialect(format="parquet"), schema.names, _batches(path, wanted, rows), strings)


def _open(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False)


def _measure(file: pq.ParquetFile, schema: pa.Schema, allowance: Allowance) -> int:
    """Spends what the columns inflate to, and returns the mean size of a row where that is most."""
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    cells = (len(schema) + 1) * sum(group.num_rows for group in groups)  # With the line numbers.
    allowance.spend_bytes(_CELL_BYTES * cells, _SUBJECT, _REMEDY)
    texts = {field.name for field in schema if _is_string(field.type)}
    row_bytes = 1
    for number, group in enumerate(groups):
        group_bytes = 0
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema in texts:
                allowance.check_bytes(chunk.total_uncompressed_size, _SUBJECT, _REMEDY)
                for size in _text_sizes(file, number, chunk):
                    allowance.spend_bytes(size, _SUBJECT, _REMEDY)
                    group_bytes += size
        row_bytes = max(row_bytes, group_bytes // max(group.num_rows, 1))
    return row_bytes


def _text_sizes(file: pq.ParquetFile, group: int, chunk: pq.ColumnChunkMetaData) -> Iterator[int]:
    """The bytes of a row group's column of text, a piece at a time.

    The metadata counts a string once, however often a dictionary or a shared prefix repeats it.
    """
    if not any("DICTIONARY" in name or name == "DELTA_BYTE_ARRAY" for name in chunk.encodings):
        yield chunk.total_uncompressed_size
        return
    # No string is longer than its chunk.
    rows = min(_BATCH_ROWS, _MEASURED_BYTES // (chunk.total_uncompressed_size + 1) + 1)
    for batch in file.iter_batches(rows, [group], [chunk.path_in_schema], use_threads=False):
        yield sum(map(_text_bytes, batch.columns))


def _text_bytes(values: pa.Array) -> int:
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    return int(values.nbytes)


def _batches(path: Path, columns: list[str], batch_rows: int) -> Iterator[pl.DataFrame]:
    rows = 0
    with _blaming_the_file(), _open(path) as file:
        for batch in file.iter_batches(batch_rows, columns=columns):
            table = _scalars(pa.table(batch))
            frame = pl.DataFrame(table.rename_columns([str(n) for n in range(table.num_columns)]))
            lines = pl.int_range(rows + 1, rows + 1 + frame.height, eager=True).alias(LINE)
            yield pl.DataFrame([*map(_written, frame), lines])
            rows += frame.height


def _written(values: pl.Series) -> pl.Series:
    """Cells as `source.written` spells them."""
    cells = as_strings(values)
    if values.dtype.is_float() or values.dtype.is_decimal() or values.dtype == pl.Duration:
        return cells.zip_with(~cells.str.contains(AMBIGUOUS), cells + "0")
    return cells


def _scalars(table: pa.Table) -> pa.Table:
    flat = _flat(table)
    return flat.select([place for place, kind in enumerate(flat.schema.types) if _is_scalar(kind)])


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
