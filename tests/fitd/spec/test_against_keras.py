"""The spec knows Keras without importing it. These tests hold it to the real thing."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fitd.errors import InvalidInputError
from fitd.spec.layers import LAYERS
from fitd.spec.losses import LOSSES
from fitd.spec.model import Stack
from fitd.spec.optimizers import OPTIMIZERS
from fitd.spec.summary import summarize
from tests.recipes import dense, recipe

SMALL = st.integers(1, 4)
RECURRENT = st.fixed_dictionaries(
    {"type": st.sampled_from(["SimpleRNN", "LSTM", "GRU"]), "units": SMALL},
    optional={"return_sequences": st.booleans(), "use_bias": st.booleans()},
)


def arguments(name, rank):
    per_axis = SMALL | st.lists(SMALL, min_size=rank - 1, max_size=rank - 1)
    choices = {
        **dict.fromkeys(["units", "filters", "n", "output_dim", "input_dim"], SMALL),
        **dict.fromkeys(["kernel_size", "pool_size", "strides"], per_axis),
        **dict.fromkeys(["dilation_rate", "groups"], st.sampled_from([1, 1, 2])),
        **dict.fromkeys(["use_bias", "center", "keepdims", "reset_after"], st.booleans()),
        "return_sequences": st.booleans(),
        "scale": st.just(2) if name == "Rescaling" else st.booleans(),
        "padding": st.sampled_from(["valid", "same", "causal"][: 3 if name == "Conv1D" else 2]),
        "axis": st.sampled_from([-1, 1, rank]),
        "rate": st.just(0.5),
        "stddev": st.just(0.1),
        "activation": st.just("gelu"),
        "layer": RECURRENT,
        "merge_mode": st.sampled_from(["concat", "sum", "ave"]),
        "dims": st.permutations(range(1, rank + 1)),
        "target_shape": st.sampled_from([[-1], [-1, 1], [1, -1, 1], [2, -1]]),
    }
    fields = LAYERS.members[name].model_fields
    return st.fixed_dictionaries({field: choices[field] for field in fields if field in choices})


@pytest.mark.parametrize("name", LAYERS.members)
@settings(max_examples=8)
@given(data=st.data())
def test_a_layers_shape_and_size_are_kerass(keras, name, data):
    from workers.training.network import instantiate

    rank = LAYERS.members[name].input_rank or data.draw(st.integers(1, 3))
    shape = tuple(data.draw(st.lists(st.sampled_from([4, 6, 9, 2]), min_size=rank, max_size=rank)))
    stack = Stack(layers=[{"type": name, **data.draw(arguments(name, rank))}])
    try:
        (ours,) = summarize(stack.layers, shape).layers
    except InvalidInputError:
        return
    theirs = instantiate(stack.layers[0])
    assert ours.output_shape == theirs(keras.Input(shape)).shape[1:]
    assert ours.parameters == theirs.count_params()


@pytest.mark.parametrize(
    "member", [m for table in (LAYERS, LOSSES, OPTIMIZERS) for m in table.members.values()]
)
def test_defaults_are_kerass(keras, member):
    theirs = inspect.signature(getattr(getattr(keras, member.module), member.__name__)).parameters
    for name, field in member.model_fields.items():
        default = theirs[name].default if name in theirs else inspect.Parameter.empty
        if default is not inspect.Parameter.empty and name != "name" and not field.is_required():
            default = default[0] if isinstance(default, tuple) else default
            assert field.default == (
                "linear" if (name, default) == ("activation", None) else default
            )


@pytest.mark.parametrize("name", OPTIMIZERS.members)
def test_an_optimizer_steps_as_kerass_does(keras, one, name):
    from tests.recipes import assert_close, examples, train
    from tests.samples import blobs
    from workers.training.network import stock_model

    x, y = blobs(8)
    line = recipe([dense(3, "softmax")], (4,), optimizer=name)
    model = stock_model(line, seed=0)
    start = model.get_weights()
    trainer, _ = train(one, line, examples(x, y), start, 8, epochs=2)
    optimizer = getattr(keras.optimizers, name)(0.01)
    model.compile(optimizer, "sparse_categorical_crossentropy", run_eagerly=True)
    for _ in range(2):
        model.train_on_batch(x, y)
    assert not np.array_equal(start[0], model.get_weights()[0])
    assert_close(trainer.weights(), model.get_weights(), 1e-5)
