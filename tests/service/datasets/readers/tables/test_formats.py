"""Reading Parquet, JSON and ARFF files, and what they have in common with workbooks."""

import io
import json
from datetime import date, datetime, time

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fitd.errors import InvalidInputError, TooLargeError
from service.datasets.readers.archives import budget
from service.limits import Limits

TYPED = pl.DataFrame(
    {
        "day": [date(2024, 1, 2), date(2024, 3, 4)],
        "at": [time(18), time(6, 30)],
        "size": [1.234, None],
        "n": [7, 3],
        "ok": [True, False],
        "zip": ["02134", "10001"],
    }
)
ROWS = [
    (datetime(2024, 1, 2), "18:00:00", 1.234, 7, "true", "02134"),
    (datetime(2024, 3, 4), "06:30:00", None, 3, "false", "10001"),
]


def parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("parquet", parquet(TYPED)),
        ("xlsx", workbook(Data=[TYPED.columns, *TYPED.rows()])),
        ("jsonl", TYPED.write_ndjson()),
        ("json", TYPED.write_json()),
        ("json", json.dumps({"data": json.loads(TYPED.write_json())}, indent=2)),
    ],
    ids=["parquet", "xlsx", "jsonl", "array", "wrapped"],
)
def test_typed_values_are_kept_whatever_the_decimal_option(read, kind, content):
    table = read(content, decimal=",")
    assert (table.profile.dialect.format, table.frame.rows()) == (kind, ROWS)


def test_a_sheets_titles_and_totals_are_skipped(read):
    rows = [[], [None, "Sales"], [None, "a", "b"], [None, "x", 1], [None, "y", 2]]
    table = read(workbook(Cover=[["Hello"]], Sales=[*rows, [None, "Total", 3]]))
    assert table.values == {"a": ["x", "y"], "b": [1, 2]}
    assert table.warnings == {"other_sheets": (), "title_lines": (1, 2), "footer_lines": (6,)}


def test_a_sheet_is_chosen_by_name_or_number(read):
    content = workbook(Small=[["a"], [1]], Large=[["b"], [2], [3]], Blank=[])
    assert read(content, sheet="small").values == read(content, sheet="1").values == {"a": [1]}
    with pytest.raises(InvalidInputError, match="Did you mean 'Large'") as caught:
        read(content, sheet="Lrage")
    assert "/sheet" in caught.value.faults
    with pytest.raises(InvalidInputError, match="'Blank' is empty"):
        read(content, sheet="Blank")


def test_json_keys_may_be_nested_or_come_late(read):
    table = read('{"a": 1}\n\n{"b": {"c": "x\\ud83d"}, "a": 5}\n')
    assert table.values == {"a": [1, 5], "b.c": [None, "x?"]}


ARFF = r"""% Plants, measured
@RELATION plants
@attribute 'leaf size' numeric
@attribute kind{fern,'club, moss'}
@DATA
2.5, fern
% checked
?,'club, moss'
4,"lady\"s"
"""


def test_arff(read):
    table = read(ARFF)
    assert table.profile.dialect.format == "arff"
    assert table.values == {"leaf size": [2.5, None, 4], "kind": ["fern", "club, moss", 'lady"s']}


def test_parquet_says_what_it_skips_and_retypes(read):
    table = read(parquet(pl.DataFrame({"s": [{"a": "1.5"}], "list": [[[1]]]})))
    assert table.values == {"s.a": [1.5]}
    assert set(table.warnings) == {"nested_columns", "retyped_column"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (parquet(TYPED)[:-9], "damaged or cut short"),
        (parquet(TYPED.clear()), "no rows"),
        (workbook(Data=[["a"], [1]])[:-40], "damaged workbook"),
        (b"\xd0\xcf\x11\xe0 locked", "workbook cannot be read"),
        ('{"a": 1}\n{"a": \n', "Line 2 is not valid JSON"),
        ("[[1, 2]]", "Item 1 is not a JSON object"),
        ("[]", "no rows"),
        (ARFF + "{0 1}", "Line 10 is a sparse ARFF row"),
        (ARFF + "1,fern,2", "Line 10 has 3 values"),
    ],
    ids=range(9),
)
def test_a_broken_file_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(content)


def test_compressed_formats_keep_to_the_inflation_limit(read):
    for content in (parquet(TYPED), workbook(Data=[["a"], [1]])):
        with pytest.raises(TooLargeError, match="inflates"):
            read(content, limits=Limits(inflated_bytes=10))


def compressed(table, **options):
    pq.write_table(table, file := io.BytesIO(), compression="zstd", store_schema=False, **options)
    return file.getvalue()


LONG = pa.array(["x" * 10_000] * 200)
REPEATED = {
    "dictionary": compressed(pa.table({"a": LONG})),
    "plain": compressed(pa.table({"a": LONG}), use_dictionary=False),
    "prefix": compressed(
        pa.table({"a": LONG}), use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
    "struct": compressed(pa.table({"a": pa.StructArray.from_arrays([LONG], ["b"])})),
    "categorical": parquet(pl.DataFrame({"a": LONG}).cast(pl.Categorical)),
    "rows": compressed(pa.table({"a": pa.repeat(True, 200_000)})),
}


@pytest.mark.parametrize("case", REPEATED)
def test_repeated_parquet_values_count_at_their_inflated_size(read, monkeypatch, case):
    monkeypatch.setattr(budget, "RATIO_EXEMPT_BYTES", 1_000_000)
    with pytest.raises(TooLargeError, match=r"Parquet file inflates.*FITD_MAX_INFLATION_RATIO"):
        read(REPEATED[case])


def test_a_small_parquet_file_may_inflate_by_any_ratio(read):
    assert read(REPEATED["dictionary"]).values == {"a": LONG.to_pylist()}


def test_parquet_columns_may_share_a_name(read):
    columns = [pa.array(["p"]), pa.array([[1]]), pa.array([2]), pa.array(["q"])]
    table = read(compressed(pa.table(columns, names=["a", "b", "b", "a"])))
    assert table.values == {"a": ["p"], "b": [2], "a_2": ["q"]}
