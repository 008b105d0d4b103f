"""Splitting a table of independent rows, and fitting the preprocessing of its columns."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from fitd.errors import InvalidInputError, suggest
from fitd.notice import Notice
from fitd.preprocessing.cells import fold_name, match_name
from fitd.preprocessing.columns import Source
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.features import Number, Time, Vector
from fitd.preprocessing.inputs import ImageColumn, Input, Table
from fitd.preprocessing.outputs import Classes, Numbers
from fitd.protocol.plan import Part
from fitd.spec.data import Data
from service.datasets.profile import Column
from service.datasets.stored import Subset
from service.preparation import labels, splits
from service.preparation.arrays.inputs import augmentation_fields
from service.preparation.folds import assign_folds
from service.preparation.interface import PreparationRequest, PreparedData
from service.preparation.named_errors import about_output
from service.preparation.sample_weights import check_sample_weights
from service.preparation.shuffling import measure_class_spread
from service.preparation.tables import time_split
from service.preparation.tables.columns import JobColumns, locate_cell_errors
from service.preparation.tables.inputs import InputFitter
from service.preparation.tables.targets import Target, count_labels


def fit_table(
    request: PreparationRequest, plan: splits.SplitPlan, split_file: Path
) -> PreparedData:
    """Prepare a table in which some columns are predicted from the others."""
    data, warnings, pool, predefined = request.data, plan.warnings, plan.pool, plan.predefined
    columns, targets = JobColumns(data, pool, warnings), []
    for name in columns.outputs:
        with about_output(data, name):
            targets.append(target := Target(request, name, columns, pool, warnings))
            pool = target.drop_missing(pool)
            predefined = {part: target.drop_missing(rows) for part, rows in predefined.items()}
    if image := columns.only_image():
        pool = _drop_missing_images(pool, image, warnings)
        predefined = {
            p: _drop_missing_images(rows, image, warnings) for p, rows in predefined.items()
        }
    split_by, times = columns.split_names(), None
    if data.split_by_time and plan.fractions:
        pool, times = time_split.read_times(pool, split_by[0], columns, warnings)
    classes: dict[str, Classes | None] = {}
    for target in targets:
        with about_output(data, target.name):
            classes[target.name] = target.fit_labels(pool)

    with_one_label = [output for output in classes.values() if output and not output.shape]
    strata = [labels.encode_classes(o, pool.factorize(o.source.column)) for o in with_one_label]
    groups = None
    if times is not None:
        split = time_split.split_by_time(pool, plan.fractions, times, warnings)
        warnings += time_split.check_late_classes(with_one_label, split["train"])
    elif data.split_by:
        groups = columns.source(split_by[0]).labels(pool.read(split_by))
        split = splits.split_by_group(pool, plan.fractions, groups, data.split_seed)
    else:
        split = splits.split_at_random(pool, plan.fractions, strata, data.split_seed)
    parts = splits.order_parts(split | predefined)
    folds = assign_folds(pool, parts["train"], plan.folds, strata, data.split_seed, groups)
    outputs: dict[str, Classes | Numbers] = {}
    for target in targets:
        with about_output(data, target.name):
            outputs[target.name] = classes[target.name] or target.fit_numbers(parts["train"])

    filled_in = plan.filled_in | labels.task_fields(outputs)
    filled_in |= {} if data.outputs or data.target else {"target": columns.targets[0]}
    if request.inherited:
        inputs = _inherit_inputs(request.inherited, columns)
        filled_in |= augmentation_fields(data, inputs, lambda _: (0, 255))
    else:
        first = targets[0].encode_first_column(outputs[targets[0].name], parts["train"].sample())
        fitter = InputFitter(request, columns, parts["train"], first, warnings)
        inputs = fitter.fit(reserved=split_by)
        filled_in |= fitter.filled_in

    weights = columns.source(columns.weight) if columns.weight else None
    warnings += check_sample_weights(weights, parts) if weights else []
    preprocessing = Preprocessing(inputs=inputs, outputs=outputs, sample_weight=weights)
    check_readable(preprocessing, parts.values())
    # Rows that are held out by time may have classes that training lacks.
    checked = {p: rows for p, rows in parts.items() if times is None or p not in plan.fractions}
    class_counts = _count_classes(data, outputs, checked)
    return PreparedData(
        preprocessing=preprocessing,
        parts=splits.write_split(parts, preprocessing, split_file, folds),
        folds=plan.folds,
        filled_in=filled_in,
        id_columns=columns.id_names(),
        class_counts=class_counts,
        class_spread=measure_class_spread(pool, strata),
        warnings=warnings,
    )


def _count_classes(
    data: Data, outputs: Mapping[str, Classes | Numbers], parts: Mapping[Part, Subset]
) -> dict[str, list[int]]:
    """Count each output's classes in the train part, and refuse any other class in `parts`."""
    counts = {}
    for name, output in outputs.items():
        if isinstance(output, Classes):
            with about_output(data, name):
                counts[name] = count_labels(output, parts)
    return counts


def check_readable(preprocessing: Preprocessing, parts: Iterable[Subset]) -> None:
    """Refuse a dataset with any cell that a worker would fail to read.

    Workers encode whole files, so all rows of each dataset count, used or not.
    """
    for rows in {rows.dataset.id: rows for rows in parts}.values():
        check_inputs(preprocessing, whole := rows.all_stored())
        outputs, stored = preprocessing.outputs.values(), _stored_columns(rows)
        sources = [s for output in outputs if isinstance(output, Numbers) for s in output.sources]
        if (weights := preprocessing.sample_weight) and fold_name(weights.column) in stored:
            sources.append(weights)
        for source in sources:
            if not _is_parsed(source, stored, "number"):
                with locate_cell_errors(rows):
                    source.numbers(whole.read([source.column]))


def check_inputs(preprocessing: Preprocessing, rows: Subset) -> None:
    """Refuse rows that lack an input's column, or have a cell that its encoder cannot read.

    A column that the upload has already parsed in the right way is not read again.
    """
    stored = _stored_columns(rows)
    for model_input in preprocessing.inputs.values():
        has_ids = isinstance(model_input, Table) and model_input.id_limit
        for source in model_input.sources:
            if fold_name(source.column) not in stored:
                known = [column.name for column in stored.values()]
                raise InvalidInputError(
                    f"The rows have no column {source.column!r}, which the model needs. "
                    f"{suggest(source.column, known)}",
                    pointer=rows.pointer,
                )
            kind = "image" if isinstance(model_input, ImageColumn) else _parsed_type(source)
            if has_ids or not _is_parsed(source, stored, kind):
                with locate_cell_errors(rows, source.column):
                    for table in rows.read_shards([source.column]):
                        _encode(model_input, source, table)


def _encode(model_input: Any, source: Source, table: pl.DataFrame) -> None:
    if isinstance(model_input, ImageColumn):
        source.images(table)
    elif _parsed_type(source):
        model_input.encode_feature(source, table)
    else:
        source.labels(table)


def _parsed_type(source: Source) -> str | None:
    """Return the type that a feature parses its cells as, or None if any cell will do."""
    return source.type if isinstance(source, Number | Time | Vector) else None


def _stored_columns(rows: Subset) -> dict[str, Column]:
    return {fold_name(column.name): column for column in rows.dataset.profile.columns or []}


def _is_parsed(source: Source, stored: dict[str, Column], kind: str | None) -> bool:
    """Return whether the stored column exists, and every cell is known to be of the type `kind`."""
    if (column := stored.get(fold_name(source.column))) is None:
        return False
    if isinstance(source, Vector) and column.shape != [source.width]:
        return False
    return kind is None or (column.type == kind and not source.replace and not source.original)


def _drop_missing_images(rows: Subset, name: str, warnings: list[Notice]) -> Subset:
    """Leave out the rows that have no image, for a model that reads nothing else."""
    column = _stored_columns(rows).get(fold_name(name))
    if not (column and column.missing):
        return rows
    present = pl.concat(table.to_series().is_not_null() for table in rows.read_shards([name]))
    if count := len(rows) - int(present.sum()):
        message = (
            f"{count:,} rows of {rows.dataset.id} have no image in {name!r}, and are left out."
        )
        warnings.append(Notice(code="missing_input", message=message, column=name, count=count))
    return rows.select(present.to_numpy())


def _inherit_inputs(inherited: Preprocessing, columns: JobColumns) -> dict[str, Input]:
    for source in inherited.input_sources():
        if match_name(source.column, columns.targets):
            raise InvalidInputError(
                f"The earlier job's model reads {source.column!r}, so it cannot be the target.",
                pointer="/data/target",
            )
    return inherited.inputs
