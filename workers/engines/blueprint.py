"""All that a program is compiled for. Jobs with equal blueprints share one."""

import math
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from fitd.spec.layers import graph
from workers.training.examples import Field
from workers.training.recipe import Recipe

_BLOCK_BYTES = 2**25
_NUMBERS_IN_EVALUATION = 2**23


class Layout(BaseModel, frozen=True):
    """How inputs or targets reach the device."""

    shape: tuple[int, ...]
    dtype: str
    rows: int | None = None
    """Of the whole array, if that stays on the device."""
    offsets: Any = None

    @classmethod
    def of(cls, field: Field, *, resident: bool) -> Self:
        whole = {"rows": len(field.array), "offsets": field.offsets.tolist()} if resident else {}
        return cls(shape=field.shape, dtype=field.array.dtype.name, **whole)

    @property
    def sample_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Blueprint(BaseModel, frozen=True):
    recipe: Recipe
    mode: str
    x: Layout
    y: Layout
    rows: int
    """In the training data."""
    batch_size: int
    replicas: int

    @property
    def resident(self) -> bool:
        return self.x.rows is not None

    @property
    def padded_batch(self) -> int:
        return padded(self.batch_size, self.replicas)

    @property
    def block_steps(self) -> int:
        """The most steps in a block, and so in a call."""
        most = min(max(2**17 // self.batch_size, 32), 4096)
        batch_bytes = self.padded_batch * (self.x.sample_bytes + self.y.sample_bytes)
        return most if self.resident else min(max(_BLOCK_BYTES // batch_bytes, 1), most)

    @property
    def evaluation_batch(self) -> int:
        """Rows do not affect each other here, so batches may be larger than in training."""
        roomy = 0
        if not self.recipe.opaque:
            nodes = self.recipe.model.trace(self.recipe.sample_shape)
            numbers = math.prod(self.recipe.sample_shape) + graph.activations(nodes)
            roomy = min(_NUMBERS_IN_EVALUATION * self.replicas // numbers, 8192, -(-self.rows // 8))
        return padded(max(roomy, min(self.batch_size, self.rows)), 8 * self.replicas)


def padded(batch_size: int, replicas: int) -> int:
    return batch_size + -batch_size % replicas
