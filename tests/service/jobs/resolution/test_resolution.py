"""A job that is accepted can run: mistakes are refused at submit, at the field that holds them."""

import numpy as np

from fitd.spec.presets import PRESETS
from tests.support.samples import blobs, codes, refusal, upload_arrays
from tests.support.training import dense

SOFTMAX = dense(3, "softmax")


def with_layers(*layers, **model):
    return {"model": {"layers": list(layers), **model}}


# A change to a valid spec, the pointer of the error that it causes, and words from its message.
MISTAKES = [
    ({"epoch": 3}, "/epoch", "Did you mean 'epochs'?"),
    ({"optimizer": "adan"}, "/optimizer", "Did you mean 'Adam'?"),
    (
        {"optimizer": {"type": "SGD", "clipnorm": 1, "clipvalue": 1}},
        "/optimizer/clipvalue",
        "one of",
    ),
    ({"batch_size": 8, "batch_size_per_replica": 8}, "/batch_size_per_replica", "not both"),
    ({"model": {"preset": "cnnn"}}, "/model/preset", "Did you mean 'cnn'?"),
    (with_layers({"type": "Lambda"}), "/model/layers/0/type", "Unknown layer"),
    (with_layers({"type": "Dense", "unit": 3}), "/model/layers/0/unit", "Did you mean 'units'?"),
    (with_layers({"type": "Dense"}), "/model/layers/0/units", "required"),
    (with_layers(dense(3, "sofmax")), "/model/layers/0/activation", "Did you mean 'softmax'?"),
    (with_layers("Flatten", dense(4), dense(10, "softmax")), "/model/layers/2/units", "3 classes"),
    (with_layers(SOFTMAX), "/model/layers/0", "Flatten"),
    (with_layers(dense(3), {"type": "Add"}), "/model/layers/1/inputs", "Set `inputs`"),
    (
        with_layers(dense(3), {"type": "Add", "inputs": ["input", "dens"]}),
        "/model/layers/1/inputs/1",
        "'dense'?",
    ),
    (
        with_layers(dense(3), {"type": "Add", "inputs": ["input", "dense"]}),
        "/model/layers/1/inputs",
        "[6, 6] and [6, 3]",
    ),
    (
        with_layers(dense(3), {"type": "Flatten", "inputs": "input"}, SOFTMAX),
        "/model/layers/0",
        "No later layer",
    ),
    (
        with_layers({"type": "Sequential", "layers": ["Flatten", {"type": "LSTM", "units": 3}]}),
        "/model/layers/0/layers/1",
        "[steps, features]",
    ),
    (with_layers("Flatten", {**SOFTMAX, "trainable": False}), "/model", "no weights to train"),
    ({"model": {"application": "Resnet5"}}, "/model/application", "Did you mean 'ResNet50'?"),
    ({"model": {"application": "VGG16", "weights": "/w.h5"}}, "/model/weights", "imagenet"),
    ({"model": {"preset": "transformer", "heads": 3}}, "/model/heads", "divide"),
    ({"loss": "plugin_loss"}, "/loss", "plugin"),
    ({"init_from": "job_none"}, "/init_from", "no job"),
    (with_layers("Flatten", {"type": "LSTM", "units": 2}), "/model/layers/1", "[steps, features]"),
    (
        with_layers({"type": "Conv2D", "filters": 2, "kernel_size": 7}),
        "/model/layers/0/kernel_size",
        "fit",
    ),
    (
        with_layers({"type": "Reshape", "target_shape": [5, -1]}),
        "/model/layers/0/target_shape",
        "36",
    ),
    (with_layers("Flatten", SOFTMAX, input_shape=[35]), "/model/input_shape", "36 numbers"),
    (with_layers("Flatten"), "/model", "no weights"),
    (
        with_layers({"type": "Embedding", "input_dim": 9, "output_dim": 2}),
        "/model/layers/0/input_dim",
        "whole numbers",
    ),
    (
        {**with_layers("Flatten", dense(3, None)), "loss": "categorical_crossentropy"},
        "/loss",
        "from_logits",
    ),
    ({**with_layers("Flatten", SOFTMAX), "loss": "binary_crossentropy"}, "/loss", "two classes"),
    ({"metrics": ["accuracy", "accuracy"]}, "/metrics/1", "taken"),
    ({"early_stopping": {"monitor": "val_acc"}}, "/early_stopping/monitor", "'val_accuracy'"),
    ({"schedule": {"type": "plateau", "monitor": "auc"}}, "/schedule/monitor", "`metrics`"),
    ({"class_weight": {"7": 2}}, "/class_weight/7", "not a class"),
    (
        {"data": {"validation_split": 0}, "early_stopping": {}},
        "/early_stopping/monitor",
        "no valid",
    ),
    ({"data": {"task": "regression"}, "metrics": ["auc"]}, "/metrics/0", "for classes"),
    ({"data": {"task": "regression"}, "loss": "hinge"}, "/loss", "for classes"),
    ({"data": {"target": "price"}}, "/data/target", "no array 'price'"),
    ({"data": {"dataset": "digit"}}, "/data/dataset", "Did you mean 'digits'?"),
    ({"data": {"validation_split": 0.6, "test_split": 0.5}}, "/data/test_split", "no rows"),
]


def test_each_mistake_is_refused_at_its_field(api, subtests):
    x, y = blobs(60, (6, 6))
    dataset = upload_arrays(api, x=x, y=y)
    for change, pointer, words in MISTAKES:
        with subtests.test(pointer, change=change):
            spec = {**change, "data": {"dataset": dataset, **change.get("data", {})}}
            submitted = refusal(api.post("/v1/jobs", json=spec))
            assert submitted[1] == pointer
            assert words in submitted[2]
            assert refusal(api.post("/v1/jobs/validate", json=spec)) == submitted


def validate(api, dataset, data=None, **spec):
    body = {"data": {"dataset": dataset, **(data or {})}, **spec}
    return api.json("POST", "/v1/jobs/validate", json=body)


def test_held_out_data_must_match_the_training_data(api):
    x, y = blobs()
    dataset = upload_arrays(api, x=x, y=y)
    for arrays, words in [({"x": x, "y": y + 1}, "'3'"), ({"x": x[:, :2], "y": y}, "shape [2]")]:
        data = {"dataset": dataset, "test_dataset": upload_arrays(api, **arrays)}
        _, pointer, detail = refusal(api.post("/v1/jobs", json={"data": data}))
        assert (pointer, words in detail) == ("/data/test_dataset", True)


def test_every_preset_fits_every_shape_of_sample(api, subtests):
    for shape in [(12,), (8, 5), (20, 20, 3)]:
        x, y = blobs(30, shape)
        dataset = upload_arrays(api, x=x, y=y)
        for preset in PRESETS.members.keys() - {"forecaster"}:  # That takes only forecasts.
            with subtests.test(preset, shape=shape):
                resolved = validate(api, dataset, model={"preset": preset})
                assert resolved["summary"]["layers"][-1]["output_shape"] == [3]
                assert validate(api, dataset, **resolved["spec"])["spec"] == resolved["spec"]


def test_the_loss_follows_the_output_layer(api):
    x, y = blobs(classes=2)
    dataset = upload_arrays(api, x=x, y=y)
    for head, kind, from_logits in [
        (dense(1, "sigmoid"), "BinaryCrossentropy", False),
        (dense(1, None), "BinaryCrossentropy", True),
        (dense(2, "softmax"), "SparseCategoricalCrossentropy", False),
        (dense(2, None), "SparseCategoricalCrossentropy", True),
    ]:
        loss = validate(api, dataset, **with_layers(head))["spec"]["loss"]
        assert (loss["type"], loss["from_logits"]) == (kind, from_logits)


def test_early_stopping_is_on_only_without_epochs_and_with_validation(api, spec):
    dataset = spec["data"]["dataset"]
    assert validate(api, dataset)["spec"]["early_stopping"]["mode"] == "min"
    for change in ({"epochs": 3}, {"early_stopping": None}, {"data": {"validation_split": 0}}):
        resolved = validate(api, dataset, **change)["spec"]
        assert (resolved["early_stopping"], resolved["keep"]) == (None, "last")
    monitor_auc = {"early_stopping": {"monitor": "val_auc"}, "metrics": ["AUC"]}
    assert validate(api, dataset, **monitor_auc)["spec"]["early_stopping"]["mode"] == "max"


def test_pixels_are_scaled_unless_the_model_does_it(api, worker):
    x = np.random.default_rng(0).integers(0, 256, (30, 4, 4), np.uint8)
    dataset = upload_arrays(api, x=x, y=np.arange(30) % 3 + 1)
    with_rescaling = with_layers({"type": "Rescaling", "scale": 0.01}, "Flatten", SOFTMAX)
    for change, scaling in [({}, {"scale": [1 / 255], "offset": [0]}), (with_rescaling, None)]:
        job = api.json("POST", "/v1/jobs", json={"data": {"dataset": dataset}, **change})
        assert worker.claim()["data"]["preprocessing"]["input"]["scaling"] == scaling
        assert codes(job) == ["labels_renumbered"]


def test_balanced_class_weights_come_from_the_training_rows(api, worker):
    x, y = blobs(40, classes=4)
    data = {"dataset": upload_arrays(api, x=x, y=(y == 0).astype(int)), "validation_split": 0}
    api.submit({"data": data, "class_weight": "balanced"})
    assert worker.claim()["data"]["class_weights"] == {"output": [40 / 60, 2]}
