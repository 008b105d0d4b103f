"""JAX's implementation of `Backend`, on one mesh of devices."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from fitd.protocol.training import Device
from fitd.spec.job import Accelerator
from workers.data.dataset import Array
from workers.engines.compile_config import CompileConfig
from workers.engines.devices import hardware
from workers.engines.jax.mesh import Mesh
from workers.engines.jax.program import JaxProgram
from workers.modeling.model_config import ModelConfig
from workers.modeling.tensors import Tensor

_DEVICE_LOST_ERRORS = ("UNAVAILABLE", "ABORTED", "DEADLINE_EXCEEDED", "DATA_LOSS", "Gloo", "NCCL")


class JaxBackend:
    version = jax.__version__
    programs_capture_data = False

    def __init__(
        self,
        devices: Sequence[jax.Device],
        accelerator: Accelerator,
        kind: str,
        *,
        bfloat16: bool,
        is_leader: bool = True,
    ) -> None:
        self._mesh, self._is_leader = Mesh(devices), is_leader
        self.local_replicas = self._mesh.local_replicas
        memory = self._mesh.devices[self.local_replicas[0]].memory_stats() or {}
        self.max_data_bytes = hardware.max_resident_bytes(
            memory.get("bytes_limit") or hardware.logical_device_bytes(len(self.local_replicas))
        )
        self.device = Device(
            accelerator=accelerator,
            kind=kind,
            replicas=len(devices),
            backend="jax",
            bfloat16=bfloat16,
        )
        self.numerics: dict[str, str] = {}

    def choose_mode(
        self, model: ModelConfig, batch_size: int, steps: int, runs: int
    ) -> tuple[str, str]:
        if model.chat:
            return "stepwise", "XLA a step at a time, since each is long."
        if self.device.accelerator == "cpu" and model.may_have_convolution:
            reason = "XLA a step at a time, since convolutions in a loop are slow on a CPU."
            return "stepwise", reason
        return "loop", "XLA, with many steps in one call."

    def build_program(self, config: CompileConfig) -> JaxProgram:
        return JaxProgram(self._mesh, config)

    def device_put(self, array: Array) -> jax.Array:
        return self._mesh.put(array)

    def compile_replicated(self, function: Callable[[Tensor], Tensor]) -> Callable[[Array], float]:
        compiled = jax.jit(lambda rows: jax.vmap(function)(rows).sum())
        return lambda rows: float(compiled(self._mesh.put(rows, batch_axis=0)))

    def broadcast(self, words: Array) -> Array:
        # On a Pod the topology decides which host is JAX's process 0, so it may not be our host 0.
        return np.asarray(multihost_utils.broadcast_one_to_all(words, is_source=self._is_leader))

    def profile(self, folder: Path) -> AbstractContextManager[None]:
        profile: AbstractContextManager[None] = jax.profiler.trace(folder)
        return profile

    def is_out_of_memory(self, error: Exception) -> bool:
        return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)

    def is_device_lost(self, error: Exception) -> bool:
        return any(text in str(error) for text in _DEVICE_LOST_ERRORS)
