"""Many steps in one `tf.function`. The same code runs on one device, on GPUs and on a TPU."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from workers.engines.blueprint import Blueprint
from workers.engines.gathering import gathered
from workers.training.examples import Array
from workers.training.learner import Learner
from workers.training.network import Substitutes
from workers.training.objective import Objective, Tally
from workers.training.step import Step, Tensor

tracing = threading.Event()
"""Set while the profiler runs, which is for the whole process."""


class TensorFlowProgram:
    def __init__(
        self, strategy: tf.distribute.Strategy, blueprint: Blueprint, substitutes: Substitutes
    ) -> None:
        self._strategy, self._blueprint = strategy, blueprint
        with strategy.scope():
            self.learner = Learner(blueprint.recipe, substitutes)
        self.objective = Objective(blueprint.recipe, self.learner.model)

        # XLA can take the whole loop only if there is no `tf.data` in it.
        whole = blueprint.mode == "xla" and blueprint.resident
        self._step: Any = self.train_step
        if blueprint.mode == "xla" and not whole:
            self._step = tf.function(self.train_step, jit_compile=True, autograph=False)
        self._run_steps = tf.function(self._steps, jit_compile=whole, autograph=False)
        self._run_evaluation = tf.function(self._evaluation, autograph=False)

    def restore(self, state: Sequence[Array]) -> None:
        for variable, value in zip(
            self.learner.variables, self.learner.completed(state), strict=True
        ):
            variable.value.assign(value)

    def weights(self) -> list[Array]:
        return [np.array(variable.numpy()) for variable in self.learner.model.weights]

    def optimizer_state(self) -> list[Array]:
        return [np.array(variable.numpy()) for variable in self.learner.slots]

    def deal(self, block: Sequence[Any]) -> Any:
        """The pipeline holds tensors and no Python, so it also runs on a Pod's remote hosts."""
        if self._blueprint.resident:
            return block

        def pipeline(context: tf.distribute.InputContext) -> tf.data.Dataset:
            rows = self._blueprint.padded_batch // self._blueprint.replicas
            shares = (
                np.split(each, context.num_input_pipelines, axis=1)[context.input_pipeline_id]
                for each in block
            )
            in_turn = tuple(share.reshape(-1, rows, *share.shape[2:]) for share in shares)
            return tf.data.Dataset.from_tensor_slices(in_turn).repeat().prefetch(16)

        return iter(self._strategy.distribute_datasets_from_function(pipeline))

    def run(
        self, source: Any, numbers: Array, rates: Array, weighing: Array, tally: Tally
    ) -> Tally:
        with tf.experimental.function_executor_type(self._executor):
            return np.asarray(self._run_steps(source, numbers, rates, weighing, tally))

    def evaluate(self, x: Array, y: Array, real: Array) -> tuple[Array, Tally]:
        with tf.experimental.function_executor_type(self._executor):
            outputs, tally = self._run_evaluation(x, y, real)
        return outputs.numpy(), tally.numpy()

    def train_step(
        self,
        x: Tensor,
        y: Tensor,
        real: Tensor,
        seed: Tensor,
        number: Tensor,
        rate: Tensor,
        weighing: Tensor,
    ) -> Tensor:
        """What each replica runs."""
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        step = Step(seed, number, replica, real, self._all_sum)
        x = tf.cast(x, self._blueprint.recipe.sample_dtype)
        with tf.GradientTape() as tape:
            outputs, loss = self.learner.forward(self.objective, x, y, step, weighing)
            share_of_mean = loss / self._all_sum(tf.reduce_sum(real))
        variables = [variable.value for variable in self.learner.model.trainable_weights]
        shares = tape.gradient(share_of_mean, variables, unconnected_gradients="zero")
        dense = [tf.convert_to_tensor(share) for share in shares]
        self.learner.apply(dense, rate, step, self._blueprint.replicas)
        return self.objective.tally(x, y, outputs, real, loss)

    def evaluation_step(self, x: Tensor, y: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        x = tf.cast(x, self._blueprint.recipe.sample_dtype)
        outputs, loss = self.learner.forward(self.objective, x, y, Step(0, 0, real=real))
        return outputs, self.objective.tally(x, y, outputs, real, loss)

    @property
    def _executor(self) -> str:
        """The single-threaded one leaves no operations in a trace."""
        alone = self._blueprint.mode == "one_thread" and not tracing.is_set()
        return "SINGLE_THREADED_EXECUTOR" if alone else ""

    def _steps(
        self, source: Any, numbers: Tensor, rates: Tensor, weighing: Tensor, tally: Tensor
    ) -> Tensor:
        first, place, count, seed = tf.unstack(numbers)

        def one_step(index: Tensor, tally: Tensor) -> tuple[Tensor, Tensor]:
            if self._blueprint.resident:
                batch = gathered(self._blueprint, source, place + index, tf.gather)
            else:
                batch = next(source)
            inputs = *batch, seed, first + index, tf.gather(rates, index), weighing
            shares = self._strategy.run(self._step, inputs)
            return index + 1, tally + self._strategy.reduce("SUM", shares, axis=None)

        return tf.while_loop(lambda index, _: index < count, one_step, (0, tally))[1]

    def _evaluation(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        strategy = self._strategy
        outputs, tallies = strategy.run(self.evaluation_step, shared_out(strategy, *batch))
        local = strategy.experimental_local_results(outputs)
        everyone = len(local) == self._blueprint.replicas
        outputs = tf.concat(local, axis=0) if everyone else strategy.gather(outputs, axis=0)
        return outputs, strategy.reduce("SUM", tallies, axis=None)

    def _all_sum(self, share: Any) -> Any:
        if self._blueprint.replicas == 1:
            return share
        return tf.distribute.get_replica_context().all_reduce("SUM", share)


def shared_out(strategy: tf.distribute.Strategy, *batch: Tensor) -> Any:
    """The arguments of `strategy.run` that give each replica its rows."""
    shares = [tf.split(each, strategy.num_replicas_in_sync) for each in batch]
    return strategy.experimental_distribute_values_from_function(
        lambda context: tuple(share[context.replica_id_in_sync_group] for share in shares)
    )
