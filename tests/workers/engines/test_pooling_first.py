import pytest

from tests.support.samples import blobs
from tests.support.training import dense, make_config, make_dataset

pytestmark = pytest.mark.engine

CONV = {"type": "Conv1D", "name": "conv", "filters": 2, "kernel_size": 1, "activation": "relu"}
POOL = {"type": "MaxPooling1D", "name": "pool", "pool_size": 1}


@pytest.mark.parametrize(
    ("layers", "is_moved"),
    [
        ([CONV, POOL], True),
        ([{**CONV, "activation": "gelu"}, POOL], False),
        ([{**CONV, "activity_regularizer": "l1"}, POOL], False),
        ([CONV, {**POOL, "type": "AveragePooling1D"}], False),
        ([CONV, POOL, {"type": "Add", "inputs": ["conv", "pool"]}], False),
        ([CONV, POOL, {"type": "Shared", "of": "conv"}], False),
        ([CONV, POOL, {"type": "Shared", "of": "pool"}], False),
        ([POOL], False),
    ],
)
def test_an_activation_moves_only_where_nothing_could_tell(one, layers, is_moved):
    config = make_config([*layers, "Flatten", dense(3)], (4, 2))
    feed = one.load(config, {"train": make_dataset(*blobs(6, (4, 2)))})["train"]
    model = one.runner(config, feed.layout, 2, steps=1).train_step.model
    is_moved &= one.device.backend == "tensorflow"
    convolutions = [layer for layer in model.layers if layer.name == "conv"]
    assert any(layer.activation is None for layer in convolutions) == is_moved
