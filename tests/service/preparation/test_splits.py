"""How rows are split into parts, and the refusal of splits and tasks that do not suit the data."""

import numpy as np

from tests.support.samples import as_csv, blobs, customers, refusal, tides, upload, upload_arrays


def test_splits_are_stratified_and_disjoint_and_depend_only_on_split_seed(api, prepare):
    rows = [{"x": n % 7, "y": "rare" if n < 20 else "usual"} for n in range(200)]
    rows.append({"x": 1, "y": "once"})
    dataset = upload(api, as_csv(rows))
    data = {"target": "y", "validation_split": 0.1, "test_split": 0.2}
    split = prepare(dataset, **data)[2]

    assert [len(split[part]) for part in ("train", "validation", "test")] == [141, 20, 40]
    assert sorted(np.concatenate(list(split.values()))) == list(range(201))
    assert (split["test"] < 20).sum() in (3, 4)
    assert 200 in split["train"]
    assert (prepare(dataset, **data)[2]["test"] == split["test"]).all()
    reseeded = prepare(dataset, **data, split_seed=1)[2]
    assert (reseeded["test"] != split["test"]).any()


def test_groups_stay_together_and_keep_their_part_as_the_file_grows(prepare):
    rows = [{"shop": f"s{n % 50}", "x": n % 7, "y": n % 2} for n in range(400)]

    def validation_shops(rows):
        split = prepare(rows, target="y", split_by="shop", validation_split=0.3)[2]
        shops = {part: {rows[row]["shop"] for row in split[part]} for part in split}
        assert shops["train"]
        assert shops["validation"]
        assert not shops["train"] & shops["validation"]
        return shops["validation"]

    assert validation_shops(rows[:200]) == validation_shops(rows)


def test_an_unsuitable_split_or_task_is_refused_at_the_field_to_change(api, subtests):
    x, y = blobs(60)
    table = {"dataset": upload(api, as_csv(customers(100))), "target": "churn"}
    series = {"dataset": upload(api, as_csv(tides(100))), "target": "level", "forecast": {}}
    labelled = {"dataset": upload_arrays(api, x=x, y=np.array(["a", "b", "c"])[y])}
    numeric = {"dataset": upload_arrays(api, x=x, y=x[:, 0])}
    tiny = {"dataset": upload_arrays(api, x=x[:3], y=y[:3])}
    classify, regress = {"task": "classification"}, {"task": "regression"}
    for data, pointer, words in [
        (labelled | {"test_split": 0.9}, "/data/test_split", "default `validation_split`"),
        (table | {"test_split": 0.95}, "/data/test_split", "default `validation_split`"),
        (table | {"target": "spend", "validation_split": 0.99}, "/data/validation_split", "one of"),
        (series | {"test_split": 0.89}, "/data/forecast/window", "hold out less"),
        (tiny | {"test_split": 0.5, "validation_split": 0}, "/data/test_split", "test part"),
        (table | {"split_by": "country"}, "/data/split_by", "1 different values"),
        (table | regress, "/data/task", '"classification"'),
        (table | regress | {"target": "joined"}, "/data/task", "not numbers"),
        (table | classify | {"target": "spend"}, "/data/task", '"regression"'),
        (table | classify | {"target": "country"}, "/data/target", "nothing to learn"),
        (table | {"target": ["spend", "plan"]}, "/data/target", "must be numbers"),
        (table | {"forecast": {}}, "/data/target", "must be numbers"),
        (labelled | regress, "/data/task", '"classification"'),
        (numeric | classify, "/data/task", '"regression"'),
    ]:
        with subtests.test(pointer, data=data):
            _, actual_pointer, detail = refusal(api.post("/v1/jobs", json={"data": data}))
            assert (actual_pointer, words in detail) == (pointer, True), detail
    assert api.submit({"data": labelled | {"test_split": 0.9, "validation_split": 0}})
