"""What the epoch loop asks of an engine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

if TYPE_CHECKING:
    from fitd.protocol import Device
    from workers.training.examples import Array, Examples, Rows
    from workers.training.objective import Objective, Tally
    from workers.training.recipe import Recipe


@dataclass(frozen=True)
class EngineOptions:
    accelerator: Literal["auto", "tpu", "gpu", "cpu"] = "auto"
    replicas: int | None = None
    backend: Literal["tensorflow"] = "tensorflow"
    tpu: str | None = None


@dataclass(frozen=True)
class Steps:
    """Consecutive steps. All of this is given at run time, and none of it is compiled in."""

    first: int
    batches: Rows
    rates: Array
    seed: int
    class_weights: list[float] | None


@dataclass(frozen=True)
class Call:
    """What one compiled call did."""

    steps: int
    tally: Tally
    """The tally that `train` was given, with every step since added to it."""
    seconds: float
    waited: float
    """The part of `seconds` spent waiting for the host to prepare batches."""
    compiled: bool
    """Whether this call had to trace and compile first."""


@dataclass(frozen=True)
class Evaluated:
    """The real rows of one batch."""

    x: Array
    y: Array
    outputs: Array
    tally: Tally


class Trainer(Protocol):
    """A recipe's variables and compiled steps. It may have served other jobs: `restore` first."""

    objective: Objective
    method: str
    """How it runs and why, for the job's log."""

    def restore(self, weights: list[Array], optimizer: list[Array]) -> None:
        """An empty `optimizer` means its state before the first step."""

    def weights(self) -> list[Array]: ...

    def optimizer_state(self) -> list[Array]: ...

    def train(self, examples: Examples, steps: Steps, tally: Tally) -> Iterator[Call]:
        """Runs the steps in calls of a fraction of a second. The caller may stop at any."""

    def evaluate(self, examples: Examples) -> Iterator[Evaluated]: ...


class Engine(Protocol):
    device: Device
    choice: str
    """Which device it took and why."""
    versions: dict[str, str]
    conditions: dict[str, str]
    """All that decides how sums round, besides the job."""

    def trainer(self, recipe: Recipe, examples: Examples, batch_size: int, steps: int) -> Trainer:
        """A trainer for about so many steps over data shaped as `examples` is."""

    def trace(self, folder: Path) -> AbstractContextManager[None]:
        """Profiles what runs inside it, into a folder that TensorBoard opens."""

    def ran_out_of_memory(self, error: Exception) -> bool: ...

    def lost_device(self, error: Exception) -> bool:
        """Whether the fault is the hardware's, so that another attempt may succeed."""


def signed_seed(seed: int) -> np.int32:
    """A job's seed as steps take it. It is scrambled, since draws are told apart by low bits."""
    return np.random.SeedSequence(seed).generate_state(1).view(np.int32)[0]  # type: ignore[no-any-return]
