"""Columns of vectors and of tags."""

import polars as pl
import pytest

from fitd.errors import InvalidInputError
from fitd.preprocessing.lists import as_tags
from service.datasets.readers.tables.types import stats
from tests.service.datasets.packing import model_columns, parquet, stored

VECTORS = [[0.5, 1], None, [2, -3]]


def csv(cells):
    return ("n,v\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells))).encode()


@pytest.mark.parametrize(
    "files",
    [
        {"a": parquet(v=pl.Series(VECTORS, dtype=pl.List(pl.Float64)))},
        {"a": parquet(v=pl.Series(VECTORS, dtype=pl.Array(pl.Float32, 2)))},
        {"a": b'{"v": [0.5, 1]}\n{"v": null}\n{"v": [2, -3]}\n'},
        {"a": csv(["[0.5, 1]", "NA", "[ 2. -3.]"])},
        {"1": parquet(n=[0, 1], v=[[0.5, 1.0], None]), "2.csv": csv(["[2, -3]"])},
    ],
)
def test_lists_of_one_length_are_vectors(tmp_path, files):
    data = stored(tmp_path, files)
    column, values = data.profile.columns[-1], data.frame()["v"]
    assert (column.type, column.shape, column.missing, column.distinct) == ("vector", [2], 1, 2)
    assert (values.dtype, values.to_list()) == (pl.List(pl.Float32), VECTORS)


def test_a_rare_incomplete_vector_is_missing(tmp_path):
    data = stored(tmp_path, {"a": csv(["[1, 2]", "[nan, 2]", "[3, 4]"])})
    assert data.column("v") == [[1, 2], None, [3, 4]]
    assert data.warnings["unreadable_cells"].lines == (3,)
    assert stored(tmp_path, {"a": csv(["[1 ... 2]", "[3 ... 4]"])}).types["v"] == "category"


def test_lists_of_unequal_length_are_not_vectors(tmp_path):
    text = stored(tmp_path, {"a": csv(["[1]", "[2, 3]"])})
    assert text.column("v") == ["[1]", "[2, 3]"]
    assert "from 1 to 2 numbers" in text.warnings["unequal_lists"].message
    typed = stored(tmp_path, {"a": parquet(n=[1, 2], v=[[1], [2, 3]])})
    assert list(typed.types) == ["n"]
    assert "from 1 to 2 numbers" in typed.warnings["nested_columns"].message


def test_lists_to_predict_on(tmp_path):
    model = model_columns(shape=[2], v="vector", t="tags")
    data = stored(tmp_path, {"a": parquet(v=[[1, 2]], t=[["a"]], other=[[3]])}, model=model)
    assert data.frame().rows() == [([1, 2], '["a"]')]
    with pytest.raises(InvalidInputError, match="'v' takes lists of 2 numbers, and line 3 has 3"):
        stored(tmp_path, {"a": csv(["[1, 2]", "[1, 2, 3]"])}, model=model)


@pytest.mark.parametrize(
    "content",
    [parquet(v=[["a, b", "é"], [], ["c"]]), '{"v":["a, b","é"]}\n{"v":[]}\n{"v":["c"]}'.encode()],
)
def test_lists_of_strings_are_tags(tmp_path, content):
    data = stored(tmp_path, {"a": content})
    assert (data.types, data.warnings, data.frame()["v"].dtype) == ({"v": "tags"}, {}, pl.String)
    assert as_tags(data.frame()["v"], ";").to_list() == [["a, b", "é"], [], ["c"]]


@pytest.mark.parametrize("max_labels", [2, 100])
@pytest.mark.parametrize("mark", ";|")
def test_separated_tags_are_guessed(tmp_path, monkeypatch, mark, max_labels):
    monkeypatch.setattr(stats, "_MAX_LABELS", max_labels)
    cells = [cell.replace(";", mark) for cell in ["drama", "war; drama", "sci-fi;war"] * 2]
    cells.append("['war', 'drama']")
    data = stored(tmp_path, {"a": csv(cells)})
    assert (data.types["v"], data.profile.columns[1].spelling.separator) == ("tags", mark)
    assert data.column("v") == cells
    assert "`data.types`" in data.warnings["tags_guessed"].message


@pytest.mark.parametrize(
    "cells",
    [
        ["Smith, John", "John, Lee", "Lee"],
        ["Home|Pans", "Home|Pans|Steel", "Toys|Cars", "Home"],
        ["1;2", "2;3", "3;1"],
        ["it was late and cold; we all went home early", "we all went home early; it rained"],
        ["a;b", "b"],
    ],
    ids=["names", "paths", "numbers", "prose", "one combination"],
)
def test_other_cells_with_separators_are_not_tags(tmp_path, cells):
    assert stored(tmp_path, {"a": csv(cells * 4)}).types["v"] == "category"
