"""Tracing on a CPU what an accelerator's worker would trace.

Keras asks the backend which devices there are, and picks the kernels to trace by the answer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, Literal
from unittest import mock

import keras

Platform = Literal["tpu", "gpu"]


@contextmanager
def as_if_on(platform: Platform) -> Iterator[None]:
    """Changes the backend's public answers. Keras and plugins read those; the backend does not."""
    with _jax(platform) if keras.backend.backend() == "jax" else _tensorflow(platform):
        yield


@contextmanager
def _jax(platform: Platform) -> Iterator[None]:
    import jax

    real = jax.devices

    def devices(backend: str | None = None) -> Any:
        return real(backend) if backend else [SimpleNamespace(platform=platform, id=0)]

    with mock.patch.multiple(jax, devices=devices, default_backend=lambda: platform):
        yield


@contextmanager
def _tensorflow(platform: Platform) -> Iterator[None]:
    import tensorflow as tf

    def devices(device_type: str | None = None) -> list[Any]:
        kinds = [kind for kind in ("CPU", platform.upper()) if device_type in (None, kind)]
        return [tf.config.LogicalDevice(f"/device:{kind}:0", kind) for kind in kinds]

    forget_answer = keras.src.backend.ops.nn._cpu_only.cache_clear
    with mock.patch.multiple(
        tf.config, list_logical_devices=devices, list_physical_devices=devices
    ):
        forget_answer()
        try:
            yield
        finally:
            forget_answer()
