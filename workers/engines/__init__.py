"""Engines run compiled steps on an accelerator. `interface` is all that a backend must provide."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from workers.engines import installs
from workers.engines.choice import Finder, choose
from workers.engines.engine import Engine
from workers.engines.hardware import TpuTarget, find_tpu, has_gpu
from workers.engines.interface import BackendName, EngineOptions

_UNUSED_BY_US = {"jax", "matplotlib", "pandas", "sklearn"}
"""Keras and TensorFlow import these if they can, which is a quarter of the time that they take."""


def settle_options(backend: BackendName | None, **given: Any) -> EngineOptions:
    """From a command's flags. Left unset, the backend is one that can drive the accelerator."""
    options = EngineOptions(**given)
    gpu = options.accelerator in ("auto", "gpu") and has_gpu()
    backend = backend or installs.choose_backend(tpu_for(options), gpu, installs.packages())
    return replace(options, backend=backend)


def tpu_for(options: EngineOptions) -> TpuTarget | None:
    return find_tpu(options.tpu) if options.accelerator in ("auto", "tpu") else None


def start_engine(options: EngineOptions) -> Engine:
    """Call once in a process, before anything imports Keras. Raises UnavailableError."""
    installs.require(options.backend)
    os.environ["KERAS_BACKEND"] = options.backend
    tpu = tpu_for(options)
    with _hidden(_UNUSED_BY_US - {options.backend}):
        finder: Finder = importlib.import_module(f"{__name__}.{options.backend}").load(options, tpu)
    return Engine(*choose(options, tpu, finder), options.group)


@contextmanager
def _hidden(packages: set[str]) -> Iterator[None]:
    absent = packages - sys.modules.keys()
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
