"""`data.split_by_time`, which holds out a table's latest rows."""

from datetime import date, timedelta

import numpy as np
import pytest

from tests.support.samples import as_csv, codes, refusal, upload, upload_arrays


def visits(count=200, per_day=4):
    """Rows in no order of time, with dates whose order as text is another."""
    days = np.random.default_rng(0).permutation(count) // per_day
    rows = [
        {"on": f"{date(2023, 12, 1) + timedelta(int(day)):%d/%m/%Y}", "day": int(day) - 5}
        | {"x": n % 7, "y": "ab"[n % 2]}
        for n, day in enumerate(days)
    ]
    return rows, days


def features(preprocessing):
    return [feature["column"] for feature in preprocessing["input"]["features"]]


@pytest.fixture
def api(serve):
    """A table of 200 rows is one shard, and one of 1,000 is several."""
    return serve(limits={"shard_bytes": 4096})


@pytest.mark.parametrize(("column", "count"), [("day", 200), ("on", 1000)])
def test_the_latest_rows_are_held_out_and_a_time_stays_together(prepare, column, count):
    rows, days = visits(count, per_day=count // 50)
    job, preprocessing, split = prepare(rows, target="y", split_by_time=column, test_split=0.205)
    assert (job["spec"]["data"]["shuffle_shards"] is not None) == (count == 1000)
    for part, (first, end) in {"train": (0, 35), "validation": (35, 40), "test": (40, 50)}.items():
        assert split[part].tolist() == np.flatnonzero((days >= first) & (days < end)).tolist()
    assert column not in features(preprocessing)
    assert not {"uneven_split", "missing_time", "late_class"} & set(codes(job))


def test_rows_without_a_time_are_left_out_and_late_classes_are_kept(prepare):
    rows, days = visits()
    latest = np.flatnonzero(days == days.max())
    rows[latest[0]]["y"] = "new"
    rows[latest[1]] |= {"on": "", "y": "undated"}
    job, preprocessing, split = prepare(rows, target="y", split_by_time="on", features=["on", "x"])

    assert sorted([*split["train"], *split["validation"], latest[1]]) == list(range(200))
    assert latest[0] in split["validation"]
    assert preprocessing["output"]["labels"] == ["a", "b", "new"]
    assert features(preprocessing) == ["on", "x"]
    warnings = {warning["code"]: warning for warning in job["warnings"]}
    assert warnings["missing_time"]["count"] == 1
    assert "'new'" in warnings["late_class"]["message"]


def test_each_part_gets_a_time_however_few_there_are(prepare):
    rows, days = visits(per_day=70)
    job, _, split = prepare(rows, target="y", split_by_time="day", test_split=0.7)
    assert [set(days[split[part]]) for part in ("train", "validation", "test")] == [{0}, {1}, {2}]
    assert "uneven_split" in codes(job)


def test_a_job_that_starts_from_another_keeps_its_split_or_replaces_it(api, worker, prepare):
    job, _, _ = prepare(visits()[0], target="y", split_by_time="on")
    worker.succeed()

    def resolved(**data):
        spec = {"init_from": job["id"], "data": data}
        data = api.json("POST", "/v1/jobs/validate", json=spec)["spec"]["data"]
        return data["split_by"], data["split_by_time"]

    assert resolved() == (None, "on")
    assert resolved(split_by="day") == ("day", None)
    assert resolved(split_by_time=None) == (None, None)


def test_a_column_that_cannot_split_the_rows_is_refused(api, subtests):
    rows, days = visits()
    for row, day in zip(rows, days, strict=True):
        row |= {"year": 2020, "season": ["wet", "dry"][day % 2], "is_late": day > 47}
    table = {"dataset": upload(api, as_csv(rows)), "target": "y", "split_by_time": "on"}
    for data, words in [
        (table | {"split_by_time": "dey"}, "Did you mean 'day'"),
        (table | {"split_by_time": "year"}, "has only 1"),
        (table | {"split_by_time": "season"}, "times or numbers"),
        (table | {"split_by_time": "x", "target": "x"}, "is the target"),
        (table | {"split_by_time": "year", "missing_values": [2020]}, "No row has a time"),
        (table | {"target": "is_late"}, "all have the class"),
        (table | {"split_by": "x"}, "not both"),
        (table | {"forecast": {}}, "its own time"),
        ({"dataset": upload_arrays(api), "split_by_time": "on"}, "of the kind table"),
    ]:
        with subtests.test(words):
            _, pointer, detail = refusal(api.post("/v1/jobs", json={"data": data}))
            assert (pointer, words in detail) == ("/data/split_by_time", True), detail
