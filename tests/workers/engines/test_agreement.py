"""The loop against `model.fit`, and one replica against eight.

Rounding differences grow, so runs are at most 20 steps, with smooth activations and no dropout.
"""

from unittest import mock

import numpy as np
import pytest

from fitd.spec.augment import AUGMENTATIONS, ColorAugmentation
from fitd.spec.base import INPUT
from tests.support import every_layer
from tests.support.numeric import assert_allclose, moved
from tests.support.samples import blobs
from tests.support.training import X, assert_close, dense, make_config, make_dataset, train
from workers.engines.engine import Engine

pytestmark = pytest.mark.engine

SHORT, LONG = 1, 10**6
HEAD = dense(3, "softmax")
NORMALIZED = [dense(8, "linear", use_bias=False), {"type": "BatchNormalization"}, dense(6), HEAD]
CONVOLUTIONAL = [
    {"type": "Conv2D", "filters": 4, "kernel_size": 3, "activation": "tanh"},
    {"type": "BatchNormalization"},
    {"type": "AveragePooling2D"},
    {"type": "Flatten"},
    HEAD,
]
POOLED = [
    {"type": "Conv2D", "filters": 4, "kernel_size": 2, "activation": "elu"},
    {"type": "MaxPooling2D", "padding": "same"},
    {"type": "SeparableConv2D", "filters": 4, "kernel_size": 2, "activation": "tanh"},
    {"type": "GlobalMaxPooling2D"},
    HEAD,
]
PENALIZED = [
    dense(
        8,
        kernel_regularizer="l2",
        activity_regularizer="l1",
        kernel_constraint={"type": "MaxNorm", "max_value": 0.8},
    ),
    HEAD,
]
RECURRENT = [
    {"type": "Bidirectional", "layer": {"type": "LSTM", "units": 4, "return_sequences": True}},
    {"type": "GRU", "units": 4},
    HEAD,
]


@pytest.mark.parametrize(
    ("layers", "shape", "optimizer", "class_weight"),
    [
        ([dense(8), HEAD], (5,), {"type": "Adam"}, None),
        (PENALIZED, (5,), {"type": "AdamW"}, {0: 3, 1: 1, 2: 0.5}),
        (NORMALIZED, (5,), {"type": "SGD", "momentum": 0.9, "global_clipnorm": 0.1}, None),
        (CONVOLUTIONAL, (6, 6, 2), {"type": "SGD", "clipnorm": 0.1}, None),
        (POOLED, (6, 6, 2), {"type": "Adam", "amsgrad": True}, None),
        (RECURRENT, (4, 3), {"type": "RMSprop", "clipvalue": 0.05}, None),
    ],
    ids=["mlp", "weighted", "normalized", "convolutional", "pooled", "recurrent"],
)
def test_the_loop_gives_what_fit_gives(
    keras, one, export_model, layers, shape, optimizer, class_weight
):
    x, y = blobs(75, shape)  # Four batches of 16, and one of 11.
    config = make_config(layers, shape, optimizer=optimizer)
    model = export_model(config)
    class_weights = class_weight and list(class_weight.values())
    start = model.get_weights()

    arguments = {name: value for name, value in optimizer.items() if name != "type"}
    keras_optimizer = getattr(keras.optimizers, optimizer["type"])(0.01, **arguments)
    model.compile(keras_optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(x, y, 16, 3, verbose=0, shuffle=False, class_weight=class_weight).history

    last_epoch = {key: values[-1] for key, values in history.items()}
    for length in (SHORT, LONG):
        run = train(
            one, config, make_dataset(x, y), start, 16, 3, class_weight=class_weights, steps=length
        )
        compiled = length == LONG and layers not in (CONVOLUTIONAL, POOLED)
        assert run.runner.description.startswith("XLA") == (compiled or one.device.backend == "jax")
        assert_close(run.weights(), model.get_weights(), 1e-5)
        assert run.runner.loss_and_metrics.result(run.metric_state) == pytest.approx(
            last_epoch, abs=1e-5
        )


@pytest.mark.parametrize(("vocabulary", "is_folded"), [(9, True), (99, False)])
def test_an_embedding_before_recurrent_layers_trains_as_in_fit(
    keras, one, export_model, monkeypatch, vocabulary, is_folded
):
    """A batch has 80 tokens. The table gets its gradient from two layers, and from its penalty."""
    embedding = {"input_dim": vocabulary, "output_dim": 4, "embeddings_regularizer": "l2"}
    layers = [
        {"type": "Embedding", **embedding},
        {"type": "LSTM", "units": 3},
        {"type": "GRU", "units": 2, "go_backwards": True, "inputs": "embedding"},
        {"type": "Concatenate", "inputs": ["lstm", "gru"]},
        HEAD,
    ]
    x, y = np.random.default_rng(0).integers(vocabulary, size=(27, 5)), np.arange(27) % 3
    config = make_config(layers, (5,), sample_dtype="int32", optimizer="sgd")
    model = export_model(config)
    if on_tensorflow := one.device.backend == "tensorflow":
        from workers.engines.tensorflow.recurrence import Tokens

        projection = mock.create_autospec(Tokens.projection, side_effect=Tokens.projection)
        monkeypatch.setattr(Tokens, "projection", projection)
    run = train(one, config, make_dataset(x.astype(np.int32), y), model.get_weights(), 16, 3, 1)

    model.compile(keras.optimizers.SGD(1.0), "sparse_categorical_crossentropy")
    model.fit(x, y, 16, 3, verbose=0, shuffle=False)
    assert_close(run.weights(), model.get_weights(), 1e-5)
    if on_tensorflow:
        assert projection.called == is_folded


@pytest.mark.parametrize("max_data_bytes", [2**20, 1], ids=["resident", "streamed"])
def test_sample_weights_scale_the_loss_as_in_fit(keras, eight, export_model, max_data_bytes):
    """They leave batch statistics and the row count alone, which only the mask decides."""
    (x, y), sample_weight = blobs(43, (5,)), np.linspace(0, 3, 43, dtype=np.float32)
    config = make_config(NORMALIZED, (5,), optimizer="sgd")
    engine, model = Engine(eight.backend, ""), export_model(config)
    engine.max_data_bytes = max_data_bytes
    data = make_dataset(x, y, sample_weight=sample_weight)
    run = train(engine, config, data, model.get_weights(), 16)

    model.compile(keras.optimizers.SGD(0.01), "sparse_categorical_crossentropy")
    history = model.fit(x, y, 16, verbose=0, shuffle=False, sample_weight=sample_weight).history
    assert_close(run.weights(), model.get_weights(), 1e-5)
    loss = run.runner.loss_and_metrics.result(run.metric_state)["loss"]
    assert loss == pytest.approx(history["loss"][0], abs=1e-5)


@pytest.mark.parametrize(
    ("layers", "shape", "optimizer", "batch_size"),
    [
        (NORMALIZED, (5,), {"type": "Adam", "global_clipnorm": 0.1}, 16),
        (CONVOLUTIONAL, (6, 6, 2), {"type": "SGD", "clipnorm": 0.1}, 20),
        (PENALIZED, (5,), {"type": "AdamW"}, 5),
    ],
    ids=["clipped and normalized", "batch that replicas do not divide", "fewer rows than replicas"],
)
def test_one_and_eight_replicas_agree(
    one, eight, export_model, layers, shape, optimizer, batch_size
):
    data = {
        "train": make_dataset(*blobs(43, shape)),
        "test": make_dataset(*blobs(13, shape, seed=1)),
    }
    config = make_config(layers, shape, optimizer=optimizer)
    start = export_model(config).get_weights()
    alone, shared = (
        train(each, config, data, start, batch_size, epochs=2) for each in (one, eight)
    )

    assert np.max([np.abs(a - b).max() for a, b in zip(start, alone.weights(), strict=True)]) > 1e-3
    assert_close(shared.weights(), alone.weights(), 1e-4)
    assert_allclose(shared.metric_state, alone.metric_state, rtol=1e-4)
    assert shared.scores("test") == pytest.approx(alone.scores("test"), abs=1e-4)


@pytest.mark.parametrize("engine", ["one", "eight"])
def test_each_row_counts_once_when_the_batch_does_not_divide_the_data(request, engine):
    """Row i alone lights input i, so weight i moves by exactly that row's share of its batch."""
    rows, batch_size = 21, 8
    data = make_dataset(np.eye(rows, dtype=np.float32), np.ones(rows))
    line = make_config(
        [dense(1, "linear", use_bias=False)], (rows,), 0, optimizer="sgd", loss="mae"
    )
    start = [np.zeros((rows, 1), np.float32)]
    run = train(request.getfixturevalue(engine), line, data, start, batch_size, rate=1)

    shares = np.array([1 / 8] * 16 + [1 / 5] * 5)
    assert_allclose(run.weights()[0][:, 0], shares, atol=1e-7, rtol=1e-7)
    assert run.metric_state[1] == rows  # The row count
    assert run.scores()["mae"] == pytest.approx(1 - shares.mean())


@pytest.mark.parametrize("engine", ["one", "eight"])
def test_dropout_differs_by_seed_step_and_replica(request, engine):
    """Each of eight replicas has one row, and the weights that the row moves show its mask."""
    engine = request.getfixturevalue(engine)
    width = 64
    x = np.kron(np.eye(8), np.ones(width)).astype(np.float32)
    layers = [{"type": "Dropout", "rate": 0.5}, dense(1, "linear", use_bias=False)]
    line = make_config(layers, (8 * width,), 0, optimizer="sgd", loss="mae")
    data, start = make_dataset(x, np.full(8, 1e6)), [np.zeros((8 * width, 1), np.float32)]

    def masks(seed, epochs):
        run = train(engine, line, data, start, 8, epochs, rate=4, seed=seed, steps=LONG)
        return run.weights()[0].reshape(8, width)

    first = masks(seed=0, epochs=1)
    assert set(first.ravel()) == {0, 1}
    assert len(np.unique(first, axis=0)) == 8
    assert (masks(seed=0, epochs=1) == first).all()
    # Fair and independent: 512 draws, so 0.08 is more than three standard deviations.
    assert first.mean() == pytest.approx(0.5, abs=0.08)
    assert (masks(seed=1, epochs=1) == first).mean() == pytest.approx(0.5, abs=0.08)
    assert (masks(seed=0, epochs=2) == 1).mean() == pytest.approx(0.5, abs=0.08)


def test_layers_with_masks_and_noise_train_on_eight_replicas(eight, export_model):
    layers = [
        {"type": "Embedding", "input_dim": 9, "output_dim": 4, "mask_zero": True},
        {"type": "SpatialDropout1D", "rate": 0.1},
        {"type": "BatchNormalization"},
        {"type": "GRU", "units": 4, "dropout": 0.1, "recurrent_dropout": 0.1},
        HEAD,
    ]
    noisy = make_config(layers, (3,), sample_dtype="int32")
    data = make_dataset(np.arange(60).reshape(20, 3) % 9, np.arange(20) % 3)
    model = export_model(noisy)
    run = train(eight, noisy, data, model.get_weights(), 16)
    model.set_weights(run.weights())
    assert_allclose(run.outputs(), model(data.fields[X].array), atol=1e-5, rtol=1e-7)


@pytest.mark.parametrize("name", every_layer.MODELS)
def test_every_layer_trains_and_then_computes_what_the_download_does(one, export_model, name):
    config = every_layer.config_of(name)
    x, y = blobs(6, config.inputs[INPUT].shape)
    data = make_dataset(
        x if config.inputs[INPUT].dtype == "float32" else np.abs(x).astype(np.int32), y
    )
    model = export_model(config)
    run = train(one, config, data, model.get_weights(), 4)
    assert np.mean(moved(model.get_weights(), run.weights())) > 0.9
    model.set_weights(run.weights())
    assert_allclose(
        run.outputs(), model.predict_on_batch(data.fields[X].array), atol=1e-5, rtol=1e-7
    )


def test_frozen_layers_keep_their_weights_and_statistics(one, export_model):
    base = {"type": "Sequential", "layers": NORMALIZED[:-1], "trainable": False}
    frozen = make_config([base, HEAD], (5,), optimizer="adamw")
    start = export_model(frozen).get_weights()
    run = train(one, frozen, make_dataset(*blobs(32, (5,))), start, 16)
    assert moved(start, run.weights()) == [False] * 7 + [True] * 2


def test_augmentation_follows_from_the_seed_and_the_step(keras):
    from workers.modeling.augmentation import build_augmenter

    changes = [kind() for kind in AUGMENTATIONS.members.values()]
    changes = [
        c.model_copy(update={"value_range": (0, 1)}) if isinstance(c, ColorAugmentation) else c
        for c in changes
    ]
    images = np.random.default_rng(0).random((4, 8, 8), np.float32)
    first, again = (build_augmenter(changes, np.int32(1)) for _ in range(2))
    later, same = first([images], 2)[0], first([images], 1)[0]
    assert_allclose(again([images], 1)[0], same)
    assert (np.abs(same - later) > 0).mean() > 0.9
    on_another_host = build_augmenter(changes, np.int32(1), replica=4)([images], 1)[0]
    assert (np.abs(same - on_another_host) > 0).mean() > 0.9


def test_bfloat16_keeps_weights_and_outputs_in_float32(one, export_model):
    data = make_dataset(*blobs(64, (5,)))
    exact = make_config(NORMALIZED, (5,), optimizer="sgd")
    start = export_model(exact).get_weights()
    mixed = train(one, exact.model_copy(update={"precision": "mixed_bfloat16"}), data, start, 16)
    exact_run = train(one, exact, data, start, 16)

    assert {weight.dtype.name for weight in mixed.weights()} == {"float32"}
    assert mixed.outputs().dtype == np.float32
    assert moved(exact_run.weights(), mixed.weights())[0]
    assert_close(mixed.weights(), exact_run.weights(), 1e-2)


def test_adam_trains_a_plugins_float64_weights(keras, one, export_model, monkeypatch):
    def build(shape, _outputs):
        return keras.Sequential([keras.Input(shape), keras.layers.Dense(3, dtype="float64")])

    monkeypatch.setattr("fitd.plugins.load", lambda _name: build)
    plugin = {"type": "Plugin", "plugin": "wide", "output_shape": [3]}
    config = make_config([plugin, {"type": "Softmax"}], (4,))
    start = export_model(config).get_weights()
    assert all(moved(start, train(one, config, make_dataset(*blobs(8)), start, 8).weights()))
