"""Reads an uploaded `.weights.h5` or `.keras` file into its stored form, in a child process.

A file is recognized by its content. Nothing here imports Keras or unpickles anything.
"""

import errno
import json
import re
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import h5py

from fitd import tensor_file
from fitd.errors import FitdError, InvalidInputError, TooLargeError
from fitd.spec.base import Shape
from service.datasets.readers.archives.budget import ExtractionBudget
from service.limits import MIB, Limits
from service.weights import hdf5

TENSORS_FILE, CONFIG_FILE = "tensors.npz", "config.json"
SHARDS_REMEDY = (
    "If the weights are in shards, load them in Keras and save them without `max_shard_size`."
)

_WEIGHTS_MEMBER = "model.weights.h5"
_MAX_CONFIG_BYTES = 8 * MIB
_DAMAGE = (OSError, ValueError, LookupError, RuntimeError, TypeError, AttributeError, EOFError)
"""What h5py and zipfile raise for a damaged file, besides the errors of their own."""


class Contents(NamedTuple):
    """What is known about a weights file without its values."""

    shapes: dict[str, Shape]
    """Each tensor's shape, by its name, such as `layers/dense/vars/0`."""
    layer_names: dict[str, str]
    """The names that the layers had in Keras, by their groups, such as `layers/dense`."""


def read(upload: Path, folder: Path, limits: Limits) -> Contents:
    """Write `TENSORS_FILE` into `folder`, and for a `.keras` file also `CONFIG_FILE`."""
    budget = ExtractionBudget(upload.stat().st_size, limits)
    try:
        if h5py.is_hdf5(upload):
            return _read_weights(upload, folder, limits, budget)
        if zipfile.is_zipfile(upload):
            return _read_weights(_unpack(upload, folder, limits), folder, limits, budget)
    except FitdError:
        raise
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
        if getattr(error, "errno", None) == errno.ENOSPC:
            raise
        raise InvalidInputError(
            f"The file is damaged or cut short. {hdf5.SAVE_AGAIN}", code="malformed"
        ) from None
    raise _not_weights()


def _read_weights(path: Path, folder: Path, limits: Limits, budget: ExtractionBudget) -> Contents:
    with h5py.File(path, "r", locking=False) as file:
        found = hdf5.find_tensors(file, limits, budget)
        tensors = {name: found[name] for name in sorted(found, key=_natural_order)}
        values = ((name, hdf5.read_values(name, dataset)) for name, dataset in tensors.items())
        tensor_file.write(folder / TENSORS_FILE, values)
        shapes = {name: tuple(dataset.shape) for name, dataset in tensors.items()}
        return Contents(shapes, hdf5.read_layer_names(tensors))


def _unpack(upload: Path, folder: Path, limits: Limits) -> Path:
    """Extract the architecture and the weights of a `.keras` file, and return the second's path."""
    with zipfile.ZipFile(upload) as archive:
        if not {_WEIGHTS_MEMBER, CONFIG_FILE} <= set(archive.namelist()):
            raise _not_weights()
        # zipfile reads no more of a member than the size that it declares.
        if archive.getinfo(CONFIG_FILE).file_size > _MAX_CONFIG_BYTES:
            raise TooLargeError(
                f"The model's {CONFIG_FILE} is larger than {_MAX_CONFIG_BYTES // MIB} MiB. Upload "
                "only its weights, which `model.save_weights` writes."
            )
        budget = ExtractionBudget(upload.stat().st_size, limits)
        budget.check_bytes(archive.getinfo(_WEIGHTS_MEMBER).file_size)
        config = json.loads(archive.read(CONFIG_FILE))
        (folder / CONFIG_FILE).write_text(json.dumps(config))
        with archive.open(_WEIGHTS_MEMBER) as member, (folder / _WEIGHTS_MEMBER).open("wb") as out:
            shutil.copyfileobj(member, out)
    return folder / _WEIGHTS_MEMBER


def _natural_order(name: str) -> list[tuple[str, int]]:
    """Sort `dense` before `dense_2`, and that before `dense_10`."""
    parts = (re.split(r"_?([0-9]{1,9})$", part) for part in name.split("/"))
    return [(stem, int(rest[0]) if rest else -1) for stem, *rest in parts]


def _not_weights() -> InvalidInputError:
    return InvalidInputError(
        "The file is neither a `.weights.h5` nor a `.keras` file. Write one with "
        f"`model.save_weights` or `model.save`. {SHARDS_REMEDY}",
        code="unsupported",
    )
