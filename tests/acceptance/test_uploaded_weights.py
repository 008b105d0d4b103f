"""Models that were trained in plain Keras are scored, trained further and frozen in fitd."""

import numpy as np
import pytest

import fitd
from fitd.errors import InvalidInputError
from tests.support.branched_models import ROWS, siamese, two_heads
from tests.support.samples import blobs, codes
from tests.support.training import assert_close

pytestmark = pytest.mark.engine


@pytest.fixture
def client(shared_cluster):
    with fitd.Client(shared_cluster.url, "") as client:
        yield client


@pytest.fixture(autouse=True)
def _seeded(keras):
    keras.utils.set_random_seed(0)


def test_a_keras_file_scores_the_same_on_a_table_and_trains_on(client, keras, tmp_path):
    layers, (x, _) = keras.layers, blobs(64)
    x = (x * [1, 10, 100, 1000] + 5000).astype(np.float32)
    y = x[:, 1:2] - 4990
    (normalization := layers.Normalization()).adapt(x)
    hidden = [layers.Dense(8, "tanh"), layers.BatchNormalization()]
    model = keras.Sequential([keras.Input((4,)), normalization, *hidden, layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
    model.fit(x, y, epochs=5, verbose=0)
    expected = model.evaluate(x, y, verbose=0, return_dict=True)
    model.save(path := tmp_path / "model.keras")
    rows = [dict(zip("abcdy", row, strict=True)) for row in np.hstack([x, y]).tolist()]
    data = {"dataset": client.upload(rows), "target": "y", "validation_split": 0}

    scored = client.submit(data=data, init_from=path, epochs=0, seed=0).wait()
    assert scored.result["scores"]["train"] == pytest.approx(expected, rel=1e-4)
    served = [prediction["value"] for prediction in scored.predict(rows[:5])]
    assert_close([served], [np.asarray(model(x[:5]))[:, 0]], 1e-3)

    trained = client.submit(scored.spec, epochs=30, precision="mixed_bfloat16").wait()
    assert trained.result["scores"]["train"]["loss"] < expected["loss"] / 2
    assert_close(trained.model().layers[0].get_weights(), normalization.get_weights(), 0)


@pytest.mark.parametrize("build", [two_heads, siamese])
def test_a_model_and_the_arguments_of_fit_give_the_scores_of_evaluate(client, keras, build):
    model, x, y = build(keras)
    x, y = (x["features"], y) if build is two_heads else ([*x.values()], y["same"])
    weight = np.random.default_rng(0).uniform(0, 2, ROWS).astype(np.float32)
    targets = [*y.values()] if build is two_heads else y
    expected = model.evaluate(x, targets, ROWS, sample_weight=weight, verbose=0, return_dict=True)
    data = {"dataset": (x, y, weight), "test_dataset": (x, targets, weight)}
    job = client.submit(model, data=data, init_from=model, epochs=0).wait()
    assert job.result["scores"]["test"] == pytest.approx(expected, abs=1e-5)


def test_an_output_that_was_compiled_without_a_loss_adds_none(client, keras):
    model, x, y = two_heads(keras)
    model.compile("adam", ["mse", None], weighted_metrics=[["mae"], []])
    data = {"dataset": (x["features"], y), "validation_split": 0}
    job = client.submit(model, data=data, init_from=model, epochs=0).wait()
    expected = model.evaluate(x["features"], [*y.values()], ROWS, verbose=0, return_dict=True)
    assert job.result["scores"]["train"]["loss"] == pytest.approx(expected["loss"], abs=1e-5)
    assert "weighted_metrics_ignored" in codes(job.json)


def test_an_uploaded_base_stays_frozen_under_a_new_head(client, keras):
    layers = keras.layers
    base = keras.Sequential([keras.Input((4,)), layers.Dense(8), layers.BatchNormalization()])
    base.set_weights([np.random.default_rng(0).uniform(0.5, 1, w.shape) for w in base.weights])
    weights, base.trainable = client.upload_weights(base), False
    model = keras.Sequential([keras.Input((4,)), base, layers.Dense(3, "softmax", name="head")])
    spec = {"model": model, "data": blobs(), "init_from": weights, "epochs": 8, "seed": 0}
    with pytest.raises(InvalidInputError, match=r'"fresh_layers": \["head"]'):
        client.submit(spec)

    job = client.submit(spec, fresh_layers=["head"]).wait()
    assert not {"frozen_untrained", "unused_weights"} & set(codes(job.json))
    assert job.history()["loss"][-1] < job.history()["loss"][0]
    assert_close(job.model().get_layer(base.name).get_weights(), base.get_weights(), 0)
