"""What `fitd doctor` runs on a device. Keras is imported late, since the command loads none."""

import time
from dataclasses import dataclass, field

import numpy as np

from fitd.spec.base import INPUT, OUTPUT
from workers.data.dataset import (
    Array,
    ArrayDataset,
    Field,
    input_key,
    split_into_batches,
    target_key,
)
from workers.doctor.models import VOCABULARY_SIZE
from workers.engines.engine import Engine
from workers.engines.step_runner import TrainingSteps
from workers.modeling.model_config import ModelConfig

_ROWS, _BATCH_SIZE, _LEARNING_RATE = 300, 64, 0.01
"""These make five batches, of which the last is short."""
_MATMULS = 8


@dataclass(frozen=True)
class Snapshot:
    """A model's variables by path, and its outputs on the test data."""

    weights: dict[str, Array]
    optimizer: dict[str, Array] = field(default_factory=dict)
    outputs: Array = field(default_factory=lambda: np.empty(0))


def initialize(_: Engine, config: ModelConfig) -> Snapshot:
    from workers.modeling.builder import build_export_model
    from workers.modeling.variable_paths import read_values, weights_by_path

    return Snapshot(read_values(weights_by_path(build_export_model(config, seed=0))))


def train(engine: Engine, config: ModelConfig, start: Snapshot, epochs: range) -> Snapshot:
    """Run those epochs of a job on random data, from `start`."""
    feed = engine.load(config, {"train": _random_dataset(config)})["train"]
    batches = np.tile(split_into_batches(feed.dataset.rows, _BATCH_SIZE), (len(epochs), 1))
    first_step = epochs.start * len(batches) // len(epochs)
    rates = np.full(len(batches), _LEARNING_RATE, np.float32)

    runner = engine.runner(config, feed.layout, _BATCH_SIZE, len(batches))
    runner.restore(start.weights | start.optimizer)
    steps = TrainingSteps(first_step, batches, rates, seed=0, class_weight=None)
    list(runner.train(feed, steps, runner.loss_and_metrics.initial_state()))
    outputs = [call.outputs[OUTPUT] for call in runner.evaluate(feed, outputs=True)]
    return Snapshot(runner.weights(), runner.optimizer_state(), np.concatenate(outputs))


def _random_dataset(config: ModelConfig) -> ArrayDataset:
    """Return the same data in every process. Token ids are padded on the left, some entirely."""
    random, size = np.random.RandomState(0), (_ROWS, *config.inputs[INPUT].shape)
    x: Array = random.normal(size=size).astype(np.float32)
    if config.inputs[INPUT].dtype == "int32":
        is_token = np.arange(size[1]) >= random.randint(size[1] + 1, size=(_ROWS, 1))
        x = (random.randint(1, VOCABULARY_SIZE, size) * is_token).astype(np.int32)
    y = x.reshape(_ROWS, -1)[:, -config.num_classes :].argmax(axis=1).astype(np.int32)
    key = f"random {x.shape} {x.dtype}"
    fields = {
        input_key(INPUT): Field(f"{key} x", x, x.shape[1:]),
        target_key(OUTPUT): Field(f"{key} y", y, ()),
    }
    return ArrayDataset(fields, np.arange(_ROWS, dtype=np.int32))


def measure_matmul(engine: Engine, dtype: str) -> tuple[float, float]:
    """Return FLOP/s over all replicas: in the first call, and in the best of the next three."""
    from keras import ops

    side = 1024 if engine.device.accelerator == "cpu" else 8192

    def multiply(row: Array) -> Array:
        # The largest eigenvalue is near 1, so the matrix's powers neither overflow nor vanish.
        power = matrix = ops.cast(ops.sin(row[:, None] * row) / (2 * side) ** 0.5, dtype)
        for _ in range(_MATMULS):
            power = ops.matmul(power, matrix)
        return ops.sum(ops.cast(power, "float32"))  # type: ignore[no-any-return]

    compiled = engine.backend.compile_replicated(multiply)
    rows = np.random.RandomState(0).uniform(-99, 99, (engine.device.replicas, side))
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        compiled(rows.astype(np.float32))
        seconds.append(time.perf_counter() - started)
    flops = 2 * side**3 * _MATMULS * len(rows)
    return flops / seconds[0], flops / min(seconds[1:])
