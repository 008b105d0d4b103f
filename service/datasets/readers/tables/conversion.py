"""A batch's cells in their stored form, with a note of each cell that changes meaning."""

import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import NO_VALUE, as_labels, as_numbers, as_times
from fitd.preprocessing.times import parse_clocks
from service.datasets.readers.tables.findings import Findings, quoted
from service.datasets.readers.tables.plan import Plan

_EXPECTED = {"integers": "numbers", "clocks": "times of day"}
_VERBATIM = "list the column in the job's `data.verbatim`"


def convert(cells: pl.Series, lines: pl.Series, plan: Plan, findings: Findings) -> pl.Series:
    survey, findings = plan.column.survey, findings.about(plan.name)
    if survey.is_plain and plan.form == "integers":
        return cells.cast(pl.Int64, strict=False).alias(plan.name)
    if survey.is_plain and plan.form == "numbers" and plan.spelling.decimal == ".":
        return cells.cast(pl.Float64, strict=False).alias(plan.name)

    values = _values(cells, plan).alias(plan.name)
    if values.null_count() > cells.null_count():
        lost = pl.DataFrame({"cell": cells, "line": lines}).filter(values.is_null() & (cells != ""))
        _note_lost(lost, plan, findings)
    if plan.merges:
        findings.note_lines(
            "merged_labels",
            f"In {plan.name!r}, read {quoted(plan.merges)} as {quoted(plan.merges.values())}",
            lines.filter(values.is_in(list(plan.merges))),
            f"To keep them apart, {_VERBATIM}.",
        )
        values = values.replace(plan.merges)
    return values


def as_written(cells: pl.Series, plan: Plan) -> pl.Series:
    """The cells as the file had them: text, or numbers where its format has those."""
    survey = plan.column.survey
    if survey.are_typed and survey.present:
        kind = pl.Int64 if survey.are_integers else pl.Float64
        return cells.cast(kind, strict=False).alias(plan.name)
    is_empty = cells == ""
    return (cells.set(is_empty.fill_null(False), None) if is_empty.any() else cells).alias(
        plan.name
    )


def _values(cells: pl.Series, plan: Plan) -> pl.Series:
    match plan.form:
        case "integers":  # Not by way of floats, which would round a long id.
            integers = cells.cast(pl.Int64, strict=False)
            return integers.fill_null(as_numbers(cells, plan.spelling).cast(pl.Int64, strict=False))
        case "numbers":
            return as_numbers(cells, plan.spelling)
        case "times":
            return as_times(cells, plan.spelling)
        case "clocks":
            return parse_clocks(cells)
        case "labels":
            return as_labels(cells, plan.spelling)
        case "raw":
            return cells.replace("", None)


def _note_lost(lost: pl.DataFrame, plan: Plan, findings: Findings) -> None:
    is_absent = lost["cell"].is_in(list(NO_VALUE))
    if is_absent.any():
        written = pl.Series(sorted(plan.column.survey.absent))
        spellings = quoted(written.filter(_values(written, plan).is_null()))
        what = f"In {plan.name!r}, read {spellings} as missing"
        remedy = f"To keep such labels, {_VERBATIM}." if plan.form == "labels" else ""
        findings.note_lines("missing_values", what, lost["line"].filter(is_absent), remedy)
    if not is_absent.all():
        strays = lost.filter(~is_absent)
        expected = _EXPECTED.get(plan.form, plan.form)
        if plan.known and plan.spelling.version > 1 and not plan.spelling.has_strays:
            raise InvalidInputError(
                f"Column {plan.name!r} takes {expected}, and holds {quoted(strays['cell'][:1])} on "
                f"line {strays['line'][0]}. Correct it, or leave the cell empty."
            )
        example = findings.example(plan.name, strays["cell"][0])
        what = (
            f"In {plan.name!r}, cells that are not {expected}, "
            f"such as {quoted([example])}, were read as missing"
        )
        remedy = "The job's `data.replace` can give them values, and `data.types` keep them."
        findings.note_lines("unreadable_cells", what, strays["line"], "" if plan.known else remedy)
