"""Turns `(x, y, sample_weight)`, as Keras's `fit` takes them, into named arrays for a dataset."""

import re
from collections.abc import Mapping
from typing import Any

from fitd.client.keras_models import is_keras_model
from fitd.client.types import Json
from fitd.errors import InvalidInputError

_PART_WORD = re.compile(
    r"(^|[\W_]|(?=[A-Z]))(?i:train(ing)?|val(id(ate|ation)?)?|dev|test(ing)?|t10k)([\W_A-Z]|$)"
)
_TARGET_WORD = re.compile(r"(?i)y|labels?|targets?")


def name_arrays(arguments: tuple[Any, ...], model: Any) -> tuple[dict[str, Any], Json]:
    """Return the arrays by key, and the fields of the spec's `data` that refer to those keys.

    `x` and `y` may each be a dict of arrays by name. With a Keras model they may also be lists, in
    the order of its inputs and outputs.
    """
    if len(arguments) not in (2, 3):
        raise InvalidInputError("Give arrays as (x, y), or as (x, y, sample_weight).")
    x, y, sample_weight = arguments if len(arguments) == 3 else (*arguments, None)
    input_names, output_names = _endpoint_names(model)
    arrays: dict[str, Any] = {}
    fields: Json = {}
    for field, key, given, names in (
        ("inputs", "x", x, input_names),
        ("outputs", "y", y, output_names),
    ):
        if (named := _by_name(key, given, names)) is None:
            arrays[key] = _only_array(given)
            continue
        fields[field] = {}
        for index, name in enumerate(sorted(named)):
            # The service takes a word such as `test` in a key for the array's part.
            is_misread = _PART_WORD.search(name) or (key == "x" and _TARGET_WORD.fullmatch(name))
            is_taken = name in arrays or name in ("sample_weight", "file", "allow_pickle")
            fields[field][name] = f"{key}{index}" if is_misread or is_taken else name
            arrays[fields[field][name]] = named[name]
    if sample_weight is not None:
        arrays["sample_weight"] = _single_weight(sample_weight, len(output_names))
        fields["sample_weight"] = "sample_weight"
    return arrays, fields


def _endpoint_names(model: Any) -> tuple[list[str], list[str]]:
    """Return the names of a Functional model's inputs and outputs. Other models have none."""
    if not (is_keras_model(model) and getattr(model, "output_names", None)):
        return [], []
    return [tensor.name for tensor in model.inputs], list(model.output_names)


def _by_name(argument: str, given: Any, names: list[str]) -> Mapping[str, Any] | None:
    """Return `x` or `y` as a dict of arrays, or None if it is the only array."""
    if isinstance(given, Mapping):
        return given
    if len(names) < 2:
        return None
    if not isinstance(given, list | tuple) or len(given) != len(names):
        raise InvalidInputError(
            f"The model needs an array for each of {names}. Give `{argument}` as a dict with those "
            "keys, or as a list in that order."
        )
    if len(set(names)) < len(names):
        raise InvalidInputError(
            f"The names {names} repeat. Give `keras.Model` a dict of outputs, and `y` as a dict."
        )
    return dict(zip(names, given, strict=True))


def _only_array(given: Any) -> Any:
    """Return the array of a single input or output, which Keras also takes in a list."""
    is_wrapped = isinstance(given, list | tuple) and len(given) == 1 and hasattr(given[0], "shape")
    return given[0] if is_wrapped else given


def _single_weight(given: Any, outputs: int) -> Any:
    """Return the weights as one array. Keras also takes one for each output."""
    import numpy as np

    if isinstance(given, Mapping):
        given = list(given.values())
    elif not (isinstance(given, list | tuple) and given and np.ndim(given[0])):
        return given
    if len(given) < outputs or not all(np.array_equal(given[0], other) for other in given[1:]):
        raise InvalidInputError(
            "A row has one weight, which counts for all outputs. Give `sample_weight` as one array."
        )
    return given[0]
