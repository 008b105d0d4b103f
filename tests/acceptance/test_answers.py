"""Each row gets one prediction, the same in every format, with a warning about doubtful input."""

import csv
import io
import json
from datetime import date

import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import fitd
from tests.support.samples import as_csv, assert_finite, codes, refusal, upload

ZIPS, KINDS = ["01234", "00501", "90210"], ["ash", "elm", "oak"]
ROW = {"zip": "01234", "member": True, "rate": "20%", "size": 3.5, "day": "2023-05-10"}


def orders(count):
    return [
        {
            "order_id": f"A-{n:04}",
            "zip": ZIPS[n % 3],
            "member": n % 2 == 0,
            "rate": f"{n * 7 % 90}%",
            "size": n * 13 % 41 / 4,
            "day": f"2023-{n % 12 + 1:02}-{n % 28 + 1:02}",
            "kind": KINDS[(n + (n % 7 == 0)) % 3],
        }
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def job(shared_cluster):
    data = {"dataset": upload(shared_cluster.api, as_csv(orders(240))), "target": "kind"}
    return shared_cluster.api.train({"data": data | {"test_split": 0.1}, "epochs": 5, "seed": 0})


@pytest.fixture(scope="module")
def bundle(shared_cluster, job, keras, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "bundle.zip"
    path.write_bytes(shared_cluster.api.artifact(job["id"], "bundle.zip"))
    return fitd.load(path)


@pytest.fixture(scope="module")
def post(shared_cluster, job):
    """POST rows, or the bytes of a file, to the job's `predict` route."""

    def post(rows, **params):
        body = {"files": {"file": rows}} if isinstance(rows, bytes) else {"json": {"rows": rows}}
        return shared_cluster.api.post(f"/v1/jobs/{job['id']}/predict", params=params, **body)

    return post


def as_workbook(rows):
    """Return an .xlsx file with the values as a spreadsheet would store them if typed in."""
    book = openpyxl.Workbook()
    book.active.append(list(rows[0]))
    for line, row in enumerate(rows, 2):
        for column, name in enumerate(rows[0], 1):
            cell = book.active.cell(line, column, value := row[name])
            cell.number_format = "0%" if name == "rate" else "General"
            if name == "rate" and value:
                cell.value = int(value[:-1]) / 100
            elif name == "zip" and value and value.isdigit():
                cell.value = int(value)
            elif name == "day" and value:
                cell.value, cell.number_format = date.fromisoformat(value), "yyyy-mm-dd"
    book.save(out := io.BytesIO())
    return out.getvalue()


def probabilities(predictions):
    assert_finite(predictions)
    return [p for prediction in predictions for p in prediction["probabilities"].values()]


def csv_rows(answer):
    return list(csv.DictReader(io.StringIO(answer.raise_for_status().text)))


ROWS = st.fixed_dictionaries(
    {
        "zip": st.none() | st.sampled_from([*ZIPS, "77777", "Total"]),
        "member": st.none() | st.booleans(),
        "rate": st.none() | st.integers(0, 99).map("{}%".format),
        "size": st.none() | st.integers(-9, 2000) | st.integers(0, 9999).map(lambda n: n / 1000),
        "day": st.none() | st.dates(date(2020, 1, 1), date(2026, 1, 1)).map(str),
    }
)
EMPTY = dict.fromkeys(ROW)


@settings(max_examples=10, phases=[Phase.explicit, Phase.generate])
@given(st.lists(ROWS, min_size=1, max_size=6))
@example([EMPTY, ROW, EMPTY, ROW])
@example([ROW, ROW, {**EMPTY, "zip": "Total", "size": 7}])
def test_the_same_values_give_the_same_answers_in_every_form(post, bundle, rows):
    rows = [*rows, ROW] if rows[-1] == EMPTY else rows  # A sheet ends at its last value.
    expected = probabilities(bundle.predict(rows))
    assert len(expected) == len(rows) * len(KINDS)
    frame = pd.read_csv(io.BytesIO(as_csv(rows)), skip_blank_lines=False)
    forms = {
        "json": rows,
        "csv": as_csv(rows),
        "workbook": as_workbook(rows),
        "parquet": frame.to_parquet(),
    }
    served = {form: post(body).json() for form, body in forms.items()}
    assert not [answer["detail"] for answer in served.values() if "detail" in answer]
    answers = {form: answer["predictions"] for form, answer in served.items()}
    answers["pandas"] = bundle.predict(frame)
    answers["polars"] = bundle.predict(pl.read_csv(as_csv(rows)))
    for form, predictions in answers.items():
        assert probabilities(predictions) == pytest.approx(expected, abs=1e-5), form


def test_codes_that_became_numbers_are_the_known_categories(post):
    known, numbers = (post([row]).json() for row in (ROW, {**ROW, "zip": 1234, "member": 1}))
    assert known == numbers != post([{**ROW, "zip": None}]).json()
    assert known["warnings"] == []


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"zip": "77777"}, "unseen_category"),
        ({"size": None}, "missing_input"),
        ({"size": 3500}, "out_of_range"),
        ({"rate": 0.2}, "percent_as_fraction"),
    ],
)
def test_a_warning_comes_with_every_form_of_answer(
    post, bundle, shared_cluster, job, caplog, change, code
):
    rows = [{**ROW, **change}] * 2
    (warning,) = post(rows).json()["warnings"]
    assert (warning["code"], [warning["column"]], warning["count"]) == (code, list(change), 2)
    assert post(as_csv(rows)).json()["warnings"] == [warning]
    headers = post(rows, format="csv").headers
    assert (headers["Fitd-Warnings"], json.loads(headers["Fitd-Warning"])["code"]) == ("1", code)
    with fitd.Client(shared_cluster.url) as client:
        for model in (bundle, client.job(job["id"])):
            caplog.clear()
            assert model.predict(rows).warnings == [warning]
            assert warning["message"] in caplog.text


def test_a_word_among_numbers_is_refused_in_every_form(post):
    rows = [ROW, {**ROW, "size": "large"}]
    for body in (rows, as_csv(rows), as_workbook(rows)):
        assert "'large'" in refusal(post(body))[2]


def test_unseen_categories_are_warned_of_when_training_continues(api, job):
    rows = [{**row, "zip": "77777"} if n < 9 else row for n, row in enumerate(orders(60))]
    spec = {"init_from": job["id"], "data": {"dataset": upload(api, as_csv(rows))}}
    warnings = api.json("POST", "/v1/jobs/validate", json=spec)["warnings"]
    unseen = [(w["column"], w["count"]) for w in warnings if w["code"] == "unseen_category"]
    assert unseen == [("zip", 9)]
    assert "unseen_category" not in codes(job)


def test_kept_columns_come_back_in_order_and_unchanged(post):
    rows = [{**ROW, "size": size, "note": "007"} for size in ("1.50", "2", "1e1")]
    keep = ["size", "day", "note", "zip", "rate"]
    for body in (rows, as_csv(rows)):
        as_json = post(body, keep=",".join(keep)).json()["predictions"]
        for answers in (as_json, csv_rows(post(body, keep=keep, format="csv"))):
            echoed = [list(answer.items())[: len(keep)] for answer in answers]
            assert echoed == [[(name, row[name]) for name in keep] for row in rows]


def test_top_k_gives_the_likeliest_classes_first(post, bundle):
    (whole,) = post([ROW]).json()["predictions"]
    best = sorted(whole["probabilities"].items(), key=lambda item: -item[1])[:2]
    (served,), (offline,) = (
        post([ROW], top_k=2).json()["predictions"],
        bundle.predict([ROW], top_k=2),
    )
    assert list(served["probabilities"].items()) == best
    assert list(offline["probabilities"]) == [label for label, _ in best]
    (line,) = csv_rows(post([ROW], top_k=2, format="csv"))
    assert list(line) == ["label", "label_1", "probability_1", "label_2", "probability_2"]
    assert (line["label_2"], float(line["probability_2"])) == best[1]


def test_a_threshold_is_refused_without_a_positive_class_or_outside_0_to_1(api, job, post):
    assert "`data.positive_class`" in refusal(post([ROW], threshold=0.3))[2]
    for threshold in (30, "nan", "high"):
        assert refusal(post([ROW], threshold=threshold))[1] == "/threshold"
    in_a_form = {"files": {"file": as_csv([ROW])}, "data": {"threshold": "0.3"}}
    assert "in the URL" in refusal(api.post(f"/v1/jobs/{job['id']}/predict", **in_a_form))[2]


def test_a_long_answer_is_complete_across_its_chunks(post):
    rows = [{**row, "kind": ""} for row in orders(9000)]
    as_json = post(as_csv(rows), keep="order_id").json()["predictions"]
    as_text = csv_rows(post(as_csv(rows), keep="order_id", format="csv"))
    for answers in (as_json, as_text):
        assert [answer["order_id"] for answer in answers] == [row["order_id"] for row in rows]
    assert [line["label"] for line in as_text] == [answer["label"] for answer in as_json]


def test_an_answer_past_the_limit_is_refused_unless_top_k_shortens_it(post):
    rows = [ROW] * 40_001
    assert "`top_k`" in refusal(post(rows), 413)[2]
    assert len(post(rows, top_k=1).json()["predictions"]) == len(rows)


def test_predictions_csv_names_each_row_and_gives_every_class(api, post, job):
    lines = csv_rows(api.get(f"/v1/jobs/{job['id']}/artifacts/predictions.csv"))
    held_out = [line for line in lines if line["split"] == "test"]  # The others are out of fold.
    assert (len(lines), len(held_out)) == (240, 24)
    rows = [orders(240)[int(line["row"]) - 1] for line in held_out]
    assert [line["order_id"] for line in held_out] == [row["order_id"] for row in rows]
    written = [float(line[f"probability_{kind}"]) for line in held_out for kind in KINDS]
    assert written == pytest.approx(probabilities(post(rows).json()["predictions"]), abs=1e-5)
