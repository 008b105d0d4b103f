"""Resolving jobs that name their inputs and outputs, or that have sample weights."""

import numpy as np
import pytest

from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.samples import as_table
from tests.support.samples import as_csv, codes, listings, refusal, upload, upload_arrays, zip_of
from tests.support.training import dense

TABLE, IMAGES = listings(60)
TWO_INPUTS = {"a": ["size"], "b": ["position"]}
TWO_OUTPUTS = {"price": "price", "pool": "has_pool"}
JOINED = {"type": "Concatenate", "inputs": ["a", "b"], "name": "joined"}
HEADS = [dense(1, "linear", name="price"), dense(1, "sigmoid", name="pool", inputs="joined")]


def embedding(size, **arguments):
    return {"type": "Embedding", "input_dim": size, "output_dim": 2, **arguments}


def siamese_layers(first):
    shared = {"type": "Shared", "of": "tower", "inputs": "right", "name": "again"}
    merged = {"type": "Subtract", "inputs": ["tower", "again"]}
    return [
        first | {"name": "tower", "inputs": "left"},
        shared,
        merged,
        "Flatten",
        dense(1, "linear"),
    ]


@pytest.fixture
def validate(api):
    """Validate a spec, and check that its resolved form resolves to itself."""

    def validate(data, **spec):
        answer = api.json("POST", "/v1/jobs/validate", json={"data": data, **spec})
        again = api.json("POST", "/v1/jobs/validate", json=answer["spec"])
        assert (again["spec"], again["preprocessing"]) == (answer["spec"], answer["preprocessing"])
        return answer

    return validate


@pytest.fixture
def table(api):
    rows = [row | {"debt": row["size"] - 60} for row in TABLE]
    return upload(api, zip_of({"listings.csv": as_csv(rows), **IMAGES}))


def encode(answer, rows):
    inputs = Preprocessing.model_validate(answer["preprocessing"]).inputs
    return {name: one.encode(as_table(rows, [one])) for name, one in inputs.items()}


def test_each_mistake_is_refused_at_its_field(api, table, subtests):
    def layers(*layers):
        return {"model": {"layers": layers}}

    twin = {"type": "Shared", "of": "first", "inputs": "b"}
    for data, spec, pointer, phrase in [
        ({"target": "price"}, {}, "/data/target", "not both"),
        ({"inputs": {"a": ["sise"], "b": "position"}}, {}, "/data/inputs/a/0", "'size'"),
        ({"inputs": {"a": ["price"], "b": "position"}}, {}, "/data/inputs/a", "is a target"),
        ({"inputs": {"a": ["size", "photo"], "b": "position"}}, {}, "/data/inputs/a", "to itself"),
        ({"outputs": {"price": "price", "pool": "nope"}}, {}, "/data/outputs/pool", "no column"),
        ({"task": {"pool": "regression"}}, {}, "/data/task/pool", "Output 'pool'"),
        ({"sample_weight": "debt"}, {}, "/data/sample_weight", "0 or more"),
        ({"sample_weight": "review"}, {}, "/data/sample_weight", "not a number"),
        ({"inputs": ["size", "position"]}, {}, "/data/inputs", "a map from each name"),
        ({}, {"loss": ["mse", "mse"]}, "/loss", '{"price": …, "pool": …}'),
        ({}, {"metrics": [["mae"], ["auc"]]}, "/metrics", "a map by output"),
        ({}, {"loss": {"prize": "mse"}}, "/loss", "'price'"),
        ({}, {"loss": {"price": "msq"}}, "/loss/price", "'mse'"),
        ({}, {"loss": {"pool": "categorical_crossentropy"}}, "/loss/pool", "one for both"),
        ({}, {"metrics": {"price": ["mae", "auc"]}}, "/metrics/price/1", "for classes"),
        ({}, {"loss_weights": {"price": 0, "pool": 0}}, "/loss_weights", "weight 0"),
        ({}, {"class_weight": {"pool": {"maybe": 2}}}, "/class_weight/pool/maybe", "not a class"),
        (
            {},
            {"early_stopping": {"monitor": "val_mae"}},
            "/early_stopping/monitor",
            "val_price_mae",
        ),
        ({}, {"epochs": 0}, "/epochs", "init_from"),
        ({}, layers(dense(2), JOINED, *HEADS), "/model/layers/0/inputs", "several inputs"),
        ({}, layers(JOINED, HEADS[0]), "/model/layers", "'pool'"),
        ({}, layers(JOINED, *HEADS, dense(2)), "/model/layers/3", "No later layer"),
        ({}, layers(dense(2, inputs="a", name="joined"), *HEADS), "/model/layers", "input 'b'"),
        ({}, layers(JOINED, dense(3, name="price"), HEADS[1]), "/model/layers/1/units", "'price'"),
        ({}, layers(dense(2, inputs="a", name="first"), twin), "/data/inputs/b", "encoded alike"),
        ({}, layers(JOINED, dense(2, name="first"), twin), "/model/layers/2/inputs", "[3]"),
        ({}, {"model": {"plugin": "gated"}}, "/model/plugin", "one input"),
        ({"inputs": None}, layers(dense(2, name="joined"), *HEADS), "/data/features", "images"),
    ]:
        with subtests.test(pointer):
            data = {"dataset": table, "inputs": TWO_INPUTS, "outputs": TWO_OUTPUTS, **data}
            body = {"data": data, **layers(JOINED, *HEADS), **spec}
            _, actual, detail = refusal(api.post("/v1/jobs", json=body))
            assert (actual, phrase in detail) == (pointer, True), detail


def test_each_output_has_its_own_loss_metrics_and_class_weights(api, worker, table, validate):
    data = {
        "dataset": table,
        "inputs": TWO_INPUTS,
        "outputs": {"type": "has_pool", "price": "price"},
    }
    settings = {"metrics": ["accuracy", "rmse"], "class_weight": "balanced"}
    spec = validate(data, loss={"type": "hinge"}, **settings)["spec"]

    losses = {name: loss["type"] for name, loss in spec["loss"].items()}
    assert losses == {"type": "Hinge", "price": "MeanSquaredError"}
    metrics = {name: [metric["type"] for metric in own] for name, own in spec["metrics"].items()}
    assert metrics == {"type": ["Accuracy"], "price": ["RootMeanSquaredError"]}
    api.submit(spec)
    assert list(worker.claim()["data"]["class_weights"]) == ["type"]


@pytest.mark.parametrize("model", ["resnet", {"application": "MobileNetV3Small"}])
def test_a_preset_builds_the_towers_that_it_suits(table, validate, model):
    data = {"dataset": table, "target": "price", "features": ["size", "photo"]}
    answer = validate(data | {"augment": ["RandomBrightness"]}, model=model)
    towers = {}
    for layer in answer["summary"]["layers"]:
        towers.setdefault(layer["name"].partition("_")[0], set()).add(layer["type"])
    assert towers["table"] == {"Dense", "Dropout"}
    assert towers["photo"] >= {"Add" if model == "resnet" else "Application"}


@pytest.mark.parametrize(
    ("first", "left", "right", "kind"),
    [
        (embedding(50), "the red fox ran far {}", "a slow dog and a fox {}", "text"),
        (embedding(50), "shop {}", "shop 1{}", "category"),
        (dense(2), "{}", "10{}", "number"),
    ],
)
def test_inputs_that_share_weights_are_encoded_alike(api, validate, first, left, right, kind):
    rows = [{"l": left.format(n % 9), "r": right.format(n % 7), "y": n / 7} for n in range(90)]
    data = {"dataset": upload(api, as_csv(rows)), "target": "y", "types": {"l": kind, "r": kind}}
    inputs = {"left": "l", "right": "r"}
    answer = validate(data | {"inputs": inputs}, model={"layers": siamese_layers(first)})

    cells = [rows[0]["l"], rows[0]["r"]]
    encoded = encode(answer, [{"l": cell, "r": cell} for cell in cells])
    assert encoded["left"].tolist() == encoded["right"].tolist()
    assert encoded["left"][0].tolist() != encoded["left"][1].tolist()
    assert encoded["left"][:, -1].all()  # Neither column's value is unknown.
    assert [layer.get("shares") for layer in answer["summary"]["layers"][:2]] == [None, "tower"]


def test_a_rare_class_of_any_output_stays_in_training(api, validate):
    rows = [
        {"x": n / 7, "a": "pq"[n % 2], "b": f"rare{n}" if n < 15 else "usual"} for n in range(90)
    ]
    data = {"dataset": upload(api, as_csv(rows)), "outputs": {"a": "a", "hidden": "b"}}
    answer = validate(data | {"validation_split": 0.3, "test_split": 0.3})
    assert len(answer["preprocessing"]["outputs"]["hidden"]["labels"]) == 16


@pytest.mark.parametrize(
    ("head", "task"), [("sigmoid", "classification"), ("softmax", "regression")]
)
def test_columns_of_zeros_and_ones_are_labels_if_the_output_layer_suits(api, validate, head, task):
    rows = [
        {"x": n / 7, **{name: int(n % 3 == i) for i, name in enumerate("abc")}} for n in range(90)
    ]
    data = {"dataset": upload(api, as_csv(rows)), "target": ["a", "b", "c"]}
    assert validate(data, model={"layers": [dense(3, head)]})["spec"]["data"]["task"] == task
    body = {"data": data, "model": {"layers": [dense(3, head)]}, "loss": "categorical_crossentropy"}
    assert "one that holds the class" in refusal(api.post("/v1/jobs", json=body))[2]


def test_an_embedding_takes_whole_numbers_as_they_are_and_numbers_categories(api, validate):
    rows = [{"user": n % 10, "shop": "abc"[n % 3], "y": n / 7} for n in range(90)]
    data = {
        "dataset": upload(api, as_csv(rows)),
        "target": "y",
        "inputs": {"ids": ["user", "shop"]},
    }

    def model(size):
        return {"layers": [embedding(size), "Flatten", dense(1, "linear")]}

    answer = validate(data, model=model(10))
    ids = encode(answer, [{"user": 9, "shop": "b"}, {"user": None, "shop": "new"}])["ids"]
    assert (ids[0, 0], ids[0, 1] in (1, 2, 3), ids[1].tolist()) == (9, True, [0, 0])
    with pytest.raises(ValueError, match="from 0 to 9"):
        encode(answer, [{"user": 10, "shop": "b"}])
    for size, phrase in {9: "holds 9", 3: "input_dim from 3 to 4"}.items():
        assert phrase in refusal(api.post("/v1/jobs", json={"data": data, "model": model(size)}))[2]


def test_a_table_can_reach_its_model_unscaled_and_whole(api, validate):
    rows = [{"a": n, "same": 7, "gap": n % 5 or "", "y": 3.5 * n} for n in range(50)]
    data = {"dataset": upload(api, as_csv(rows)), "target": "y", "scale": "none"}
    model = {"layers": [dense(1, "linear")], "input_shape": {"x": [3]}}
    answer = validate(data | {"inputs": {"x": ["gap", "same", "a"]}}, model=model)
    assert encode(answer, rows[41:42])["x"].tolist() == [[1, 7, 41]]
    assert answer["preprocessing"]["output"]["unscaling"] is None


def test_several_columns_are_labels_unless_the_job_says_that_they_are_numbers(api, validate):
    rows = [{"x": n, "a": n % 2, "b": int(n % 3 == 0), "c": n % 3} for n in range(60)]
    data = {"dataset": upload(api, as_csv(rows)), "target": ["a", "b"]}
    for change, spec, kind in [
        ({}, {}, "multi_label"),
        ({"task": "regression"}, {}, "numbers"),
        ({}, {"loss": "mse"}, "numbers"),
        ({"target": ["a", "c"]}, {}, "numbers"),
    ]:
        assert validate(data | change, **spec)["preprocessing"]["output"]["kind"] == kind
    data |= {"target": ["a", "c"], "task": "classification"}
    assert "`data.outputs`" in refusal(api.post("/v1/jobs", json={"data": data}))[2]


def test_rows_without_their_only_input_are_left_out(api, validate):
    archive = zip_of({"listings.csv": as_csv(TABLE), **dict(list(IMAGES.items())[3:])})
    answer = validate(
        {"dataset": upload(api, archive), "target": "has_pool", "features": ["photo"]}
    )
    assert (sum(answer["rows"].values()), "missing_input" in codes(answer)) == (57, True)


def test_arrays_are_named_by_their_keys(api, validate):
    random = np.random.default_rng(0)
    arrays = {
        "images": random.integers(256, size=(40, 6, 6), dtype=np.uint8),
        "age": np.arange(40.0),
    }
    arrays |= {"labels": np.arange(40) % 3}
    held_out = {f"{key}_test": array for key, array in arrays.items()}
    dataset = upload_arrays(api, **arrays, **held_out, weight=np.ones(40))
    assert "unused_arrays" in codes(validate({"dataset": dataset}))

    data = {"dataset": dataset, "inputs": {"photo": "images", "years": "age"}}
    outputs = {"kind": "labels", "copy": "images"}
    answer = validate(data | {"outputs": outputs, "sample_weight": "weight"})
    assert answer["spec"]["data"]["scale"] == {"photo": "auto", "years": "standardize"}
    assert answer["preprocessing"]["outputs"]["copy"]["unscaling"]["scale"] == pytest.approx([255])
    assert codes(answer) == ["unweighted_rows"]
    for change, pointer in [
        ({"inputs": {"photo": "image"}}, "/data/inputs/photo"),
        ({"inputs": {"photo": "weight"}}, "/data/dataset"),
        ({"sample_weight": "images"}, "/data/sample_weight"),
    ]:
        assert refusal(api.post("/v1/jobs", json={"data": data | change}))[1] == pointer
