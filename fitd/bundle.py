"""`bundle.zip`: a trained model with all it needs to answer raw rows, offline."""

import importlib.util
import json
import os
import tempfile
import zipfile
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from fitd import __version__, plugins
from fitd.errors import InvalidInputError
from fitd.predictions import Predictions, log_warnings
from fitd.predictor import Predictor
from fitd.preprocessing.document import Preprocessing

VERSION = 2


class Bundle:
    """Made by `fitd.load`. `model` is the stock Keras model, and `spec` the job's spec."""

    def __init__(self, model: Any, preprocessing: Preprocessing, spec: dict[str, Any]) -> None:
        self.model = model
        self.spec = spec
        self._preprocessing = preprocessing

    def predict(self, rows: Any, *, top_k: int | None = None) -> Predictions:
        """One prediction a row, as `/predict` gives them; for a forecast, one a step.

        Tables take a list of dicts or a DataFrame. Arrays take an array or nested lists.
        Images take those too, or files as bytes or `pathlib.Path`s.

        The list has `warnings`, which are also logged. `top_k` keeps only so many of each row's
        probabilities, the highest first.
        """
        predictor = Predictor(self.model, self._preprocessing, top_k)
        rows, notices = predictor.check(rows)
        warnings = [notice.model_dump(mode="json") for notice in notices]
        log_warnings(warnings)
        return Predictions(chain.from_iterable(predictor.batches(rows)), warnings)


def load(path: str | PathLike[str]) -> Bundle:
    """Opens a job's `bundle.zip`. Needs Keras, and no fitd service."""
    if importlib.util.find_spec("tensorflow") is None:
        os.environ.setdefault("KERAS_BACKEND", "jax")  # Keras would insist on TensorFlow.
    preprocessing, spec = read_description(path)
    for layer in spec["model"]["layers"]:
        if layer["type"] == "Plugin":
            plugins.load(layer["plugin"])
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        return Bundle(_load_model(archive.extract("model.keras", folder)), preprocessing, spec)


def _load_model(path: str) -> Any:
    """Without the accelerators' own kernels, so that it computes what was trained on any device.

    On a TPU, Keras's flash attention is causal and unscaled. cuDNN refuses rows that are padded on
    the left, and on JAX it gives the steps of `go_backwards` in another order.
    """
    import keras

    was_disabled = keras.config.is_flash_attention_enabled() is False
    keras.config.disable_flash_attention()  # A layer reads this when it is made.
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    finally:
        if not was_disabled:
            keras.config.enable_flash_attention()
    for layer in model._flatten_layers():
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False
    return model


def read_description(path: str | PathLike[str]) -> tuple[Preprocessing, dict[str, Any]]:
    """A bundle's preprocessing and spec, without its model."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read("bundle.json"))
            preprocessing = archive.read("preprocessing.json")
    except (zipfile.BadZipFile, KeyError):
        raise InvalidInputError(
            f"{path} is not a fitd bundle. Download a job's artifact bundle.zip."
        ) from None
    if manifest["version"] > VERSION:
        raise InvalidInputError(f"{path} was written by fitd {manifest['fitd']}. Upgrade fitd.")
    return Preprocessing.model_validate_json(preprocessing), manifest["spec"]


def write(path: Path, model: Path, preprocessing: Path, spec: dict[str, Any]) -> None:
    manifest = {"version": VERSION, "fitd": __version__, "spec": spec}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("bundle.json", json.dumps(manifest, indent=1))
        archive.write(preprocessing, "preprocessing.json")
        archive.write(model, "model.keras")
