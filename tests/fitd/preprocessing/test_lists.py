"""Cells that hold tags or vectors."""

import numpy as np
import polars as pl
import pytest

from fitd.errors import InvalidInputError
from fitd.preprocessing.lists import as_tags, as_vectors, find_separator


def test_tags_are_split_and_trimmed():
    cells = pl.Series(["a; b;", None, "", "N/A", "c d"])
    assert as_tags(cells, ";").to_list() == [["a", "b"], [], [], [], ["c d"]]
    assert as_tags(cells, None).to_list() == [["a; b;"], [], [], [], ["c d"]]
    assert as_tags(pl.Series([[" a", "", None], None]), ";").to_list() == [["a"], []]
    assert as_tags(pl.Series([None, None]), ";").to_list() == [[], []]


def test_a_written_list_is_read_whatever_the_separator():
    cells = ['["a;b", "\\u00e9"]', """['a', "b's", 'c\\'d']""", "['a' 'b']", "[]", "[a];b", None]
    assert as_tags(pl.Series(cells), ";").to_list() == [
        *(["a;b", "é"], ["a", "b's", "c'd"], ["a", "b"]),
        *([], ["[a]", "b"], []),
    ]


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["a|b", "c, d|e"], "|"), (["a,b", None], ","), (["a", '["a", "b"]'], ";"), (["a,b;c"], ";")],
)
def test_the_commonest_separator_is_found(cells, separator):
    assert find_separator(pl.Series(cells)) == separator


@pytest.mark.parametrize(
    "cells",
    [
        pl.Series(["[0.5, -2]", "", "[ 1.  3e0\n]"]),
        pl.Series([[0.5, -2.0], None, [1.0, 3.0]]),
        pl.Series([[0.5, -2.0], None, [1.0, 3.0]], dtype=pl.Array(pl.Float32, 2)),
    ],
)
def test_vectors_have_a_row_of_nan_where_missing(cells):
    vectors = as_vectors(cells, 2)
    assert vectors.dtype == np.float32
    assert vectors[[0, 2]].tolist() == [[0.5, -2], [1, 3]]
    assert np.isnan(vectors[1]).all()
    assert np.isnan(as_vectors(cells[1:2], 2)).tolist() == [[True, True]]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([None, "[1, 2, 3]"], "'v' takes lists of 2 numbers, and row 2 has 3"),
        ([None, "[1, x]"], "item 2 in row 2 is not a finite number"),
        ([None, [1.0, float("inf")]], "item 2 in row 2"),
        ([None, [[1.0], [2.0]]], "item 1 in row 2"),
    ],
)
def test_a_wrong_vector_is_refused(cells, message):
    with pytest.raises(InvalidInputError, match=message):
        as_vectors(pl.Series("v", cells), 2)
