"""Decides whether a column's cells are vectors, such as `[0.1, 0.2]`, or tags, such as `a;b`."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

import polars as pl

from fitd.preprocessing.lists import as_tags
from service.datasets.readers.tables.types.stats import ColumnStats

_GUESSED_SEPARATORS = (";", "|")
"""A comma is never guessed, since names, places and sentences have commas too."""
_MAX_TAGS = 1_000
_TAG = re.compile(r"(?=.{1,40}$)(?=.*[^\W\d_])[^\s,=]+(?: [^\s,=]+){0,3}")
"""Matches up to four words without a comma, of which at least one has a letter."""


def vector_length(stats: ColumnStats) -> int | None:
    """Return the length of a column's lists of numbers, or None unless they are all of one."""
    if _are_number_lists(stats) and len(stats.lists.lengths) == 1:
        return min(stats.lists.lengths) or None
    return None


def has_unequal_lists(stats: ColumnStats) -> bool:
    return _are_number_lists(stats) and len(stats.lists.lengths) > 1


def are_string_lists(stats: ColumnStats) -> bool:
    """Return whether all the cells are lists such as `["a", "b"]`, and not all are empty."""
    return stats.lists.of_strings == stats.present > stats.lists.lengths[0]


def describe_unusable(stats: ColumnStats) -> str:
    """Return why a column of lists is not a column of vectors, to follow the word "since"."""
    if has_unequal_lists(stats):
        shortest, longest = min(stats.lists.lengths), max(stats.lists.lengths)
        return f"its lists have from {shortest:,} to {longest:,} numbers, not all the same number"
    if stats.lists.incomplete:
        return "many of its lists have missing or infinite values"
    return "it holds no vectors, tags or images"


def guess_separator(stats: ColumnStats) -> str | None:
    """Return the mark between tags, if the cells are a few short tags in varying combinations."""
    cells = stats.label_sample if stats.labels is None else stats.labels
    if stats.labels is not None and stats.labels.total() < 0.9 * stats.present:
        return None  # The other cells are numbers, or are very long.
    return next((mark for mark in _GUESSED_SEPARATORS if _are_tags(cells, mark)), None)


def _are_number_lists(stats: ColumnStats) -> bool:
    count = stats.lists.lengths.total()
    return count == stats.present > 0 and stats.lists.incomplete <= min(
        max(1, count / 20), count / 2
    )


def _are_tags(cells: Mapping[str, int], separator: str) -> bool:
    """Return whether the cells, given with their counts, split into tags at `separator`.

    Tags recur, and move between positions. In a path such as `Home|Kitchen|Pans`, or a record such
    as `Smith;John`, each word keeps its position.
    """
    combinations = [count for cell, count in cells.items() if separator in cell]
    if len(combinations) < 2 or sum(combinations) < sum(cells.values()) / 50:
        return False
    counts: Counter[str] = Counter()
    positions = defaultdict(set)
    lists = as_tags(pl.Series(list(cells)), separator).to_list()
    for tags, count in zip(lists, cells.values(), strict=True):
        for position, tag in enumerate(tags):
            counts[tag] += count
            positions[tag].add(position)
    if not 1 < len(counts) <= min(_MAX_TAGS, counts.total() / 2):
        return False
    short = sum(count for tag, count in counts.items() if _TAG.fullmatch(tag))
    moving = sum(count for tag, count in counts.items() if len(positions[tag]) > 1)
    return short >= 0.95 * counts.total() and moving >= 0.25 * counts.total()
