"""Work that must stay off the accelerator, such as drawing initial weights and augmenting."""

from contextlib import AbstractContextManager

import keras


def on_host() -> AbstractContextManager[None]:
    """Puts new tensors on this host's CPU. In a JAX group, Keras's "cpu" is the first process's."""
    device = "cpu"
    if keras.backend.backend() == "jax":
        import jax

        device = jax.local_devices(backend="cpu")[0]
    scope: AbstractContextManager[None] = keras.device(device)
    return scope
