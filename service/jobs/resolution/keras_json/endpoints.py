"""Matching the inputs and outputs of a Keras model with the names in a job's `data`."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any, Literal

from fitd.errors import InvalidInputError
from fitd.spec.base import INPUT
from service.jobs.resolution.keras_json.calls import Endpoint


def match_endpoints(
    side: Literal["inputs", "outputs"], endpoints: Sequence[Endpoint], given: Collection[str]
) -> list[str]:
    """Return the name that `data.inputs` or `data.outputs` has for each endpoint, in order.

    That may be its key in the model's dict, or its layer's name. An only one may have any name.
    """
    if len(endpoints) == 1 and len(given) <= 1:
        return list(given)
    options = [[name for name in (e.key, e.tensor.layer) if name] for e in endpoints]
    options = [[*names, *map(sanitize_name, names)] for names in options]
    names = [next((name for name in own if name in given), None) for own in options]
    if None not in names and len(set(names)) == len(names) == len(given):
        return [name for name in names if name]

    expected = [sanitize_name(own[0]) for own in options]
    if len(set(expected)) < len(expected):
        message = (
            f"Two of the model's {side} have the same name. Give `keras.Model` a dict of them."
        )
        raise InvalidInputError(message, pointer="/model/keras")
    source = ["COLUMN", "…"] if side == "inputs" else "COLUMN"
    example = json.dumps(dict.fromkeys(expected, source), ensure_ascii=False)
    raise InvalidInputError(
        f"The model has the {side} {expected}, and `data.{side}` names {list(given) or 'none'}. "
        f"Set it to {example}, with an array's key in place of columns if the data is arrays.",
        pointer=f"/data/{side}",
    )


def sanitize_name(keras_name: Any) -> str:
    """Return a layer name that a spec accepts. Keras allows more characters, and reserves none."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", keras_name)[:90]
    is_allowed = name[0].isalpha() and name != INPUT and not name.startswith("fitd_")
    return name if is_allowed else f"x{name}"
