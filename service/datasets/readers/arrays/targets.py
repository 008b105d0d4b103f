"""Decides whether an array dataset's targets are class labels, and converts them."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from service.datasets.profile import Part
from service.datasets.readers.arrays.joining import JoinedArray
from service.datasets.readers.arrays.writing import ConvertedArray
from service.datasets.readers.names import natural_sort

_FEW_CLASSES = 20
MAX_CLASSES = 100_000


def convert_targets(targets: Mapping[Part, JoinedArray]) -> ConvertedArray:
    """Return the targets in their stored form, with their classes if they are labels.

    Labels are stored with shape `(rows,)`, so that `str(y[row])` is one of the classes. One-hot
    labels of shape `(rows, classes)` become indices.
    """
    arrays = targets.values()
    first, *_ = arrays
    _check_dtypes(arrays)
    classes = _text_classes(arrays) if is_text(first) else find_classes(arrays)
    if classes and first.width > 1:
        indices = {
            part: (block.argmax(axis=1) for block in array.blocks())
            for part, array in targets.items()
        }
        return ConvertedArray((), dict.fromkeys(targets, np.dtype(np.int64)), indices, classes)
    return ConvertedArray(
        row_shape=() if first.width == 1 else first.shape[1:],
        dtypes={part: _stored_dtype(y, labels=bool(classes)) for part, y in targets.items()},
        blocks={part: _value_blocks(y) for part, y in targets.items()},
        classes=classes,
    )


def find_classes(arrays: Collection[JoinedArray]) -> list[str] | None:
    """Return the classes of an array's parts, or None unless their values look like labels.

    Strings look like labels if they are few or they repeat, unlike file names and sentences.
    """
    first, *_ = arrays
    if first.width > 1:
        return list(map(str, range(first.width))) if all(map(_is_one_hot, arrays)) else None
    if not is_text(first):
        return _number_classes(arrays)
    rows = sum(array.rows for array in arrays)
    labels = _distinct_values(arrays, min(max(rows // 2, _FEW_CLASSES), MAX_CLASSES))
    return None if labels is None else natural_sort(labels.tolist())


def is_text(array: JoinedArray) -> bool:
    return array.dtype.kind in "SU"


def text_blocks(array: JoinedArray) -> Iterator[NDArray[Any]]:
    """Yield the blocks of an array of strings, with bytes decoded as UTF-8."""
    if array.dtype.kind == "S":
        return (np.strings.decode(block, "utf-8", "backslashreplace") for block in array.blocks())
    return array.blocks()


def text_dtype(array: JoinedArray) -> np.dtype[Any]:
    """Return a dtype that is wide enough for all of `text_blocks`."""
    if array.dtype.kind == "S":
        return np.result_type(*{block.dtype for block in text_blocks(array)})
    return array.dtype.newbyteorder("=")


def _look_like_labels(values: Collection[int], rows: int) -> bool:
    """Return whether these distinct integers, from `rows` targets, are class labels.

    Labels show at least two of three signs: they are few, they are numbered from 0 or 1 with hardly
    a gap, and they repeat. Prices and years are neither few nor numbered so.
    """
    few = len(values) <= _FEW_CLASSES
    numbered = min(values) in (0, 1) and len(values) >= 0.9 * (max(values) - min(values) + 1)
    repeated = rows >= 2 * len(values)
    return few + numbered + repeated >= 2


def _check_dtypes(arrays: Collection[JoinedArray]) -> None:
    first, *_ = arrays
    for array in arrays:
        if array.dtype.kind not in "biufSU" or (is_text(array) and array.width > 1):
            raise InvalidInputError(
                f"{array.name!r} holds {array.dtype} in shape {array.shape}. "
                "Targets must be real numbers, or one string for each row."
            )
        if is_text(array) != is_text(first):
            raise InvalidInputError(
                f"{first.name!r} holds {first.dtype} but {array.name!r} holds {array.dtype}. "
                "Write the labels of every part in the same way."
            )


def _is_one_hot(array: JoinedArray) -> bool:
    if is_text(array) or len(array.shape) != 2 or array.width == 1:
        return False
    return all(
        ((block == 0) | (block == 1)).all() and (np.count_nonzero(block, axis=1) == 1).all()
        for block in array.blocks()
    )


def _text_classes(arrays: Collection[JoinedArray]) -> list[str]:
    if (labels := _distinct_values(arrays)) is None:
        raise InvalidInputError(
            f"The targets are more than {MAX_CLASSES:,} different strings, too many for classes. "
            "If they are numbers, save them as numbers."
        )
    return natural_sort(labels.tolist())


def _number_classes(arrays: Collection[JoinedArray]) -> list[str] | None:
    """Return the classes of numeric targets, or None if they are quantities."""
    values = _distinct_values(arrays)
    if values is None or (values % 1).any() or float(np.abs(values).max()) > 2**53:
        return None
    integers = [int(value) for value in values]
    rows = sum(array.rows for array in arrays)
    return [str(value) for value in integers] if _look_like_labels(integers, rows) else None


def _distinct_values(
    arrays: Collection[JoinedArray], limit: int = MAX_CLASSES
) -> NDArray[Any] | None:
    """Return the sorted values of all parts, or None once there are more than `limit`."""
    seen = None
    for array in arrays:
        for block in _value_blocks(array):
            seen = np.unique(block) if seen is None else np.union1d(seen, block)
            if len(seen) > limit:
                return None
    return seen


def _value_blocks(array: JoinedArray) -> Iterator[NDArray[Any]]:
    if is_text(array):
        return text_blocks(array)
    return array.finite_blocks(_stored_dtype(array, labels=False))


def _stored_dtype(array: JoinedArray, labels: bool) -> np.dtype[Any]:
    match array.dtype.kind:
        case "b":
            return np.dtype(np.uint8)
        case "S" | "U":
            return text_dtype(array)
        case "f" if labels:
            return np.dtype(np.int64)
        case _:
            return array.dtype.newbyteorder("=")
