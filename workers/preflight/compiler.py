"""The command's hold on the process that libtpu is loaded in."""

from dataclasses import dataclass

import numpy as np

from fitd.errors import FitdError, UnavailableError
from workers.child import Child, ChildDiedError
from workers.engines.blueprint import Blueprint, Layout
from workers.engines.interface import BackendName
from workers.preflight.chips import Tpu
from workers.training.recipe import Recipe


@dataclass(frozen=True)
class Compiled:
    """A training step and its evaluation, for one core."""

    bytes: int | None
    """The more of the two. None if the compiler refused one without saying how much it needs."""
    flops: float | None = None
    """Of the training step. The body of a loop counts once."""
    refusal: str | None = None


class Compiler:
    def __init__(self, tpu: Tpu, backend: BackendName) -> None:
        self.tpu, self.backend = tpu, backend
        self._child = Child("workers.preflight")
        self._child.send((tpu, backend))

    def compile(self, recipe: Recipe, batch_size: int, rows: int) -> Compiled:
        self._child.send(_blueprint(recipe, rows, batch_size, self.tpu))
        try:
            answer: Compiled | FitdError = self._child.receive()
        except ChildDiedError as death:
            raise UnavailableError(f"The TPU compiler crashed: {death}. See above.") from None
        if isinstance(answer, FitdError):
            raise answer
        return answer

    def close(self) -> None:
        self._child.kill()


def _blueprint(recipe: Recipe, rows: int, batch_size: int, tpu: Tpu) -> Blueprint:
    """What a worker on that TPU would compile."""
    target = np.int32 if recipe.classes else np.float32
    return Blueprint(
        recipe=recipe,
        mode="loop",
        x=Layout(shape=recipe.sample_shape, dtype=recipe.sample_dtype),
        y=Layout(shape=tuple(recipe.output.shape), dtype=target.__name__),
        rows=rows,
        batch_size=batch_size,
        replicas=tpu.cores,
    )
