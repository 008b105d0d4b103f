"""From the surveys, how each column is to be read."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from fitd.preprocessing.cells import MISSING, Spelling, as_times, fold, fold_name
from fitd.preprocessing.numerals import MULTIPLIERS
from service.datasets.profile import Column
from service.datasets.readers.tables.conventions import Conventions
from service.datasets.readers.tables.findings import Findings, quoted
from service.datasets.readers.tables.source import Request
from service.datasets.readers.tables.staging import StagedColumn
from service.datasets.readers.tables.survey import Survey

Form = Literal["integers", "numbers", "times", "clocks", "labels", "raw"]

_TIME_NAME = re.compile(r"(?i:(?:^|[\W_])(?:date|datetime|timestamp|datum|fecha))$|[a-z]Date$")
_TO_DATE = re.compile(r"(?i:[a-z][\W_]+to[\W_]+date)$|[a-z]ToDate$")
_STRAY_SHARE, _MAX_PLACEHOLDERS = 0.05, 3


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

    @property
    def may_change_cells(self) -> bool:
        """Whether the stored values may not give the cells back as they were written."""
        survey = self.column.survey
        if self.form == "labels":
            return bool(self.merges or survey.absent)
        if self.form == "integers" and survey.is_plain and survey.are_canonical:
            return False
        return self.form != "raw" and not survey.are_typed


def plan_column(column: StagedColumn, conventions: Conventions, request: Request) -> Plan:
    if request.known:
        return _plan_known(column, conventions, request)
    name, survey, findings = column.name, column.survey, request.findings.about(column.name)
    form = _form(name, survey)
    if form == "labels":
        return _plan_labels(column, findings)
    spelling, readable = Spelling(version=2), survey.present
    if form in ("integers", "numbers"):
        spelling = _with_suffixes(spelling, name, survey, findings)
        spelling = spelling.model_copy(update={"percent": "%" in survey.symbols})
        readable = survey.numbers + _suffixed(survey, spelling)
        _note_merged_numbers(name, survey, findings)
    elif form == "times":
        readable = survey.times + survey.numbers * _counts_days(name, survey)
        if survey.numbers > survey.times:
            findings.note(
                "numbers_as_dates",
                f"Read the numbers in {name!r} as dates, such as {_example_date(survey)}",
                "If they are not, give the column another type in the job's `data.types`.",
            )
    if column.is_declared_string and form != "clocks":
        what = f"Read {name!r} as {form}, though the file types it as strings"
        findings.note("retyped_column", what)
    spelling = spelling.model_copy(update={"has_strays": readable < survey.present})
    return Plan(column, form, conventions.spelling(name, survey, form, spelling))


def _with_suffixes(spelling: Spelling, name: str, survey: Survey, findings: Findings) -> Spelling:
    """With what the letters after the numbers mean. Notes numbers that count different things."""
    symbols = sorted(survey.symbols)
    if len(symbols) > 1 or 0 < survey.symbols["%"] < survey.numbers - ("0" in survey.few_numbers):
        kinds = quoted(symbols) + " and none" * (len(symbols) == 1)
        findings.note(
            "mixed_units",
            f"The numbers in {name!r} have different signs ({kinds}), and were read as if alike",
            "Convert them to one unit, and upload the file again.",
        )
    suffixes = _suffixes(survey)
    if suffixes.abbreviated and not spelling.abbreviated:
        what = f"In {name!r}, read K, M and B as thousands, millions and billions"
        findings.note("abbreviated_numbers", what)
        return spelling.model_copy(update={"abbreviated": True})
    if suffixes.unit and not (spelling.unit or spelling.abbreviated):
        findings.note("units_dropped", f"Read {name!r} as numbers of {suffixes.unit!r}")
        return spelling.model_copy(update={"unit": suffixes.unit})
    return spelling


def _suffixes(survey: Survey) -> Spelling:
    """What the letters after a column's numbers are, if they are not strays."""
    units = survey.units
    # One letter on every number may be a unit, such as kelvins. B alone may end a house number.
    are_mixed = len(units) > 1 or (survey.numbers > 0 and set(units) != {"B"})
    if units and units.keys() <= MULTIPLIERS.keys() and are_mixed:
        return Spelling(abbreviated=True)
    if len(units) == 1 and units.total() > survey.numbers:
        (unit,) = units
        if unit not in ("st", "nd", "rd", "th"):
            return Spelling(unit=unit)
    return Spelling()


def _suffixed(survey: Survey, spelling: Spelling) -> int:
    return survey.units.total() if spelling.unit or spelling.abbreviated else 0


def _note_merged_numbers(name: str, survey: Survey, findings: Findings) -> None:
    for number in sorted(survey.few_numbers):
        shorter = number.rstrip("0")
        if re.fullmatch(r"\d+\.\d*[1-9]0+", number) and shorter in survey.few_numbers:
            findings.note(
                "merged_numbers",
                f"In {name!r}, read {number!r} and {shorter!r} as one number",
                "If they are codes, give the column the type `category` in the job's `data.types`.",
            )
            return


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
    return Plan(column, "labels", Spelling(na_is_label=na_is_label, version=2), _merges(survey))


def _plan_known(column: StagedColumn, conventions: Conventions, request: Request) -> Plan:
    known, survey = request.known_by_name.get(fold_name(column.name)), column.survey
    if known is None:
        return Plan(column, "raw")
    name, usual, found = column.name, known.spelling, _form("", survey)
    form: Form = "labels"
    if known.type == "number":
        form = "numbers"
        if found in ("integers", "numbers"):
            usual = _with_suffixes(usual, name, survey, request.findings.about(name))
    elif known.type == "time":
        form = "times"
    elif (known.type, found) in (("id", "integers"), ("id", "numbers"), ("category", "clocks")):
        form = found
    return Plan(column, form, conventions.spelling(name, survey, form, usual), known=known)


def _form(name: str, survey: Survey) -> Form:
    if _nearly_all(survey.times, survey):
        # 10.03.04 is both, so a column is of dates only if none of it has to be a clock.
        return "clocks" if survey.clocks else "times"
    if survey.clocks and _nearly_all(survey.clocks + survey.times, survey):
        return "clocks"
    if _nearly_all(survey.numbers + survey.times, survey) and _counts_days(name, survey):
        return "times"
    if survey.has_codes:
        return "labels"
    if suffixed := _suffixed(survey, _suffixes(survey)):
        return "numbers" if _nearly_all(survey.numbers + suffixed, survey) else "labels"
    if (_nearly_all(survey.numbers, survey) and not _is_scale(survey)) or _has_placeholders(survey):
        return "integers" if survey.are_integers else "numbers"
    return "labels"


def _has_placeholders(survey: Survey) -> bool:
    """Whether a few words, however often they recur, stand among numbers that no category holds."""
    return survey.has_many_numbers and len(survey.other_cells) <= _MAX_PLACEHOLDERS


def _nearly_all(count: int, survey: Survey) -> bool:
    strays = survey.present - count
    return count > strays and strays <= max(1, _STRAY_SHARE * survey.present)


def _is_scale(survey: Survey) -> bool:
    """A few numbers with a recurring word, as in 0, 1, 2, 3+, are all answers."""
    strays = survey.present - survey.numbers
    return survey.has_few_numbers and strays > 1


def _counts_days(name: str, survey: Survey) -> bool:
    """Whether a column named as a date holds 20240131, serial days or Unix time."""
    is_named_so = _TIME_NAME.search(name) and not _TO_DATE.search(name)
    if not (is_named_so and survey.few_numbers) or survey.has_codes:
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
