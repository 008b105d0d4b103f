"""The weights that a job starts from: an earlier job's, uploaded or pretrained ones, or new."""

from collections.abc import Mapping
from pathlib import Path

import keras

from fitd import bundle
from fitd.protocol import Inheritance, StoredFile, UploadedWeights
from fitd.spec.layers.external import Application
from workers.data.dataset import Array
from workers.modeling import uploaded_weights
from workers.modeling.applications import load_pretrained_weights
from workers.modeling.model_config import ModelConfig
from workers.modeling.tensors import on_host
from workers.modeling.variable_paths import read_values, weights_by_path


def initial_weights(
    model: keras.Model,
    config: ModelConfig,
    source: Inheritance | UploadedWeights | None,
    paths: Mapping[StoredFile, Path],
) -> dict[str, Array]:
    """Load trained weights into a fresh `model`, and return all its weights."""
    loaded: list[str] = []
    if isinstance(source, Inheritance):
        with on_host():
            parent = bundle.load(paths[source.bundle]).model
        for name, parent_name in source.layers.items():
            model.get_layer(name).set_weights(parent.get_layer(parent_name).get_weights())
        loaded = list(source.layers)
    elif source:
        uploaded_weights.load(model, config, source, paths[source.file])
        loaded = source.external
    for node in config.nodes():
        spec = node.layer
        if isinstance(spec, Application) and spec.weights and node.name not in loaded:
            weights = load_pretrained_weights(spec, node.input_shapes[0])
            model.get_layer(node.name).set_weights(weights)
    return read_values(weights_by_path(model))
