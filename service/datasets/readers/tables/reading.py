"""Reading a table, in two passes over batches.

What a column is can be told only from all of it. So the first pass surveys the cells and sets
them aside as strings, and the second converts them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import fold_name
from service.datasets.profile import Column, Dialect, Part, Profile, ReadOptions, Upload
from service.datasets.readers.tables.conventions import Conventions
from service.datasets.readers.tables.conversion import convert
from service.datasets.readers.tables.description import describe
from service.datasets.readers.tables.findings import Findings, quoted
from service.datasets.readers.tables.formats import open_source
from service.datasets.readers.tables.names import check_same_columns, distinct_names, given_header
from service.datasets.readers.tables.plan import Plan, plan_column
from service.datasets.readers.tables.source import LINE, Request
from service.datasets.readers.tables.survey import Survey
from service.limits import Limits


@dataclass
class _StagedColumn:
    name: str
    place: int
    is_named: bool
    is_declared_string: bool
    survey: Survey = field(default_factory=Survey)


@dataclass
class _StagedFile:
    dialect: Dialect
    findings: Findings
    places: dict[str, int]
    """Where the file has each of the table's columns."""
    batches: list[Path] = field(default_factory=list)
    rows: int = 0


def read_table(
    uploads: Mapping[Part, Upload],
    into: Path,
    options: ReadOptions,
    limits: Limits,
    known: Sequence[Column] = (),
) -> Profile:
    """Write the uploads, which are not compressed, to `table.parquet` in `into`.

    `known` is for rows to predict: the columns that the model was trained on. Those are read as
    they were then, and any others are kept as strings.
    """
    request = Request(options, limits, known, Findings())
    parts: list[Part] = [part for part in get_args(Part) if part in uploads]
    with TemporaryDirectory(dir=into) as folder:
        scratch = Path(folder)
        columns: list[_StagedColumn] = []
        files = {}
        for part in parts:
            upload = uploads[part]
            findings = request.findings.within(upload.name) if parts[1:] else request.findings
            files[part] = _stage(
                upload, columns, scratch / part, replace(request, findings=findings)
            )

        columns = _worth_keeping(columns, request)
        conventions = Conventions([c.survey for c in columns], files[parts[0]].dialect, request)
        planned = [(_plan(column, conventions, request), column.survey) for column in columns]
        stored = scratch / "table.parquet"
        _write(stored, list(files.values()), planned)
        described = describe(stored, sum(file.rows for file in files.values()), planned)
        stored.replace(into / stored.name)
    return Profile(
        kind="table",
        parts={part: file.rows for part, file in files.items()},
        warnings=request.findings.notices(),
        columns=described,
        dialect=conventions.dialect,
    )


def _stage(
    upload: Upload, columns: list[_StagedColumn], folder: Path, request: Request
) -> _StagedFile:
    """Survey a file and set its batches aside. The first file fills `columns`."""
    source = open_source(upload.path, request)
    header = given_header(source.header, request)
    names = distinct_names(header, request)
    if not columns:
        for place, name in enumerate(names):
            is_named = bool(header[place]) or (not any(header) and place < len(header) - 1)
            columns.append(_StagedColumn(name, place, is_named, place in source.declared_strings))
    else:
        wanted = [column.name for column in columns if column.is_named or _is_filled(column)]
        check_same_columns(header, names, wanted, upload.name)
    places = {fold_name(name): place for place, name in enumerate(names)}
    file = _StagedFile(source.dialect, request.findings, places)
    folder.mkdir()
    for batch in source.batches:
        if batch.height:
            for column in columns:
                column.survey.add(_cells(batch, file, column.name))
            file.batches.append(folder / f"{len(file.batches)}.arrow")
            file.rows += batch.height
            batch.write_ipc(file.batches[-1], compression="lz4")
    if not file.rows:
        skipped = " ".join(notice.message for notice in request.findings.notices())
        raise InvalidInputError(
            f"{upload.name} has no rows of data. {skipped}".strip(), code="no_rows"
        )
    return file


def _cells(batch: pl.DataFrame, file: _StagedFile, name: str) -> pl.Series:
    place = file.places.get(fold_name(name))
    return (
        pl.Series([None] * batch.height, dtype=pl.String)
        if place is None
        else batch.to_series(place)
    )


def _is_filled(column: _StagedColumn) -> bool:
    return bool(column.survey.present or column.survey.absent.keys() - {""})


def _worth_keeping(columns: list[_StagedColumn], request: Request) -> list[_StagedColumn]:
    findings = request.findings
    kept = [column for column in columns if column.is_named or _is_filled(column)]
    if not kept:
        raise InvalidInputError("The file has only empty cells. Check its export.", code="empty")
    if dropped := len(columns) - len(kept):
        findings.note(
            "empty_columns", f"Skipped {dropped} empty columns that have no name", count=dropped
        )
    if empty := [column.name for column in kept if not _is_filled(column)]:
        findings.note(
            "empty_columns", f"These columns have no values: {quoted(empty)}", count=len(empty)
        )
    return kept


def _plan(column: _StagedColumn, conventions: Conventions, request: Request) -> Plan:
    plan = plan_column(column.name, column.survey, conventions, request)
    if column.is_declared_string and plan.form in ("integers", "numbers", "times"):
        what = f"Read {plan.name!r} as {plan.form}, though the file types it as strings"
        request.findings.note("retyped_column", what)
    return replace(plan, is_index=column.place == 0 and not column.is_named)


def _write(path: Path, files: list[_StagedFile], planned: list[tuple[Plan, Survey]]) -> None:
    def tables() -> Iterator[pa.Table]:
        for file in files:
            for staged in file.batches:
                batch = pl.read_ipc(staged.read_bytes())
                staged.unlink()
                lines = batch[LINE]
                yield pl.DataFrame(
                    convert(_cells(batch, file, plan.name), lines, plan, survey, file.findings)
                    for plan, survey in planned
                ).to_arrow(compat_level=pl.CompatLevel.oldest())

    first = next(rest := tables())
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], rest):
            writer.write_table(table)
