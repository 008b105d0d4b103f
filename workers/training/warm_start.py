"""The weights that a job starts from: an earlier job's, uploaded or pretrained ones, or new."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import keras

from fitd import bundle
from fitd.protocol.files import StoredFile
from fitd.protocol.plan import Inheritance, UploadedWeights
from fitd.spec.layers.external import Application
from workers.data.dataset import Array
from workers.engines.members import member_seed
from workers.modeling import backbones, uploaded_weights
from workers.modeling.applications import load_pretrained_weights
from workers.modeling.builder import build_export_model
from workers.modeling.ensemble import get_layer_weights, stack_weights
from workers.modeling.model_config import ModelConfig
from workers.modeling.tensors import on_host
from workers.modeling.variable_paths import layer_weights_by_path, read_values, weights_by_path


@dataclass
class WarmStart:
    config: ModelConfig
    source: Inheritance | UploadedWeights | None
    paths: Mapping[StoredFile, Path]

    def weights(self, model: keras.Model, member: int = 0) -> dict[str, Array]:
        """Load trained weights into a fresh `model`, and return all its weights."""
        source, loaded = self.source, []
        if isinstance(source, Inheritance):
            for name, parent_name in source.layers.items():
                layer = model.get_layer(name)
                pairs = zip(self._inherit(parent_name, member), layer.weights, strict=True)
                layer.set_weights([values.reshape(weight.shape) for values, weight in pairs])
            loaded = list(source.layers)
        elif source:
            uploaded_weights.load(model, self.config, source, self.paths[source.file])
            loaded = source.external
        for node in self.config.nodes():
            spec = node.layer
            if isinstance(spec, Application) and spec.weights and node.name not in loaded:
                weights = load_pretrained_weights(spec, node.input_shapes[0])
                model.get_layer(node.name).set_weights(weights)
        return read_values(weights_by_path(model))

    def members(self, count: int, seed: int) -> dict[str, Array]:
        """Return the weights for a job with folds, with the members on the first axis."""
        by_member = [
            self.weights(build_export_model(self.config, member_seed(seed, member)), member)
            for member in range(count)
        ]
        return stack_weights(by_member)

    def backbone_weights(self) -> dict[str, Array]:
        """Return the weights of the earlier job's pretrained model, as that job left them."""
        return read_values(layer_weights_by_path(self._parent.model.get_layer(backbones.NAME)))

    def _inherit(self, layer: str, member: int) -> list[Array]:
        """Return the weights of the parent's layer: those of the same member, if it had folds."""
        if folds := self._parent.spec.get("folds"):
            return get_layer_weights(self._parent.model, layer, member % folds)
        return list(self._parent.model.get_layer(layer).get_weights())

    @cached_property
    def _parent(self) -> bundle.Bundle:
        assert isinstance(self.source, Inheritance)
        with on_host():
            return bundle.load(self.paths[self.source.bundle])
