"""The first pass over a table's files: checks their columns, counts their cells and stages them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import polars as pl

from fitd.errors import FitdError, InvalidInputError
from fitd.preprocessing.cells import fold_name
from service.datasets.profile import Dialect, Part
from service.datasets.readers.messages import quote_cells, quote_names
from service.datasets.readers.tables.batches import RawTable
from service.datasets.readers.tables.context import ReadContext, WarningCollector
from service.datasets.readers.tables.images.detection import ImageColumnDetector
from service.datasets.readers.tables.structure import column_names
from service.datasets.readers.tables.types.conventions import FileConventions
from service.datasets.readers.tables.types.stats import ColumnStats, RawColumn

_UNTYPED_FORMATS = ("csv", "tsv", "whitespace")
"""The formats in which every cell is text, even if it spells a number."""


@dataclass(frozen=True)
class TableFile:
    """One of the files that make a table. It is opened only when its turn comes."""

    name: str
    open: Callable[[ReadContext], RawTable]
    constants: Mapping[str, str] = field(default_factory=dict)
    """More columns, each with one value for the whole file."""


@dataclass
class StagedFile:
    """One file, whose batches of cells wait on disk for the second pass."""

    source: TableFile
    part: Part
    dialect: Dialect
    warnings: WarningCollector
    positions: dict[str, int]
    """The position of each column in this file, keyed by `fold_name` of its name."""
    conventions: FileConventions = field(default_factory=FileConventions)
    contents: dict[str, str] = field(default_factory=dict)
    """Whether each column that is not empty holds numbers, dates or text. Only for joined files."""
    paths: list[Path] = field(default_factory=list)
    rows: int = 0

    def cells(self, batch: pl.DataFrame, column: str) -> pl.Series:
        """Return a batch's cells in the named column, or nulls if this file lacks it."""
        if (position := self.positions.get(fold_name(column))) is None:
            return pl.Series([self.source.constants.get(column)] * batch.height, dtype=pl.String)
        return batch.to_series(position)

    def drain(self) -> Iterator[pl.DataFrame]:
        """Yield the batches, and delete each from disk as it is read."""
        for path in self.paths:
            batch = pl.read_ipc(path.read_bytes())
            path.unlink()
            yield batch


class StagingArea:
    """Holds the files of one table between the passes. The first file defines the columns.

    `is_joined` says whether any part has several files.
    """

    def __init__(self, folder: Path, images: ImageColumnDetector, *, is_joined: bool) -> None:
        self._folder, self._images, self._is_joined = folder, images, is_joined
        self._names: list[str] = []
        self.columns: list[RawColumn] = []
        self.files: list[StagedFile] = []

    def add_part(
        self, part: Part, sources: Sequence[TableFile], context: ReadContext, *, is_alone: bool
    ) -> None:
        """Read a part's files through. Some of them may have no rows, as Spark's often do."""
        empty: dict[str, FitdError] = {}
        for source in sources:
            warnings = context.warnings if is_alone else context.warnings.for_file(source.name)
            try:
                self._add_file(source, part, replace(context, warnings=warnings))
            except FitdError as error:
                is_named = is_alone or source.name in error.detail
                detail = error.detail if is_named else f"{source.name}: {error.detail}"
                faults = dict.fromkeys(error.faults, detail)
                empty[source.name] = type(error)(detail, code=error.code, faults=faults)
                if error.code not in ("empty", "no_rows") or len(empty) == len(sources):
                    raise empty[source.name] from None
        if empty:
            what = f"Skipped files that have no rows: {quote_names(list(empty))}"
            context.warnings.note("empty_files", what, count=len(empty))

    def _add_file(self, source: TableFile, part: Part, context: ReadContext) -> None:
        table = source.open(context)
        header = column_names.apply_option(table.header, context)
        batches = (batch for batch in table.batches if batch.height)
        if (first := next(batches, None)) is None:
            skipped = " ".join(notice.message for notice in context.warnings.to_notices())
            detail = f"{source.name} has no rows of data. {skipped or 'Check its export.'}"
            raise InvalidInputError(detail, code="no_rows")
        if self._is_joined and not any(header) and len(header) == len(self._names):
            names = self._names  # A file that was cut into pieces has a header only in the first.
        else:
            names = column_names.make_unique(header, context)
        if self.files:
            self._check_columns(source, table, header, names, context)
        else:
            self._define_columns(source, table, header, names)
        if table.dialect.format in _UNTYPED_FORMATS:
            for column in self.columns:
                column.stats.are_typed = False

        positions = {fold_name(name): position for position, name in enumerate(names)}
        file = StagedFile(source, part, table.dialect, context.warnings, positions)
        self.files.append(file)
        before = [_count_cells(column) for column in self.columns]
        for batch in chain([first], batches):
            self._add_batch(batch, file)
        if self._is_joined:
            file.conventions.take_evidence(self.columns)
            for column, earlier in zip(self.columns, before, strict=True):
                for contents, _ in (_count_cells(column) - earlier).most_common(1):
                    file.contents[column.name] = contents

    def _define_columns(
        self, source: TableFile, table: RawTable, header: list[str], names: list[str]
    ) -> None:
        self._names = names
        for position, name in enumerate(names):
            # With no header, only a last column can be the leftover of a trailing delimiter.
            is_named = bool(header[position]) if any(header) else position < len(header) - 1
            is_string = position in table.declared_strings
            column = RawColumn(
                name,
                ColumnStats(are_typed=not is_string),
                is_named=is_named,
                is_index=position == 0 and any(header) and not is_named,
                is_declared_string=is_string,
                is_nested=position in table.nested,
                declared_type=table.declared_types.get(position),
            )
            self.columns.append(column)
        taken = set(map(fold_name, names))
        constants = (name for name in source.constants if fold_name(name) not in taken)
        self.columns += [RawColumn(name, ColumnStats()) for name in constants]

    def _check_columns(
        self,
        source: TableFile,
        table: RawTable,
        header: list[str],
        names: list[str],
        context: ReadContext,
    ) -> None:
        """Raise unless a later file has the first one's columns.

        Where each part is one file, lists or bytes that only some parts have are skipped instead.
        """
        if not self._is_joined:
            own = {fold_name(name) for name in names}
            known = {fold_name(column.name) for column in self.columns}
            skipped = [c.name for c in self.columns if c.is_nested and fold_name(c.name) not in own]
            self.columns = [column for column in self.columns if column.name not in skipped]
            skipped += [names[n] for n in sorted(table.nested) if fold_name(names[n]) not in known]
            header = [name for name in header if name not in skipped]
            if skipped:
                what = f"Skipped lists or bytes that some parts lack: {quote_cells(skipped)}"
                context.warnings.note("nested_columns", what, count=len(skipped))
        wanted = [column.name for column in self.columns if column.is_named or column.is_filled]
        present = [*names, *source.constants]
        column_names.check_same(header, present, wanted, source.name, self.files[0].source.name)

    def _add_batch(self, batch: pl.DataFrame, file: StagedFile) -> None:
        for column in self.columns:
            cells = file.cells(batch, column.name)
            column.stats.add(cells)
            self._images.add(column, cells, file.source.name)
        path = self._folder / f"{len(self.files)}-{len(file.paths)}.arrow"
        batch.write_ipc(path, compression="lz4")
        file.paths.append(path)
        file.rows += batch.height


def _count_cells(column: RawColumn) -> Counter[str]:
    stats = column.stats
    text = stats.present - stats.numbers - stats.times
    return Counter(numbers=stats.numbers, dates=stats.times, text=text)
