"""The service finds each layer's tensors in files that the real Keras wrote."""

import json
import re
from random import Random

import numpy as np
import pytest

from fitd import tensor_file
from fitd.errors import InvalidInputError
from fitd.spec.job import JobSpec
from fitd.spec.layers import graph
from fitd.spec.model import Stack
from service.jobs.resolution.keras_json.translation import translate_keras_json
from service.limits import Limits
from service.weights import layout, matching, reader
from tests.support import every_layer
from tests.support.branched_models import BRANCHED
from tests.support.keras_models import GUIDES
from tests.support.training import assert_close, dense


def translate(model, inputs=(), outputs=()):
    """Return a Keras model as a `Stack`, and its nodes."""
    named = {"inputs": inputs, "outputs": outputs}
    data = {side: {name: name for name in names} for side, names in named.items() if names}
    spec = JobSpec(data={"dataset": "any", **data}, model={"keras": model.to_json()})
    with translate_keras_json(spec, Limits()) as (spec, _):
        return spec.model, spec.model.trace({"input": (5,)})


@pytest.fixture
def save(tmp_path):
    """A function that gives a model distinct weights, and returns the contents of its file."""

    def save(model):
        random = np.random.default_rng(0)
        model.set_weights([random.uniform(1, 9, weight.shape) for weight in model.weights])
        model.save_weights(tmp_path / "model.weights.h5")
        return reader.read(tmp_path / "model.weights.h5", tmp_path, Limits())

    return save


@pytest.fixture
def assert_finds_all(save, tmp_path):
    """A function that checks each layer's tensors, both with and without the names in the file."""
    from workers.modeling.uploaded_weights import find_layer

    def assert_finds_all(model, stack, nodes):
        contents = save(model)
        for known in (contents, contents._replace(layer_names={})):
            match = matching.match(nodes, stack.outputs or (), known, None)
            assert sum(map(len, match.tensors.values())) == len(model.weights)
            with tensor_file.read(tmp_path / reader.TENSORS_FILE) as arrays:
                for path, names in match.tensors.items():
                    expected = find_layer(model, path).get_weights()
                    assert_close([arrays[name] for name in names], expected, 0)

    return assert_finds_all


def with_operations(keras):
    """Indexing becomes a nested model, which must not be mistaken for one of the others."""
    layers, steps, step = keras.layers, keras.Input((4, 3)), keras.Input((3,))
    x = layers.Normalization(axis=None)(layers.Normalization(mean=1.0, variance=2.0)(steps))
    x = layers.Attention(use_scale=True)([layers.Attention()([x, x]), x])
    x = layers.TimeDistributed(keras.Sequential([layers.Dense(3), layers.Dense(3)]))(x)
    last, first = layers.Dense(3)(x[:, -1] * 2), layers.Dense(3)(x)[:, 0]
    x = keras.Sequential([layers.Dense(3)])(keras.ops.abs(last - first))
    return keras.Model(steps, keras.Model(step, layers.Dense(3)(step))(x))


@pytest.mark.parametrize("build", [*GUIDES, with_operations])
def test_the_tensors_of_a_model_in_keras_json_are_found(keras, assert_finds_all, build):
    assert_finds_all(model := build(keras), *translate(model))


@pytest.mark.parametrize("build", BRANCHED)
def test_the_tensors_of_a_branched_model_are_found(keras, assert_finds_all, build):
    model, x, y = build(keras)
    assert_finds_all(model, *translate(model, x, y))


@pytest.mark.parametrize("name", every_layer.MODELS)
def test_the_tensors_of_every_layer_are_found(export_model, assert_finds_all, name):
    config = every_layer.config_of(name)
    assert_finds_all(export_model(config), config.model, config.nodes())


def test_layers_of_random_graphs_are_in_the_same_order_as_in_keras(keras):
    for random in map(Random, range(40)):
        tensors, shared = [keras.Input((2,), name=name) for name in "ab"], []
        inputs, unused = tensors[:], tensors[:]
        for _ in range(10):
            sources = random.sample(tensors, random.choice([1, 1, 2]))
            if len(sources) > 1:
                tensors.append(keras.layers.Add()(sources))
            else:
                reuse = shared and random.random() < 0.3
                shared.append(random.choice(shared) if reuse else keras.layers.Identity())
                tensors.append(shared[-1](*sources))
            unused = [t for t in [*unused, tensors[-1]] if not any(t is s for s in sources)]
        random.shuffle(unused)
        outputs = [keras.layers.Identity(name=f"out{i}")(t) for i, t in enumerate(unused)]
        model = keras.Model(inputs, outputs)
        stack, nodes = translate(model, "ab", model.output_names)
        names = [node.name for node in layout.in_keras_order(nodes, stack.outputs)]
        assert names == [layer.name for layer in model.layers if layer.name not in ("a", "b")]


def contents_of(layer_names=None, **shapes):
    """Return the contents of a file of Dense layers, given the shapes of their kernels."""
    tensors = {}
    for group, shape in shapes.items():
        tensors |= {f"layers/{group}/vars/0": shape, f"layers/{group}/vars/1": shape[1:]}
    return reader.Contents(tensors, {f"layers/{k}": v for k, v in (layer_names or {}).items()})


def groups(layers, contents, fresh=None):
    """Return the group that each layer of a model with 4 inputs takes its kernel from."""
    nodes = graph.trace(Stack(layers=layers).layers, {"input": (4,)})
    match = matching.match(nodes, (), contents, fresh)
    return {path: names[0].split("/")[-3] for path, names in match.tensors.items()}


TRAINED = contents_of(dense=(4, 4), dense_1=(4, 6), dense_2=(6, 3))
A, B, HEAD = dense(4, name="a"), dense(6, name="b"), dense(3, name="head")


@pytest.mark.parametrize(
    ("layers", "words", "fresh", "loaded"),
    [
        (
            [A, B, dense(5, name="head")],
            "dense_2/vars/0 has shape [6, 3], and the layer 'head' needs [6, 5] for its kernel",
            ["head"],
            {"a": "dense", "b": "dense_1"},
        ),
        (
            [A, B, HEAD, dense(2, name="top")],
            "'top' needs a tensor like layers/dense_3/vars/0, of shape [3, 2]",
            ["top"],
            {"a": "dense", "b": "dense_1", "head": "dense_2"},
        ),
        (
            [{"type": "Sequential", "name": "base", "layers": [A, B, HEAD]}, dense(2, name="top")],
            "layers do not fit",
            ["top"],
            {"base/a": "dense", "base/b": "dense_1", "base/head": "dense_2"},
        ),
        (
            [A, B | {"use_bias": False}, HEAD],
            "dense_1/vars/1 has shape [6], and the layer 'b' has no such weight",
            ["b"],
            {"a": "dense", "head": "dense_2"},
        ),
        ([A, B], "takes the tensor layers/dense_2/vars/0", [], {"a": "dense", "b": "dense_1"}),
    ],
    ids=["other head", "added head", "nested base", "no bias", "no head"],
)
def test_a_mismatch_names_the_tensor_and_a_remedy_that_works(layers, words, fresh, loaded):
    with pytest.raises(InvalidInputError, match=re.escape(words)) as refused:
        groups(layers, TRAINED)
    assert f'"fresh_layers": {json.dumps(fresh)}' in refused.value.detail
    assert groups(layers, TRAINED, fresh) == loaded


def test_a_fresh_layer_may_be_new_to_the_file_or_replace_one_of_its_layers():
    first = dense(4, name="first")
    assert groups([first, B, HEAD], TRAINED, ["first"]) == {"b": "dense_1", "head": "dense_2"}
    assert groups([first, A, B, HEAD], TRAINED, ["first"])["a"] == "dense"
    with pytest.raises(InvalidInputError, match="Did you mean 'head'"):
        groups([A, B, HEAD], TRAINED, ["haed"])
    with pytest.raises(InvalidInputError, match="No layer is left"):
        groups([A], TRAINED, ["a"])
    with pytest.raises(InvalidInputError, match=r"same shape\.$"):
        groups([dense(9)], TRAINED)


@pytest.mark.parametrize(
    ("in_file", "in_model", "is_swapped"),
    [
        (["a", "dense_7"], [None, "a"], True),
        (["dense_1", "dense"], ["dense", "dense_1"], True),
        (["dense_1", "dense"], [None, None], False),
        (["dense_1", "dense_2"], ["dense", "dense_1"], False),
    ],
)
def test_names_decide_only_where_they_can_be_trusted(in_file, in_model, is_swapped):
    names = dict(zip(["dense", "dense_1"], in_file, strict=True))
    contents = contents_of(names, dense=(4, 4), dense_1=(4, 4))
    found = groups([dense(4, name=name) for name in in_model], contents)
    assert list(found.values()) == sorted(names, reverse=is_swapped)
