"""From the surveys, how each column is to be read."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from fitd.preprocessing.cells import MISSING, Spelling, as_times, fold, fold_name
from service.datasets.profile import Column
from service.datasets.readers.tables.conventions import Conventions
from service.datasets.readers.tables.findings import Findings
from service.datasets.readers.tables.source import Request
from service.datasets.readers.tables.staging import StagedColumn
from service.datasets.readers.tables.survey import Survey

Form = Literal["integers", "numbers", "times", "clocks", "labels", "raw"]

_TIME_NAME = re.compile(r"(?i:(?:^|[\W_])(?:date|datetime|timestamp|datum|fecha))$|[a-z]Date$")
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Plan:
    column: StagedColumn
    form: Form
    spelling: Spelling = field(default_factory=Spelling)
    merges: dict[str, str] = field(default_factory=dict)
    """Rarer spellings of a label, to its commonest."""
    known: Column | None = None

    @property
    def name(self) -> str:
        return self.column.name


def plan_column(column: StagedColumn, conventions: Conventions, request: Request) -> Plan:
    if request.known:
        return _plan_known(column, conventions, request)
    name, survey, findings = column.name, column.survey, request.findings
    form, unit = _form(name, survey)
    if form == "labels":
        return _plan_labels(column, findings)
    if unit:
        findings.note("units_dropped", f"Read {name!r} as numbers of {unit!r}")
    if form == "times" and survey.numbers > survey.times:
        what = f"Read the numbers in {name!r} as dates, such as {_example_date(survey)}"
        findings.note("numbers_as_dates", what, "Rename the column if they are not.")
    if column.is_declared_string and form != "clocks":
        what = f"Read {name!r} as {form}, though the file types it as strings"
        findings.note("retyped_column", what)
    return Plan(column, form, conventions.spelling(name, survey, form, Spelling(unit=unit)))


def _plan_labels(column: StagedColumn, findings: Findings) -> Plan:
    name, survey = column.name, column.survey
    if survey.numbers > survey.present / 2:
        cause = "some of its cells are not numbers"
        if survey.has_codes:
            cause = "it has leading zeros or very long numbers"
        findings.note(
            "numbers_as_text",
            f"Kept {name!r} as text, since {cause}",
            "To use it as numbers, say so in the job's `data.types`.",
        )
    if na_is_label := _is_na_a_label(survey):
        findings.note(
            "na_is_label",
            f"Kept 'NA' in {name!r} as a label, since the others are codes like it",
            "If it means missing, list it in the job's `data.missing_values`.",
            count=survey.absent["NA"],
        )
    return Plan(column, "labels", Spelling(na_is_label=na_is_label), _merges(survey))


def _plan_known(column: StagedColumn, conventions: Conventions, request: Request) -> Plan:
    known, survey = request.known_by_name.get(fold_name(column.name)), column.survey
    if known is None:
        return Plan(column, "raw")
    found, unit = _form("", survey)
    form: Form = "labels"
    if known.type == "number":
        form = "numbers"
    elif known.type == "time":
        form = "times"
    elif (known.type, found) in (("id", "integers"), ("id", "numbers"), ("category", "clocks")):
        form = found
    usual = known.spelling
    if unit and not usual.unit and form == "numbers":
        request.findings.note("units_dropped", f"Read {column.name!r} as numbers of {unit!r}")
        usual = usual.model_copy(update={"unit": unit})
    return Plan(column, form, conventions.spelling(column.name, survey, form, usual), known=known)


def _form(name: str, survey: Survey) -> tuple[Form, str]:
    """The form of the cells, and the unit that follows them."""
    if _nearly_all(survey.times, survey):
        # 10.03.04 is both, so a column is of dates only if none of it has to be a clock.
        return ("clocks" if survey.clocks else "times"), ""
    if survey.clocks and _nearly_all(survey.clocks + survey.times, survey):
        return "clocks", ""
    if _nearly_all(survey.numbers + survey.times, survey) and _counts_days(name, survey):
        return "times", ""
    if survey.has_codes:
        return "labels", ""
    if _nearly_all(survey.numbers, survey) and not _is_scale(survey):
        return ("integers" if survey.are_integers else "numbers"), ""
    if len(survey.units) == 1 and _nearly_all(survey.numbers + survey.units.total(), survey):
        [(unit, count)] = survey.units.items()
        if count > survey.numbers and unit not in ("st", "nd", "rd", "th"):
            return "numbers", unit
    return "labels", ""


def _nearly_all(count: int, survey: Survey) -> bool:
    strays = survey.present - count
    return count > strays and strays <= max(1, _STRAY_SHARE * survey.present)


def _is_scale(survey: Survey) -> bool:
    """A few numbers with a recurring word, as in 0, 1, 2, 3+, are all answers."""
    strays = survey.present - survey.numbers
    return survey.has_few_numbers and strays > 1


def _counts_days(name: str, survey: Survey) -> bool:
    """Whether a column named as a date holds 20240131, serial days or Unix time."""
    if not (_TIME_NAME.search(name) and survey.few_numbers) or survey.has_codes:
        return False
    numbers = pl.Series(list(survey.few_numbers))
    are_years = (numbers.str.len_bytes() <= 4).any()
    return not are_years and not as_times(numbers, Spelling()).has_nulls()


def _example_date(survey: Survey) -> str:
    number = min(survey.few_numbers)
    return f"{number} for {as_times(pl.Series([number]), Spelling()).item():%Y-%m-%d}"


def _is_na_a_label(survey: Survey) -> bool:
    """Whether NA stands among country or region codes, with no other sign of missing."""
    labels = survey.labels or ()
    are_codes = all(re.fullmatch("[A-Z]{2,5}", label) for label in labels) and not survey.numbers
    pairs = sum(len(label) == 2 for label in labels)
    return bool(survey.absent["NA"]) and are_codes and pairs > 0 and set(labels) != {"YES", "NO"}


def _merges(survey: Survey) -> dict[str, str]:
    if survey.labels is None or survey.words > 6 * survey.present:
        return {}
    counts = survey.labels + Counter({k: n for k, n in survey.absent.items() if k not in MISSING})
    if len(counts) > 100 and len(counts) > 0.9 * survey.present:
        return {}  # In codes that hardly repeat, case tells one from another.
    labels = sorted(counts, key=lambda label: (-counts[label], label))
    commonest: dict[str, str] = {}
    keys = fold(pl.Series(labels, dtype=pl.String))
    merges = {label: commonest.setdefault(k, label) for label, k in zip(labels, keys, strict=True)}
    return {label: merged for label, merged in merges.items() if label != merged}
