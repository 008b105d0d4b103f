"""Loading uploaded weights into the layers whose tensors only a worker knows."""

import numpy as np
import pytest

from fitd import plugins
from fitd.errors import InvalidInputError
from fitd.protocol.files import StoredFile
from fitd.spec.job import JobSpec
from service.jobs.resolution.uploaded_weights import Upload, match_layers
from service.limits import Limits
from service.weights import reader
from tests.support.training import assert_close, dense, make_config

pytestmark = pytest.mark.engine

FILE = StoredFile(key="tensors", sha256="0" * 64, bytes=0)


@pytest.fixture
def start_from(export_model, tmp_path):
    """A function that returns the weights that a job starts with, given a Keras model's file."""
    from workers.training.warm_start import WarmStart

    def start_from(trained, config, fresh=None):
        trained.save_weights(tmp_path / "model.weights.h5")
        contents = reader.read(tmp_path / "model.weights.h5", tmp_path, Limits())
        spec = JobSpec(data={"dataset": "any"}, init_from="wts_any", fresh_layers=fresh)
        upload = Upload("wts_any", FILE, contents, None)
        uploaded = match_layers(upload, spec, config.model, config.nodes(), [])
        paths = {FILE: tmp_path / reader.TENSORS_FILE}
        return list(WarmStart(config, uploaded, paths).weights(export_model(config)).values())

    return start_from


def test_a_plugin_takes_its_tensors_from_any_depth_or_names_the_misfit(
    keras, start_from, monkeypatch
):
    def build(input_shape, output_shape, units=5):
        layers = keras.layers.Dense(units), keras.layers.Dense(*output_shape)
        model = keras.Sequential([keras.Input(input_shape), *layers])
        model.compile("adam", "mse")
        model.optimizer.build(model.trainable_variables)
        return model

    monkeypatch.setattr(plugins, "load", lambda name: build)
    config = make_config([{"type": "Plugin", "plugin": "any", "output_shape": [3]}], (4,))
    trained = build((4,), (3,))
    for model in (trained, keras.Sequential([keras.Input((4,)), trained])):
        assert_close(start_from(model, config), trained.get_weights(), 0)
    with pytest.raises(InvalidInputError, match=r"dense/vars/0 has shape \[4, 6], .* \[4, 5]"):
        start_from(build((4,), (3,), units=6), config)
    longer = keras.Sequential([keras.Input((4,)), trained, keras.layers.Dense(1)])
    with pytest.raises(InvalidInputError, match="No layer of the model takes"):
        start_from(longer, config)
    assert_close(start_from(longer, config, fresh=[]), trained.get_weights(), 0)


@pytest.mark.long
def test_an_application_takes_the_weights_of_its_network(keras, start_from):
    network = keras.applications.MobileNet((32, 32, 3), include_top=False, weights=None)
    layers = network, keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)
    trained = keras.Sequential([keras.Input((32, 32, 3)), *layers])
    network.layers[2].moving_mean.assign(np.arange(32))
    application = {"type": "Application", "application": "MobileNet"}
    config = make_config([application, dense(3)], (32, 32, 3))
    assert_close(start_from(trained, config), trained.get_weights(), 0)
    assert_close(start_from(network, config, ["dense"])[:-2], network.get_weights(), 0)
