"""Sets a model's weights to uploaded ones, which the service has matched to its layers."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

import h5py
import keras

from fitd import tensor_file
from fitd.errors import InvalidInputError
from fitd.protocol.plan import UploadedWeights
from fitd.spec.base import Shape
from fitd.spec.layers.external import Application
from workers.data.dataset import Array
from workers.modeling.model_config import ModelConfig


def load(model: keras.Model, config: ModelConfig, uploaded: UploadedWeights, path: Path) -> None:
    """Load the stored tensors at `path`. Only those of applications and plugins may not fit."""
    with tensor_file.read(path) as tensors:
        for layer_path, names in uploaded.layers.items():
            find_layer(model, layer_path).set_weights([tensors[name] for name in names])
        spare = dict(uploaded.spare)
        specs = {node.name: node.layer for node in config.nodes()}
        for name in uploaded.external:
            layer = model.get_layer(name)
            # An application's last layer is the network as `keras.applications` builds it.
            network = layer.layers[-1] if isinstance(specs[name], Application) else layer
            for used in _load_model(network, name, spare, tensors):
                del spare[used]
    if spare and uploaded.must_use_all:
        name, shape = next(iter(spare.items()))
        raise _mismatch(f"No layer of the model takes the tensor {name}, of shape {list(shape)}.")


def find_layer(model: keras.Model, path: str) -> keras.Layer:
    """Return the layer at a path such as `encoder/dense`."""
    layer = model
    for name in path.split("/"):
        is_wrapper = isinstance(layer, keras.layers.TimeDistributed)
        layer = layer.layer if is_wrapper else layer.get_layer(name)
    return layer


def _load_model(
    model: keras.Model, name: str, spare: Mapping[str, Shape], tensors: Mapping[str, Array]
) -> list[str]:
    """Load a model whose layers the service does not know, and return the tensors that it took.

    Only Keras knows where such a model's weights go. So it writes a weights file, whose values are
    replaced before it is read back.
    """
    with tempfile.TemporaryDirectory() as folder:
        model.save_weights(path := Path(folder, "model.weights.h5"))
        with h5py.File(path, "r+") as file:
            needed = _list_tensors(file)
            prefix = _find_prefix(needed, spare)
            for key, shape in needed.items():
                if (found := spare.get(prefix + key)) is None:
                    problem = f"The weights have no tensor {prefix}{key}"
                elif found != shape:
                    problem = f"The tensor {prefix}{key} has shape {list(found)}"
                else:
                    file[key][...] = tensors[prefix + key]
                    continue
                raise _mismatch(f"{problem}, and the layer {name!r} needs {list(shape)}.")
        model.load_weights(path)
    return [prefix + key for key in needed]


def _list_tensors(file: h5py.File) -> dict[str, Shape]:
    """Return the shapes in a weights file by name, without those of an optimizer's state."""
    names: list[str] = []
    file.visit(names.append)
    items = {name: file[name] for name in names if "optimizer" not in name.split("/")}
    return {name: item.shape for name, item in items.items() if isinstance(item, h5py.Dataset)}


def _find_prefix(needed: Mapping[str, Shape], spare: Mapping[str, Shape]) -> str:
    """Return the first group of the upload in which the most of the needed tensors are found."""
    return max(
        _groups(spare),
        key=lambda prefix: sum(
            (prefix + key in spare) + (spare.get(prefix + key) == shape)
            for key, shape in needed.items()
        ),
    )


def _groups(names: Collection[str]) -> dict[str, None]:
    """Return every group that could be a model's, each with a slash at its end."""
    ends = ((name, i + 1) for name in names for i, letter in enumerate(name) if letter == "/")
    return dict.fromkeys(["", *(name[:end] for name, end in ends)])


def _mismatch(detail: str) -> InvalidInputError:
    return InvalidInputError(detail, code="weights_mismatch")
