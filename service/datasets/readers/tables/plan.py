"""From the surveys, how each column is to be read."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from fitd.preprocessing.cells import MISSING, Spelling, as_times, fold, fold_name
from service.datasets.profile import Column
from service.datasets.readers.tables.conventions import Conventions
from service.datasets.readers.tables.source import Request
from service.datasets.readers.tables.survey import Survey

Form = Literal["integers", "numbers", "times", "clocks", "labels", "raw"]

_TIME_NAME = re.compile(r"(?i:(?:^|[\W_])(?:date|datetime|timestamp|datum|fecha))$|[a-z]Date$")
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Plan:
    name: str
    form: Form
    spelling: Spelling = field(default_factory=Spelling)
    merges: dict[str, str] = field(default_factory=dict)
    """Rarer spellings of a label, to its commonest."""
    known: Column | None = None
    is_index: bool = False
    """Whether it is a first column with no name, as pandas and R write row labels."""


def plan_column(name: str, survey: Survey, conventions: Conventions, request: Request) -> Plan:
    if request.known:
        return _plan_known(name, survey, conventions, request)
    form, unit = _form(name, survey)
    spelling = conventions.spelling(name, survey, form, Spelling(unit=unit))
    if unit:
        request.findings.note("units_dropped", f"Read {name!r} as numbers of {unit!r}")
    if form == "times" and survey.numbers > survey.times:
        what = f"Read the numbers in {name!r} as dates, such as {_example_date(survey)}"
        request.findings.note("numbers_as_dates", what, "Rename the column if they are not.")
    if form != "labels":
        return Plan(name, form, spelling)
    if survey.numbers > survey.present / 2:
        _note_mixed(name, survey, request)
    if _is_na_a_label(survey):
        spelling = spelling.model_copy(update={"na_is_label": True})
        request.findings.note(
            "na_is_label",
            f"Kept 'NA' in {name!r} as a label, since the others are codes like it",
            "If it means missing, list it in the job's `data.missing_values`.",
            count=survey.absent["NA"],
        )
    return Plan(name, form, spelling, _merges(survey))


def _plan_known(name: str, survey: Survey, conventions: Conventions, request: Request) -> Plan:
    known = request.known_by_name.get(fold_name(name))
    if known is None:
        return Plan(name, "raw")
    form: Form = "labels"
    if known.type == "number":
        form = "numbers"
    elif known.type == "time":
        form = "times"
    elif known.type == "id" and _form("", survey)[0] == "integers":
        form = "integers"
    elif known.type == "category" and survey.clocks == survey.present > 0:
        form = "clocks"
    return Plan(name, form, conventions.spelling(name, survey, form, known.spelling), known=known)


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


def _note_mixed(name: str, survey: Survey, request: Request) -> None:
    if survey.has_codes:
        what = f"Kept {name!r} as text, since it has leading zeros or very long numbers"
    else:
        what = f"Kept {name!r} as text, since some of its cells are not numbers"
    remedy = "To use it as numbers, say so in the job's `data.types`."
    request.findings.note("numbers_as_text", what, remedy, count=survey.present - survey.numbers)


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
