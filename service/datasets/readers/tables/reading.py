"""Reading a table, in two passes over batches.

What a column is can be told only from all of it. So the first pass surveys the cells, and the
second converts them.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import polars as pl
import pyarrow.parquet as pq

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import fold_name
from service.datasets.profile import Column, Part, Profile, ReadOptions, Upload
from service.datasets.readers.tables.conventions import Conventions
from service.datasets.readers.tables.conversion import as_written, convert
from service.datasets.readers.tables.description import describe
from service.datasets.readers.tables.findings import Findings, quoted
from service.datasets.readers.tables.plan import Plan, plan_column
from service.datasets.readers.tables.source import LINE, Request
from service.datasets.readers.tables.staging import Stage, StagedColumn, StagedFile
from service.limits import Limits

_PLAIN_ARROW = pl.CompatLevel.oldest()


def read_table(
    uploads: Mapping[Part, Upload],
    into: Path,
    options: ReadOptions,
    limits: Limits,
    known: Sequence[Column] = (),
) -> Profile:
    """Write the uploads, which are not compressed, to `into`, in the form that `profile` gives.

    `known` is for rows to predict: the columns that the model was trained on. Those are read as
    they were then, and any others are kept as strings. So is every column of a headerless file
    that is too narrow for `known`, since its columns may have moved. `original.parquet` then has
    every column.
    """
    request = Request(options, limits, known, Findings())
    parts: list[Part] = [part for part in get_args(Part) if part in uploads]
    with TemporaryDirectory(dir=into) as folder:
        stage = Stage(Path(folder))
        for upload in (uploads[part] for part in parts):
            findings = request.findings.within(upload.name) if parts[1:] else request.findings
            stage.add(upload, replace(request, findings=findings))

        columns = _worth_keeping(stage.columns, request)
        conventions = Conventions([c.survey for c in columns], stage.files[0].dialect, request)
        if _may_have_moved(columns, request):
            plans = [Plan(column, "raw") for column in columns]
        else:
            plans = [plan_column(column, conventions, request) for column in columns]

        originals = [plan for plan in plans if known or plan.may_change_cells]
        stored = _write(_converted(stage.files, plans, originals), Path(folder))
        described = describe(stored[0], plans)
        for path in stored:
            path.replace(into / path.name)
    return Profile(
        kind="table",
        parts={part: file.rows for part, file in zip(parts, stage.files, strict=True)},
        warnings=request.findings.notices(),
        columns=described,
        dialect=conventions.dialect,
    )


def _worth_keeping(columns: list[StagedColumn], request: Request) -> list[StagedColumn]:
    kept = [
        column
        for column in columns
        if column.is_named or column.is_filled or fold_name(column.name) in request.known_by_name
    ]
    if not kept:
        raise InvalidInputError("The file has only empty cells. Check its export.", code="empty")
    if dropped := len(columns) - len(kept):
        what = f"Skipped columns with no name and no values ({dropped:,} in all)"
        request.findings.note("empty_columns", what, count=dropped)
    if empty := [column.name for column in kept if not column.is_filled]:
        what = f"These columns have no values: {quoted(empty)}"
        request.findings.note("empty_columns", what, count=len(empty))
    return kept


def _may_have_moved(columns: list[StagedColumn], request: Request) -> bool:
    names = {column.name for column in columns}
    lacking = [column.name for column in request.known if column.name not in names]
    return bool(lacking) and all(re.fullmatch(r"column_\d+", name) for name in names)


def _converted(
    files: list[StagedFile], plans: list[Plan], originals: list[Plan]
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each batch of each stored file, under that file's name."""
    for file in files:
        for batch in file.drain():
            lines, cells = batch[LINE], {plan.name: file.cells(batch, plan.name) for plan in plans}
            values = [convert(cells[plan.name], lines, plan, file.findings) for plan in plans]
            yield "table", pl.DataFrame(values)
            if originals:
                yield "original", pl.DataFrame([as_written(cells[p.name], p) for p in originals])


def _write(batches: Iterator[tuple[str, pl.DataFrame]], folder: Path) -> list[Path]:
    writers: dict[Path, pq.ParquetWriter] = {}
    with ExitStack() as opened:
        for name, batch in batches:
            path, table = folder / f"{name}.parquet", batch.to_arrow(compat_level=_PLAIN_ARROW)
            if path not in writers:
                writers[path] = opened.enter_context(pq.ParquetWriter(path, table.schema))
            writers[path].write_table(table)
    return list(writers)
