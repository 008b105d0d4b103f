"""Converts a column's cells to their stored form, and warns of each that changes meaning."""

from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import NO_VALUE, ColumnType, Spelling, as_labels, as_numbers, as_times
from fitd.preprocessing.lists import are_finite, parse_vectors
from fitd.preprocessing.times import parse_clocks
from service.datasets.profile import Column
from service.datasets.readers.messages import quote_cells
from service.datasets.readers.tables.batches import to_cells
from service.datasets.readers.tables.context import WarningCollector
from service.datasets.readers.tables.types.stats import RawColumn

CellKind = Literal["integers", "numbers", "times", "clocks", "labels", "vectors", "raw"]
"""How cells are parsed. Clocks are times of day, and raw cells are kept as they are."""

_KIND_IN_MESSAGES = {"integers": "numbers", "clocks": "times of day"}
_VERBATIM = "list the column in the job's `data.verbatim`"
_STRAY_REMEDY = "The job's `data.replace` can give them values, and `data.types` keep them."


@dataclass(frozen=True)
class ColumnConverter:
    """Converts one column's cells, a batch at a time."""

    column: RawColumn
    kind: CellKind
    spelling: Spelling = field(default_factory=Spelling)
    merges: dict[str, str] = field(default_factory=dict)
    """Maps each rarer spelling of a label to its commonest spelling."""
    model_column: Column | None = None
    """For rows to predict on, the column of this name that the model was trained on."""
    length: int | None = None
    """The number of values in each vector."""

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def type(self) -> ColumnType | None:
        """The column's type, unless that depends on how often its values repeat."""
        if self.model_column:
            return self.model_column.type
        if self.kind == "vectors":
            return "vector"
        return "tags" if self.spelling.separator else self.column.declared_type

    @property
    def may_change_cells(self) -> bool:
        """Whether the stored values may not give the cells back as they were written."""
        stats = self.column.stats
        if self.type == "image":
            return True
        if self.kind == "vectors":
            return not self.column.is_nested
        if self.kind == "labels":
            return bool(self.merges or stats.missing)
        if self.kind == "integers" and stats.is_plain and stats.are_canonical:
            return False
        return self.kind != "raw" and not stats.are_typed

    def convert(self, cells: pl.Series, lines: pl.Series, warnings: WarningCollector) -> pl.Series:
        """Return the cells' stored values. `lines` has each cell's line number, for warnings."""
        stats, warnings = self.column.stats, warnings.for_column(self.name)
        if self.kind == "vectors":
            return self._to_vectors(cells, lines, warnings).alias(self.name)
        if cells.dtype.is_numeric() and stats.is_plain and self.kind in ("integers", "numbers"):
            return self._from_typed(cells).alias(self.name)
        cells = _as_text(cells)
        if stats.is_plain and self.kind == "integers":
            return cells.cast(pl.Int64, strict=False).alias(self.name)
        if stats.is_plain and self.kind == "numbers" and self.spelling.decimal == ".":
            return cells.cast(pl.Float64, strict=False).alias(self.name)

        values = self._parse(cells).alias(self.name)
        if values.null_count() > cells.null_count():
            is_lost = values.is_null() & (cells != "")
            self._note_lost(pl.DataFrame({"cell": cells, "line": lines}).filter(is_lost), warnings)
        if self.merges:
            rare, common = quote_cells(self.merges), quote_cells(self.merges.values())
            warnings.note_lines(
                "merged_labels",
                f"In {self.name!r}, read {rare} as {common}",
                lines.filter(values.is_in(list(self.merges))),
                f"To keep them apart, {_VERBATIM}.",
            )
            values = values.replace(self.merges)
        return values

    def as_written(self, cells: pl.Series) -> pl.Series:
        """Return the cells as the file had them: as text, or as numbers if its format has types."""
        stats, cells = self.column.stats, _as_text(cells)
        if stats.are_typed and stats.present:
            cells = cells.cast(pl.Int64 if stats.are_integers else pl.Float64, strict=False)
        elif (is_empty := cells == "").any():
            cells = cells.set(is_empty.fill_null(False), None)
        return cells.alias(self.name)

    def _from_typed(self, values: pl.Series) -> pl.Series:
        """Return what parsing the text of these finite numbers would."""
        if values.dtype.is_float():
            values = as_numbers(values, self.spelling)
            values = pl.Series(values.to_numpy() + 0.0, nan_to_null=True)  # Minus zero is zero.
        return values.cast(pl.Int64 if self.kind == "integers" else pl.Float64)

    def _to_vectors(
        self, cells: pl.Series, lines: pl.Series, warnings: WarningCollector
    ) -> pl.Series:
        """Return lists of `length` finite numbers. Others are missing, or refused if predicting."""
        if cells.dtype != pl.List:
            cells = _as_text(cells)
            cells = cells.set(cells.is_in(list(NO_VALUE)).fill_null(False), None)
        lists = parse_vectors(cells)
        lengths = lists.list.len()
        is_wrong = ~are_finite(lists) | (lengths != (self.length or lengths))
        if not len(wrong := is_wrong.arg_true()):
            return lists
        if self.model_column:
            count, found = self.length or lengths[wrong[0]], lengths[wrong[0]]
            cause = f"{found:,}" if found != count else "one that is not a finite number"
            raise InvalidInputError(
                f"Column {self.name!r} takes lists of {count:,} numbers, and line "
                f"{lines[wrong[0]]} has {cause}. Correct it, or leave the cell empty."
            )
        what = f"In {self.name!r}, lists with anything but finite numbers were read as missing"
        warnings.note_lines("unreadable_cells", what, lines.gather(wrong))
        return lists.zip_with(~is_wrong.fill_null(False), lists.clear(len(lists)))

    def _parse(self, cells: pl.Series) -> pl.Series:
        match self.kind:
            case "integers":  # They are cast directly, because floats would round a long id.
                integers = cells.cast(pl.Int64, strict=False)
                others = as_numbers(cells, self.spelling).cast(pl.Int64, strict=False)
                return integers.fill_null(others)
            case "numbers":
                return as_numbers(cells, self.spelling)
            case "times":
                return as_times(cells, self.spelling)
            case "clocks":
                return parse_clocks(cells)
            case "labels":
                return as_labels(cells, self.spelling)
            case _:
                return cells.replace("", None)

    def _note_lost(self, lost: pl.DataFrame, warnings: WarningCollector) -> None:
        """Warn about the cells that became null, given as a frame of `cell` and `line`."""
        is_missing = lost["cell"].is_in(list(NO_VALUE))
        if is_missing.any():
            markers = pl.Series(sorted(self.column.stats.missing))
            quoted = quote_cells(markers.filter(self._parse(markers).is_null()))
            what = f"In {self.name!r}, read {quoted} as missing"
            remedy = f"To keep such labels, {_VERBATIM}." if self.kind == "labels" else ""
            warnings.note_lines("missing_values", what, lost["line"].filter(is_missing), remedy)
        if not is_missing.all():
            self._note_strays(lost.filter(~is_missing), warnings)

    def _note_strays(self, strays: pl.DataFrame, warnings: WarningCollector) -> None:
        """Warn about cells that did not parse, or raise if the model's training data had none."""
        expected, (cell, line) = _KIND_IN_MESSAGES.get(self.kind, self.kind), strays.row(0)
        if self.model_column and self.spelling.version > 1 and not self.spelling.has_strays:
            raise InvalidInputError(
                f"Column {self.name!r} takes {expected}, and holds {quote_cells([cell])} on "
                f"line {line}. Correct it, or leave the cell empty."
            )
        warnings.note_lines(
            "unreadable_cells",
            f"In {self.name!r}, cells that are not {expected}, such as "
            f"{quote_cells([warnings.first_example(self.name, cell)])}, were read as missing",
            strays["line"],
            "" if self.model_column else _STRAY_REMEDY,
        )


def _as_text(cells: pl.Series) -> pl.Series:
    return cells if cells.dtype == pl.String else to_cells(cells)
