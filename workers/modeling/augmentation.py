"""Random changes to images. They run on the host, since TPUs have no kernels for most of them."""

from collections.abc import Callable, Sequence

import numpy as np

from fitd.spec.augment import Augmentation
from workers.data.dataset import Array
from workers.modeling.builder import instantiate
from workers.modeling.keras_patches import patch_layers
from workers.modeling.step_context import StepContext
from workers.modeling.tensors import on_host

_SEED_SALT = 2**30
"""Keeps augmentation's random numbers independent of dropout's."""


def build_augmenter(
    augmentations: Sequence[Augmentation], seed: np.int32, replica: int = 0
) -> Callable[[list[Array], int], list[Array]]:
    """Return a function that augments a step's batches of `(rows, height, width[, channels])`.

    The changes depend only on the seed and the step, so a resumed job repeats them. Pass this
    host's first replica as `replica`, so that each host of a group draws different ones.
    """
    layers = [instantiate(augmentation) for augmentation in augmentations]
    for layer in layers:
        patch_layers(layer)

    def augment_one(batch: Array) -> Array:
        images = batch.astype(np.float32).reshape(*batch.shape[:3], -1)
        for layer in layers:
            images = layer(images, training=True)
        return np.asarray(images).reshape(batch.shape)

    def augment(batches: list[Array], step: int) -> list[Array]:
        context = StepContext(seed ^ _SEED_SALT, np.int32(step), np.int32(replica))
        with on_host(), context.activate():
            return [augment_one(batch) for batch in batches]

    return augment
