"""Keras JSON is translated into the same model, and is never run as code.

`keras_2/` holds the JSON that `tf.keras` 2 wrote for the models in `tests/support/keras_models.py`.
"""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fitd.errors import InvalidInputError
from fitd.spec.job import JobSpec
from service.jobs.resolution.keras_json.translation import translate_keras_json
from service.limits import Limits
from tests.support import keras_models
from tests.support.numeric import assert_allclose
from tests.support.samples import refusal
from tests.support.training import make_config

KERAS_2_JSON = Path(__file__).with_name("keras_2")


def translate(document, **fields):
    spec = JobSpec(data={"dataset": "any"}, model={"keras": document}, **fields)
    with translate_keras_json(spec, Limits()) as (spec, _):
        return spec


def assert_same_function(model, document, folder):
    """Check that the translated model's weights load into `model`, and give the same outputs."""
    from workers.modeling.builder import build_export_model

    shape = tuple(length or 5 for length in model.input_shape[1:])
    rebuilt = build_export_model(make_config(translate(document).model.layers, shape), seed=0)
    rebuilt.save_weights(folder / "model.weights.h5")
    model.load_weights(folder / "model.weights.h5")
    x = np.random.default_rng(0).integers(0, 4, (3, *shape)).astype(np.float32)
    assert_allclose(rebuilt(x), model(x, training=False), atol=1e-6, rtol=1e-7)


@pytest.mark.parametrize("build", keras_models.GUIDES)
def test_tf_keras_2_json_gives_the_same_model(keras, build, tmp_path):
    assert_same_function(
        build(keras), (KERAS_2_JSON / f"{build.__name__}.json").read_text(), tmp_path
    )


def test_plain_operations_become_layers(keras, tmp_path):
    ops, dense, steps = keras.ops, keras.layers.Dense, keras.Input((4, 3))
    given = keras.layers.Normalization(mean=[1, 2, 3], variance=[4, 5, 6], invert=True)
    x, y = dense(3)(given(steps)), dense(3)(-steps)
    x = ops.maximum(ops.tanh(2 - x * 0.5), y / 4 - 1) - ops.silu(3 + y)
    parts = [x[:, -1], dense(3)(x)[:, 0, :], ops.mean(x[:, 1:], axis=1), ops.max(y, axis=1)]
    x = ops.reshape(ops.expand_dims(ops.concatenate(parts, axis=-1), -1), (-1, 1, 12))
    model = keras.Model(steps, dense(2)(ops.softmax(ops.squeeze(x, 1))))
    assert_same_function(model, json.loads(model.to_json()), tmp_path)


def test_compile_settings_fill_what_the_spec_leaves_out(keras):
    model = keras_models.convnet(keras)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    metrics = ["acc", keras.metrics.SparseTopKCategoricalAccuracy(2), keras.metrics.F1Score()]
    model.compile(keras.optimizers.AdamW(3e-4, beta_1=0.8), loss, metrics=metrics)

    spec = translate(model.to_json())
    assert (spec.optimizer.type, spec.optimizer.learning_rate) == ("AdamW", 3e-4)
    assert (spec.optimizer.beta_1, spec.loss.from_logits, spec.metrics[1].k) == (0.8, True, 2)
    assert [change.type for change in spec.data.augment] == ["RandomFlip", "RandomRotation"]
    assert translate(model.to_json(), optimizer="sgd").optimizer.type == "SGD"


def test_an_unsupported_layer_is_refused_by_name_with_a_remedy(api, spec, keras, subtests):
    layers, x, other = keras.layers, keras.Input((4,)), keras.Input((4,))
    pair = keras.Model([x, other], x + other, name="culprit")

    class Custom(layers.Dense):
        pass

    def model_with(layer):
        return keras.Model(x, layers.Dense(3)(layer(x)))

    for model, remedy in [
        (model_with(layers.Lambda(lambda x: x, name="culprit")), "plugin"),
        (model_with(Custom(2, name="culprit")), "plugin"),
        (model_with(layers.Dense(2, lambda x: x, name="culprit")), "plugin"),
        (model_with(layers.Normalization(name="culprit")), "standardize"),
        (model_with(layers.Dropout(0.5, noise_shape=(1, 4), name="culprit")), "noise_shape"),
        (model_with(lambda x: pair([x, x])), "outer model"),
        (keras.Model(x, layers.Dense(7, name="culprit")(x)), "3 classes"),
    ]:
        with subtests.test(remedy):
            answer = api.post("/v1/jobs", json={**spec, "model": {"keras": model.to_json()}})
            _, pointer, detail = refusal(answer)
            assert pointer.startswith("/model/keras/config/layers/")
            assert "'culprit'" in detail
            assert remedy in detail


def all_paths(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            yield from all_paths(node[key], (*path, key))


def with_value_at(document, path, value):
    node = document = copy.deepcopy(document)
    for step in path[:-1]:
        node = node[step]
    node[path[-1]] = value
    return document


def test_code_paths_and_addresses_are_refused_at_any_depth_and_run_nothing(tmp_path, monkeypatch):
    (tmp_path / "foreign.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nThing = dict")
    monkeypatch.syspath_prepend(tmp_path)
    document = json.loads((KERAS_2_JSON / "transformer_block.json").read_text())
    unsafe_values = [
        {"class_name": "Lambda", "config": {"function": "4wEAAAA="}},
        {"class_name": "__lambda__", "config": {"code": "4wEAAAA="}},
        {"module": "foreign", "class_name": "Thing", "config": {}},
        {"module": "keras_foreign", "class_name": "Dense", "config": {"units": 1}},
        {"module": "keras.utils", "class_name": "function", "config": "get_file"},
        {"class_name": "TFSMLayer", "config": {}},
        str(tmp_path / "foreign.py"),
        "../vocabulary.txt",
        "http://127.0.0.1:1/weights.h5",
    ]
    paths = list(all_paths(document))
    assert max(map(len, paths)) > 9
    for number, path in enumerate(paths):
        with pytest.raises(InvalidInputError, match=r"runs no code|opens none"):
            translate(with_value_at(document, path, unsafe_values[number % len(unsafe_values)]))
    assert "foreign" not in sys.modules
    assert not (tmp_path / "ran").exists()


@settings(max_examples=300)
@given(data=st.data(), value=st.sampled_from([None, 0, -1, 1e99, "", "x", [], [[]], {}, True]))
def test_damaged_json_is_translated_or_refused_and_never_crashes(data, value):
    document = json.loads(data.draw(st.sampled_from(sorted(KERAS_2_JSON.iterdir()))).read_text())
    damaged = with_value_at(document, data.draw(st.sampled_from(list(all_paths(document)))), value)
    try:
        layers = translate(damaged).model.layers
    except InvalidInputError as error:
        pointers = list(error.faults)
        assert pointers[0].startswith("/model/keras")
    else:
        assert layers
