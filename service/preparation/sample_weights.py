"""Checks the column or the array that `data.sample_weight` names."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.preprocessing.columns import Source
from fitd.protocol.plan import Part
from service.datasets.stored import Subset

_POINTER = "/data/sample_weight"


def check_sample_weights(source: Source, parts: Mapping[Part, Subset]) -> list[Notice]:
    """Refuse weights that are missing, negative or all 0. A held-out dataset may have none."""
    warnings = []
    for part, rows in parts.items():
        if (weights := _read(source, rows)) is None:
            message = f"The {part} rows have no {source.column!r}, so each has the weight 1."
            warnings.append(Notice(code="unweighted_rows", message=message))
        elif len(wrong := np.flatnonzero(~(weights >= 0))):
            weight, row = weights[wrong[0]], rows.indices[wrong[0]] + 1
            raise InvalidInputError(
                f"{source.column!r} is {'missing' if np.isnan(weight) else f'{weight:g}'} in row "
                f"{row} of {rows.dataset.id}. Give each row a weight of 0 or more.",
                pointer=_POINTER,
            )
        elif not weights.any():
            message = f"{source.column!r} is 0 in all the {part} rows. Give some rows a weight."
            raise InvalidInputError(message, pointer=_POINTER)
    return warnings


def _read(source: Source, rows: Subset) -> NDArray[Any] | None:
    key = source.column
    if rows.dataset.profile.kind == "table":
        try:
            return source.numbers(table).to_numpy() if (table := rows.read([key])).width else None
        except InvalidInputError as error:
            raise InvalidInputError(error.detail, pointer=_POINTER) from None
    if not rows.has_array(key):
        return None
    if (first := rows.first_row(key)).size != 1 or first.dtype.kind in "US":
        raise InvalidInputError(
            f"{key!r} holds {first.dtype} of shape {list(first.shape[1:])} in each row, and a "
            "weight is one number a row.",
            pointer=_POINTER,
        )
    return np.concatenate(list(rows.chunks(key))).ravel()
