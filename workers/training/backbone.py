"""Runs a model with its pretrained backbone, and computes the backbone's features of the data."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import keras
import numpy as np

from fitd.protocol.plan import Part
from workers.cached_files import CacheFolder
from workers.data.array_cache import cached_array
from workers.data.dataset import Array, ArrayDataset, Dataset, Field, input_key
from workers.engines.engine import AugmentConfig, Datasets, Engine
from workers.engines.feeding import Feed
from workers.engines.step_runner import AfterCall, StepRunner
from workers.modeling import backbones
from workers.modeling.backbone_inputs import of_head
from workers.modeling.model_config import ModelConfig

_ROWS_PER_CHUNK = 2**14
"""Features are computed for this many rows at a time, in the order of their texts' lengths."""


@dataclass(frozen=True)
class BaseWeights:
    """The weights that a backbone starts from. They are read again whenever they are needed."""

    key: str
    """Identifies their content."""
    read: Callable[[keras.Model], dict[str, Array]]
    """Returns them by path, given a backbone that has their shapes."""


@dataclass(frozen=True)
class ModelWithBackbone:
    """A job's whole model and its encoded texts or images.

    The engine serves one model at a time, so load this one again after it has run another.
    """

    engine: Engine
    config: ModelConfig
    datasets: Datasets
    base: BaseWeights
    batch_size: int = 1
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    ping_or_stop: Callable[[], None] = lambda: None

    def load(
        self, weights: Mapping[str, Array], seed: int = 0
    ) -> tuple[dict[Part, Feed], StepRunner]:
        """Put it on the devices, with the base weights and new adapters under the `weights`."""
        feeds = self.engine.load(self.config, self.datasets, self.augment, self.ping_or_stop)
        layout = next(iter(feeds.values())).layout
        runner = self.engine.runner(self.config, layout, self.batch_size, steps=0)
        step, model = runner.train_step, runner.train_step.model.get_layer(backbones.NAME)
        values = {path: np.zeros(v.shape, v.dtype) for path, v in of_head(step.weights).items()}
        values |= self.base.read(model) | backbones.initial_adapters(model, seed) | dict(weights)
        self.ping_or_stop()
        runner.set_frozen({path: values[path] for path in step.frozen})
        runner.restore({path: values[path] for path in step.weights})
        return feeds, runner

    def encode(
        self,
        cache: CacheFolder,
        after_call: AfterCall,
        weights: Mapping[str, Array] | None = None,
        weights_key: str = "",
    ) -> dict[Part, Dataset]:
        """Return the datasets with features in place of the backbone's inputs.

        The features cover all stored rows and stay in the `cache`, so a job with another split,
        target or head finds them there and never loads the backbone. If `weights` change the
        backbone, `weights_key` must identify them.
        """
        backbone = self.config.backbone
        assert backbone
        names, shape = [*map(input_key, backbone.inputs)], (backbone.architecture.features,)
        load = functools.cache(lambda: self.load(weights or {}))
        recipe = [
            self.base.key + weights_key,
            self.config.model_dump(mode="json", include={"backbone", "precision"}),
            [self.config.inputs[name].model_dump(mode="json") for name in backbone.inputs],
            self.engine.numerics,
        ]

        def chunks(part: Part) -> Iterator[Array]:
            feeds, runner = load()
            rows = np.arange(feeds[part].dataset.stored_rows, dtype=np.int32)
            for chunk in np.split(rows, range(_ROWS_PER_CHUNK, len(rows), _ROWS_PER_CHUNK)):
                yield _compute_features(runner, feeds[part].select(chunk), names, after_call)

        encoded: dict[Part, Dataset] = {}
        for part, dataset in self.datasets.items():
            content = json.dumps([*recipe, [dataset.fields[name].key for name in names]])
            key, array = cached_array(cache, content, chunks(part))
            fields = {n: Field(f"{key} {i}", array[:, i], shape) for i, n in enumerate(names)}
            encoded[part] = ArrayDataset({**dataset.fields, **fields}, dataset.rows)
        return encoded


def _compute_features(
    runner: StepRunner, feed: Feed, names: Sequence[str], after_call: AfterCall
) -> Array:
    """Return `(rows, inputs, features)` for a feed whose rows are in ascending order."""
    by_length, pieces = feed.by_length(), []
    for call in runner.evaluate(by_length, outputs=True):
        pieces.append(np.stack([call.outputs[name] for name in names], axis=1))
        after_call(call)
    return np.concatenate(pieces)[np.argsort(by_length.dataset.rows)]
