"""A table's target columns: inferring the task, dropping rows that lack a target, and scaling."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.columns import Source
from fitd.preprocessing.inputs import Scaling
from fitd.preprocessing.outputs import Classes, MultiLabel, Numbers
from fitd.protocol.plan import Part
from service.datasets.stored import Subset
from service.preparation import labels, upload_warnings
from service.preparation.interface import PreparationRequest
from service.preparation.labels import non_numeric_majority
from service.preparation.tables import data_checks, encoders
from service.preparation.tables.columns import JobColumns, locate_cell_errors

_MAX_INFERRED_CLASSES = 20
_MAX_TAGS = 10_000
_YES_OR_NO = ["0", "1", "true", "false", "t", "f", "yes", "no", "y", "n"]


class Target:
    """The columns that one output predicts. Creating it decides what `kind` of target they are.

    classes   One column of labels.
    numbers   One or more columns of numbers.
    flags     Several yes-or-no columns, of which any may be yes.
    tags      One column with any number of labels in a cell.
    """

    def __init__(
        self,
        request: PreparationRequest,
        name: str,
        columns: JobColumns,
        pool: Subset,
        warnings: list[Notice],
    ) -> None:
        self._request, self.name, self._warnings = request, name, warnings
        self._data, self._needs = request.data.for_output(name), request.requirements.targets[name]
        self._names = columns.outputs[name]
        self.sources = [columns.source(column) for column in self._names]
        self.kind = self._choose_kind(columns, pool)
        if self.kind in ("flags", "tags"):
            self._check_suits_several_labels()
        if self.kind == "numbers":
            pointer = "/data/task" if len(self._names) == 1 and self._data.task else "/data/target"
            require_numbers(self.sources, self.read(pool.sample()), pointer)

    def read(self, rows: Subset) -> pl.DataFrame:
        return rows.read(self._names)

    def drop_missing(self, rows: Subset) -> Subset:
        """Return the rows that have this target. An empty cell of tags just has none."""
        if self.kind == "tags":
            return rows
        return drop_missing_targets(rows, self.sources, self.kind != "numbers", self._warnings)

    def fit_labels(self, pool: Subset) -> Classes | None:
        """Return the output with the labels in all the rows, or None if the target is numbers."""
        if self.kind == "numbers":
            return None
        source = self.sources[0]
        if self.kind == "classes":
            with upload_warnings.append_to_errors(self._request.train, source):
                output = self._fit_classes(source, pool)
        elif self._data.positive_class is not None:
            message = (
                "A row may have several labels, so no class is the positive one. Leave it out."
            )
            raise InvalidInputError(message, pointer="/data/positive_class")
        elif self.kind == "flags":
            flags = [self._fit_flag(column, pool) for column in self.sources]
            output = MultiLabel(source=source, names=self._names, columns=flags, shape=[len(flags)])
        else:
            names = _fit_tags(source, self.read(pool))
            output = MultiLabel(source=source, names=names, shape=[len(names)])
        return self._request.inherit_output(self.name, output)

    def fit_numbers(self, train: Subset) -> Numbers:
        table = self.read(train.sample())
        if any(source.numbers(table).n_unique() < 2 for source in self.sources):
            table = self.read(train)  # The sample may have missed a rare value.
        return fit_numeric_targets(self._request, self.name, self.sources, table, self._warnings)

    def encode_first_column(self, output: Classes | Numbers, rows: Subset) -> pl.Series:
        """Return the first of the values that `output` makes of each row."""
        if isinstance(output, MultiLabel):  # There may be thousands of tags.
            output = output.model_copy(update={"names": output.label_names[:1]})
        return pl.Series(output.encode(self.read(rows)).reshape(len(rows), -1)[:, 0])

    def _choose_kind(self, columns: JobColumns, pool: Subset) -> str:
        (name, *others), task, needs = self._names, self._data.task, self._needs.loss_needs
        for column in self._names:
            if (kind := columns.type(column)) in ("image", "vector"):
                raise InvalidInputError(
                    f"{column!r} holds {kind}s, which a table cannot have as its target. Choose "
                    "another column, or upload arrays.",
                    pointer="/data/target",
                )
        if others:
            return "flags" if self._are_flags(pool) else "numbers"
        if columns.type(name) == "tags" and task != "regression":
            return "tags"
        if task:
            return "classes" if task == "classification" else "numbers"
        if columns.type(name) != "number":
            return "classes"
        if self._data.outputs and needs in ("numbers", "indices", "one_hot"):
            return "numbers" if needs == "numbers" else "classes"
        return "classes" if self._look_like_classes(pool.sample()) else "numbers"

    def _look_like_classes(self, rows: Subset) -> bool:
        """Return whether a column of numbers holds two different ones, or a few whole ones."""
        (source,) = self.sources
        with locate_cell_errors(rows, source.column):
            values = source.numbers(self.read(rows)).drop_nulls()
        if len(distinct := values.unique()) <= 2:
            return True
        are_few = len(distinct) <= min(_MAX_INFERRED_CLASSES, len(values) / 5)
        if not (are_few and (distinct == distinct.round()).all()):
            return False
        message = (
            f"{source.column!r} holds {len(distinct)} different whole numbers, which are taken as "
            'classes. If they are amounts or grades, set "task": "regression".'
        )
        self._warnings.append(Notice(code="task_inferred", message=message))
        return True

    def _are_flags(self, pool: Subset) -> bool:
        """Return whether several columns are the labels of a multi-label target."""
        task, table = self._data.task, self.read(pool.sample())
        needs = self._needs.loss_needs
        if task or needs == "numbers" or not (needs or self._needs.suits_flags):
            return task == "classification"
        values = (source.label_keys(source.labels(table).unique()) for source in self.sources)
        return all(keys.drop_nulls().is_in(_YES_OR_NO).all() for keys in values)

    def _check_suits_several_labels(self) -> None:
        """Refuse a loss or an output layer that is for one class a row."""
        if self._needs.loss_needs in ("indices", "one_hot") or not self._needs.suits_flags:
            remedy = (
                "replace these columns with one that holds the class"
                if self.kind == "flags"
                else "give the column the type `category`"
            )
            raise InvalidInputError(
                "With this target a row may have several labels, which needs a sigmoid for each "
                f"and binary_crossentropy. For one class a row, as with a softmax, {remedy}.",
                pointer="/data/target",
            )

    def _fit_classes(self, source: Source, rows: Subset) -> Classes:
        return labels.fit_classes(source, rows.factorize(source.column), self._data, "/data/target")

    def _fit_flag(self, source: Source, rows: Subset) -> Classes:
        cells = rows.factorize(source.column).present()
        distinct = source.distinct(source.labels(cells).unique().drop_nulls().sort())
        if len(distinct) != 2:
            raise InvalidInputError(
                f"Each of several targets must hold numbers, or else two values such as 0 and 1, "
                f"and {source.column!r} holds {len(distinct)}. Leave out a constant one. Give a "
                "column of more classes an output of its own, in `data.outputs`.",
                pointer="/data/target",
            )
        return self._fit_classes(source, rows)


def _fit_tags(source: Source, table: pl.DataFrame) -> list[str]:
    tags = source.tags(table.unique()).explode().drop_nulls()
    names = sorted(source.distinct(tags.unique().sort()), key=labels.natural_sort_key)
    if not 2 <= len(names) <= _MAX_TAGS:
        raise InvalidInputError(
            f"{source.column!r} has {len(names):,} different tags, and a target takes 2 to "
            f"{_MAX_TAGS:,}. To take each cell as one class, give it the type `category`.",
            pointer="/data/target",
        )
    return names


def count_labels(output: Classes, parts: Mapping[Part, Subset]) -> list[int]:
    """Count the training rows of each class or, with several labels, their noes and yeses."""
    if not isinstance(output, MultiLabel):
        return labels.count_classes(output, parts, lambda r: r.factorize(output.source.column))
    for part, rows in parts.items():
        check_known_labels(output, rows, part)
    table = parts["train"].sample().read(source.column for source in output.sources)
    if output.columns:
        yeses = int(output.encode(table).sum())
    else:
        yeses = int(output.source.tags(table).list.n_unique().sum())
    return [len(table) * len(output.names) - yeses, yeses]


def check_known_labels(output: Classes, rows: Subset, part: str) -> None:
    """Refuse rows that have a label which the output lacks."""
    if isinstance(output, MultiLabel) and not output.columns:
        tags = output.source.tags(rows.read([output.source.column]).unique(maintain_order=True))
        labels.require_known(tags.explode().drop_nulls(), output.names, part, rows.pointer)
        return
    for column in output.columns if isinstance(output, MultiLabel) else [output]:
        found = column.source.labels(rows.factorize(column.source.column).present())
        labels.require_known(found, column.labels, part, rows.pointer)


def require_numbers(targets: list[Source], table: pl.DataFrame, pointer: str) -> None:
    """Refuse a target that is mostly not numbers. A stray word is reported later, with its row."""
    for target in targets:
        if target.stored_as == "number":
            continue
        if len(words := non_numeric_majority(target, target.labels(table))):
            remedy = (
                'Set "task": "classification", or leave it out'
                if pointer == "/data/task"
                else "A forecast's target must be numbers. So must each of several in one output, "
                "unless all are yes or no. Give a column of classes its own entry in `data.outputs`"
            )
            raise InvalidInputError(
                f"{target.column!r} holds values such as {words[0]!r}, not numbers. {remedy}.",
                pointer=pointer,
            )


def drop_missing_targets(
    rows: Subset, targets: list[Source], classify: bool, warnings: list[Notice]
) -> Subset:
    """Return the rows that have a value for every target, and warn of the others."""
    present = np.ones(len(rows), bool)
    for target in targets:
        with locate_cell_errors(rows):
            present &= _has_value(rows, target, classify)
    if not present.any():
        raise InvalidInputError("No row has a value for the target.", pointer=rows.pointer)
    if len(dropped := rows.indices[~present] + 1):
        message = (
            f"{len(dropped)} rows of {rows.dataset.id} have no target and are left out (rows "
            f"{', '.join(map(str, dropped[:5]))}{', …' * (len(dropped) > 5)})."
        )
        warnings.append(Notice(code="missing_target", message=message, count=len(dropped)))
    return rows.select(present) if len(dropped) else rows


def _has_value(rows: Subset, target: Source, classify: bool) -> NDArray[np.bool_]:
    if classify:
        return rows.factorize(target.column).map(lambda cells: target.labels(cells).is_not_null())
    return target.numbers(rows.read([target.column])).is_not_null().to_numpy()


def fit_numeric_targets(
    request: PreparationRequest,
    name: str,
    targets: list[Source],
    train: pl.DataFrame,
    warnings: list[Notice],
) -> Numbers:
    """Fit the standardization of numeric targets, unless they must keep their own units."""
    columns = [target.numbers(train).drop_nulls() for target in targets]
    for target, numbers in zip(targets, columns, strict=True):
        if numbers.n_unique() < 2:
            raise InvalidInputError(
                f"{target.column!r} is the same in all training rows: there is nothing to learn.",
                pointer="/data/target",
            )
        warnings += data_checks.warn_of_sentinel(target.column, numbers)
    means, stds = zip(*(encoders.mean_and_std(c.to_numpy()) for c in columns), strict=True)
    own_units = request.requirements.targets[name].in_own_units or request.keeps_units(
        request.data.scale
    )
    unscaling = None if own_units else Scaling(scale=list(stds), offset=list(means))
    output = Numbers(sources=targets, shape=[len(targets)], unscaling=unscaling)
    return request.inherit_output(name, output)
