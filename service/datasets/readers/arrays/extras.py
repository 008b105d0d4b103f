"""Keeps the arrays other than the samples and the targets, where their rows line up with those.

A job may use any of them as an input, a target or a sample weight. One that cannot be stored is
skipped with its reason, since files often hold notes and class names too.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from fitd.errors import InvalidInputError
from service.datasets.profile import Part
from service.datasets.readers.arrays.joining import (
    JoinedArray,
    check_aligned,
    check_joinable,
    join_arrays,
)
from service.datasets.readers.arrays.keys import NamedArray
from service.datasets.readers.arrays.streaming import open_array
from service.datasets.readers.arrays.targets import find_classes, is_text, text_blocks, text_dtype
from service.datasets.readers.arrays.writing import ConvertedArray, input_dtype
from service.datasets.readers.names import PARTS


def find_references(arrays: Sequence[NamedArray]) -> dict[Part, NamedArray]:
    """Return an array with each part's number of rows, where there are no samples or targets.

    That number is the commonest one. A later part counts only if it shares a key with the first.
    """
    rows = {}
    for array in arrays:
        with suppress(InvalidInputError):
            rows[array] = sum(open_array(member).rows for member in array.members)
    references: dict[Part, NamedArray] = {}
    keys = {array.key for array in rows}
    for part in PARTS:
        if found := [array for array in rows if array.slot == part and array.key in keys]:
            counts = Counter(rows[array] for array in found)
            _, commonest = max((count, size) for size, count in counts.items())
            if not references:
                keys = {array.key for array in found}
            references[part] = next(array for array in found if rows[array] == commonest)
    return references


def convert_extras(
    arrays: Sequence[NamedArray], references: Mapping[Part, JoinedArray], taken: Collection[str]
) -> tuple[dict[str, ConvertedArray], dict[str, str]]:
    """Return the arrays that can be stored, by key, and the reason for each other one, by name.

    `references` has an array with the rows of each part, and `taken` has the keys already in use.
    """
    by_key: dict[str, dict[Part, NamedArray]] = {}
    skipped = {}
    for array in sorted(arrays, key=lambda array: not array.key_names_part):
        if array.slot not in references:
            skipped[array.name] = f"{array.name!r} is of a {array.slot} part, and there is none."
        elif array.key in taken or array.slot in by_key.get(array.key, ()):
            skipped[array.name] = f"Another array has the key {array.key!r} too."
        else:
            by_key.setdefault(array.key, {})[array.slot] = array

    converted = {}
    for key, by_part in by_key.items():
        for part, array in by_part.items():
            if len(references[part].files) > 1:
                _check_shards(array, references[part])
        try:
            joined = {part: join_arrays(by_part[part].members) for part in PARTS if part in by_part}
            for part, values in joined.items():
                check_aligned(references[part], values)
            converted[key] = convert_extra(joined)
        except InvalidInputError as error:
            skipped |= dict.fromkeys((array.name for array in by_part.values()), error.detail)
    return converted, skipped


def convert_extra(arrays: Mapping[Part, JoinedArray]) -> ConvertedArray:
    """Check all the values of an array, and return it in one dtype and in its own shape."""
    first, *_ = arrays.values()
    for array in arrays.values():
        if array.dtype.kind not in "biufSU" or (is_text(array) and array.width > 1):
            raise InvalidInputError(
                f"{array.name!r} holds {array.dtype} in shape {array.shape}. "
                "Give it real numbers, or one string for each row."
            )
        if array.shape[1:] != first.shape[1:] or is_text(array) != is_text(first):
            raise InvalidInputError(
                f"{array.name!r} holds {array.dtype} in shape {array.shape}, but {first.name!r} "
                f"holds {first.dtype} in shape {first.shape}. Save every part in the same way."
            )
    if is_text(first):
        dtype = np.result_type(*map(text_dtype, arrays.values()))
        blocks = {part: text_blocks(array) for part, array in arrays.items()}
    else:
        dtype = input_dtype(np.result_type(*(array.dtype for array in arrays.values())))
        for array in arrays.values():
            array.check_finite(dtype)
        blocks = {part: array.blocks() for part, array in arrays.items()}
    dtypes = dict.fromkeys(arrays, dtype)
    return ConvertedArray(first.shape[1:], dtypes, blocks, find_classes(arrays.values()))


def _check_shards(array: NamedArray, reference: JoinedArray) -> None:
    """Raise if each shard has this array for all of its rows, but not in the same form."""
    try:
        files = [open_array(member) for member in array.members]
    except InvalidInputError:
        return
    if [file.rows for file in files] == [file.rows for file in reference.files]:
        check_joinable(files)
