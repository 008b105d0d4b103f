"""Many steps in one `tf.function`. The same code runs on one device, on GPUs and on a TPU."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from fitd.preprocessing.outputs import Classes
from fitd.spec.optimizers import Optimizer
from workers.engines.interface import Call, Evaluated, Steps, signed_seed
from workers.engines.sizing import Pace, evaluation_batch
from workers.engines.tensorflow.feeds import Feed
from workers.engines.tensorflow.modes import Mode
from workers.training.examples import Array, Examples, in_batches
from workers.training.network import Substitutes, instantiate, training_model
from workers.training.objective import Objective, Tally
from workers.training.recipe import Recipe
from workers.training.step import Step, Tensor, within


class TensorFlowTrainer:
    method = ""

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        recipe: Recipe,
        feed: Feed,
        batch_size: int,
        rows: int,
        substitutes: Substitutes,
        mode: Mode,
    ) -> None:
        self._strategy, self._recipe, self._feed = strategy, recipe, feed
        self._replicas = strategy.num_replicas_in_sync
        self._pace = Pace(batch_size)
        self._evaluation_batch = evaluation_batch(recipe, rows, batch_size, self._replicas)
        self.objective = Objective(recipe)
        with strategy.scope():
            self._model = training_model(recipe, substitutes)
            self._slots = []
            if recipe.optimizer:
                self._optimizer = instantiate(recipe.optimizer)
                self._optimizer.build(self._model.trainable_weights)
                self._slots = self._optimizer.variables
        self._fresh_slots = self.optimizer_state()

        self._executor = "SINGLE_THREADED_EXECUTOR" if mode == "one_thread" else ""
        whole = mode == "xla" and feed.compiles_whole
        self._step: Any = self._train_step
        if mode == "xla" and not whole:
            self._step = tf.function(self._train_step, jit_compile=True, autograph=False)
        self._run_steps = tf.function(self._steps, jit_compile=whole, autograph=False)
        self._run_evaluation = tf.function(self._evaluation, autograph=False)

    def restore(self, weights: list[Array], optimizer: list[Array]) -> None:
        values = [*weights, *(optimizer or self._fresh_slots)]
        for variable, value in zip([*self._model.weights, *self._slots], values, strict=True):
            variable.value.assign(value)

    def weights(self) -> list[Array]:
        return [np.array(variable.numpy()) for variable in self._model.weights]

    def optimizer_state(self) -> list[Array]:
        return [np.array(variable.numpy()) for variable in self._slots]

    def train(self, examples: Examples, steps: Steps, tally: Tally) -> Iterator[Call]:
        output = self._recipe.output
        even = [1] * (len(output.labels) if isinstance(output, Classes) else 0)
        class_weights = np.array(steps.class_weights or even, np.float32)
        seed, done, started = signed_seed(steps.seed), 0, time.perf_counter()
        for source, count in self._feed.calls(examples, steps, self._pace):
            rates = np.zeros(self._pace.capacity, np.float32)
            rates[:count] = steps.rates[done : done + count]
            numbers = np.array([steps.first + done, count, seed]).astype(np.int32)
            called = time.perf_counter()
            with tf.experimental.function_executor_type(self._executor):
                tally = self._run_steps(source, numbers, rates, class_weights, tally).numpy()
            now = time.perf_counter()
            compiled = self._pace.record(count, now - called)
            yield Call(count, tally, now - started, called - started, compiled)
            done, started = done + count, time.perf_counter()

    def evaluate(self, examples: Examples) -> Iterator[Evaluated]:
        for batch in in_batches(examples.rows, self._evaluation_batch):
            x, y, real = examples.take(batch)
            outputs, tally = self._run_evaluation(x, y, real)
            count = int(real.sum())
            yield Evaluated(x[:count], y[:count], outputs.numpy()[:count], tally.numpy())

    def _steps(
        self, source: Any, numbers: Tensor, rates: Tensor, class_weights: Tensor, tally: Tensor
    ) -> Tensor:
        first, count, seed = tf.unstack(numbers)

        def one_step(index: Tensor, tally: Tensor) -> tuple[Tensor, Tensor]:
            batch = self._feed.batch(source, index)
            inputs = *batch, seed, first + index, tf.gather(rates, index), class_weights
            shares = self._strategy.run(self._step, inputs)
            return index + 1, tally + self._strategy.reduce("SUM", shares, axis=None)

        return tf.while_loop(lambda index, _: index < count, one_step, (0, tally))[1]

    def _train_step(
        self,
        x: Tensor,
        y: Tensor,
        real: Tensor,
        seed: Tensor,
        number: Tensor,
        rate: Tensor,
        class_weights: Tensor,
    ) -> Tensor:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        x = tf.cast(x, self._recipe.sample_dtype)
        weights = real * tf.gather(class_weights, y) if class_weights.shape[0] else real
        with tf.GradientTape() as tape, within(Step(seed, number, replica, real, self._all_sum)):
            outputs = self._model(x, training=True)
            loss = self._summed_loss(x, y, outputs, real, weights)
            share_of_mean = loss / self._all_sum(tf.reduce_sum(real))
        variables = self._model.trainable_weights
        gradients = tape.gradient(share_of_mean, [variable.value for variable in variables])
        self._optimizer.learning_rate = rate
        self._optimizer.apply(
            self._clipped([tf.convert_to_tensor(g) for g in gradients]), variables
        )
        return self.objective.tally(x, y, outputs, real, loss)

    def _summed_loss(
        self, x: Tensor, y: Tensor, outputs: Tensor, real: Tensor, weights: Tensor
    ) -> Tensor:
        loss = tf.reduce_sum(self.objective.losses(x, y, outputs) * weights)
        if penalties := self._model.losses:
            loss += tf.add_n([tf.cast(p, tf.float32) for p in penalties]) * tf.reduce_sum(real)
        return loss

    def _clipped(self, shares: list[Tensor]) -> list[Tensor]:
        """Clips the whole batch's gradient, and shares it out again for Keras to sum."""
        optimizer = self._recipe.optimizer
        assert isinstance(optimizer, Optimizer)
        if limit := optimizer.clipnorm:
            whole = [tf.clip_by_norm(gradient, limit) for gradient in self._all_sum(shares)]
        elif limit := optimizer.global_clipnorm:
            whole, _ = tf.clip_by_global_norm(self._all_sum(shares), limit)
        elif limit := optimizer.clipvalue:
            whole = [tf.clip_by_value(g, -limit, limit) for g in self._all_sum(shares)]
        else:
            return shares
        return [gradient / self._replicas for gradient in whole]

    def _all_sum(self, share: Any) -> Any:
        if self._replicas == 1:
            return share
        return tf.distribute.get_replica_context().all_reduce("SUM", share)

    def _evaluation(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        shares = [tf.split(each, self._replicas) for each in batch]
        dealt = self._strategy.experimental_distribute_values_from_function(
            lambda context: tuple(share[context.replica_id_in_sync_group] for share in shares)
        )
        outputs, tallies = self._strategy.run(self._evaluation_step, dealt)
        return (
            tf.concat(self._strategy.experimental_local_results(outputs), axis=0),
            self._strategy.reduce("SUM", tallies, axis=None),
        )

    def _evaluation_step(self, x: Tensor, y: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        x = tf.cast(x, self._recipe.sample_dtype)
        # Keras's recurrent layers draw their dropout masks even when they will not use them.
        with within(Step(seed=0, number=0)):
            outputs = self._model(x, training=False)
        loss = self._summed_loss(x, y, outputs, real, real)
        return outputs, self.objective.tally(x, y, outputs, real, loss)
