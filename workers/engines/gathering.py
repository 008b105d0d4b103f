"""Taking one batch out of a resident block, inside a compiled loop."""

from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from workers.engines.blueprint import Blueprint
from workers.training.examples import FILLER
from workers.training.step import Tensor


def gathered(
    blueprint: Blueprint,
    block: Sequence[Tensor],
    place: Tensor,
    take: Callable[[Tensor, Tensor], Tensor],
) -> list[Tensor]:
    """Inputs, targets and the mask of real rows. `take` is the backend's bare gather."""
    *arrays, batches = block
    rows = take(batches, place)
    real = rows != FILLER
    rows = ops.where(real, rows, rows[0])
    samples = []
    for array, layout in zip(arrays, (blueprint.x, blueprint.y), strict=True):
        offsets = np.array(layout.offsets, np.int32)
        places = ops.reshape(rows, (-1,) + (1,) * offsets.ndim) + offsets
        samples.append(ops.reshape(take(array, places), (rows.shape[0], *layout.shape)))
    return [*samples, ops.cast(real, "float32")]
