"""Runs many steps in one `tf.function`. The same code runs on one device, on GPUs and on a TPU.

`strategy.run` is called in a loop, as in TensorFlow's TPU guide. Under a strategy, streamed batches
come from a distributed iterator, and resident data is kept in mirrored variables: each replica gets
its row numbers as a distributed value, and looks the rows up as an embedding layer would. That
needs no iterator, which is slow to create. On a single device, all data is plain tensors.
"""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from workers.data.dataset import Array, Batch
from workers.engines.compile_config import CompileConfig
from workers.engines.feeding import Block, pad_steps
from workers.engines.gather import gather_batch
from workers.engines.interface import Hyperparameters, StepRange
from workers.engines.tensorflow.calls import TraceCache, without_grappler
from workers.modeling.builder import Substitutes
from workers.modeling.chat_step import create_train_step
from workers.modeling.loss_and_metrics import ROW_COUNT, MetricState, Outputs
from workers.modeling.step_context import StepContext
from workers.modeling.tensors import Tensor
from workers.modeling.variable_paths import read_values

profiling = threading.Event()
"""Set while the profiler runs. It traces the whole process."""


class DeviceBlock(NamedTuple):
    """A block in the form that the compiled functions take."""

    resident: dict[str, Tensor]
    """The resident arrays. Empty if the data is streamed, or is in mirrored variables."""
    batches: Any
    """The block's arrays, padded to a fixed number of steps, or else an iterator over batches."""


class TensorFlowProgram:
    """TensorFlow's implementation of `Program`."""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        config: CompileConfig,
        substitutes: Substitutes,
        *,
        on_one_cpu: bool = False,
    ) -> None:
        self._strategy, self._config = strategy, config
        self.train_step = create_train_step(config.model, substitutes, strategy.scope())
        self._is_streamed = not config.data.resident
        self._is_distributed = is_distributed(strategy)
        self._uses_iterator = self._is_streamed and self._is_distributed
        # The device scope that leads to a Pod's hosts belongs to the thread that connected to them.
        self.distributes_on_any_thread = not self._is_distributed
        self._mirrored_data: dict[str, tf.Variable] = {}
        """Resident data under a strategy. Tracing captures these very variables."""
        accumulates = config.model.optimizer and config.model.accumulation > 1
        with strategy.scope():
            weights = self.train_step.model.trainable_weights if accumulates else []
            self._gradient_sums = [*map(_zeros_on_each_replica, weights)]

        use_xla = config.mode == "xla"
        self.train_function = tf.function(self._train_loop, jit_compile=use_xla, autograph=False)
        # A short job on a CPU would spend longer on tracing a loop than on a call for each batch.
        evaluate = self._evaluate_batch if config.mode == "one_thread" else self._evaluate_loop
        self.evaluate_function = tf.function(evaluate, autograph=False)
        if on_one_cpu:  # Anywhere else, the inputs may hold variables or iterators.
            self.train_function = TraceCache(self.train_function)
            self.evaluate_function = TraceCache(self.evaluate_function)

    def set_state(self, state: Mapping[str, Array]) -> None:
        for path, value in self.train_step.complete_state(state).items():
            self.train_step.variables[path].value.assign(value)

    def set_frozen(self, weights: Mapping[str, Array]) -> None:
        for path, values in weights.items():
            variable = self.train_step.frozen[path]
            variable.value.assign(np.asarray(values, variable.dtype))

    def get_state(self, variables: Mapping[str, Any]) -> dict[str, Array]:
        return read_values(variables)

    def distribute(
        self, resident: Mapping[str, Any], block: Block, max_batches: int
    ) -> DeviceBlock:
        if self._uses_iterator:
            return DeviceBlock({}, self._iterator(block))
        if self._is_distributed:
            self._mirrored_data, resident = dict(resident), {}
        arrays = {name: pad_steps(array, max_batches) for name, array in block.items()}
        if self._is_streamed:  # They are copied to the device now, and not in each call.
            arrays = {name: tf.identity(array) for name, array in arrays.items()}
        return DeviceBlock(dict(resident), arrays)

    def train(
        self,
        block: DeviceBlock,
        steps: StepRange,
        hyperparameters: Hyperparameters,
        total: MetricState,
        length: int | None,
    ) -> MetricState:
        """Run `_train_loop`, compiled. It calls `train_on_replica` on each replica in each step."""
        with self._call_options():
            return np.asarray(self.train_function(block, steps, hyperparameters, total, length))

    def evaluate(
        self, block: DeviceBlock, steps: StepRange, length: int | None, *, outputs: bool
    ) -> tuple[Array, dict[str, Array]]:
        with self._call_options():
            if self._config.mode == "one_thread":
                indices = steps.block_index + np.arange(steps.num_steps, dtype=np.int32)
                results = [self.evaluate_function(block, np.array(i), length) for i in indices]
                states, batch_outputs = tf.nest.map_structure(
                    lambda *all_: np.stack(all_), *results
                )
            else:
                states, batch_outputs = self.evaluate_function(block, steps, length)
        wanted = batch_outputs if outputs else {}
        return np.asarray(states), {name: np.asarray(values) for name, values in wanted.items()}

    def train_on_replica(
        self,
        resident: dict[str, Tensor],
        batch: Batch,
        seed: Tensor,
        number: Tensor,
        learning_rate: Tensor,
        class_weight: Tensor,
        length: int | None = None,
    ) -> Tensor:
        """Train on this replica's rows of the batch `number`, and return their metric state.

        With accumulation, the gradients are only added up.
        """
        train_step, batch = self.train_step, self._load_batch(resident, batch, length)
        context = StepContext(seed, number, self.replica_id(), batch["mask"], self.all_reduce)
        with tf.GradientTape() as tape:
            outputs, losses = train_step.forward(
                batch, context, training=True, class_weight=class_weight
            )
            objective = train_step.objective(batch, losses, context)
        variables = [variable.value for variable in train_step.model.trainable_weights]
        gradients = tape.gradient(objective, variables, unconnected_gradients="zero")
        gradients = [*map(tf.convert_to_tensor, gradients)]
        if self._gradient_sums:
            for total, gradient in zip(self._gradient_sums, gradients, strict=True):
                total.assign_add(gradient)
        else:
            train_step.apply_gradients(gradients, learning_rate, context)
        return train_step.loss_and_metrics.batch_state(batch, outputs, losses)

    def apply_sums_on_replica(self, rows: Tensor, learning_rate: Tensor) -> None:
        """Update the weights from the gradients that have accumulated over this many rows."""
        gradients = [total / rows for total in self._gradient_sums]
        context = StepContext(all_reduce=self.all_reduce)
        self.train_step.apply_gradients(gradients, learning_rate, context)
        for total in self._gradient_sums:
            total.assign(tf.zeros(total.shape))

    def evaluate_on_replica(
        self, resident: dict[str, Tensor], batch: Batch, length: int | None = None
    ) -> tuple[Any, Any]:
        """Return the metric state and the outputs of this replica's rows."""
        train_step, batch = self.train_step, self._load_batch(resident, batch, length)
        outputs, losses = train_step.forward(batch, StepContext(mask=batch["mask"]), training=False)
        return train_step.loss_and_metrics.batch_state(batch, outputs, losses), outputs

    def replica_id(self) -> Tensor:
        return tf.distribute.get_replica_context().replica_id_in_sync_group

    def all_reduce(self, value: Any) -> Any:
        if self._config.replicas == 1:
            return value
        return tf.distribute.get_replica_context().all_reduce("SUM", value)

    def _train_loop(
        self,
        block: DeviceBlock,
        steps: StepRange,
        hyperparameters: Hyperparameters,
        total: Tensor,
        length: int | None,
    ) -> Tensor:
        """Run the steps, and return the metric state `total` with theirs added."""
        seed, learning_rates, class_weight = hyperparameters
        strategy, per_step = self._strategy, self._config.model.accumulation
        # A TPU's strategy would make a tensor of an argument.
        train_on_replica = partial(self.train_on_replica, length=length)

        def run_batch(position: Tensor, number: Tensor, rate: Tensor) -> Tensor:
            inputs = block.resident, self._next_batch(block, position), seed, number, rate
            states = strategy.run(train_on_replica, (*inputs, class_weight))
            return strategy.reduce("SUM", states, axis=None)

        def run_step(index: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            position, step = steps.block_index + index, steps.first_step + index
            rate = tf.gather(learning_rates, index)
            if per_step == 1:
                return index + 1, total + run_batch(position, step, rate)

            def accumulate(offset: Tensor, added: Tensor) -> tuple[Tensor, Tensor]:
                state = run_batch(position * per_step + offset, step * per_step + offset, rate)
                return offset + 1, added + state

            start = 0, tf.zeros_like(total)
            _, added = tf.while_loop(
                lambda offset, _: offset < per_step, accumulate, start, parallel_iterations=1
            )
            strategy.run(self.apply_sums_on_replica, (added[ROW_COUNT], rate))
            return index + 1, total + added

        return tf.while_loop(lambda index, _: index < steps.num_steps, run_step, (0, total))[1]

    def _evaluate_loop(
        self, block: DeviceBlock, steps: StepRange, length: int | None
    ) -> tuple[Tensor, Outputs]:
        def body(index: Tensor, results: Any) -> tuple[Tensor, Any]:
            result = self._evaluate_batch(block, steps.block_index + index, length)
            written = tf.nest.map_structure(lambda a, new: a.write(index, new), results, result)
            return index + 1, written

        empty = partial(tf.TensorArray, tf.float32, steps.num_steps)
        results = empty(), {name: empty() for name in self._config.model.result_shapes}
        # Batches run one at a time, so that a call needs no more memory than one batch does.
        _, (states, outputs) = tf.while_loop(
            lambda index, _: index < steps.num_steps, body, (0, results), parallel_iterations=1
        )
        return states.stack(), {name: batches.stack() for name, batches in outputs.items()}

    def _evaluate_batch(
        self, block: DeviceBlock, index: Tensor, length: int | None
    ) -> tuple[Tensor, Outputs]:
        strategy, batch = self._strategy, self._next_batch(block, index)
        states, outputs = strategy.run(
            partial(self.evaluate_on_replica, length=length), (block.resident, batch)
        )
        gathered = {name: self._gather(values) for name, values in outputs.items()}
        return strategy.reduce("SUM", states, axis=None), gathered

    def _gather(self, values: Any) -> Tensor:
        """Return the rows of all replicas."""
        local = self._strategy.experimental_local_results(values)
        all_are_local = len(local) == self._config.replicas
        return tf.concat(local, axis=0) if all_are_local else self._strategy.gather(values, axis=0)

    def _next_batch(self, block: DeviceBlock, index: Tensor) -> Batch:
        """Return each replica's part of a batch. For resident data that is only `rows`."""
        if self._uses_iterator:
            return dict(next(block.batches))
        batch = {name: tf.gather(array, index) for name, array in block.batches.items()}
        if self._is_distributed:
            by_replica = tf.reshape(batch["rows"], (self._config.replicas, -1))
            batch["rows"] = self._strategy.experimental_distribute_values_from_function(
                lambda context: by_replica[context.replica_id_in_sync_group]
            )
        return batch

    def _load_batch(self, resident: dict[str, Tensor], batch: Batch, length: int | None) -> Batch:
        if not self._is_streamed:
            arrays = resident or self._mirrored_data
            batch = gather_batch(self._config.data, arrays, batch["rows"], self._take)
        return self.train_step.cast(batch, length)

    def _take(self, array: Tensor, indices: Tensor) -> Tensor:
        if isinstance(self._strategy, tf.distribute.MirroredStrategy):
            # `tf.gather` would read the variable as a tensor, which a GPU cannot do for uint8.
            return tf.raw_ops.ResourceGather(
                resource=array.handle, indices=indices, dtype=array.dtype
            )
        return tf.gather(array, indices)

    def _iterator(self, block: Block) -> Any:
        """Return a distributed iterator. It holds no Python, so a Pod's remote hosts can run it."""
        replicas = len(local_replicas(self._strategy))
        rows = block["mask"].shape[1] // replicas

        def pipeline(context: tf.distribute.InputContext) -> tf.data.Dataset:
            hosts = context.num_input_pipelines * replicas // context.num_replicas_in_sync
            host = context.input_pipeline_id % hosts
            # The strategy hands consecutive elements to consecutive replicas.
            per_replica = {
                name: np.split(array, hosts, axis=1)[host].reshape(-1, rows, *array.shape[2:])
                for name, array in block.items()
            }
            return tf.data.Dataset.from_tensor_slices(per_replica).repeat().prefetch(16)

        return iter(self._strategy.distribute_datasets_from_function(pipeline))

    def _call_options(self) -> AbstractContextManager[None]:
        """The single-threaded executor records no operations, so it is not used in a profile."""
        if self._config.mode != "one_thread":
            return nullcontext()
        return without_grappler("" if profiling.is_set() else "SINGLE_THREADED_EXECUTOR")


def _zeros_on_each_replica(like: Any) -> tf.Variable:
    """Return a variable of which each replica has a value of its own."""
    return tf.Variable(
        np.zeros(like.shape, np.float32),
        trainable=False,
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.SUM,
    )


def is_distributed(strategy: tf.distribute.Strategy) -> bool:
    """Whether `strategy` differs from TensorFlow's default one. Call it outside any scope."""
    return strategy is not tf.distribute.get_strategy()


def local_replicas(strategy: tf.distribute.Strategy) -> range:
    """Return the replicas that this process feeds. That is a whole Pod, but not a whole group."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return range(strategy.num_replicas_in_sync)
    per_host, host = len(strategy.extended.worker_devices), strategy.cluster_resolver.task_id
    return range(per_host * host, per_host * (host + 1))
