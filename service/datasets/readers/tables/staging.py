"""The first pass: each file's cells are surveyed, and set aside on disk as strings."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import fold_name
from service.datasets.profile import Dialect, Upload
from service.datasets.readers.tables.findings import Findings
from service.datasets.readers.tables.formats import open_source
from service.datasets.readers.tables.names import check_same_columns, distinct_names, given_header
from service.datasets.readers.tables.source import Request
from service.datasets.readers.tables.survey import Survey

_TEXT_FORMATS = ("csv", "tsv", "whitespace")


@dataclass
class StagedColumn:
    name: str
    is_named: bool
    is_index: bool
    """Whether it comes first and alone has no name, as pandas and R write row labels."""
    is_declared_string: bool
    survey: Survey

    @property
    def is_filled(self) -> bool:
        return bool(self.survey.present or self.survey.absent)


@dataclass
class StagedFile:
    dialect: Dialect
    findings: Findings
    places: dict[str, int]
    """Where the file has each column, by folded name."""
    paths: list[Path] = field(default_factory=list)
    rows: int = 0

    def cells(self, batch: pl.DataFrame, column: str) -> pl.Series:
        if (place := self.places.get(fold_name(column))) is None:
            return pl.Series([None] * batch.height, dtype=pl.String)
        return batch.to_series(place)

    def drain(self) -> Iterator[pl.DataFrame]:
        """The batches, each deleted as it is read."""
        for path in self.paths:
            batch = pl.read_ipc(path.read_bytes())
            path.unlink()
            yield batch


class Stage:
    """The files of one table. The first that is added sets the columns."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.columns: list[StagedColumn] = []
        self.files: list[StagedFile] = []

    def add(self, upload: Upload, request: Request) -> None:
        source = open_source(upload.path, request)
        header = given_header(source.header, request)
        names = distinct_names(header, request)
        if self.files:
            wanted = [column.name for column in self.columns if column.is_named or column.is_filled]
            check_same_columns(header, names, wanted, upload.name)
        else:
            for place, name in enumerate(names):
                # With no header, only a last column can be the leftover of a trailing delimiter.
                is_named = bool(header[place]) if any(header) else place < len(header) - 1
                is_index = place == 0 and any(header) and not is_named
                is_string = place in source.declared_strings
                survey = Survey(are_typed=not is_string)
                self.columns.append(StagedColumn(name, is_named, is_index, is_string, survey))
        if source.dialect.format in _TEXT_FORMATS:
            for column in self.columns:
                column.survey.are_typed = False

        places = {fold_name(name): place for place, name in enumerate(names)}
        file = StagedFile(source.dialect, request.findings, places)
        self.files.append(file)
        for batch in source.batches:
            if batch.height:
                self._keep(batch, file)
        if not file.rows:
            skipped = " ".join(notice.message for notice in request.findings.notices())
            detail = f"{upload.name} has no rows of data. {skipped or 'Check its export.'}"
            raise InvalidInputError(detail, code="no_rows")

    def _keep(self, batch: pl.DataFrame, file: StagedFile) -> None:
        for column in self.columns:
            column.survey.add(file.cells(batch, column.name))
        path = self._folder / f"{len(self.files)}-{len(file.paths)}.arrow"
        batch.write_ipc(path, compression="lz4")
        file.paths.append(path)
        file.rows += batch.height
