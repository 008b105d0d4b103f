"""Engines run compiled steps on an accelerator. `interface` is all that training knows of them."""

import os

from workers.engines.interface import Engine, EngineOptions


def start_engine(options: EngineOptions) -> Engine:
    """Call once in a process, before anything imports Keras. Raises UnavailableError."""
    os.environ["KERAS_BACKEND"] = options.backend
    from workers.engines.tensorflow import start

    return start(options)
