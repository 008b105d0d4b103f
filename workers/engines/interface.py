"""What a backend provides: devices, and programs that run many steps in one compiled call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from fitd.protocol import Device
    from workers.engines.blueprint import Blueprint
    from workers.engines.hosts import Group
    from workers.training.examples import Array
    from workers.training.objective import Objective, Tally
    from workers.training.recipe import Recipe
    from workers.training.step import Tensor

BackendName = Literal["tensorflow", "jax"]


@dataclass(frozen=True)
class EngineOptions:
    accelerator: Literal["auto", "tpu", "gpu", "cpu"] = "auto"
    replicas: int | None = None
    """On this host."""
    backend: BackendName = "tensorflow"
    tpu: str | None = None
    group: Group | None = None


class Program(Protocol):
    """A blueprint's variables and compiled steps."""

    objective: Objective

    def restore(self, state: Sequence[Array]) -> None:
        """The weights, then the optimizer's state. Without that, the optimizer starts afresh."""

    def weights(self) -> list[Array]: ...

    def optimizer_state(self) -> list[Array]: ...

    def deal(self, block: Sequence[Any]) -> Any:
        """Hands a block of batches to the devices; see `feeding`. `run` takes what this returns."""

    def run(
        self, source: Any, numbers: Array, rates: Array, weighing: Array, tally: Tally
    ) -> Tally:
        """Runs the source's next steps, and adds them to the tally.

        `numbers` are the first step's number in the job and its place in the block, the count of
        steps, and the seed. `weighing` is a weight for each class.
        """

    def evaluate(self, x: Array, y: Array, real: Array) -> tuple[Array, Tally]:
        """One batch's outputs and tally."""


class Backend(Protocol):
    device: Device
    conditions: dict[str, str]
    """Its own settings that decide how sums round."""
    version: str

    def mode(self, recipe: Recipe, batch_size: int, steps: int) -> tuple[str, str]:
        """How to run about so many steps, and why. It must depend on nothing else."""

    def program(self, blueprint: Blueprint) -> Program: ...

    def place(self, array: Array) -> Any:
        """A copy on the one device, for a resident block."""

    def on_every_replica(self, work: Callable[[Tensor], Tensor]) -> Callable[[Array], float]:
        """Compiles `work`. Each replica takes one row, and their results are summed."""

    def broadcast(self, words: Array) -> Array:
        """The first host's int32 vector, on every host. The others pass zeros of its length."""

    def trace(self, folder: Path) -> AbstractContextManager[None]:
        """Profiles what runs inside it, into a folder that TensorBoard opens."""

    def ran_out_of_memory(self, error: Exception) -> bool: ...

    def lost_device(self, error: Exception) -> bool:
        """Whether the fault is the hardware's, so that another attempt may succeed."""
