"""Which jobs get folds, and how their rows are divided."""

import numpy as np

from tests.support.samples import (
    as_csv,
    blobs,
    codes,
    customers,
    refusal,
    tides,
    upload,
    upload_arrays,
)


def test_folds_are_even_and_stratified_and_leave_a_lone_row_to_every_member(api, prepare):
    rows = [{"x": n % 7, "y": "rare" if n < 20 else "usual"} for n in range(200)]
    dataset = upload(api, as_csv([*rows, {"x": 1, "y": "once"}]))
    job, _, split = prepare(dataset, target="y", test_split=0.2)

    assert (job["spec"]["folds"], job["spec"]["data"]["validation_split"]) == (8, None)
    assert sorted([*split["train"], *split["test"]]) == list(range(201))
    assert [*split["validation"], 200] == list(split["train"])
    assert list(np.bincount(split["folds"])) == [20] * 8
    assert np.ptp(np.bincount(split["folds"][split["validation"] < 20], minlength=8)) <= 1
    reseeded = prepare(dataset, target="y", split_seed=1)[2]
    assert (reseeded["folds"] != prepare(dataset, target="y")[2]["folds"]).any()


def test_a_group_stays_in_one_fold(prepare):
    rows = [{"shop": f"s{int(n**0.5)}", "x": n % 7, "y": n % 2} for n in range(900)]
    split = prepare(rows, target="y", split_by="shop", test_split=0.2)[2]
    pairs = {(rows[r]["shop"], f) for r, f in zip(split["validation"], split["folds"], strict=True)}
    assert len(pairs) == len(dict(pairs))
    sizes = np.bincount(split["folds"], minlength=8)
    assert sizes.min() > 0.7 * sizes.max()


def test_only_the_default_for_a_table_gets_folds_unasked(api, subtests):
    table = {"dataset": upload(api, as_csv(customers(100))), "target": "churn"}
    tiny = {"dataset": upload(api, b"x,y\n1,2.5\n2,3.5\n3,4.5\n4,6.5\n"), "target": "y"}
    arrays = {"dataset": upload_arrays(api)}
    for spec, folds, validation_rows in [
        ({"data": table}, 8, 100),
        ({"data": table, "model": "tabular", "folds": 3}, 3, 100),
        ({"data": arrays, "folds": 2}, 2, 60),
        ({"data": table, "folds": None}, None, 10),
        ({"data": table, "model": "mlp"}, None, 10),
        ({"data": table | {"validation_split": 0.3}}, None, 30),
        ({"data": table | {"validation_split": 0}}, None, None),
        ({"data": table | {"split_by": "plan", "validation_dataset": table["dataset"]}}, None, 100),
        ({"data": tiny}, None, 1),
        ({"data": arrays}, None, 6),
    ]:
        with subtests.test(spec=spec):
            found = api.json("POST", "/v1/jobs/validate", json=spec)
            assert (found["spec"]["folds"], found["rows"].get("validation")) == (
                folds,
                validation_rows,
            )


def test_folds_that_cannot_be_made_are_refused_with_a_remedy(api, subtests):
    table = {"dataset": upload(api, as_csv(customers(20))), "target": "churn"}
    series = {"dataset": upload(api, as_csv(tides(100))), "target": "level", "forecast": {}}
    for data, folds, words in [
        (table | {"validation_split": 0.2}, 4, "test part"),
        (table | {"validation_dataset": table["dataset"]}, 4, "test part"),
        (table | {"split_by_time": "joined"}, 4, "later rows"),
        (series, 4, "later rows"),
        (table | {"split_by": "plan"}, 4, "3 different values"),
        (table, 21, "Lower `folds`"),
    ]:
        with subtests.test(words):
            _, pointer, detail = refusal(api.post("/v1/jobs", json={"data": data, "folds": folds}))
            assert (pointer, words in detail) == ("/folds", True), detail


def test_a_text_that_is_read_as_tokens_gets_no_folds_beside_a_useless_column(api):
    rows = [{"note": row["note"], "country": "NZ", "y": row["churn"]} for row in customers(60)]
    data = {"dataset": upload(api, as_csv(rows)), "target": "y"}
    for text, folds in [(None, 8), ({"sequence_length": 8}, None)]:
        found = api.json("POST", "/v1/jobs/validate", json={"data": data | {"text": text}})
        assert found["spec"]["folds"] == folds


def test_inherited_folds_give_way_to_validation_rows_and_to_few_rows(api, worker):
    parent = api.submit({"data": {"dataset": upload_arrays(api)}, "folds": 8})
    worker.claim()
    worker.succeed()
    x, y = blobs(6)
    few = {"dataset": upload_arrays(api, x=x, y=y)}
    for data, folds in [({}, 8), ({"validation_split": 0.2}, None), (few, None)]:
        found = api.json("POST", "/v1/jobs/validate", json={"init_from": parent, "data": data})
        assert (found["spec"]["folds"], "members_left_out" in codes(found)) == (folds, not folds)


def test_the_limit_on_parameters_counts_every_member(serve):
    api = serve({"parameters": 40})
    spec = {"data": {"dataset": upload_arrays(api)}, "model": {"preset": "mlp", "units": []}}
    assert api.submit(spec | {"folds": 2})
    assert refusal(api.post("/v1/jobs", json=spec | {"folds": 3}))[:2] == (
        "limit_exceeded",
        "/folds",
    )
