"""Turns probabilities into classes: the likeliest one, or the positive one from a threshold up."""

from collections.abc import Collection
from numbers import Real

import numpy as np

from fitd.errors import InvalidInputError
from fitd.preprocessing.features import Array
from fitd.preprocessing.outputs import Classes, Numbers


def check(threshold: object, outputs: Collection[Classes | Numbers]) -> None:
    """Refuse a threshold that is no probability, or that none of a model's outputs can use."""
    if not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise InvalidInputError(f"`threshold` is {threshold!r}. Give a number from 0 to 1.")
    classifiers = [output for output in outputs if isinstance(output, Classes)]
    if not classifiers:
        raise InvalidInputError("This model predicts numbers, not classes. Leave `threshold` out.")
    if all(output.positive is None for output in classifiers):
        raise InvalidInputError(
            f"A threshold is for the positive class, and none of this model's "
            f"{len(classifiers[0].labels):,} classes is that. Leave `threshold` out, or train with "
            "`data.positive_class`."
        )


def choose_classes(output: Classes, probabilities: Array, threshold: float | None) -> Array:
    """Return class numbers, from probabilities that have the classes on their last axis.

    Where the positive class falls short of the threshold, the likeliest of the others is chosen.
    """
    positive = output.positive
    if threshold is None or positive is None:
        return np.asarray(probabilities.argmax(axis=-1))
    others = probabilities.copy()
    others[..., positive] = -np.inf
    return np.where(probabilities[..., positive] >= threshold, positive, others.argmax(axis=-1))
