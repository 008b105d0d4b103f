"""Tensors of whichever backend Keras runs on, and placing them on the host."""

from contextlib import AbstractContextManager
from typing import Any

import keras

Tensor = Any


def one_or_list(items: list[Any]) -> Any:
    """Return inputs or outputs as Keras takes them, where a single one is not in a list."""
    return items if len(items) > 1 else items[0]


def on_host() -> AbstractContextManager[None]:
    """Return a scope that puts new tensors on this host's CPU, and not on the accelerator."""
    device = "cpu"
    if keras.backend.backend() == "jax":
        import jax

        # With several hosts, Keras's "cpu" would mean the first host's.
        device = jax.local_devices(backend="cpu")[0]
    scope: AbstractContextManager[None] = keras.device(device)
    return scope
