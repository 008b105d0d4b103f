"""Submitting jobs whose `init_from` names uploaded weights."""

import numpy as np
import pytest

from tests.support.samples import (
    as_csv,
    blobs,
    codes,
    customers,
    refusal,
    upload,
    upload_arrays,
    upload_weights,
    weights_file,
)
from tests.support.training import dense

MODEL = {"layers": [dense(3, "softmax")]}
"""It fits the default `weights_file`."""


def validate(api, spec):
    return api.json("POST", "/v1/jobs/validate", json=spec)


def test_weights_are_kept_while_a_job_or_a_sweep_needs_them(api, spec, worker):
    first, second = upload_weights(api), upload_weights(api)
    job = {**spec, "model": MODEL, "init_from": first}
    job_id = api.submit(job)
    file = worker.claim()["data"]["uploaded_weights"]["file"]
    assert worker.call("GET", f"/jobs/{job_id}/files/{file['sha256']}").content.startswith(b"PK")
    assert job_id in refusal(api.delete(f"/v1/weights/{first}"), 409)[2]
    api.act(job_id, "cancel")
    api.act(api.act(job_id, "retry")["id"], "cancel")

    varied = {"parameters": {"init_from": {"values": [first, second]}}, "method": "grid"}
    sweep = api.json("POST", "/v1/sweeps", json={"job": job, **varied})["id"]
    assert sweep in refusal(api.delete(f"/v1/weights/{second}"), 409)[2]
    api.json("POST", f"/v1/sweeps/{sweep}/cancel")
    assert api.delete(f"/v1/weights/{first}").status_code == 204
    assert "has been deleted" in refusal(api.post(f"/v1/jobs/{job_id}/retry"), 409)[2]
    assert refusal(api.post("/v1/jobs", json=job))[:2] == ("not_found", "/init_from")

    api.service.files.remove(f"weights/{second}")
    damaged = api.post("/v1/jobs", json={**job, "init_from": second})
    assert refusal(damaged, 409)[:2] == ("data_damaged", "/init_from")


@pytest.mark.parametrize(
    ("fields", "pointer", "words"),
    [
        ({}, "/model", "model.to_json()"),
        (
            {"model": {"layers": [dense(2), dense(3)]}},
            "/init_from",
            "[4, 3], and the layer 'dense'",
        ),
        (
            {"model": {"application": "VGG16"}, "fresh_layers": ["dense"]},
            "/init_from",
            "14,714,688",
        ),
        ({"model": MODEL, "fresh_layers": ["head"]}, "/fresh_layers/0", "'head'"),
        ({"fresh_layers": ["dense"], "init_from": None}, "/fresh_layers", "init_from"),
    ],
)
def test_a_job_that_cannot_use_the_weights_is_refused(api, fields, pointer, words):
    x, y = blobs(30, (8, 8) if "VGG16" in str(fields) else (4,))
    spec = {"data": {"dataset": upload_arrays(api, x=x, y=y)}, "init_from": upload_weights(api)}
    _, at, detail = refusal(api.post("/v1/jobs", json=spec | fields))
    assert (at, words in detail) == (pointer, True), detail


def test_a_keras_file_gives_the_model_and_gets_a_new_head_only_if_asked(api, keras, tmp_path):
    layers = [keras.layers.Dense(5, trainable=False), keras.layers.Dense(4, name="head")]
    model = keras.Sequential([keras.Input((4,)), keras.layers.Normalization(), *layers])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.25), loss)
    model.save(tmp_path / "model.keras")
    weights = upload_weights(api, (tmp_path / "model.keras").read_bytes())

    def spec_for(**arguments):
        x, y = blobs(**arguments)
        return {"init_from": weights, "data": {"dataset": upload_arrays(api, x=x, y=y)}}

    same = validate(api, spec_for(classes=4))
    assert (same["spec"]["optimizer"]["learning_rate"], codes(same)) == (0.25, [])
    assert validate(api, same["spec"])["spec"] == same["spec"]
    _, pointer, detail = refusal(api.post("/v1/jobs", json=spec_for(classes=4, shape=(9,))))
    assert (pointer, weights in detail) == ("/init_from", True)

    other = spec_for(classes=3)
    _, pointer, detail = refusal(api.post("/v1/jobs", json=other))
    assert (pointer, detail.endswith('"fresh_layers": ["head"].')) == ("/init_from", True)
    renewed = validate(api, other | {"fresh_layers": ["head"]})
    assert renewed["summary"]["layers"][-1]["output_shape"] == [3]
    assert codes(renewed) == ["unused_weights"]
    assert validate(api, renewed["spec"])["spec"] == renewed["spec"]
    amounts = {"data": other["data"] | {"task": "regression"}, "fresh_layers": ["head"]}
    assert validate(api, other | amounts)["spec"]["loss"]["type"] == "MeanSquaredError"
    unloaded = validate(api, same["spec"] | {"fresh_layers": [layers[0].name]})
    assert codes(unloaded) == ["unused_weights", "frozen_untrained"]


def test_the_job_is_warned_where_fitd_changes_the_data(api):
    def warnings(data, inputs, outputs):
        layers = ["Flatten", dense(outputs, "softmax", use_bias=False)]
        weights = weights_file({"layers/dense/vars/0": np.ones((inputs, outputs))})
        spec = {
            "data": data,
            "model": {"layers": layers},
            "init_from": upload_weights(api, weights),
        }
        return codes(validate(api, spec))

    assert warnings({"dataset": "digits"}, 64, 10) == ["rescaled_input"]
    assert warnings({"dataset": "digits", "scale": "none"}, 64, 10) == []
    x, y = blobs()
    assert warnings({"dataset": upload_arrays(api, x=1000 * x, y=y)}, 4, 3) == []
    table = {"dataset": upload(api, as_csv(customers())), "target": "churn", "features": ["plan"]}
    assert warnings(table, 3, 2) == ["encoding_may_differ", "class_order_assumed"]


def test_fresh_layers_also_take_nothing_from_an_earlier_job(api, spec, worker):
    parent = api.submit({**spec, "model": {"layers": [dense(4, name="first"), *MODEL["layers"]]}})
    worker.claim()
    worker.succeed()
    assert codes(api.job(api.submit({"init_from": parent, "fresh_layers": ["first"]}))) == []
    assert worker.claim()["data"]["inheritance"]["layers"] == {"dense": "dense"}
