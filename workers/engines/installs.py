"""Which backends are installed, and what each can drive. Nothing is imported to find out."""

import importlib.metadata
import importlib.util
import re
from collections.abc import Mapping

from fitd.errors import UnavailableError
from workers.engines.hardware import TpuTarget
from workers.engines.interface import BackendName

Packages = Mapping[str, str]
"""Versions, by normalized name."""

TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-tpu", "tf-nightly")
BEYOND_TENSORFLOW = ("v6e", "7x")
"""The chips that Google supports only JAX and PyTorch on."""


def packages() -> Packages:
    found = (each.metadata for each in importlib.metadata.distributions())
    return {re.sub(r"[-_.]+", "-", m["Name"]).lower(): m["Version"] for m in found if "Name" in m}


def for_tpu(tpu: TpuTarget, installed: Packages) -> BackendName | None:
    if not tpu.attached:
        return "tensorflow" if installed.keys() & TENSORFLOWS else None
    if "tensorflow-tpu" in installed and tpu.chip not in BEYOND_TENSORFLOW:
        return "tensorflow"
    return "jax" if installed.keys() >= {"jax", "libtpu"} else None


def for_gpu(installed: Packages) -> BackendName | None:
    """None also where TensorFlow may find CUDA on the system, outside Python's packages."""
    if installed.keys() >= {"tensorflow", "nvidia-cudnn-cu12"}:
        return "tensorflow"
    return "jax" if any(name.startswith("jax-cuda") for name in installed) else None


def choose_backend(tpu: TpuTarget | None, gpu: bool, installed: Packages) -> BackendName:
    """The one that can drive the best accelerator present; else TensorFlow, if it is there."""
    only_jax = "jax" in installed and not installed.keys() & TENSORFLOWS
    return (
        (for_tpu(tpu, installed) if tpu else None)
        or (for_gpu(installed) if gpu else None)
        or ("jax" if only_jax else "tensorflow")
    )


def require(backend: BackendName) -> None:
    if importlib.util.find_spec(backend) is None:
        raise UnavailableError(
            f"The backend {backend} is not installed. Run `pip install {backend}`, or for an "
            "accelerator install its file from requirements/."
        )
