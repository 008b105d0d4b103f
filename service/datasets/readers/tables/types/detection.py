"""Decides from a column's statistics how its cells are to be converted."""

import re
from collections import Counter

import polars as pl

from fitd.preprocessing.cells import MISSING, Spelling, as_times, fold, fold_name
from fitd.preprocessing.lists import SEPARATORS
from fitd.preprocessing.numerals import MULTIPLIERS
from service.datasets.readers.messages import quote_cells
from service.datasets.readers.tables.context import ReadContext, WarningCollector
from service.datasets.readers.tables.types import lists
from service.datasets.readers.tables.types.conversion import CellKind, ColumnConverter
from service.datasets.readers.tables.types.spelling import SpellingResolver
from service.datasets.readers.tables.types.stats import ColumnStats, RawColumn

_TIME_NAME = re.compile(r"(?i:(?:^|[\W_])(?:date|datetime|timestamp|datum|fecha))$|[a-z]Date$")
_TO_DATE = re.compile(r"(?i:[a-z][\W_]+to[\W_]+date)$|[a-z]ToDate$")
_MAX_STRAY_SHARE, _MAX_PLACEHOLDERS = 0.05, 3


def choose_converter(
    column: RawColumn, resolver: SpellingResolver, context: ReadContext
) -> ColumnConverter:
    """Return the converter for a column, and warn about any guess that this involves."""
    if context.is_prediction:
        return _prediction_converter(column, resolver, context)
    if column.declared_type:
        return ColumnConverter(column, "raw", Spelling(version=2))
    name, stats, warnings = column.name, column.stats, context.warnings.for_column(column.name)
    if length := lists.vector_length(stats):
        return ColumnConverter(column, "vectors", Spelling(version=2), length=length)
    kind = _detect_kind(name, stats)
    if kind == "labels":
        return _label_converter(column, warnings)
    spelling, readable = Spelling(version=2), stats.present
    if kind in ("integers", "numbers"):
        spelling = _with_suffixes(spelling, column, warnings)
        spelling = spelling.model_copy(update={"percent": "%" in stats.symbols})
        readable = stats.numbers + _count_suffixed(stats, spelling)
        _note_merged_numbers(name, stats, warnings)
    elif kind == "times":
        readable = stats.times + stats.numbers * _has_numeric_dates(name, stats)
        if stats.numbers > stats.times:
            warnings.note(
                "numbers_as_dates",
                f"Read the numbers in {name!r} as dates, such as {_example_date(stats)}",
                "If they are not, give the column another type in the job's `data.types`.",
            )
    if column.is_declared_string and kind != "clocks":
        what = f"Read {name!r} as {kind}, though the file declares it as strings"
        warnings.note("retyped_column", what)
    spelling = spelling.model_copy(update={"has_strays": readable < stats.present})
    return ColumnConverter(column, kind, resolver.resolve(name, stats, kind, spelling))


def _with_suffixes(spelling: Spelling, column: RawColumn, warnings: WarningCollector) -> Spelling:
    """Return the spelling with the meaning of any letters after the numbers, such as K or kg.

    Also warn if the numbers have different currency or percent signs.
    """
    name, stats, symbols = column.name, column.stats, sorted(column.stats.symbols)
    if len(symbols) > 1 or 0 < stats.symbols["%"] < stats.numbers - ("0" in stats.distinct_numbers):
        kinds = quote_cells(symbols) + " and none" * (len(symbols) == 1)
        warnings.note(
            "mixed_units",
            f"The numbers in {name!r} have different signs ({kinds}), and were read as if alike",
            "Convert them to one unit, and upload the file again.",
        )
    suffixes = _detect_suffixes(stats)
    if suffixes.abbreviated and not spelling.abbreviated:
        what = f"In {name!r}, read K, M and B as thousands, millions and billions"
        warnings.note("abbreviated_numbers", what)
        return spelling.model_copy(update={"abbreviated": True})
    if suffixes.unit and not (spelling.unit or spelling.abbreviated):
        warnings.note("units_dropped", f"Read {name!r} as numbers of {suffixes.unit!r}")
        return spelling.model_copy(update={"unit": suffixes.unit})
    return spelling


def _detect_suffixes(stats: ColumnStats) -> Spelling:
    """Return a spelling that says whether the letters after numbers are multipliers or a unit.

    If they are neither, those cells are strays, and the spelling is the default one.
    """
    units = stats.units
    # One letter on every number may be a unit, such as kelvins. B alone may end a house number.
    are_mixed = len(units) > 1 or (stats.numbers > 0 and set(units) != {"B"})
    if units and units.keys() <= MULTIPLIERS.keys() and are_mixed:
        return Spelling(abbreviated=True)
    if len(units) == 1 and units.total() > stats.numbers:
        (unit,) = units
        if unit not in ("st", "nd", "rd", "th"):
            return Spelling(unit=unit)
    return Spelling()


def _count_suffixed(stats: ColumnStats, spelling: Spelling) -> int:
    """Return the number of cells with a suffix that `spelling` reads as numbers."""
    return stats.units.total() if spelling.unit or spelling.abbreviated else 0


def _note_merged_numbers(name: str, stats: ColumnStats, warnings: WarningCollector) -> None:
    """Warn if cells such as 1.1 and 1.10, which may be distinct codes, become one number."""
    for number in sorted(stats.distinct_numbers):
        shorter = number.rstrip("0")
        if re.fullmatch(r"\d+\.\d*[1-9]0+", number) and shorter in stats.distinct_numbers:
            warnings.note(
                "merged_numbers",
                f"In {name!r}, read {number!r} and {shorter!r} as one number",
                "If they are codes, give the column the type `category` in the job's `data.types`.",
            )
            return


def _label_converter(column: RawColumn, warnings: WarningCollector) -> ColumnConverter:
    name, stats = column.name, column.stats
    if stats.numbers > stats.present / 2:
        cause = "some of its cells are not numbers"
        if stats.has_codes:
            cause = "it has leading zeros or very long numbers"
        warnings.note(
            "numbers_as_text",
            f"Kept {name!r} as text, since {cause}",
            "To use it as numbers, say so in the job's `data.types`.",
        )
    if na_is_label := _is_na_a_label(stats):
        warnings.note(
            "na_is_label",
            f"Kept 'NA' in {name!r} as a label, since the others are codes like it",
            "If it means missing, list it in the job's `data.missing_values`.",
            count=stats.missing["NA"],
        )
    separator = _find_tag_separator(column, warnings)
    spelling = Spelling(na_is_label=na_is_label, separator=separator, version=2)
    return ColumnConverter(column, "labels", spelling, _find_label_merges(stats))


def _find_tag_separator(column: RawColumn, warnings: WarningCollector) -> str | None:
    """Return the mark between a column's tags, or None if its cells are not tags."""
    name, stats = column.name, column.stats
    if lists.are_string_lists(stats):
        return SEPARATORS[0]  # Only rows to predict on can have a use for it.
    if lists.has_unequal_lists(stats) and not column.is_nested:
        what = f"Kept {name!r} as text, since {lists.describe_unusable(stats)}"
        warnings.note("unequal_lists", what, "To use them as vectors, pad them to one length.")
    elif separator := lists.guess_separator(stats):
        warnings.note(
            "tags_guessed",
            f"Read the cells of {name!r} as lists of tags, separated by {separator!r}",
            "If each cell is one label, give the column the type `category` in the job's "
            "`data.types`.",
        )
        return separator
    return None


def _prediction_converter(
    column: RawColumn, resolver: SpellingResolver, context: ReadContext
) -> ColumnConverter:
    """Return a converter that reads a column as the model's column of that name was read."""
    model_column, stats = context.model_columns_by_name.get(fold_name(column.name)), column.stats
    if model_column is None:
        return ColumnConverter(column, "raw")
    if model_column.type == "image":
        return ColumnConverter(column, "raw", model_column=model_column)
    if model_column.type == "vector":
        length = model_column.shape[0] if model_column.shape else None
        return ColumnConverter(column, "vectors", model_column=model_column, length=length)
    name, spelling, detected = column.name, model_column.spelling, _detect_kind("", stats)
    kind: CellKind = "labels"
    if model_column.type == "number":
        kind = "numbers"
        if detected in ("integers", "numbers"):
            spelling = _with_suffixes(spelling, column, context.warnings.for_column(name))
    elif model_column.type == "time":
        kind = "times"
    elif model_column.type == "id" and detected in ("integers", "numbers"):
        kind = detected
    elif model_column.type == "category" and detected == "clocks":
        kind = "clocks"
    spelling = resolver.resolve(name, stats, kind, spelling)
    return ColumnConverter(column, kind, spelling, model_column=model_column)


def _detect_kind(name: str, stats: ColumnStats) -> CellKind:
    """Return the kind of cell that nearly all of a column holds."""
    if _nearly_all(stats.times, stats):
        # 10.03.04 can be a date or a time of day. It is a date unless another cell can't be one.
        return "clocks" if stats.clocks else "times"
    if stats.clocks and _nearly_all(stats.clocks + stats.times, stats):
        return "clocks"
    if _nearly_all(stats.numbers + stats.times, stats) and _has_numeric_dates(name, stats):
        return "times"
    if stats.has_codes:
        return "labels"
    if suffixed := _count_suffixed(stats, _detect_suffixes(stats)):
        return "numbers" if _nearly_all(stats.numbers + suffixed, stats) else "labels"
    is_numeric = _nearly_all(stats.numbers, stats) and not _is_rating_scale(stats)
    if is_numeric or _has_placeholders(stats):
        return "integers" if stats.are_integers else "numbers"
    return "labels"


def _has_placeholders(stats: ColumnStats) -> bool:
    """Return whether many distinct numbers are mixed with a few words, however often repeated."""
    return stats.has_many_numbers and len(stats.other_cells) <= _MAX_PLACEHOLDERS


def _nearly_all(count: int, stats: ColumnStats) -> bool:
    """Return whether `count` cells are the whole column, apart from a few strays."""
    strays = stats.present - count
    return count > strays and strays <= max(1, _MAX_STRAY_SHARE * stats.present)


def _is_rating_scale(stats: ColumnStats) -> bool:
    """Return whether a few numbers and a recurring word, as in 0, 1, 2, 3+, are all labels."""
    return stats.has_few_numbers and stats.present - stats.numbers > 1


def _has_numeric_dates(name: str, stats: ColumnStats) -> bool:
    """Return whether a column named as a date holds 20240131, serial days or Unix time."""
    is_date_name = _TIME_NAME.search(name) and not _TO_DATE.search(name)
    if not (is_date_name and stats.distinct_numbers) or stats.has_codes:
        return False
    numbers = pl.Series(list(stats.distinct_numbers))
    are_years = (numbers.str.len_bytes() <= 4).any()
    return not are_years and not as_times(numbers, Spelling()).has_nulls()


def _example_date(stats: ColumnStats) -> str:
    number = min(stats.distinct_numbers)
    return f"{number} for {as_times(pl.Series([number]), Spelling()).item():%Y-%m-%d}"


def _is_na_a_label(stats: ColumnStats) -> bool:
    """Return whether NA is a code like the column's other labels, as for a country or region."""
    labels = stats.labels or ()
    are_codes = all(re.fullmatch("[A-Z]{2,5}", label) for label in labels) and not stats.numbers
    pairs = sum(len(label) == 2 for label in labels)
    return bool(stats.missing["NA"]) and are_codes and pairs > 0 and set(labels) != {"YES", "NO"}


def _find_label_merges(stats: ColumnStats) -> dict[str, str]:
    """Map each rarer spelling of a label, such as in another case, to its commonest spelling."""
    if stats.labels is None or stats.words > 6 * stats.present:
        return {}
    counts = stats.labels + Counter({k: n for k, n in stats.missing.items() if k not in MISSING})
    if len(counts) > 100 and len(counts) > 0.9 * stats.present:
        return {}  # In codes that hardly repeat, case tells one from another.
    labels = sorted(counts, key=lambda label: (-counts[label], label))
    commonest: dict[str, str] = {}
    keys = fold(pl.Series(labels, dtype=pl.String))
    merges = {label: commonest.setdefault(k, label) for label, k in zip(labels, keys, strict=True)}
    return {label: merged for label, merged in merges.items() if label != merged}
