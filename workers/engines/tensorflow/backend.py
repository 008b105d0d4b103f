"""TensorFlow's implementation of `Backend`, on one `tf.distribute` strategy."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

from fitd.protocol.training import Device
from fitd.spec.job import Accelerator
from fitd.spec.layers.core import Dropout, Embedding
from fitd.spec.layers.recurrent import GRU, LSTM
from fitd.spec.optimizers import Adam, AdamW
from workers.data.dataset import Array
from workers.engines.compile_config import CompileConfig
from workers.engines.devices import hardware
from workers.engines.tensorflow import adam, dropout, recurrent
from workers.engines.tensorflow.modes import choose_mode
from workers.engines.tensorflow.pooling_first import pool_before_activating
from workers.engines.tensorflow.program import (
    TensorFlowProgram,
    is_distributed,
    local_replicas,
    profiling,
)
from workers.modeling.builder import Substitutes
from workers.modeling.model_config import ModelConfig
from workers.modeling.tensors import Tensor

_BROADCAST_GROUP = 2**30
"""A collective's group key. It is far from those of a strategy, which count up from 1."""


class TensorFlowBackend:
    version = tf.__version__

    def __init__(
        self, strategy: tf.distribute.Strategy, accelerator: Accelerator, kind: str, bfloat16: bool
    ) -> None:
        self._strategy = strategy
        self.device = Device(
            accelerator=accelerator,
            kind=kind,
            replicas=strategy.num_replicas_in_sync,
            backend="tensorflow",
            bfloat16=bfloat16,
        )
        self.numerics = {"oneDNN": os.environ["TF_ENABLE_ONEDNN_OPTS"]}
        self.programs_capture_data = is_distributed(strategy)
        self.local_replicas = local_replicas(strategy)
        replicas = self.device.replicas
        if len(self.local_replicas) < replicas:
            # A new variable is broadcast from the first host, which fails for most narrow types.
            self.max_data_bytes = 0
        elif accelerator == "cpu":
            self.max_data_bytes = hardware.max_resident_bytes(
                hardware.logical_device_bytes(replicas)
            )
        else:
            self.max_data_bytes = hardware.tensorflow_resident_bytes(accelerator, replicas)

    def choose_mode(
        self, model: ModelConfig, batch_size: int, steps: int, runs: int
    ) -> tuple[str, str]:
        return choose_mode(self.device, model, batch_size, steps, runs)

    def build_program(self, config: CompileConfig) -> TensorFlowProgram:
        on_one_cpu = self.device.accelerator == "cpu" and not is_distributed(self._strategy)
        is_float32 = config.model.precision == "float32"
        substitutes = _cpu_substitutes(config) if on_one_cpu and is_float32 else {}
        program = TensorFlowProgram(self._strategy, config, substitutes, on_one_cpu=on_one_cpu)
        if on_one_cpu and config.mode == "graph" and not config.model.chat:
            pool_before_activating(program.train_step.model, config.model)
        return program

    def device_put(self, array: Array) -> Tensor:
        if self.device.accelerator == "cpu" and not is_distributed(self._strategy):
            return tf.identity(array)
        with self._strategy.scope():
            return tf.Variable(array.view(variable_dtype(array.dtype.name)), trainable=False)

    def compile_replicated(self, function: Callable[[Tensor], Tensor]) -> Callable[[Array], float]:
        def run_on_all_replicas(rows: Tensor) -> Tensor:
            per_replica = self._strategy.experimental_distribute_values_from_function(
                lambda context: rows[context.replica_id_in_sync_group]
            )
            results = self._strategy.run(function, (per_replica,))
            return self._strategy.reduce("SUM", results, axis=None)

        compiled = tf.function(run_on_all_replicas, autograph=False)
        return lambda rows: float(compiled(rows))

    def broadcast(self, words: Array) -> Array:
        hosts = self._strategy.cluster_resolver
        size = hosts.cluster_spec().num_tasks("worker")
        # A collective instance has a fixed shape, so each length gets its own key.
        keys = {"group_key": _BROADCAST_GROUP, "instance_key": len(words).bit_length()}
        with tf.device(f"/job:worker/task:{hosts.task_id}/CPU:0"):
            summed = tf.raw_ops.CollectiveReduceV2(
                input=words,
                group_size=size,
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
                **keys,
            )
        return np.asarray(summed)

    @contextmanager
    def profile(self, folder: Path) -> Iterator[None]:
        with tf.profiler.experimental.Profile(str(folder)):
            profiling.set()
            try:
                yield
            finally:
                profiling.clear()

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError) or (
            isinstance(error, tf.errors.OpError) and "out of memory" in str(error).lower()
        )

    def is_device_lost(self, error: Exception) -> bool:
        lost = tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError
        aborted = isinstance(error, tf.errors.OpError) and "Collective ops is aborted" in str(error)
        return aborted or isinstance(error, lost)


def _cpu_substitutes(config: CompileConfig) -> Substitutes:
    """Return faster classes for one CPU. Several logical CPUs run what a TPU's cores would."""
    # A model whose mode depends on the job's length must draw the same masks in every mode.
    never_xla = config.mode == "graph" and config.model.may_have_convolution
    dropouts: Substitutes = {} if never_xla else {Dropout: dropout.Dropout}
    return {
        **dropouts,
        Embedding: recurrent.Embedding,
        LSTM: recurrent.LSTM,
        GRU: recurrent.GRU,
        Adam: adam.Adam,
        AdamW: adam.AdamW,
    }


def variable_dtype(dtype: str) -> str:
    """Return the type of the variable that holds resident data.

    The data must be in a variable, since a GPU gathers uint8 from nothing else. A GPU has no int32
    variables, so those are stored as uint32.
    """
    return "uint32" if dtype == "int32" else dtype
