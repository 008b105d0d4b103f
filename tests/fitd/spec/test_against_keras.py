"""The spec describes Keras without importing it. These tests compare it with the real Keras."""

import inspect
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from fitd.errors import InvalidInputError
from fitd.spec.layers import LAYERS
from fitd.spec.layers.arguments import CONSTRAINTS, INITIALIZERS
from fitd.spec.layers.graph import activations, trace
from fitd.spec.losses import LOSSES
from fitd.spec.model import Stack
from fitd.spec.optimizers import OPTIMIZERS
from tests.support.numeric import moved
from tests.support.training import dense, make_config

SMALL = st.integers(1, 4)
RECURRENT = st.fixed_dictionaries(
    {"type": st.sampled_from(["SimpleRNN", "LSTM", "GRU"]), "units": SMALL},
    optional={"return_sequences": st.booleans(), "use_bias": st.booleans()},
)


NO_SHRINKING = {"phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}
FLAGS = ["use_bias", "center", "keepdims", "reset_after", "return_sequences", "use_scale"]
CHECKED_ELSEWHERE = ("Shared", "Operation", "Application", "Plugin")
NAMES = [name for name in LAYERS.members if name not in CHECKED_ELSEWHERE]
MULTI_INPUT = [name for name in NAMES if len(LAYERS.members[name].input_count) > 1]
SHAPES = st.lists(st.sampled_from([4, 6, 9, 2]), min_size=4, max_size=4)


def argument_strategy(name, rank):
    """Return a Hypothesis strategy for the arguments of a layer whose input has `rank` axes."""
    per_axis = SMALL | st.lists(SMALL, min_size=rank - 1, max_size=rank - 1)
    margin = st.integers(0, 1)
    margins = margin | st.lists(
        margin | st.tuples(margin, margin), min_size=max(rank - 1, 2), max_size=max(rank - 1, 2)
    )
    axes = "stuv"[:rank]
    choices = {
        **dict.fromkeys(
            ["units", "filters", "n", "output_dim", "input_dim", "height", "width"], SMALL
        ),
        **dict.fromkeys(["num_heads", "key_dim", "value_dim", "depth_multiplier"], SMALL),
        **dict.fromkeys(["kernel_size", "pool_size", "strides", "size"], per_axis),
        **dict.fromkeys(["dilation_rate", "groups"], st.sampled_from([1, 1, 2])),
        **dict.fromkeys(FLAGS, st.booleans()),
        "scale": st.just(2) if name == "Rescaling" else st.booleans(),
        "padding": margins
        if "Zero" in name
        else st.sampled_from(["valid", "same", "causal"][: 3 if name == "Conv1D" else 2]),
        "cropping": margins,
        "output_padding": st.sampled_from([None, 0, 1]),
        "axis": st.sampled_from([-1, 1, rank, *[None, [-1, 1]] * (name == "Normalization")]),
        "axes": st.sampled_from([-1, 1]),
        "shared_axes": st.sampled_from([None, [1]]),
        "rate": st.just(0.5),
        "stddev": st.just(0.1),
        "activation": st.just("gelu"),
        "layer": RECURRENT if name == "Bidirectional" else st.just(dense(3)),
        "layers": st.just([dense(3), "LayerNormalization"]),
        "merge_mode": st.sampled_from(["concat", "sum", "ave"]),
        "score_mode": st.sampled_from(["dot", "concat"]),
        "dims": st.permutations(range(1, rank + 1)),
        "target_shape": st.sampled_from([[-1], [-1, 1], [1, -1, 1], [2, -1]]),
        "equation": st.just(f"b{axes},{axes[-1]}d->b{axes[:-1]}d"),
        "bias_axes": st.sampled_from([None, "d", f"{axes[:-1]}d", axes[0] if rank > 1 else "d"]),
        "output_shape": st.just([*[None] * (rank - 1), 3])
        if name == "EinsumDense"
        else st.sampled_from([None, 3, [2, 3]]),
    }
    fields = LAYERS.members[name].model_fields
    return st.fixed_dictionaries({field: choices[field] for field in fields if field in choices})


def add_random_layer(data, layers, shape, name):
    """Return `layers` with a `name` layer appended, or None if the drawn one does not fit."""
    layer_class = LAYERS.members[name]
    nodes = trace(layers, {"input": shape}) if layers else []
    shapes = {"input": shape} | {node.name: node.shape for node in nodes}
    last = [*shapes][-1]
    count = data.draw(st.sampled_from(layer_class.input_count[:3]))
    inputs = [last, *(data.draw(st.sampled_from([*shapes][::-1])) for _ in range(count - 1))]
    layer = {
        "type": name,
        "inputs": inputs,
        **data.draw(argument_strategy(name, len(shapes[last]))),
    }
    return validate([*layers, layer], shape)


def validate(layers, shape):
    """Return the layers as the spec's classes, or None if they do not suit samples of `shape`."""
    try:
        return [node.layer for node in Stack(layers=layers).trace({"input": shape})]
    except (InvalidInputError, ValidationError):
        return None


def assert_matches_keras(keras, layers, shape):
    from workers.modeling.builder import build_export_model

    config = make_config(layers, shape)
    model, nodes = build_export_model(config, seed=0), trace(layers, {"input": shape})
    for node in nodes:
        layer = model.get_layer(node.name)
        output = layer._inbound_nodes[-1].outputs[0]
        assert (node.shape, node.parameters) == (output.shape[1:], layer.count_params())
        if not node.inner:
            weights = [(name.rpartition("/")[2], shape) for name, shape in node.weights.items()]
            assert weights == [(weight.name, tuple(weight.shape)) for weight in layer.weights]
    assert config.count_params() == model.count_params()


@pytest.mark.parametrize("name", NAMES)
def test_each_layer_has_the_same_shape_and_size_as_in_keras(keras, name):
    checked, flags_checked = [], set()

    @settings(max_examples=60, **NO_SHRINKING)
    @given(data=st.data())
    def check(data):
        rank = LAYERS.members[name].input_rank or data.draw(st.sampled_from([2, 1, 3]))
        shape = tuple(data.draw(SHAPES)[:rank])
        if layers := add_random_layer(data, [], shape, name):
            flags = {(flag, value) for flag, value in layers[-1] if flag in FLAGS}
            if len(checked) < 5 or flags - flags_checked:
                assert_matches_keras(keras, layers, shape)
                checked.append(layers)
                flags_checked.update(flags)

    check()
    assert checked, f"No valid {name} was drawn. Give `choices` values for its required arguments."
    flags = set(FLAGS) & set(LAYERS.members[name].model_fields)
    both_values = {(flag, value) for flag in flags for value in (False, True)}
    assert flags_checked == both_values, f"Too few of the drawn arguments suit {name}."


@pytest.mark.parametrize("name", [name for name in MULTI_INPUT if LAYERS.members[name].weighted])
def test_a_layers_size_follows_the_width_of_each_of_its_inputs(keras, name):
    shape, branches = (4, 7), [dense(3, name="narrow"), dense(5, name="wide")]
    orders = ["wide", "narrow"], ["wide", "narrow", "input"], ["wide", "narrow", "wide"]
    checked = []

    @settings(max_examples=3, **NO_SHRINKING)
    @given(arguments=argument_strategy(name, len(shape)))
    def check(arguments):
        for inputs in orders:
            layer = {"type": name, "inputs": inputs, **arguments}
            if layers := validate([*branches, layer], shape):
                assert_matches_keras(keras, layers, shape)
                checked.append(inputs)

    check()
    assert checked, f"{name} accepted no inputs of different widths."


@settings(max_examples=25, **NO_SHRINKING)
@given(data=st.data(), seed=st.integers(0, 2**16))
def test_a_random_graph_has_the_same_shapes_and_sizes_as_in_keras(keras, data, seed):
    random = Random(seed)
    layers, shape = [], tuple(data.draw(SHAPES)[: random.randint(1, 3)])
    while len(layers) < 8:
        name = random.choice(MULTI_INPUT if random.random() < 0.3 else NAMES)
        longer = name != "Embedding" and add_random_layer(data, layers, shape, name)
        if (
            longer
            and len(trace(longer, {"input": shape})[-1].shape) <= 4
            and activations(trace(longer, {"input": shape})) < 10**5
        ):
            layers = longer
    assert_matches_keras(keras, layers, shape)


@pytest.mark.parametrize(
    "member",
    [
        member
        for table in (LAYERS, LOSSES, OPTIMIZERS, INITIALIZERS, CONSTRAINTS)
        for name, member in table.members.items()
        if name not in (*CHECKED_ELSEWHERE, "PluginLoss", "Functional", "Sequential")
    ],
)
def test_defaults_match_keras(keras, member):
    parameters = inspect.signature(
        getattr(getattr(keras, member.module), member.__name__)
    ).parameters
    for name, field in member.model_fields.items():
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        if default is not inspect.Parameter.empty and name != "name" and not field.is_required():
            default = np.ravel(default)[0] if isinstance(default, tuple) else default
            default = "zeros" if default == "Zeros" else default
            assert field.default == (
                "linear" if (name, default) == ("activation", None) else default
            )


@pytest.mark.engine
@pytest.mark.parametrize("name", OPTIMIZERS.members)
def test_each_optimizer_takes_the_same_steps_as_in_keras(keras, one, name):
    from tests.support.samples import blobs
    from tests.support.training import assert_close, make_dataset, train
    from workers.modeling.builder import build_export_model

    x, y = blobs(8)
    config = make_config([dense(3, "softmax")], (4,), optimizer=name)
    model = build_export_model(config, seed=0)
    start = model.get_weights()
    run = train(one, config, make_dataset(x, y), start, 8, epochs=2)
    optimizer = getattr(keras.optimizers, name)(0.01)
    model.compile(optimizer, "sparse_categorical_crossentropy", run_eagerly=True)
    for _ in range(2):
        model.train_on_batch(x, y)
    assert moved(start, model.get_weights())[0]
    assert_close(run.weights(), model.get_weights(), 1e-5)
