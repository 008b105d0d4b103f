"""Shards and their sample, and the short cuts that keep a large table quick to read."""

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from service.datasets.readers.tables import storage
from service.datasets.readers.tables.batches import to_cells
from service.datasets.readers.tables.formats import parquet as parquet_format
from service.datasets.readers.tables.types import profiling
from tests.service.datasets.packing import model_columns, parquet, stored


def rows(numbers):
    """Return a CSV file whose rows take 16 bytes once they are stored."""
    return ("n,price\n" + "".join(f"{n},${n}.50\n" for n in numbers)).encode()


FILES = {"train-0.csv": rows(range(70)), "train-1.csv": rows(range(70, 250))}
FILES["test.csv"] = rows(range(250, 300))


def test_a_large_table_is_stored_in_shards_with_a_sample(tmp_path):
    assert stored(tmp_path, FILES, shard_bytes=2_400).files == ["original.parquet", "table.parquet"]
    data = stored(tmp_path, FILES, shard_bytes=1_600)
    assert (data.profile.shards, len(data.files)) == ([100, 100, 50, 50], 11)
    for index, (start, end) in enumerate([(0, 100), (100, 200), (200, 250), (250, 300)]):
        assert data.frame(f"table.0000{index}")["n"].to_list() == list(range(start, end))
        written = data.frame(f"original.0000{index}")["price"].to_list()
        assert written == [f"${n}.50" for n in range(start, end)]

    numbers = data.array("sample_rows")
    assert (numbers.dtype, len(numbers), (np.diff(numbers) > 0).all()) == ("i8", 101, True)
    assert np.bincount(numbers // 100).min() > 20
    assert data.frame("sample")["n"].to_list() == numbers.tolist()
    assert data.frame("sample_original")["price"].to_list() == [f"${n}.50" for n in numbers]
    assert np.array_equal(stored(tmp_path, FILES, shard_bytes=1_600).array("sample_rows"), numbers)
    chunk = pq.read_metadata(data.folder / "table.00000.parquet").row_group(0).column(1)
    assert not chunk.has_dictionary_page


def test_rows_are_limited_in_shards_and_in_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_SHARD_ROWS", 90)
    monkeypatch.setattr(storage, "MAX_SAMPLE_ROWS", 2)
    data = stored(tmp_path, FILES, shard_bytes=1_600)
    assert (data.profile.shards, data.frame("sample").height) == ([90, 90, 70, 50], 2)


def test_rows_to_predict_on_are_never_sharded(tmp_path):
    data = stored(tmp_path, {"a": rows(range(50))}, model=model_columns(n="number"), shard_bytes=9)
    assert data.files == ["original.parquet", "table.parquet"]


def test_very_many_distinct_values_are_estimated(tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "_MAX_HASHES", 3_000)
    monkeypatch.setattr(parquet_format, "_BATCH_ROWS", 4_000)
    n = np.random.default_rng(0).permutation(20_000)
    data = stored(tmp_path, {"a": parquet(id=n * 3, pairs=n // 2, few=n % 900)})
    ids, pairs, few = data.profile.columns
    assert (ids.type, ids.distinct, few.distinct) == ("id", 20_000, 900)
    assert pairs.distinct == pytest.approx(10_000, rel=0.15)


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([0.1, 1.234, None, -0.0, 1e-7, 3e20] * 9, dtype=pl.Float32),
        pl.Series([*range(50), 0.5], dtype=pl.Float64),
        pl.Series([1.0, 2.0, float("nan"), 16777218.0], dtype=pl.Float32),
        pl.Series([1.5, float("inf"), 2.5]),
        pl.Series([2**62 + 1, -5, None]),
        pl.Series([20240101 + day for day in range(28)] * 2, dtype=pl.UInt32),
    ],
)
def test_typed_numbers_give_what_their_text_does(tmp_path, monkeypatch, values):
    files = {"a": parquet(value=values, date=values)}
    typed = stored(tmp_path, files)
    monkeypatch.setattr(parquet_format, "_to_batch_column", to_cells)
    spelled = stored(tmp_path, files)
    assert (typed.profile, typed.files) == (spelled.profile, spelled.files)
    assert repr(typed.frame().rows()) == repr(spelled.frame().rows())
