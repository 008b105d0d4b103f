"""Reads Parquet files. Most cells become strings like any others, as text may hide numbers."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import fold_name
from service.datasets.profile import Dialect
from service.datasets.readers.archives.budget import ExtractionBudget
from service.datasets.readers.archives.signatures import HEAD_BYTES, FileFormat, sniff_format
from service.datasets.readers.messages import quote_cells
from service.datasets.readers.tables.batches import BATCH_CELLS, LINE, RawTable, to_cells
from service.datasets.readers.tables.context import ReadContext
from service.datasets.readers.tables.formats import arrow_types
from service.limits import MIB

_BATCH_ROWS, _BATCH_BYTES = 32_768, 16 * MIB
_CELL_BYTES, _LIST_ITEM_BYTES = 8, 4
_MAX_MEASURED_BYTES = 32 * MIB
"""The most text that is inflated at once in order to measure it."""
_PROBED_ROWS = 64
_SUBJECT, _REMEDY = "The Parquet file", "Upload fewer rows, or save it as CSV"


def read_parquet(path: Path, budget: ExtractionBudget, context: ReadContext) -> RawTable:
    """Open a Parquet file. Structs are flattened, and columns that fit no type are skipped."""
    with _translate_errors(), _open(path) as file:
        fields = arrow_types.flatten(file.schema_arrow.empty_table(), keep=()).schema
        context.check_width(len(fields))
        nested = _choose_nested(file, context)
        fields = arrow_types.flatten(file.schema_arrow.empty_table(), keep=nested).schema
        is_wanted = [field.name in nested or arrow_types.is_scalar(field.type) for field in fields]
        if skipped := [
            name for name, kept in zip(fields.names, is_wanted, strict=True) if not kept
        ]:
            what = f"Skipped columns that hold lists or bytes: {quote_cells(skipped)}"
            context.warnings.note("nested_columns", what, count=len(skipped))
        wanted = list(dict.fromkeys(compress(fields.names, is_wanted)))
        if not wanted:
            raise InvalidInputError("The Parquet file has no column of numbers, text or times.")
        schema = _select(file.read_row_groups([], wanted), nested).schema
        row_bytes = _measure_rows(file, schema, budget)
    rows = min(_BATCH_ROWS, 4 * BATCH_CELLS // len(schema) + 1, _BATCH_BYTES // row_bytes + 1)
    return RawTable(
        Dialect(format="parquet"),
        schema.names,
        _read_batches(path, wanted, nested, rows),
        declared_strings={n for n, field in enumerate(schema) if arrow_types.is_string(field.type)},
        nested={n for n, field in enumerate(schema) if not arrow_types.is_scalar(field.type)},
    )


def _choose_nested(file: pq.ParquetFile, context: ReadContext) -> set[str]:
    """Return the names of the columns to read that hold lists of numbers or strings, or images."""
    empty = file.schema_arrow.empty_table()
    scalars = sum(map(arrow_types.is_scalar, arrow_types.flatten(empty, keep=()).schema.types))
    if context.options.columns and len(context.options.columns) == scalars:
        return set()  # The user has named only the other columns.
    fields = list(arrow_types.walk(file.schema_arrow))
    chosen, uses = set(), Counter(fold_name(name) for name, _ in fields)
    for name, dtype in fields:
        is_needed = not context.is_prediction or fold_name(name) in context.model_columns_by_name
        if not is_needed or uses[fold_name(name)] > 1:  # Columns are selected by name.
            continue
        if arrow_types.may_be_image(dtype):
            if context.is_prediction or _has_images(file, name, dtype):
                chosen.add(name)
        elif arrow_types.is_number_list(dtype) or arrow_types.is_string_list(dtype):
            chosen.add(name)
    return chosen


def _has_images(file: pq.ParquetFile, name: str, dtype: pa.DataType) -> bool:
    """Return whether any of the first values in a column of bytes begins as an image does.

    Plain bytes that are all null count too, since the table's other files may have images there.
    """
    leaf = f"{name}.bytes" if pa.types.is_struct(dtype) else name
    for batch in file.iter_batches(_PROBED_ROWS, columns=[leaf]):
        for values in arrow_types.flatten(pa.table(batch), keep=()).columns:
            if arrow_types.may_be_image(values.type) and values.null_count < len(values):
                heads = (content[:HEAD_BYTES] for content in values.drop_null().to_pylist())
                return any(sniff_format(head) is FileFormat.IMAGE for head in heads)
    return not pa.types.is_struct(dtype)


def _open(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(path, buffer_size=2**16, pre_buffer=False)


def _measure_rows(file: pq.ParquetFile, schema: pa.Schema, budget: ExtractionBudget) -> int:
    """Charge the file's inflated size to `budget`, and return a row's bytes of text and lists.

    That is the mean over a row group, for the group in which it is largest.
    """
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    cells = (len(schema) + 1) * sum(group.num_rows for group in groups)  # With the line numbers.
    budget.spend_bytes(_CELL_BYTES * cells, _SUBJECT, _REMEDY)
    texts = {field.name for field in schema if arrow_types.is_string(field.type)}
    nested = [field.name for field in schema if not arrow_types.is_scalar(field.type)]
    prefixes = tuple(f"{name}." for name in nested)
    row_bytes = 1
    for number, group in enumerate(groups):
        group_bytes = 0
        for chunk in map(group.column, range(group.num_columns)):
            is_nested = f"{chunk.path_in_schema}.".startswith(prefixes)
            if not is_nested and chunk.path_in_schema not in texts:
                continue
            items = _LIST_ITEM_BYTES * chunk.num_values * is_nested
            budget.check_bytes(chunk.total_uncompressed_size + items, _SUBJECT, _REMEDY)
            is_text = chunk.physical_type == "BYTE_ARRAY"
            for size in _text_sizes(file, number, chunk) if is_text else [items]:
                budget.spend_bytes(size, _SUBJECT, _REMEDY)
                group_bytes += size
        row_bytes = max(row_bytes, group_bytes // max(group.num_rows, 1))
    return row_bytes


def _text_sizes(file: pq.ParquetFile, group: int, chunk: pq.ColumnChunkMetaData) -> Iterator[int]:
    """Yield the inflated bytes of a row group's text column, a piece at a time.

    The metadata counts a string once, however often a dictionary or a shared prefix repeats it.
    """
    if not any("DICTIONARY" in name or name == "DELTA_BYTE_ARRAY" for name in chunk.encodings):
        yield chunk.total_uncompressed_size
        return
    # No string is longer than its chunk.
    rows = min(_BATCH_ROWS, _MAX_MEASURED_BYTES // (chunk.total_uncompressed_size + 1) + 1)
    for batch in file.iter_batches(rows, [group], [chunk.path_in_schema], use_threads=False):
        yield sum(map(_text_bytes, batch.columns))


def _text_bytes(values: pa.Array) -> int:
    if pa.types.is_struct(values.type):
        return sum(map(_text_bytes, values.flatten()))
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    return int(values.nbytes)


def _read_batches(
    path: Path, columns: list[str], nested: Collection[str], batch_rows: int
) -> Iterator[pl.DataFrame]:
    rows = 0
    with _translate_errors(), _open(path) as file:
        for batch in file.iter_batches(batch_rows, columns=columns):
            table = _select(pa.table(batch), nested)
            frame = pl.DataFrame(table.rename_columns([str(n) for n in range(table.num_columns)]))
            lines = pl.int_range(rows + 1, rows + 1 + frame.height, eager=True).alias(LINE)
            yield pl.DataFrame([*(_to_batch_column(c).alias(c.name) for c in frame), lines])
            rows += frame.height


def _to_batch_column(values: pl.Series) -> pl.Series:
    """Return a column in one of the forms that `batches.py` allows."""
    dtype = values.dtype
    if dtype in (pl.Float32, pl.Float64):
        return values.fill_nan(None) if values.is_nan().any() else values
    if dtype.is_integer() and dtype != pl.UInt64:
        return values
    if isinstance(dtype, pl.List | pl.Array):
        if dtype.inner.is_numeric() or dtype.inner == pl.Boolean:
            return values.cast(pl.List(pl.Float32))
        return to_cells(values.cast(pl.List(pl.String)).list.drop_nulls())
    if dtype == pl.Struct or dtype == pl.Binary:
        fields = values.struct.unnest() if dtype == pl.Struct else values.to_frame("bytes")
        path = pl.col("path").cast(pl.String) if "path" in fields else pl.lit(None, pl.String)
        is_present = pl.col("bytes").is_not_null() | path.is_not_null()
        return fields.select(pl.when(is_present).then(pl.struct("bytes", path=path))).to_series()
    return to_cells(values)


def _select(table: pa.Table, nested: Collection[str]) -> pa.Table:
    """Return the columns of single values, and those in `nested`."""
    flat = arrow_types.flatten(table, keep=nested)
    fields = enumerate(flat.schema)
    return flat.select([n for n, f in fields if f.name in nested or arrow_types.is_scalar(f.type)])


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Turn Arrow's errors for a damaged file into `InvalidInputError`."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidInputError(
            f"The Parquet file is damaged or cut short ({error}). Write or upload it again."
        ) from None
