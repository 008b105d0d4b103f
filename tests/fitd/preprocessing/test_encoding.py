import re
import unicodedata
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import Spelling
from fitd.preprocessing.clock import Clock
from fitd.preprocessing.columns import Source
from fitd.preprocessing.features import Category, Number, Tokenizer, Tokens
from fitd.preprocessing.inputs import Table
from fitd.preprocessing.samples import as_table

ANY = Category(column="a", categories=[])


def column(*cells):
    """Return a table with the column `a`, from records that spell its name differently."""
    return as_table([{" A ": cell} for cell in cells], [Table(features=[ANY], columns=1)])


def test_a_raw_number_is_cleaned_filled_and_scaled():
    number = Number(
        column="a",
        spelling=Spelling(decimal=","),
        missing_values=["-200"],
        fill=3,
        mean=1,
        std=2,
        flag_missing=True,
    )
    encoded = number.encode(column("2,5", " 5 ", "-200,0", "NA", None))
    assert encoded.tolist() == [[0.75, 0], [2, 0], [1, 1], [1, 1], [1, 1]]


def test_a_json_number_is_never_read_with_a_thousands_mark():
    source = Source(column="a", spelling=Spelling(decimal=","))
    assert source.numbers(column(1.234)).to_list() == [1.234]
    assert source.numbers(column(1.234, "1.234", "2,5")).to_list() == [1.234, 1234, 2.5]


def test_the_error_quotes_a_cell_that_is_not_a_number():
    with pytest.raises(InvalidInputError, match="'tall' in row 2"):
        Source(column="a").numbers(column("1", "tall"))


def test_categories_match_however_they_are_spelled_and_unseen_ones_are_zeros():
    category = Category(column="a", categories=["Yes", "1", "true"], replace={"Y": "yes"})
    encoded = category.encode(column(" yes", "y", 1.0, True, "maybe", None))
    assert encoded.astype(int).tolist() == [
        *([1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]),
        *([0, 0, 0], [0, 0, 0]),
    ]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't STOP<br />now, ok?", ["don't", "stop", "now", "ok", "?"]),
        ("Привет, МИР", ["привет", "мир"]),
        ("我爱Python。", ["我", "爱", "python"]),
        ("यह अच्छा है।", ["यह", "अच्छा", "है"]),
        ("great👍", ["great", "👍"]),
    ],
)
def test_any_script_is_tokenized_and_pythons_own_re_agrees(text, tokens):
    tokenizer = Tokenizer()
    assert tokenizer.tokens(pl.Series([text])).to_list() == [tokens]
    normalized = re.sub(tokenizer.strip, " ", unicodedata.normalize("NFKC", text).lower())
    assert re.findall(tokenizer.pattern, normalized) == tokens


@pytest.mark.parametrize(
    ("side", "expected"),
    [("pre", [[3, 1, 2], [0, 0, 3], [0, 0, 0]]), ("post", [[2, 3, 1], [3, 0, 0], [0, 0, 0]])],
)
def test_sequences_are_padded_and_cut_on_the_chosen_side(side, expected):
    tokenizer = Tokenizer(vocabulary=["", "[UNK]", "a", "b"])
    feature = Tokens(
        column="a", tokenizer=tokenizer, sequence_length=3, padding=side, truncating=side
    )
    assert feature.encode(column("a b c a", "b", None)).tolist() == expected


def test_a_series_is_sorted_onto_its_grid():
    clock = Clock(sources=[Source(column="a")], form="time", unit="microsecond", step=3600e6)
    hours = ["2024-01-01 03:00", "2024-01-01 00:00", None, "2024-01-01 01:00", "2024-01-01 00:00"]
    times, rows = clock.arrange(column(*hours))
    assert times.to_list() == [datetime(2024, 1, 1, hour) for hour in range(4)]
    assert rows.to_list() == [4, 3, None, 0]


def test_a_monthly_series_advances_by_calendar_months():
    clock = Clock(sources=[Source(column="a")], form="time", unit="month", step=1, month_ends=True)
    ahead = clock.times_after(datetime(2024, 2, 29), np.array([1.0, 2.0]))
    assert ahead.to_list() == [datetime(2024, 3, 31), datetime(2024, 4, 30)]
