"""Lists and reads the tensors in an HDF5 file that Keras wrote, or that only claims to be one.

HDF5 can point at other files, load plugins, and declare any size. `find_tensors` refuses all of
that from the file's structure, before any value is read.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from fitd.errors import InvalidInputError, TooLargeError
from service.datasets.readers.archives.budget import ExtractionBudget
from service.datasets.readers.messages import limit_error
from service.limits import Limits

SAVE_AGAIN = 'Save it again in Keras 3, with `model.save_weights("model.weights.h5")`.'

_MAX_ENTRIES, _MAX_PATH_LENGTH = 200_000, 1000
_TRAINING_STATE = ("optimizer", "metrics")
_TENSOR_NAME = re.compile(r"([\w.-]+/)*vars/[0-9]{1,6}")
_BUILT_IN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}


def find_tensors(
    file: h5py.File, limits: Limits, budget: ExtractionBudget
) -> dict[str, h5py.Dataset]:
    """Return the model's tensors by their names in Keras 3, once they are known to be safe."""
    if "model_weights" in list(file) or "layer_names" in file.attrs:
        raise InvalidInputError(
            "This is the `.h5` format of Keras 2. Convert it in Keras 3: load it with "
            "`keras.saving.load_model(path, compile=False)` or `model.load_weights(path)`, and "
            'then call `model.save("model.keras")`.',
            code="unsupported",
        )
    tensors, values = {}, 0
    for path, dataset in _walk(file):
        name = _name_in_keras_3(path)
        if not _TENSOR_NAME.fullmatch(name) or name in tensors:
            raise InvalidInputError(
                f"The file holds {path!r}, which is not a weight as Keras saves one. {SAVE_AGAIN} "
                "Data to train on goes to /v1/datasets."
            )
        _check_storage(name, dataset)
        if (values := values + math.prod(dataset.shape)) > limits.parameters:
            cause = f"The file declares more than {limits.parameters:,} values"
            raise limit_error(cause, "parameters", "Upload a smaller model")
        # A chunk is inflated whole, even if it is larger than its tensor.
        size = max(math.prod(dataset.shape), math.prod(dataset.chunks or ()))
        budget.spend_bytes(size * max(dataset.dtype.itemsize, 4), remedy="Upload a smaller model")
        tensors[name] = dataset
    if not tensors:
        raise InvalidInputError(f"The file holds no weights. Build the model first. {SAVE_AGAIN}")
    return tensors


def read_values(name: str, dataset: h5py.Dataset) -> NDArray[Any]:
    """Return a tensor's values: whole numbers as they are, and any others as float32."""
    values = np.asarray(dataset[()])
    if values.dtype.kind in "iu":
        return values
    if values.dtype.kind == "V":  # A bfloat16 is the upper half of a float32.
        values = np.asarray(values.view("<u2").astype(np.uint32) << 16).view(np.float32)
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    if count := values.size - np.count_nonzero(np.isfinite(values)):
        raise InvalidInputError(
            f"The tensor {name} has NaN or infinity in {count:,} of its {values.size:,} values, "
            "as after training that diverged. Upload weights from before that happened.",
            code="not_finite",
        )
    return values


def read_layer_names(tensors: Mapping[str, h5py.Dataset]) -> dict[str, str]:
    """Return the names of the layers that hold these tensors, by group. Old files have none."""
    names = {}
    for dataset in tensors.values():
        group = dataset.parent.parent
        while (path := _name_in_keras_3(group.name[1:])) and path not in names:
            names[path] = group["vars"].attrs.get("name") if "vars" in list(group) else None
            group = group.parent
    return {path: name[:200] for path, name in names.items() if isinstance(name, str)}


def _walk(file: h5py.File) -> Iterator[tuple[str, h5py.Dataset]]:
    """Yield each dataset with its path, except for the state of optimizers and metrics."""
    groups, entries = [("", file["/"])], 0
    while groups:
        prefix, group = groups.pop()
        if (entries := entries + len(group)) > _MAX_ENTRIES or len(prefix) > _MAX_PATH_LENGTH:
            raise TooLargeError(
                f"The file has more groups, or deeper ones, than any model does. {SAVE_AGAIN}"
            )
        for key in group:
            path = f"{prefix}{key}"[: _MAX_PATH_LENGTH + 1]
            if group.id.links.get_info(key.encode()).type != h5py.h5l.TYPE_HARD:
                raise _unsafe(path, "is a link to another place")
            if key in _TRAINING_STATE:
                continue
            if isinstance(item := group[key], h5py.Group):
                groups.append((f"{path}/", item))
            elif isinstance(item, h5py.Dataset):
                yield path, item


def _name_in_keras_3(path: str) -> str:
    """Undo what differs in the files of `tf.keras` 2: backslashes, and private attributes."""
    path = path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
    return re.sub(r"/_(?=(query|key|value|output)_dense/)", "/", path)


def _check_storage(name: str, dataset: h5py.Dataset) -> None:
    properties = dataset.id.get_create_plist()
    if properties.get_layout() == h5py.h5d.VIRTUAL:
        raise _unsafe(name, "is a virtual dataset")
    if properties.get_external_count():
        raise _unsafe(name, "keeps its values in another file")
    filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
    if filters - _BUILT_IN_FILTERS:
        raise _unsafe(name, "is compressed with a filter other than gzip")
    is_bfloat16 = dataset.dtype == np.dtype("V2") and str(dataset.attrs.get("dtype")) == "bfloat16"
    if dataset.shape is None or not (dataset.dtype.kind in "fiu" or is_bfloat16):
        raise InvalidInputError(
            f"The tensor {name} does not hold numbers. If it is a lookup layer's vocabulary, save "
            "the model without that layer.",
            code="unsupported",
        )


def _unsafe(path: str, problem: str) -> InvalidInputError:
    return InvalidInputError(
        f"In the file, {path!r} {problem}, which fitd does not read. {SAVE_AGAIN}",
        code="unsupported",
    )
