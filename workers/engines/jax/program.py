"""Many steps in one `jax.jit`. A step sees the whole batch, and the compiler shares it out."""

from collections.abc import Sequence
from typing import Any

import jax
import keras
import numpy as np

from workers.engines.blueprint import Blueprint
from workers.engines.feeding import filled
from workers.engines.gathering import gathered
from workers.engines.jax.mesh import Mesh
from workers.training.examples import Array
from workers.training.learner import Learner
from workers.training.objective import Objective, Tally
from workers.training.step import Step, Tensor

State = list[Tensor]
"""A value for each of the learner's variables. Keras's own copies are never used again."""


class JaxProgram:
    def __init__(self, mesh: Mesh, blueprint: Blueprint) -> None:
        self._mesh, self._blueprint = mesh, blueprint
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            self.learner = Learner(blueprint.recipe, {})
            self.objective = Objective(blueprint.recipe, self.learner.model)
        self._state: State = []
        self._weights = len(self.learner.model.weights)
        # The state is donated, so that each step updates it in place.
        work = self._loop if blueprint.mode == "loop" else self._one_step
        self.steps = jax.jit(work, donate_argnums=0, out_shardings=mesh.sharding())
        self.evaluation = jax.jit(self._evaluation, out_shardings=mesh.sharding())

    def restore(self, state: Sequence[Array]) -> None:
        # Copies, since a CPU device may take over an array's memory.
        self._state = [self._mesh.put(value.copy()) for value in self.learner.completed(state)]

    def weights(self) -> list[Array]:
        return [np.array(value) for value in self._state[: self._weights]]

    def optimizer_state(self) -> list[Array]:
        return [np.array(value) for value in self._state[self._weights :]]

    def deal(self, block: Sequence[Any]) -> list[jax.Array]:
        if self._blueprint.resident:
            return [*block[:-1], self._mesh.put(block[-1])]
        return [self._mesh.put(filled(each, self._blueprint.block_steps), 1) for each in block]

    def run(
        self, source: Any, numbers: Array, rates: Array, weighing: Array, tally: Tally
    ) -> Tally:
        *inputs, total = map(self._mesh.put, (numbers, rates, weighing, tally))
        if self._blueprint.mode == "loop":
            self._state, total = self.steps(self._state, total, source, *inputs)
        else:
            for index in np.arange(numbers[2]):
                self._state, total = self.steps(self._state, total, source, *inputs, index)
        return np.array(total)

    def evaluate(self, x: Array, y: Array, real: Array) -> tuple[Array, Tally]:
        batch = (self._mesh.put(each, batch_axis=0) for each in (x, y, real))
        outputs, tally = self.evaluation(self._state[: self._weights], *batch)
        return np.asarray(outputs), np.asarray(tally)

    def _loop(self, state: State, tally: Tensor, *inputs: Tensor) -> Any:
        source, numbers, rates, weighing = inputs

        def step(index: Tensor, carried: tuple[State, Tensor]) -> tuple[State, Tensor]:
            return self._one_step(*carried, source, numbers, rates, weighing, index)

        return jax.lax.fori_loop(0, numbers[2], step, (state, tally))

    def _one_step(
        self,
        state: State,
        tally: Tensor,
        source: Any,
        numbers: Tensor,
        rates: Tensor,
        weighing: Tensor,
        index: Tensor,
    ) -> tuple[State, Tensor]:
        first, place, _, seed = numbers
        if self._blueprint.resident:
            x, y, real = gathered(self._blueprint, source, place + index, _take)
        else:
            x, y, real = (each[place + index] for each in source)
        x = x.astype(self._blueprint.recipe.sample_dtype)
        step = Step(seed, first + index, real=real)
        variables, trainable = self.learner.variables, self.learner.model.trainable_weights
        values = dict(zip(map(id, variables), state, strict=True))

        def mean_loss(trained: list[Tensor]) -> tuple[Tensor, Any]:
            given = [*zip(variables, state, strict=True), *zip(trainable, trained, strict=True)]
            with keras.StatelessScope(given, collect_losses=True) as scope:
                outputs, loss = self.learner.forward(self.objective, x, y, step, weighing)
            return loss / real.sum(), (outputs, loss, [*map(scope.get_current_value, variables)])

        differentiate = jax.grad(mean_loss, has_aux=True)
        gradients, (outputs, loss, moved) = differentiate([values[id(v)] for v in trainable])
        with keras.StatelessScope(list(zip(variables, moved, strict=True))) as scope:
            self.learner.apply(gradients, rates[index], step)
        state = [scope.get_current_value(variable) for variable in variables]
        return state, tally + self.objective.tally(x, y, outputs, real, loss)

    def _evaluation(self, weights: State, x: Tensor, y: Tensor, real: Tensor) -> Any:
        x = x.astype(self._blueprint.recipe.sample_dtype)
        given = list(zip(self.learner.model.weights, weights, strict=True))
        with keras.StatelessScope(given, collect_losses=True):
            outputs, loss = self.learner.forward(self.objective, x, y, Step(0, 0, real=real))
        return outputs, self.objective.tally(x, y, outputs, real, loss)


def _take(array: Tensor, places: Tensor) -> Tensor:
    return array.at[places].get(mode="promise_in_bounds")
