"""Finding the known column or label that a user means, however it was spelled."""

from collections.abc import Collection, Iterable, Sequence

import polars as pl

from fitd.preprocessing import cells

_TRUTHS = {"true": "1", "false": "0"}


def match_name(name: str, names: Collection[str]) -> str | None:
    if name in names:
        return name
    key = cells.fold_name(name)
    return next((other for other in names if cells.fold_name(other) == key), None)


def match_names(wanted: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """`match_name` for each that has a match, in time that grows with the sum of the two."""
    exact, folded = set(names), {cells.fold_name(name): name for name in reversed(names)}
    found = {name: name if name in exact else folded.get(cells.fold_name(name)) for name in wanted}
    return {name: match for name, match in found.items() if match is not None}


def positions(labels: pl.Series, known: Sequence[str]) -> pl.Series:
    """The index of each label in `known`, or null.

    A label that is not there as it is may differ in spelling, or by what spreadsheets and
    DataFrames do to codes, as long as only one can be meant.
    """
    labels, listed = cells.as_strings(labels), pl.Series(known, dtype=pl.String)
    distinct = labels.drop_nulls().unique()
    found = pl.repeat(None, len(distinct), dtype=pl.Int32, eager=True)
    for keys_of in (cells.as_strings, cells.fold, as_numerals):
        if not found.has_nulls():
            break
        keys = keys_of(listed)
        indices = keys.is_unique().arg_true()
        found = found.fill_null(_look_up(keys_of(distinct), keys.gather(indices), indices))
    return _look_up(labels, distinct, found)


def as_numerals(labels: pl.Series) -> pl.Series:
    """What is left of labels that were taken for numbers: 01234 is 1234, and true is 1."""
    return cells.fold(labels).replace(_TRUTHS).str.replace(r"^\+?0*(\d+)$", "${1}")


def _look_up(keys: pl.Series, known: pl.Series, indices: pl.Series) -> pl.Series:
    if known.is_empty():
        return keys.clear(len(keys)).cast(pl.Int32)
    return keys.replace_strict(known, indices, default=None, return_dtype=pl.Int32)
