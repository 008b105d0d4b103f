"""Reads a table in two passes over its batches.

A column's type can be told only from all of its cells. So the first pass collects statistics and
stages the cells on disk, and the second converts them and writes the stored files.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import fold_name
from service.datasets.profile import Part, Profile
from service.datasets.readers.messages import quote_cells
from service.datasets.readers.names import PARTS
from service.datasets.readers.tables import comparison, storage
from service.datasets.readers.tables.batches import LINE
from service.datasets.readers.tables.context import ReadContext
from service.datasets.readers.tables.images.detection import ImageColumnDetector
from service.datasets.readers.tables.images.index import ImageIndex
from service.datasets.readers.tables.images.loading import ImageLoader
from service.datasets.readers.tables.staging import StagedFile, StagingArea, TableFile
from service.datasets.readers.tables.structure import column_names
from service.datasets.readers.tables.types.conventions import reconcile
from service.datasets.readers.tables.types.conversion import ColumnConverter
from service.datasets.readers.tables.types.detection import choose_converter
from service.datasets.readers.tables.types.lists import describe_unusable
from service.datasets.readers.tables.types.profiling import TableProfiler
from service.datasets.readers.tables.types.spelling import SpellingResolver
from service.datasets.readers.tables.types.stats import RawColumn


def read_table(
    files: Mapping[Part, Sequence[TableFile]],
    into: Path,
    context: ReadContext,
    images: ImageIndex,
    *,
    may_shard: bool = True,
) -> Profile:
    """Store the files of each part as one table in `into`, and return the profile.

    For rows to predict on, the context's `model_columns` are read as they were in training, any
    others are kept as strings, and `original.parquet` has every column. In a headerless file that
    is too narrow for the model, all columns are kept as strings, since they may have shifted.
    """
    with TemporaryDirectory(dir=into) as name:
        folder, detector = Path(name), ImageColumnDetector(images, context)
        staging = _stage(files, folder, detector, context)
        columns = _drop_empty_columns(staging.columns, context)
        detector.mark_image_columns(columns)
        resolver = SpellingResolver(columns, staging.files[0].dialect, context)
        converters = _choose_converters(columns, resolver, context)
        loader = ImageLoader(converters, images, context)
        profiler = TableProfiler([*converters, *loader.added_columns])

        batches = _convert_batches(staging.files, converters, loader, profiler, context)
        shards = []
        if may_shard:
            shards = storage.write_table(batches, folder, context.limits)
        else:
            storage.write_unsharded(batches, folder)
        profiles = [loader.complete_profile(column) for column in profiler.columns()]
        for path in list(folder.iterdir()):
            path.replace(into / path.name)
    parts: Counter[Part] = Counter()
    for file in staging.files:
        parts[file.part] += file.rows
    return Profile(
        kind="table",
        parts=dict(parts),
        warnings=context.warnings.to_notices() + loader.scale_warnings(),
        columns=profiles,
        dialect=resolver.dialect,
        shards=shards,
    )


def _stage(
    files: Mapping[Part, Sequence[TableFile]],
    folder: Path,
    detector: ImageColumnDetector,
    context: ReadContext,
) -> StagingArea:
    count = sum(map(len, files.values()))
    staging = StagingArea(folder, detector, is_joined=count > len(files))
    for part in PARTS:
        if part in files:
            staging.add_part(part, files[part], context, is_alone=count == 1)
    if count > len(files):
        by_file = [(file.conventions, file.dialect, file.warnings) for file in staging.files]
        reconcile(by_file, staging.columns, context)
        comparison.note_copies(staging.files, context)
        comparison.note_mixed_contents(staging.files, context)
    return staging


def _drop_empty_columns(columns: list[RawColumn], context: ReadContext) -> list[RawColumn]:
    """Return the columns that have a name or a value, or that the model needs."""
    needed = context.model_columns_by_name
    kept = [c for c in columns if c.is_named or c.is_filled or fold_name(c.name) in needed]
    if not kept:
        raise InvalidInputError("The file has only empty cells. Check its export.", code="empty")
    if dropped := len(columns) - len(kept):
        what = f"Skipped columns with no name and no values ({dropped:,} in all)"
        context.warnings.note("empty_columns", what, count=dropped)
    if empty := [column.name for column in kept if not column.is_filled]:
        what = f"These columns have no values: {quote_cells(empty)}"
        context.warnings.note("empty_columns", what, count=len(empty))
    return kept


def _choose_converters(
    columns: list[RawColumn], resolver: SpellingResolver, context: ReadContext
) -> list[ColumnConverter]:
    """Return a converter for each column, except for Parquet lists that fit no column type."""
    if _columns_may_have_shifted(columns, context):
        return [ColumnConverter(column, "raw") for column in columns]
    converters, reasons = [], []
    for column in columns:
        converter = choose_converter(column, resolver, context)
        if column.is_nested and converter.type is None:
            reasons.append(f"Skipped {column.name!r}, since {describe_unusable(column.stats)}")
            context.warnings.for_column(column.name).note("nested_columns", reasons[-1], count=1)
        else:
            converters.append(converter)
    if not converters:
        raise InvalidInputError(f"No column is left. {reasons[0]}. Pad lists to one length.")
    return converters


def _columns_may_have_shifted(columns: list[RawColumn], context: ReadContext) -> bool:
    """Return whether a headerless file to predict on lacks some of the model's columns."""
    names = {column.name for column in columns}
    absent = [column.name for column in context.model_columns if column.name not in names]
    return bool(absent) and column_names.are_generated(names)


def _convert_batches(
    files: Sequence[StagedFile],
    converters: Sequence[ColumnConverter],
    loader: ImageLoader,
    profiler: TableProfiler,
    context: ReadContext,
) -> Iterator[storage.Rows]:
    """Yield the stored values, with the original cells of the columns that keep those too."""
    with_originals = [c for c in converters if context.is_prediction or c.may_change_cells]
    for file in files:
        for batch in file.drain():
            lines = batch[LINE]
            cells = {
                c.name: file.conventions.respell(file.cells(batch, c.name), c) for c in converters
            }
            values = [c.convert(cells[c.name], lines, file.warnings) for c in converters]
            originals = pl.DataFrame([c.as_written(cells[c.name]) for c in with_originals])
            pieces = loader.load(
                pl.DataFrame(values), cells, lines, file.source.name, file.warnings
            )
            for rows, piece in pieces:
                profiler.add(piece)
                yield storage.to_rows(file.part, piece, originals[rows])
