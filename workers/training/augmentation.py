"""Augmentation, on the host: TPUs have no kernels for most of it."""

from collections.abc import Callable, Sequence

import keras
import numpy as np

from fitd.spec.augment import Augmentation
from workers.training.examples import Array
from workers.training.network import instantiate
from workers.training.step import Step, fit_for_steps, within

_APART_FROM_DROPOUT = 2**30


def augmenter(changes: Sequence[Augmentation], seed: np.int32) -> Callable[[Array, int], Array]:
    """What it does to a batch depends on the seed and the step alone, so a resume repeats it."""
    layers = [instantiate(change) for change in changes]
    for layer in layers:
        fit_for_steps(layer)

    def augment(batch: Array, step: int) -> Array:
        images = batch.astype(np.float32).reshape(*batch.shape[:3], -1)
        with keras.device("cpu"), within(Step(seed ^ _APART_FROM_DROPOUT, np.int32(step))):
            for layer in layers:
                images = layer(images, training=True)
        return np.asarray(images).reshape(batch.shape)

    return augment
