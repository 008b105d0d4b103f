"""The targets of arrays and images: one label a row, numbers of any shape, or an array of classes.

An array of classes has a class at each *position*: each pixel of a mask, each step of a sequence,
or each label of a multi-label target.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.columns import Source
from fitd.preprocessing.inputs import Arrays, Scaling
from fitd.preprocessing.outputs import Classes, Numbers, to_labels
from fitd.protocol.plan import Part
from fitd.spec.data import Data
from service.datasets.stored import Factorized, Subset
from service.preparation import labels
from service.preparation.arrays.inputs import IMAGE_RANGE, ValueRange
from service.preparation.arrays.keys import find_array, require_array
from service.preparation.interface import PreparationRequest

_LABEL = Source(column="label", verbatim=True)
_MAX_INFERRED_CLASSES, _MAX_CLASSES = 16, 1024
"""Limits for an array of classes. Above the first, the task or the loss must ask for classes."""


def fit_output(
    request: PreparationRequest,
    name: str,
    input_keys: Collection[str],
    pool: Subset,
    warnings: list[Notice],
) -> Classes | Numbers:
    """Decide what an output's targets are. Numbers are returned unscaled, for `fit_scaling`."""
    data, is_images = request.data.for_output(name), request.train.profile.kind == "images"
    key = _target_key(data, input_keys, pool)
    if key in input_keys:
        if data.task == "classification":
            message = "An autoencoder predicts numbers. Leave out `data.task`."
            raise InvalidInputError(message, pointer="/data/target")
        return Numbers(sources=[], key=key, shape=[], reconstructs=True)

    needs = request.requirements.targets[name].loss_needs
    shape = [] if is_images else list(pool.first_row(key).shape[1:])
    if math.prod(shape) > 1:
        classes = _fit_class_array(pool, key, shape, data, needs, warnings)
        return classes or Numbers(sources=[], key=key, shape=shape)
    are_labels = is_images or bool(request.train.arrays[key].classes)
    if data.outputs and needs and not is_images:
        are_labels = needs == "indices" or (are_labels and needs != "numbers")
    if (data.task or ("classification" if are_labels else "regression")) == "classification":
        classes = labels.fit_classes(_LABEL, read_labels(pool, key), data, "/data/dataset")
        return classes.model_copy(update={"key": key})
    if is_images:
        raise InvalidInputError(
            "The folders of images are their classes. Leave out `data.task`.", pointer="/data/task"
        )
    if (first := pool.first_row(key)).dtype.kind in "US":
        raise InvalidInputError(
            f"Regression needs targets that are numbers, and these are labels such as "
            f'{str(first.item())!r}. Set "task": "classification", or leave it out.',
            pointer="/data/task",
        )
    return Numbers(sources=[], key=key, shape=[1])


def _target_key(data: Data, input_keys: Collection[str], pool: Subset) -> str:
    """Return the array that an output predicts. It is an input's own for an autoencoder."""
    if data.target == "input" and len(input_keys) == 1 and not pool.has_array("input"):
        return next(iter(input_keys))
    return find_array(pool, data.target, "y", "/data/target")


def _fit_class_array(
    pool: Subset, key: str, shape: list[int], data: Data, needs: str | None, warnings: list[Notice]
) -> Classes | None:
    """Return the classes of targets that have `shape` in each row, or None if they are numbers."""
    task = data.task
    if task == "regression" or (needs == "numbers" and task is None):
        return None
    values = _distinct_targets(pool, key)
    can_be_classes = 2 <= len(values) <= _MAX_CLASSES and not (values % 1).any()
    must_be_classes = task == "classification" or needs == "indices"
    is_binary = values.tolist() == [0, 1]
    if must_be_classes and not can_be_classes:
        raise InvalidInputError(
            f"To be classes, an array of targets must hold 2 to {_MAX_CLASSES} different whole "
            'numbers, and these do not. Use "task": "regression", with a loss such as mse.',
            pointer="/data/task" if task else "/loss",
        )
    if not (must_be_classes or is_binary):
        is_integer = pool.first_row(key).dtype.kind in "iu"
        if not (can_be_classes and is_integer and len(values) <= _MAX_INFERRED_CLASSES):
            return None
        message = (
            f"The targets hold {len(values)} different whole numbers, which are taken as classes. "
            'If they are amounts, set "task": "regression".'
        )
        warnings.append(Notice(code="task_inferred", message=message))
    may_be_one_hot = is_binary and needs != "flags" and _may_be_one_hot(key, shape[:-1])
    if may_be_one_hot and shape[-1] > 1 and _is_one_hot(pool, key):
        shape, values = shape[:-1], np.arange(shape[-1], dtype=float)
    elif shape[-1] == 1:
        shape = shape[:-1]
    names, positive = [f"{value:g}" for value in values], 1 if len(values) == 2 else None
    return Classes(source=_LABEL, key=key, labels=names, positive=positive, shape=shape)


def fit_scaling(
    output: Numbers, inputs: Arrays, train: Subset, scale_pixels: bool
) -> tuple[Numbers, bool]:
    """Return `output` with its shape and scaling, and whether the scaled targets lie in 0 to 1.

    An autoencoder's targets are scaled as its samples are. Other targets are scaled only if they
    look like pixels and `scale_pixels` is set.
    """
    shape = inputs.shape if output.reconstructs else output.shape
    values, is_uint8, unscaling = IMAGE_RANGE, True, None
    if inputs.kind == "arrays":
        values = ValueRange.measure(train.chunks(output.key))
        is_uint8 = output.reconstructs and train.first_row(output.key).dtype == np.uint8
    white = values.white_level(shape, is_uint8)
    if output.reconstructs and (scaling := inputs.scaling):
        factors = 1 / np.array(scaling.scale)
        unscaling = Scaling(scale=factors.tolist(), offset=(-factors * scaling.offset).tolist())
    elif scale_pixels and white and (output.reconstructs or len(shape) > 1):
        unscaling = Scaling(scale=[white], offset=[0])
    output = output.model_copy(update={"shape": shape, "unscaling": unscaling})
    extremes = output.scaled(np.array([[values.low], [values.high]]))
    return output, bool(extremes.min() >= 0 and extremes.max() <= 1)


def read_labels(rows: Subset, key: str) -> Factorized:
    """Return the column `label`, for rows that have one label each."""
    if rows.dataset.profile.kind == "images":
        return rows.factorize(_LABEL.column)
    values = np.concatenate([*map(to_labels, rows.chunks(key))])
    cells = np.unique(values)
    return Factorized(pl.DataFrame({_LABEL.column: cells}), np.searchsorted(cells, values))


def check_targets(rows: Subset, output: Classes | Numbers) -> None:
    """Refuse rows whose targets differ from the training data's in size, type or classes."""
    if rows.dataset.profile.kind == "images" or getattr(output, "reconstructs", False):
        return
    y, expected = rows.first_row(require_array(rows, output.key)), math.prod(output.shape)
    size = math.prod(y.shape[1:])
    one_hot = isinstance(output, Classes) and size == expected * len(output.labels)
    one_hot = one_hot and _may_be_one_hot(output.key, output.shape)
    if size != expected and not one_hot:
        raise InvalidInputError(
            f"This dataset has {size} targets in each row, and the training data has {expected}.",
            pointer=rows.pointer,
        )
    if output.shape and y.dtype.kind in "US":
        raise InvalidInputError("Regression needs targets that are numbers.", pointer=rows.pointer)
    if isinstance(output, Classes) and output.shape and not one_hot:
        present = pl.Series([f"{value:g}" for value in _distinct_targets(rows, output.key)])
        labels.require_known(present, output.labels, "held-out", rows.pointer)


def count_classes(classes: Classes, parts: Mapping[Part, Subset]) -> list[int]:
    """Count the training rows of each class or, in an array of classes, its positions."""
    if not classes.shape:
        return labels.count_classes(classes, parts, lambda rows: read_labels(rows, classes.key))
    counts = np.zeros(len(classes.labels), np.int64)
    for chunk in parts["train"].chunks(classes.key):
        counts += np.bincount(classes.encode_array(chunk).ravel(), minlength=len(counts))
    return [int(count) for count in counts]


def warn_of_renumbering(classes: Classes) -> list[Notice]:
    """Return a warning if the labels are integers that differ from their outputs' indices."""
    are_integers = all(label.lstrip("-").isdigit() for label in classes.labels)
    if not are_integers or classes.labels == [str(index) for index in range(len(classes.labels))]:
        return []
    message = (
        f"The labels are not 0, 1, 2, … in order, so the model's outputs stand for "
        f"{', '.join(classes.labels[:5])}{', …' * (len(classes.labels) > 5)}. "
        "preprocessing.json lists them."
    )
    return [Notice(code="labels_renumbered", message=message)]


def _may_be_one_hot(key: str, positions: list[int]) -> bool:
    """An upload has already turned `y` into indices if it had one one-hot label a row."""
    return bool(positions) or key != "y"


def _is_one_hot(rows: Subset, key: str) -> bool:
    return all((chunk.sum(axis=-1) == 1).all() for chunk in rows.chunks(key))


def _distinct_targets(rows: Subset, key: str) -> np.typing.NDArray[np.float64]:
    """Return the distinct values, sorted. Stop early once they are too many for classes."""
    seen = np.zeros(0)
    for chunk in rows.chunks(key):
        if len(seen := np.union1d(seen, np.unique(chunk))) > _MAX_CLASSES:
            break
    return seen
