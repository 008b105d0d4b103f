"""The plain Keras model that gives a job its initial weights, and that is saved at its end.

Building one takes much of a short job's time, so recent ones are cached.
"""

import shutil
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import h5py
import keras

from fitd.model_call import one_or_list
from fitd.preprocessing.outputs import Classes, Numbers
from workers.data.dataset import Array
from workers.lru_cache import LRUCache
from workers.modeling.builder import build_export_model, instantiate
from workers.modeling.ensemble import build_ensemble
from workers.modeling.model_config import ModelConfig
from workers.modeling.tensors import on_host

_WEIGHT_GROUPS = ("layers", "vars")


@dataclass
class _CachedModel:
    model: keras.Model
    seed: int
    initial_weights: list[Array]


_cache: LRUCache[_CachedModel] = LRUCache(max_bytes=2**28, max_items=8)


def get_export_model(config: ModelConfig, seed: int) -> keras.Model:
    """Return a model with the initial weights of `seed`. The next call may reuse the object."""

    def build() -> _CachedModel:
        model = build_export_model(config, seed)
        _compile(model, config)
        return _CachedModel(model, seed, model.get_weights())

    cached = _cache.get_or_create(config.model_dump_json(), 8 * config.count_params(), build)
    if cached.seed != seed:
        cached.seed, cached.initial_weights = seed, build_export_model(config, seed).get_weights()
    cached.model.set_weights(cached.initial_weights)
    return cached.model


def get_unassigned_model(config: ModelConfig, folds: int | None) -> keras.Model:
    """Return a model with folds or a backbone, all of whose weights the caller must assign.

    The next call may reuse the object.
    """

    def build() -> _CachedModel:
        model = build_ensemble(config, folds) if folds else build_export_model(config, 0)
        _compile(model, config)
        return _CachedModel(model, 0, [])

    size = 4 * (config.count_params() + ((folds or 1) - 1) * config.head().count_params())
    key = config.model_dump_json(), folds
    return _cache.get_or_create(key, size, build).model


def save_export_model(model: keras.Model, model_path: Path, weights_path: Path) -> None:
    """Write a `.keras` file and a `.weights.h5` file.

    The second is copied out of the first, since Keras is slow to walk a model twice. Its tensors
    stay at the same offsets, so the service stores them only once.
    """
    model.save(model_path)
    with zipfile.ZipFile(model_path) as archive, weights_path.open("wb") as out:
        shutil.copyfileobj(archive.open("model.weights.h5"), out)
    with h5py.File(weights_path, "r+") as file:
        _remove_optimizer(file)


def save_weights(model: keras.Model, path: Path, epoch: int) -> None:
    """Write a `.weights.h5` file, with its epoch and the time as attributes.

    The time also gives each file a hash of its own. The service deletes a file that has been
    replaced, which must not hit a later upload of the same weights.
    """
    model.save_weights(path)
    with h5py.File(path, "r+") as file:
        _remove_optimizer(file)
        file.attrs.update(epoch=epoch, saved_at=time.time())


def _remove_optimizer(file: h5py.File) -> None:
    """Keep only the weights, so that a model loads them whatever its optimizer."""
    for group in file.keys() - set(_WEIGHT_GROUPS):
        del file[group]


def _compile(model: keras.Model, config: ModelConfig) -> None:
    """Compile the model, so that `evaluate` works on the download as it is.

    Keras cannot load a compiled model without an optimizer. Plain SGD adds no state to the file.
    """
    outputs = config.outputs.values()
    weights = [output.loss_weight for output in outputs]
    with on_host():
        model.compile(
            keras.optimizers.SGD(),
            one_or_list([instantiate(output.keras_loss) for output in outputs]),
            loss_weights=weights if set(weights) != {1} else None,
            metrics=one_or_list([[_usual_metric(output.target)] for output in outputs]),
        )
        model.optimizer.build(model.trainable_variables)


def _usual_metric(target: Classes | Numbers) -> str:
    if isinstance(target, Numbers):
        return "mae"
    return "binary_accuracy" if target.multi_label else "accuracy"
