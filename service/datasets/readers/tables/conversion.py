"""A batch's cells in their stored form, with a note of each cell that changes meaning."""

import polars as pl

from fitd.preprocessing.cells import NO_VALUE, as_labels, as_numbers, as_times
from fitd.preprocessing.times import parse_clocks
from service.datasets.readers.tables.findings import Findings, quoted
from service.datasets.readers.tables.plan import Plan

_EXPECTED = {"integers": "numbers", "clocks": "times of day"}


def convert(cells: pl.Series, lines: pl.Series, plan: Plan, findings: Findings) -> pl.Series:
    survey = plan.column.survey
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
        )
        values = values.replace(plan.merges)
    return values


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
        findings.note_lines("missing_values", what, lost["line"].filter(is_absent))
    if not is_absent.all():
        strays = lost.filter(~is_absent)
        example = findings.example(plan.name, strays["cell"][0])
        what = (
            f"In {plan.name!r}, cells that are not {_EXPECTED.get(plan.form, plan.form)}, "
            f"such as {quoted([example])}, were read as missing"
        )
        findings.note_lines("unreadable_cells", what, strays["line"])
