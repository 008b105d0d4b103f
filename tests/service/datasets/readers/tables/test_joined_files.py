"""Several files as one table."""

from datetime import datetime

import pytest

from fitd.errors import InvalidInputError, TooLargeError
from fitd.preprocessing.cells import as_numbers, as_times
from tests.service.datasets.packing import parquet, stored, zipped


def test_files_of_any_format_are_joined_in_natural_order(tmp_path):
    files = {
        "test/0.csv": b"n,kind\n4,d\n",
        "train/10.jsonl": b'{"n": 3, "kind": "c"}\n',
        "train/2.parquet": parquet(Kind=["b"], n=[2.5]),
        "train/1.csv": b"n,kind\n1,a\n",
    }
    data = stored(tmp_path, files)
    assert data.frame().rows() == [(1, "a"), (2.5, "b"), (3, "c"), (4, "d")]
    assert (data.profile.parts, data.warnings) == ({"train": 3, "test": 1}, {})


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (
            b"n,sort\n2,b\n",
            "b.csv lacks the columns 'kind', .* has the columns 'sort', which a.csv",
        ),
        (parquet(n=[2], kind=["b"], v=[[1.0]]), "b.csv has the columns 'v'"),
        (b'{"n": 2}\n{"n": \n', "b.csv: Line 2 is not valid JSON"),
    ],
)
def test_a_refusal_names_the_file(tmp_path, second, message):
    with pytest.raises(InvalidInputError, match=message):
        stored(tmp_path, {"a.csv": b"n,kind\n1,a\n", "b.csv": second})


def test_lists_that_only_one_part_has_are_skipped(tmp_path):
    data = stored(tmp_path, {"train": parquet(n=[1], v=[[1]]), "test": parquet(n=[2], w=[[2]])})
    assert data.frame().rows() == [(1,), (2,)]
    assert "'v', 'w'" in data.warnings["nested_columns"].message


@pytest.mark.parametrize("archived", [False, True])
def test_what_spark_writes(tmp_path, archived):
    files = {
        "t/_SUCCESS": b"",
        "t/_common_metadata": parquet(other=[1]),
        "t/split=train/city=S%C3%A3o/.part-0.parquet.crc": b"crc",
        "t/split=train/city=S%C3%A3o/part-0.parquet": parquet(n=[]),
        "t/split=train/city=S%C3%A3o/part-1.parquet": parquet(n=[1]),
        "t/split=test/city=__HIVE_DEFAULT_PARTITION__/part-0.parquet": parquet(n=[2]),
    }
    data = stored(tmp_path, {"t.zip": zipped(files)} if archived else files)
    assert data.frame().to_dict(as_series=False) == {"n": [1, 2], "city": ["São", None]}
    assert (data.warnings["skipped_files"].count, data.warnings["empty_files"].count) == (3, 1)


def test_a_part_needs_some_rows(tmp_path):
    with pytest.raises(InvalidInputError, match=r"b\.csv: .* no rows"):
        stored(tmp_path, {"a.csv": b"", "b.csv": b"n,kind\n"})


def test_only_the_first_piece_needs_a_header(tmp_path):
    data = stored(tmp_path, {"xaa.csv": b"n,m\n1,2\n", "xab.csv": b"3,4\n5,6\n"})
    assert data.column("m") == [2, 4, 6]


def test_submissions_and_copies_are_not_joined_unnoticed(tmp_path):
    files = {"a.csv": b"n\n1\n", "a.parquet": parquet(n=[1]), "sample_submission.csv": b"n\n9\n"}
    data = stored(tmp_path, files)
    assert (data.column("n"), set(data.warnings)) == ([1, 1], {"duplicate_files", "skipped_files"})


def test_each_file_has_its_own_decimal_mark_and_date_order(tmp_path):
    files = {
        "1.csv": b'x,y,day\n"1,234",0.5,01/02/2024\n1.5,1.5,01/31/2024\n',
        "2.csv": b"x;y;day\n1,234;0,5;01/02/2024 10:00\n1.234;1,5;31/01/2024\n",
    }
    data = stored(tmp_path, files)
    assert data.column("x") == [1234, 1.5, 1.234, 1234]
    assert data.column("day")[::2] == [datetime(2024, 1, 2), datetime(2024, 2, 1, 10)]
    assert set(data.warnings) == {"mixed_files"}
    (x, _, day), original = data.profile.columns, data.frame("original")
    assert as_numbers(original["x"], x.spelling).to_list() == data.column("x")
    assert as_times(original["day"], day.spelling).to_list() == data.column("day")


def test_a_file_that_shows_no_decimal_mark_follows_the_others(tmp_path):
    alike = stored(tmp_path, {"1.csv": b"x;k\n1,234;a\n", "2.csv": b"x;k\n0,5;b\n"})
    assert (alike.column("x"), alike.warnings) == ([1.234, 0.5], {})
    unlike = stored(tmp_path, {"1.csv": b"x;k\n1,234;a\n", "2.csv": b"x,k\n0.5,b\n"})
    assert unlike.warnings["ambiguous_decimal"].message.startswith("1.csv: In 'x'")


def test_a_column_that_changes_between_files_gets_a_warning(tmp_path):
    files = {
        "1.csv": b"n,day\n1,2024-01-31\n",
        "2.csv": b"n,day\n2,\n",
        "3.csv": b"n,day\n3,45322\n",
    }
    message = stored(tmp_path, files).warnings["mixed_files"].message
    assert message.startswith("'day' holds dates in 1.csv and numbers in 3.csv.")


def test_parquet_files_share_the_limit_on_inflation(tmp_path):
    content = parquet(n=range(100))
    assert stored(tmp_path, {"1": content}, inflated_bytes=2_000).profile.parts == {"train": 100}
    with pytest.raises(TooLargeError, match="2,000 bytes"):
        stored(tmp_path, {"1": content, "2": content}, inflated_bytes=2_000)
