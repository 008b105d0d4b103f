"""Applying a job's `data` options to a table's columns: their names, types and clean-up.

An upload stores a table's parsed values, and also its *original cells* wherever parsing may have
changed them. A job reads the original cells of a column when it needs to undo that parsing.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

import polars as pl

from fitd.errors import InvalidInputError, pointer_to, suggest
from fitd.notice import Notice
from fitd.preprocessing import cells, lists
from fitd.preprocessing.cells import match_name, match_names
from fitd.preprocessing.columns import Source
from fitd.spec.base import OUTPUT, for_name
from fitd.spec.data import Data, as_list
from service.datasets.profile import Column
from service.datasets.stored import StoredDataset, Subset
from service.preparation.interface import PreparationRequest

_MAX_ID_COLUMNS = 3


class JobColumns:
    """A table's columns as one job reads them. Creating it checks the names that `data` gives."""

    def __init__(self, data: Data, rows: Subset, warnings: list[Notice]) -> None:
        self._data, self._original = data, rows.dataset.original_columns
        self._stored = {column.name: column for column in rows.dataset.profile.columns or []}
        self.count = len(self._stored)
        self._verbatim = set(self.match_all(data.verbatim, "verbatim"))
        self._types: dict[str, cells.ColumnType] = {
            name: "category" for name in self._verbatim if self._stored[name].type != "text"
        }
        self._types |= {self._match(n, "types", n): kind for n, kind in data.types.items()}
        self._replace = {self._match(n, "replace", n): pairs for n, pairs in data.replace.items()}
        missing = data.missing_values
        self._missing_values = (
            dict.fromkeys(self._stored, missing)
            if isinstance(missing, list)
            else {self._match(n, "missing_values", n): values for n, values in missing.items()}
        )
        self.outputs = self._match_outputs(rows.dataset.profile.target)
        """The columns of each output."""
        self.targets = list(dict.fromkeys(chain.from_iterable(self.outputs.values())))
        self.weight = next(iter(self.match_all(data.sample_weight, "sample_weight")), None)
        self._requested_types = dict(self._types)
        for output, (name, *_) in self.outputs.items():
            if for_name(data.task, output) == "classification" and name not in self._replace:
                self._requested_types.setdefault(name, "category")
        self._separators: dict[str, str] = {}
        for name in data.types:
            self._prepare_retyping(self._match(name), rows.sample())
        for name, column in self._stored.items():
            has_missing_labels = column.type == "category" and self._missing_values.get(name)
            if name in self._replace or has_missing_labels:
                self._retype_after_cleanup(name, rows.read([name]).unique(), warnings)

    def _match_outputs(self, default_target: str | None) -> dict[str, list[str]]:
        if outputs := self._data.outputs:
            return {name: self.match_all(given, "outputs", name) for name, given in outputs.items()}
        if (target := self._data.target or default_target) is None:
            raise InvalidInputError(
                f"Name the column to predict in `data.target`. {suggest('', self._stored)}",
                pointer="/data/target",
            )
        return {OUTPUT: self.match_all(target, "target")}

    def _prepare_retyping(self, name: str, rows: Subset) -> None:
        """Check that a column can have the type in `data.types`, and find its tags' separator."""
        stored, kind = self._stored[name], self.type(name)
        if kind == "image" and stored.type != "image":
            raise InvalidInputError(
                f"The cells of {name!r} name no images that were uploaded with them. Upload the "
                "table and the images together, in one archive.",
                pointer=pointer_to("data", "types", name),
            )
        if kind == "tags" and not stored.spelling.separator:
            self._separators[name] = lists.find_separator(rows.read([name]).to_series())

    def _retype_after_cleanup(self, name: str, table: pl.DataFrame, warnings: list[Notice]) -> None:
        """Infer a column's type again, since clean-up may turn labels into numbers or back."""
        source = self.source(name)
        before = cells.as_labels(cells.as_strings(table[name]).drop_nulls()).drop_nulls()
        after = source.labels(table).drop_nulls()
        were_numbers = not cells.as_numbers(before, source.spelling).has_nulls()
        are_numbers = not cells.as_numbers(after, source.spelling).has_nulls()
        if self._stored[name].type == "number" and not are_numbers:
            self._types.setdefault(name, "category")
        elif self._stored[name].type == "category" and are_numbers and not were_numbers:
            self._types.setdefault(name, "number")
        if keys := source.unused_replacements(table):
            message = f"`data.replace` matches no cell of {name!r} in the training data for {keys}."
            warnings.append(Notice(code="replace_unused", message=message, column=name))

    def _match(self, name: str, *path: str | int) -> str:
        if match := match_name(name, self._stored):
            return match
        raise InvalidInputError(
            f"The dataset has no column {name!r}. {suggest(name, self._stored)}",
            pointer=pointer_to("data", *path),
        )

    def match_all(self, names: str | list[str] | None, *path: str) -> list[str]:
        """Return the names as the table spells them. `path` leads from `data` to their field."""
        if isinstance(names, str):
            return [self._match(names, *path)]
        matches = (self._match(name, *path, index) for index, name in enumerate(as_list(names)))
        return list(dict.fromkeys(matches))

    def type(self, name: str) -> cells.ColumnType:
        return self._types.get(name, self._stored[name].type)

    def stored(self, name: str) -> Column:
        return self._stored[name]

    def source(self, name: str) -> Source:
        """Return how the column is to be read and cleaned before it is encoded."""
        kind, original = self._stored[name].type, name in self._original
        is_retyped = original and self._requested_types.get(name, kind) != kind
        spelling = self._stored[name].spelling
        if name in self._separators:
            spelling = spelling.model_copy(update={"separator": self._separators[name]})
        return Source(
            column=name,
            stored_as=kind if kind in ("number", "time") and not is_retyped else None,
            verbatim=name in self._verbatim,
            original=original,
            spelling=spelling,
            missing_values=self._missing_values.get(name, []),
            replace=self._replace.get(name, {}),
        )

    def feature_names(self, reserved: Iterable[str], warnings: list[Notice]) -> list[str]:
        """Return the columns to learn from, which never include targets, weights or `exclude`.

        They are `data.features`, or by default all columns but ids and the `reserved` ones.
        """
        excluded = {*self.match_all(self._data.exclude, "exclude"), *self.targets, self.weight}
        if self._data.features is not None:
            requested = self.match_all(self._data.features, "features")
            if not self._data.forecast and (leaked := set(requested) & set(self.targets)):
                raise InvalidInputError(
                    f"{leaked.pop()!r} is the target, so it cannot be a feature too.",
                    pointer="/data/features",
                )
            return [name for name in requested if name not in excluded]
        excluded.update(reserved)
        names = [name for name in self._stored if name not in excluded]
        ids = [name for name in names if self.type(name) == "id"]
        warnings += warn_left_out(ids, "they are ids", "To use one, set its type in `data.types`.")
        return [name for name in names if self.type(name) != "id"]

    def named_inputs(self) -> dict[str, list[str]]:
        """Return the columns of each input in `data.inputs`."""
        data = self._data
        reasons = dict.fromkeys(self.match_all(data.exclude, "exclude"), "is in `data.exclude`")
        if data.features is not None:
            unlisted = self._stored.keys() - self.match_all(data.features, "features")
            reasons |= dict.fromkeys(unlisted, "is not in `data.features`")
        reasons |= dict.fromkeys(self.targets, "is a target")
        reasons |= {self.weight: "holds the sample weights"} if self.weight else {}
        inputs = {n: self.match_all(given, "inputs", n) for n, given in (data.inputs or {}).items()}
        for input_name, names in inputs.items():
            if name := next((name for name in names if name in reasons), None):
                raise InvalidInputError(
                    f"{name!r} {reasons[name]}, so no input can read it. Remove it from one.",
                    pointer=pointer_to("data", "inputs", input_name),
                )
        return inputs

    def split_names(self) -> list[str]:
        """Return the column that decides each row's part, if there is one."""
        by_group = self.match_all(self._data.split_by, "split_by")
        return by_group or self.match_all(self._data.split_by_time, "split_by_time")

    def only_image(self) -> str | None:
        """Return the column of images, if the job reads one and nothing else."""
        named = list(chain.from_iterable(self.named_inputs().values()))
        names = named or self.feature_names(self.split_names(), [])
        return names[0] if len(names) == 1 and self.type(names[0]) == "image" else None

    def id_names(self) -> list[str]:
        """Return the first few columns of ids or file names, for the rows of `predictions.csv`."""
        names = [name for name in self._stored if self.type(name) in ("id", "image")]
        return names[:_MAX_ID_COLUMNS]


def warn_left_out(names: list[str], reason: str, remedy: str = "") -> list[Notice]:
    """Return a warning that the named columns are not used, or none if there are no names."""
    listing = ", ".join(map(repr, names[:10])) + ", …" * (len(names) > 10)
    message = f"These columns are left out because {reason}: {listing}. {remedy}".strip()
    return [Notice(code="column_left_out", message=message, count=len(names))] if names else []


@contextmanager
def locate_cell_errors(rows: Subset, column: str | None = None) -> Iterator[None]:
    """Give a JSON Pointer to an error about unreadable cells, which is raised without one.

    It points at the type of `column` if the rows are the training data's, and else at the dataset.
    """
    try:
        yield
    except InvalidInputError as error:
        if error.faults:
            raise
        at_type = column is not None and rows.pointer == "/data/dataset"
        raise InvalidInputError(
            f"{error.detail} `data.types` and `data.missing_values` say how a column is read.",
            pointer=pointer_to("data", "types", column or "") if at_type else rows.pointer,
        ) from None


def choose_original_columns(request: PreparationRequest) -> PreparationRequest:
    """Return the request with its datasets set to read the original cells that the job needs.

    As few columns as possible are chosen, so that workers seldom have to fetch the original cells.
    """
    data, train = request.data, request.train
    columns = {column.name: column for column in train.profile.columns or []}
    mentioned = [*data.types, *data.verbatim, *data.replace, *_classified_columns(data)]
    matches = {name: columns[n] for name, n in match_names(mentioned, list(columns)).items()}
    for index, name in enumerate(data.verbatim):
        if name in matches and matches[name].spelling.version < 2:
            raise InvalidInputError(
                f"{train.id} was stored without its original cells. Upload the file again.",
                pointer=pointer_to("data", "verbatim", index),
            )
    names = {c.name for name, c in matches.items() if _needs_original(name, c, data, train)}
    if request.inherited:
        inputs = [source.column for source in request.inherited.input_sources()]
        names = {name for name in names if not match_name(name, inputs)}
        names |= {source.column for source in request.inherited.input_sources() if source.original}
    train = train.with_original_columns(names)
    held_out = {part: d.with_original_columns(names) for part, d in request.held_out.items()}
    return request.model_copy(update={"train": train, "held_out": held_out})


def _needs_original(name: str, column: Column, data: Data, dataset: StoredDataset) -> bool:
    """Return whether parsing lost something that the job needs. `data` calls the column `name`."""
    if column.spelling.version < 2:  # It was stored without its original cells.
        return False
    if name in data.verbatim or _any_read_as_missing(column, list(data.replace.get(name, {}))):
        return True
    is_retyped = data.types.get(name, column.type) != column.type
    if column.type in ("time", "image"):
        return is_retyped
    if column.type != "number" or data.types.get(name) == "time":
        return False
    if is_retyped and column.spelling.has_strays:
        return True
    is_classified = name in _classified_columns(data)
    return (is_retyped or is_classified) and _has_merged_numbers(column, dataset)


def _classified_columns(data: Data) -> list[str]:
    """Return the targets that `data.task` makes classes of."""
    outputs = [data.for_output(name) for name in data.output_names]
    return [name for one in outputs if one.task == "classification" for name in as_list(one.target)]


def _any_read_as_missing(column: Column, texts: list[str]) -> bool:
    parse = {"number": cells.as_numbers, "time": cells.as_times}.get(column.type, cells.as_labels)
    return parse(pl.Series(texts, dtype=pl.String), column.spelling).has_nulls()


def _has_merged_numbers(column: Column, dataset: StoredDataset) -> bool:
    """Return whether labels such as 1.1 and 1.10 were stored as one number."""
    rows = dataset.with_original_columns([column.name]).part("train", "/data/dataset").sample()
    written = cells.as_strings(rows.read([column.name]).to_series()).unique()
    decimals = written.filter(written.str.contains(r"^\d+\.\d+$"))
    keys = Source(column=column.name, original=True).label_keys(decimals)
    return keys.n_unique() > cells.fold(decimals).n_unique()
