"""Keras Applications. Their real weights are never downloaded here."""

import importlib

import numpy as np
import pytest

from fitd.errors import UnavailableError
from fitd.spec.layers.external import APPLICATIONS, Application
from tests.support.cluster import free_port
from tests.support.numeric import assert_allclose
from tests.support.training import dense, make_config


def test_the_table_lists_kerass_applications(keras):
    assert set(APPLICATIONS) == {name for name in dir(keras.applications) if name[0].isupper()}


def test_each_scales_its_input_as_keras_does(keras):
    from workers.modeling.applications import preprocess_input

    pixels = np.random.default_rng(0).uniform(0, 255, (2, 4, 4, 3)).astype(np.float32)
    for name in APPLICATIONS:
        module = importlib.import_module(getattr(keras.applications, name).__module__)
        actual = preprocess_input(Application(application=name), pixels)
        assert_allclose(actual, module.preprocess_input(pixels.copy()), atol=1e-4, rtol=1e-7)


def test_weights_come_from_kerass_cache_or_the_error_says_where_from(keras, tmp_path, monkeypatch):
    from workers.modeling.builder import build_export_model
    from workers.training.warm_start import WarmStart

    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setattr("keras.src.backend.config._KERAS_DIR", str(tmp_path))
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
    for exemption in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(exemption, raising=False)
    monkeypatch.setattr("urllib.request._opener", None)
    base = {"type": "Application", "application": "MobileNet", "weights": "imagenet"}
    config = make_config([base, dense(3)], (32, 32, 1))
    model = build_export_model(config, seed=0)
    assert model.count_params() == config.count_params()
    with pytest.raises(UnavailableError, match=r"https://.*no_top\.h5"):
        WarmStart(config, None, {}).weights(model)

    published = keras.applications.MobileNet((32, 32, 3), include_top=False, weights=None)
    published.save(tmp_path / "models/mobilenet_1_0_224_tf_no_top.h5")
    loaded = list(WarmStart(config, None, {}).weights(model).values())
    for actual, expected in zip(
        loaded[:-2], published.get_weights(), strict=True
    ):  # Less the head's.
        assert_allclose(actual, expected)
