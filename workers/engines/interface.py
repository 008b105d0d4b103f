"""What a backend must provide: devices, and programs that run many steps in one compiled call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from fitd.protocol.training import Device
    from workers.data.dataset import Array
    from workers.engines.compile_config import CompileConfig
    from workers.engines.feeding import Block
    from workers.modeling.loss_and_metrics import MetricState
    from workers.modeling.model_config import ModelConfig
    from workers.modeling.tensors import Tensor
    from workers.modeling.train_step import TrainStep


class StepRange(NamedTuple):
    """The steps that one compiled call runs. Each field is an int32 scalar."""

    first_step: Tensor
    """The number of the first step, counted over the whole job. Evaluation ignores it."""
    block_index: Tensor
    """The index of the first step in the block."""
    num_steps: Tensor


class Hyperparameters(NamedTuple):
    """Inputs of a training call. They are not compiled in, so any values share one program."""

    seed: Tensor
    """An int32 scalar."""
    learning_rates: Tensor
    """`(block_steps,)`: the rate of each step in the call, followed by zeros."""
    class_weight: Tensor
    """`(classes,)`, for all outputs in order. It is empty if the model predicts only numbers."""


class Program(Protocol):
    """A model's variables on the devices, and its compiled training and evaluation loops."""

    train_step: TrainStep
    distributes_on_any_thread: bool

    def set_state(self, state: Mapping[str, Array]) -> None:
        """Assign the variables by path. Without optimizer state, the optimizer starts afresh."""

    def set_frozen(self, weights: Mapping[str, Array]) -> None:
        """Assign some of `train_step.frozen`. Steps only read them."""

    def get_state(self, variables: Mapping[str, Any]) -> dict[str, Array]:
        """Copy the current values of some of `train_step.variables` to the host."""

    def distribute(self, resident: Mapping[str, Any], block: Block, max_batches: int) -> Any:
        """Send a block to the devices, and return it in the form that `train` and `evaluate` take.

        `resident` holds what `Backend.device_put` returned for each field, or is empty if the data
        is streamed. A block's steps must be run in order.
        """

    def train(
        self,
        block: Any,
        steps: StepRange,
        hyperparameters: Hyperparameters,
        total: MetricState,
        length: int | None,
    ) -> MetricState:
        """Run training steps, and return the metric state `total` with theirs added.

        `length` is what texts are cut to. Each value of it is compiled apart.
        """

    def evaluate(
        self, block: Any, steps: StepRange, length: int | None, *, outputs: bool
    ) -> tuple[Array, dict[str, Array]]:
        """Return each batch's metric state, and each of the outputs if they are asked for.

        The shapes are `(num_steps, state_size)` and `(num_steps, rows of all replicas, ...)`.
        """


class Backend(Protocol):
    """TensorFlow or JAX, on the devices that this process holds."""

    device: Device
    numerics: dict[str, str]
    """The backend's own settings that affect floating-point rounding."""
    version: str
    local_replicas: range
    """The replicas that this process feeds: all of them, unless it is one host of a group."""
    max_data_bytes: int
    """How much data each device may hold, beside the model."""
    programs_capture_data: bool
    """Whether a program keeps a reference to the resident data that it first ran on."""

    def choose_mode(
        self, model: ModelConfig, batch_size: int, steps: int, runs: int
    ) -> tuple[str, str]:
        """Return how to run a job of about `steps` steps, and a sentence that says why.

        `runs` is the spec's `expected_runs`, which may change nothing but the rounding.
        The choice must depend on nothing else, so that a repeated job rounds in the same way.
        """

    def build_program(self, config: CompileConfig) -> Program: ...

    def device_put(self, array: Array) -> Any:
        """Copy an array to every device, as resident data."""

    def compile_replicated(self, function: Callable[[Tensor], Tensor]) -> Callable[[Array], float]:
        """Compile `function` so that each replica takes one row, and the results are summed."""

    def broadcast(self, words: Array) -> Array:
        """Return the first host's int32 vector on every host. The others pass as many zeros."""

    def profile(self, folder: Path) -> AbstractContextManager[None]:
        """Trace what runs inside the context, into a folder that TensorBoard opens."""

    def is_out_of_memory(self, error: Exception) -> bool: ...

    def is_device_lost(self, error: Exception) -> bool:
        """Whether the hardware is at fault, so that another attempt may succeed."""
