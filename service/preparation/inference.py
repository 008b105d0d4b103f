"""Preparing new data for a trained model, whose preprocessing is already fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError, suggest
from fitd.notice import Notice
from fitd.preprocessing import row_checks
from fitd.preprocessing.cells import ColumnType, match_names
from fitd.preprocessing.columns import Source
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Vector
from fitd.preprocessing.inputs import Arrays, ImageColumn, Input, Table
from fitd.preprocessing.outputs import Classes, MultiLabel, Output
from fitd.preprocessing.samples import join_arrays, names_to_keep
from fitd.protocol.plan import Part, Selection
from service.datasets import readers
from service.datasets.profile import Column, Profile, ReadOptions, Upload
from service.datasets.stored import StoredDataset, Subset
from service.limits import Limits
from service.preparation import labels, splits, upload_warnings
from service.preparation.arrays.fitting import check_arrays
from service.preparation.arrays.inputs import check_token_ids
from service.preparation.arrays.targets import read_labels
from service.preparation.forecasting.windows import all_windows
from service.preparation.interface import PreparedData
from service.preparation.sample_weights import check_sample_weights
from service.preparation.tables.fitting import check_inputs, check_readable
from service.preparation.tables.targets import check_known_labels, drop_missing_targets


def prepare_evaluation(
    dataset: StoredDataset, preprocessing: Preprocessing, split_file: Path
) -> PreparedData:
    """Choose and check the rows to evaluate a model on, and write their numbers to `split_file`.

    They come from the dataset's test part if it has one. Rows without a target are left out.
    """
    rows = _choose_rows(dataset, preprocessing, None)
    outputs = preprocessing.outputs.values()
    if preprocessing.series:
        rows = all_windows(rows, preprocessing)
    elif preprocessing.kind == "table":
        for output in outputs:
            if not isinstance(output, MultiLabel) or output.columns:
                rows = drop_missing_targets(rows, output.sources, isinstance(output, Classes), [])
        check_readable(preprocessing, [rows])
        for output in outputs:
            if isinstance(output, Classes):
                check_known_labels(output, rows, "given")
    else:
        _check_samples(rows, preprocessing, preprocessing.outputs)
        for output in outputs:
            if isinstance(output, Classes) and not output.shape:
                found = output.source.labels(read_labels(rows, output.key).present())
                labels.require_known(found, output.labels, "given", "/dataset")
    if preprocessing.sample_weight:
        check_sample_weights(preprocessing.sample_weight, {"test": rows})
    parts = splits.write_split(splits.order_parts({"test": rows}), preprocessing, split_file)
    return PreparedData(preprocessing=preprocessing, parts=parts)


class StoredRows(NamedTuple):
    """Consecutive rows of a stored dataset, as `DatasetPrediction` describes them."""

    data: Selection
    start: int
    warnings: list[Notice]


def prepare_prediction(
    dataset: StoredDataset, preprocessing: Preprocessing, part: Part | None, keep: Sequence[str]
) -> StoredRows:
    """Choose and check a stored dataset's rows to predict. They need no targets."""
    rows = _choose_rows(dataset, preprocessing, part, keep)
    warnings = upload_warnings.for_prediction(dataset.profile, preprocessing)
    if preprocessing.kind in ("arrays", "images"):
        _check_samples(rows, preprocessing, {})
    elif not (preprocessing.series or preprocessing.chat):  # The worker checks those two.
        names_to_keep(keep, [column.name for column in dataset.profile.columns or []])
        check_inputs(preprocessing, rows)
        warnings += row_checks.check_values(preprocessing, partial(_read_without_images, rows))
    return StoredRows(splits.to_selection(rows, preprocessing), int(rows.indices[0]), warnings)


def _read_without_images(rows: Subset, name: str) -> pl.DataFrame:
    """Return a column. To save memory, each image in it is replaced by one byte."""
    emptied = pl.when(pl.col(pl.Binary).is_not_null()).then(pl.lit(b".")).name.keep()
    return pl.concat(table.with_columns(emptied) for table in rows.read_shards([name]))


def _choose_rows(
    dataset: StoredDataset,
    preprocessing: Preprocessing,
    part: Part | None,
    keep: Sequence[str] = (),
) -> Subset:
    """Return the named part. By default it is the test part if there is one, and else `train`."""
    dataset.require_kind(preprocessing.kind, "/dataset")
    upload_warnings.check_guessed_formats(dataset, preprocessing, "/dataset")
    if part and part not in dataset.profile.parts:
        message = f"The dataset has no {part} part. {suggest(part, dataset.profile.parts)}"
        raise InvalidInputError(message, pointer="/part")
    # Columns to keep are returned as written, so the worker needs the original cells too.
    as_written = preprocessing.original_columns()
    rows = dataset.with_original_columns({*as_written, *keep}).part_or_train(
        part or "test", "/dataset"
    )
    return replace(rows, dataset=dataset.with_original_columns(as_written))


def _check_samples(
    rows: Subset, preprocessing: Preprocessing, outputs: Mapping[str, Output]
) -> None:
    check_arrays(rows, preprocessing.inputs, outputs)
    for one in preprocessing.inputs.values():
        if isinstance(one, Arrays) and one.ids_below:
            check_token_ids([rows], one.key, one.ids_below, "/dataset")


class PredictionInput(NamedTuple):
    """A file of samples for a worker, in the form that `Prediction.samples` describes."""

    form: Literal["table", "arrays", "images", "chat"]
    path: Path
    warnings: list[Notice]


def read_rows(
    upload: Upload,
    folder: Path,
    options: ReadOptions,
    limits: Limits,
    preprocessing: Preprocessing,
    keep: Sequence[str],
) -> PredictionInput:
    """Convert an uploaded file of rows to predict into one file in the empty `folder`.

    `keep` names the columns of a table that are to be returned beside the predictions.
    """
    if preprocessing.chat:
        path = folder / "rows.json"
        warnings = readers.read_chat_samples(upload, path, options, limits)
        return PredictionInput("chat", path, warnings)
    inputs = preprocessing.inputs
    columns = [_expected_column(one, source) for one in inputs.values() for source in one.sources]
    keys = {name: one.key for name, one in inputs.items() if isinstance(one, Arrays)}
    is_named = preprocessing.kind == "arrays" and list(keys.values()) != ["x"]
    wanted = list(keys.values()) if is_named else []
    profile = readers.read_samples(upload, folder, options, limits, columns, keys=wanted)
    only, *others = inputs.values()
    takes_images = not others and only.kind in ("image", "images")
    if profile.kind != preprocessing.kind and not (takes_images and profile.kind != "table"):
        raise InvalidInputError(
            f"The file's kind is {profile.kind}, and the model was trained on the kind "
            f"{preprocessing.kind}.",
            pointer="/file",
        )
    if profile.dialect:
        is_unnamed = profile.dialect.header is False and not options.columns
        path = _write_table(folder, preprocessing, keep, is_unnamed=is_unnamed)
    elif is_named:
        path = _write_named_arrays(folder, profile, keys)
    else:
        (path,) = folder.iterdir()
    warnings = upload_warnings.for_prediction(profile, preprocessing)
    return PredictionInput(profile.kind, path, warnings)


def _expected_column(model_input: Input, source: Source) -> Column:
    """Describe a training column, so that the reader parses the new file's column the same way."""
    # A source that reads original cells parses them itself, so the reader leaves them as text.
    kind: ColumnType = (None if source.original else source.stored_as) or "text"
    shape = [source.width] if isinstance(source, Vector) else None
    kind = "image" if isinstance(model_input, ImageColumn) else "vector" if shape else kind
    return Column(
        name=source.column, type=kind, spelling=source.spelling, shape=shape, missing=0, distinct=0
    )


def _write_named_arrays(folder: Path, profile: Profile, keys: Mapping[str, str]) -> Path:
    """Combine the reader's arrays into one structured array, with a field for each input."""
    roles = {key: array.role for key, array in (profile.arrays or {}).items()}
    files = {name: folder / f"train_{roles.get(key, key)}.npy" for name, key in keys.items()}
    joined = join_arrays({name: np.load(file, mmap_mode="r") for name, file in files.items()})
    np.save(path := folder / "samples.npy", joined)
    return path


def _write_table(
    folder: Path, preprocessing: Preprocessing, keep: Sequence[str], *, is_unnamed: bool
) -> Path:
    """Combine the reader's two tables into one file, with the structs `inputs` and `kept`."""
    inputs = pl.read_parquet(folder / "table.parquet")
    original = pl.read_parquet(folder / "original.parquet")
    if is_unnamed:
        inputs.columns = original.columns = _names_in_training(inputs.columns, preprocessing)
    as_written = match_names(preprocessing.original_columns(), original.columns).values()
    structs = [inputs.with_columns(original[name] for name in as_written).to_struct("inputs")]
    if keep:
        kept = pl.DataFrame([original[name] for name in names_to_keep(keep, original.columns)])
        structs.append(kept.to_struct("kept"))
    pl.DataFrame(structs).write_parquet(path := folder / "samples.parquet")
    return path


def _names_in_training(names: list[str], preprocessing: Preprocessing) -> list[str]:
    """Return the names that the columns of a file without a header had in training.

    Such columns are named by position. If the file lacks the target, those after it have shifted.
    """
    inputs = next((one for one in preprocessing.inputs.values() if isinstance(one, Table)), None)
    targets = {source.column for source in preprocessing.target_sources()}
    if not (inputs and len(names) == inputs.columns - len(targets)):
        return names
    numbered = (f"column_{number}" for number in range(1, inputs.columns + 1))
    return [name for name in numbered if name not in targets][: len(names)]
