"""Chooses between XLA and graph mode for a job, since neither is fastest everywhere.

The choice depends only on the job and the device, and never on a timing or on what is cached. A
repeated or resumed job therefore rounds exactly as the first run did.
"""

import math
from typing import Literal

from fitd.protocol.training import Device
from fitd.spec.layers.core import Dropout, GaussianNoise
from fitd.spec.layers.recurrent import Bidirectional
from workers.modeling.model_config import ModelConfig

Mode = Literal["xla", "graph", "one_thread"]

# Compiling with XLA costs about a second more than tracing alone, and saves a fraction of a
# millisecond on each small step. It pays off after a few thousand of them.
_MIN_STEPS_FOR_XLA = 3000
# Below this many multiplications, handing operations between threads costs more than it saves.
_SMALL_STEP_MULTIPLICATIONS = 2_000_000


def choose_mode(
    device: Device, model: ModelConfig, batch_size: int, steps: int, runs: int
) -> tuple[Mode, str]:
    """Return the mode for `runs` jobs of about `steps` steps, and a sentence for the job's log."""
    if device.accelerator == "tpu":
        return "graph", "TPUStrategy compiles each step."
    if device.replicas > 1:
        return "graph", "Graph mode, since XLA cannot span mirrored replicas."
    if device.accelerator == "gpu":
        if model.has_recurrent_layer:
            return "graph", "Graph mode, so that recurrent layers run on cuDNN."
        if model.has_plugin:
            return "graph", "Graph mode, since a plugin may use cuDNN, which XLA cannot compile."
        return "xla", "XLA, which fuses a step into few GPU kernels."
    return _choose_for_one_cpu(model, batch_size, steps * (runs if _draws_alike(model) else 1))


def _draws_alike(model: ModelConfig) -> bool:
    """Whether it draws the same random numbers in every mode. Only fitd's own Dropout does."""
    for node in model.leaf_nodes():
        layer = node.layer.layer if isinstance(node.layer, Bidirectional) else node.layer
        is_replaced = type(layer) is Dropout and model.precision == "float32"
        has_dropout = getattr(layer, "dropout", 0) or getattr(layer, "recurrent_dropout", 0)
        if has_dropout or (isinstance(layer, Dropout | GaussianNoise) and not is_replaced):
            return False
    return True


def _choose_for_one_cpu(model: ModelConfig, batch_size: int, steps: int) -> tuple[Mode, str]:
    if model.chat:
        return "graph", "Graph mode with oneDNN, since a chat model is mostly matrix products."
    if model.backbone and model.backbone.architecture.modality == "text":
        return "xla", "XLA, which fuses a transformer's many small operations."
    if model.may_have_convolution:
        return "graph", "Graph mode with oneDNN, since XLA's convolutions are slow on a CPU."

    per_row = sum(node.parameters * math.prod(node.shape[:-1]) for node in model.leaf_nodes())
    step_size = batch_size * model.members * per_row / _SMALL_STEP_MULTIPLICATIONS
    # A recurrent layer takes one small step for each time step, and a large step counts as many.
    longest = max(shape[0] for shape in model.input_shapes.values())
    time_steps = longest if model.has_recurrent_layer else 1
    if steps * max(time_steps, step_size) >= _MIN_STEPS_FOR_XLA:
        return "xla", "XLA, since the job is long enough to repay compiling."
    if step_size < 1:
        return "one_thread", "Graph mode on one thread, since the job is short and its steps small."
    return "graph", "Graph mode, since the job is too short to repay compiling."
