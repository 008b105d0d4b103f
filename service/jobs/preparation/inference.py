"""Other data, brought to a model whose preprocessing is already fitted."""

from pathlib import Path
from typing import Literal

import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.inputs import Arrays, Series, Table
from fitd.preprocessing.outputs import Classes
from service.datasets import readers
from service.datasets.profile import Column, ReadOptions, Upload
from service.jobs.preparation import arrays, labels, series, splits, tables, targets
from service.jobs.preparation.columns import check_conventions
from service.jobs.preparation.sources import Fitted, StoredDataset, write_split
from service.limits import Limits


def prepare_evaluation(
    dataset: StoredDataset, preprocessing: Preprocessing, split_file: Path
) -> Fitted:
    """The dataset's test part if it has one, or else all its rows that have a target."""
    samples, output = preprocessing.input, preprocessing.output
    dataset.require_kind(preprocessing.kind, "/dataset")
    check_conventions(dataset, preprocessing.input_sources(), "/dataset")
    rows = dataset.held_out("test", "/dataset")
    if isinstance(samples, Series):
        rows = series.windows(rows, preprocessing)
    elif isinstance(samples, Table):
        sources = preprocessing.target_sources()
        rows = tables.with_targets(rows, sources, isinstance(output, Classes), [])
        tables.check_readable(preprocessing, [rows])
    else:
        arrays.check_shapes(rows, samples.shape, output)
        if samples.ids_below:
            arrays.check_ids([rows], samples.ids_below, "/dataset")
    if isinstance(output, Classes) and not output.shape:
        is_table = isinstance(samples, Table)
        found = rows.table([output.source.column]) if is_table else targets.read_labels(rows)
        labels.require_known(output.source.labels(found), output.labels, "given", "/dataset")
    parts = write_split(splits.in_order({"test": rows}), split_file)
    return Fitted(preprocessing=preprocessing, parts=parts)


def read_rows(
    upload: Upload, into: Path, options: ReadOptions, limits: Limits, preprocessing: Preprocessing
) -> tuple[Literal["table", "arrays", "images"], Path]:
    """A file of rows to predict, in its stored form."""
    known = [
        Column(
            name=s.column, type=s.stored_as or "text", spelling=s.spelling, missing=0, distinct=0
        )
        for s in preprocessing.input_sources()
    ]
    profile = readers.read_samples(upload, into, options, limits, known)
    (path,) = into.iterdir()
    takes_pixels = isinstance(preprocessing.input, Arrays) and preprocessing.input.kind == "images"
    if profile.kind != preprocessing.kind and not (takes_pixels and profile.kind == "arrays"):
        raise InvalidInputError(
            f"The file's kind is {profile.kind}, and the model was trained on the kind "
            f"{preprocessing.kind}.",
            pointer="/file",
        )
    if profile.dialect and profile.dialect.header is False and not options.columns:
        _make_room_for_targets(path, preprocessing)
    return profile.kind, path


def _make_room_for_targets(path: Path, preprocessing: Preprocessing) -> None:
    """In a headerless file without the target, the columns after it have moved up one place."""
    samples, answers = preprocessing.input, {s.column for s in preprocessing.target_sources()}
    table = pl.read_parquet(path)
    if isinstance(samples, Table) and table.width == samples.columns - len(answers):
        places = (f"column_{number}" for number in range(1, samples.columns + 1))
        table.columns = [name for name in places if name not in answers][: table.width]
        table.write_parquet(path)
