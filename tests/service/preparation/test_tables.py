"""The preprocessing that is fitted to a table, and the warnings and errors about its columns."""

import numpy as np
import pytest

from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.samples import as_table
from tests.support.samples import as_csv, codes, customers, refusal, upload


def messages(job, code):
    """Return the text of all the job's warnings that have this code."""
    return " ".join(warning["message"] for warning in job["warnings"] if warning["code"] == code)


def test_a_table_is_fitted_on_its_training_rows_alone(prepare):
    rows = customers()
    job, preprocessing, split = prepare(rows, target="CHURN ", test_split=0.2)
    features = {
        feature["column"]: feature
        for one in preprocessing["inputs"].values()
        for feature in one["features"]
    }

    kinds = {"plan": "category", "age": "number", "joined": "time", "note": "words"}
    assert {name: f["type"] for name, f in features.items()} == {**kinds, "spend": "number"}
    assert "'customer_id'" in messages(job, "column_left_out")
    assert "'country'" in messages(job, "column_left_out")
    spending = [rows[row]["spend"] for row in split["train"]]
    assert features["spend"]["mean"] == pytest.approx(np.mean(spending), rel=1e-12)
    assert preprocessing["output"]["labels"] == ["no", "yes"]
    assert job["spec"]["data"]["positive_class"] == "yes"


def test_short_texts_stay_in_one_input_with_the_other_columns(prepare):
    rows = [row | {"note": " ".join(row["note"].split()[3:8:2])} for row in customers()]
    _, preprocessing, _ = prepare(rows, target="churn", types={"note": "text"})
    assert "words" in [feature["type"] for feature in preprocessing["input"]["features"]]


def test_leaks_sentinels_and_missing_targets_give_warnings(api, prepare):
    rows = customers()
    for number, row in enumerate(rows):
        row["refund"] = "paid" if row["churn"] == "yes" else "due"
        row["age"] = -200 if number % 10 == 0 else row["age"]
    rows[4]["churn"] = ""
    dataset = upload(api, as_csv(rows))
    job, _, split = prepare(dataset, target="churn")

    assert "'refund'" in messages(job, "target_leak")
    assert '{"age": [-200]}' in messages(job, "likely_sentinel")
    assert "rows 5" in messages(job, "missing_target")
    assert 4 not in [*split["train"], *split["validation"]]
    corrected, *_ = prepare(
        dataset, target="churn", missing_values={"age": [-200]}, exclude=["refund"]
    )
    assert not {"target_leak", "likely_sentinel"} & set(codes(corrected))


def test_test_labels_that_training_never_saw_are_refused_until_replaced(api, prepare):
    test_rows = [
        {**row, "churn": row["churn"].replace("yes", "yes.")} for row in customers(30, seed=1)
    ]
    data = {"target": "churn", "test_dataset": upload(api, as_csv(test_rows))}
    dataset = upload(api, as_csv(customers()))
    _, pointer, detail = refusal(api.post("/v1/jobs", json={"data": {"dataset": dataset, **data}}))
    assert (pointer, "'yes.'" in detail) == ("/data/test_dataset", True)
    assert len(prepare(dataset, **data, replace={"churn": {"yes.": "yes"}})[2]["test"]) == 30


@pytest.mark.parametrize(
    ("data", "pointer", "words"),
    [
        ({}, "/data/target", "Name the column"),
        ({"target": "chrun"}, "/data/target", "Did you mean 'churn'?"),
        ({"target": "country"}, "/data/target", "nothing to learn"),
        ({"target": "churn", "exclude": ["age", "nite"]}, "/data/exclude/1", "'note'"),
        ({"target": "churn", "types": {"plan": "number"}}, "/data/types/plan", "not a number"),
        ({"target": "churn", "positive_class": "maybe"}, "/data/positive_class", "not a class"),
        ({"target": "churn", "features": ["country"]}, "/data/features", "No column is left"),
        ({"target": "spend", "forecast": {"window": 900}}, "/data/forecast/window", "Shorten"),
    ],
)
def test_a_mistake_about_columns_is_refused_at_its_field(api, data, pointer, words):
    spec = {"data": {"dataset": upload(api, as_csv(customers())), **data}}
    _, actual_pointer, detail = refusal(api.post("/v1/jobs", json=spec))
    assert (actual_pointer, words in detail) == (pointer, True), detail


def encode(preprocessing, *rows):
    table = Preprocessing.model_validate(preprocessing).inputs["input"]
    return table.encode(as_table(rows, [table]))


def test_raw_cells_are_encoded_like_stored_ones(api, prepare):
    rows = [
        {"x": f"1,{n:03}", "dose": f"{n % 2},5", "flat": "0,1" if n % 2 else "", "y": n % 2}
        for n in range(40)
    ]
    rows[3]["x"] = "-"
    dataset = upload(api, as_csv(rows, delimiter=";"), decimal=",")
    replace = {"x": {"1.005": None, "?": 0}}
    job, preprocessing, _ = prepare(
        dataset, target="y", types={"dose": "category"}, replace=replace, bins=0
    )
    assert preprocessing["input"]["features"][0]["mean"] == pytest.approx(1.02, abs=0.01)
    assert "['?']" in messages(job, "replace_unused")

    encoded = encode(preprocessing, rows[3], rows[5], {**rows[8], "flat": "0,2"})
    doses = preprocessing["input"]["features"][1]["categories"]
    assert encoded[:, 1].tolist() == [1, 1, 0]
    assert [doses[index] for _, index in np.argwhere(encoded[:, 2:4])] == ["1.5", "1.5", "0.5"]
    assert np.abs(encoded).max() < 3


def test_cleaning_a_column_up_may_change_its_type(prepare):
    rows = [
        {"x": n % 7, "price": "ask" if n % 4 == 0 else 100 + n * 1.5, "sold": n % 2}
        for n in range(200)
    ]
    job, *_ = prepare(rows, target="price", missing_values=["ask"])
    assert job["spec"]["data"]["task"] == "regression"
    _, preprocessing, _ = prepare(rows, target="sold", replace={"sold": {"0": "no", "1": "yes"}})
    assert preprocessing["output"]["labels"] == ["no", "yes"]


def test_another_file_whose_dates_were_guessed_differently_is_refused(api):
    def days(count):
        return as_csv([{"on": f"{n % 28 + 1:02}/05/2020", "y": n % 2} for n in range(count)])

    data = {"dataset": upload(api, days(60)), "target": "y", "test_dataset": upload(api, days(10))}
    assert "`day_first`" in refusal(api.post("/v1/jobs", json={"data": data}))[2]
    data["test_dataset"] = upload(api, days(10), day_first="true")
    assert api.submit({"data": data})
