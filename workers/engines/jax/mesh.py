"""Where arrays live: a batch is shared out among the devices, and all else is on each of them."""

from collections.abc import Sequence

import jax
import numpy as np

from workers.training.examples import Array


class Mesh:
    def __init__(self, devices: Sequence[jax.Device]) -> None:
        self._mesh = jax.sharding.Mesh(np.array(devices), ("batch",))

    def sharding(self, batch_axis: int | None = None) -> jax.sharding.NamedSharding:
        axes = [] if batch_axis is None else [*[None] * batch_axis, "batch"]
        return jax.sharding.NamedSharding(self._mesh, jax.sharding.PartitionSpec(*axes))

    def put(self, array: Array, batch_axis: int | None = None) -> jax.Array:
        """Every host passes the whole array, and gives its own devices their parts."""
        sharding = self.sharding(batch_axis)
        if sharding.is_fully_addressable:
            return jax.device_put(array, sharding)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
