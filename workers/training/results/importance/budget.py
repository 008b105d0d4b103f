"""How much work a job may spend on the importance of its columns.

Work is counted in multiplications, and other costs as the number of those that take as long on a
CPU. It follows from the job alone and never from a clock, so a repeated job gives the same report.
"""

import math
from dataclasses import dataclass
from typing import Self

from fitd.spec.layers.base import Node
from fitd.spec.layers.external import Application
from fitd.spec.layers.recurrent import Bidirectional, Recurrent
from workers.modeling.model_config import ModelConfig

_MIN_WORK, _MAX_WORK = 1.5e9, 1e11
_SHARE_OF_TRAINING = 0.03
_PASSES_PER_TRAINED_ROW = 3
"""A training step costs about as much as three forward passes."""
_WORK_PER_COLUMN = 3e6
"""Each column makes a job longer before it trains, so a wide table may take longer here too."""
_MAX_WORK_PER_MEMBER = 4e8
"""Likewise each member has to be built and saved, so it gets one call unless that is very slow."""

_COST_OF_INPUT, _COST_OF_ACTIVATION, _COST_OF_OUTPUT = 30, 20, 300
"""Each value is copied, written to memory by a layer, or decoded and compared with its target."""
_COST_OF_LAYER_CALL = 1e7
"""Keras's own time in Python for one layer. A recurrent layer takes several for each step."""
_RECURRENT_CALLS_PER_STEP, _APPLICATION_LAYERS = 4, 200
_PIXELS_PER_APPLICATION_WEIGHT = 300
"""A Keras application uses each weight about once for this many pixels."""

_BATCH_SIZES = [2**power for power in range(11, -1, -1)]
"""JAX prepares each operation once for each shape, so jobs share a few sizes."""
_MAX_BATCH_VALUES = 2**22


@dataclass(frozen=True)
class Budget:
    rows: int
    """How many rows the model may predict in all."""
    batch_size: int
    """How many to predict in each call."""

    @classmethod
    def for_job(
        cls, config: ModelConfig, trained_rows: int, columns: int, members: int = 1
    ) -> Self:
        """Return the budget for a model, or for several `members` that each have this config.

        `trained_rows` counts a row once for each time that any of them was trained on it.
        """
        nodes = config.leaf_nodes()
        inputs, outputs = (
            sum(map(math.prod, shapes.values()))
            for shapes in (config.input_shapes, config.output_shapes)
        )
        activations = [math.prod(node.shape) + node.hidden_activations for node in nodes]
        # A plugin's layers are unknown, so each weight is taken to be used at every position.
        plugin_weights = config.count_params() - sum(node.parameters for node in config.nodes())
        positions = max(math.prod(shape[:-1]) for shape in config.input_shapes.values())
        model_cost = sum(map(_multiplications, nodes)) + plugin_weights * positions
        model_cost += _COST_OF_ACTIVATION * sum(activations)
        row_cost = model_cost + _COST_OF_INPUT * inputs + _COST_OF_OUTPUT * outputs
        call_cost = _COST_OF_LAYER_CALL * sum(map(_layer_calls, nodes))

        training = _PASSES_PER_TRAINED_ROW * trained_rows * model_cost
        work = _MIN_WORK + _WORK_PER_COLUMN * columns + _SHARE_OF_TRAINING * training
        work = min(work + (members - 1) * min(call_cost, _MAX_WORK_PER_MEMBER), _MAX_WORK)
        largest = max(_MAX_BATCH_VALUES // max(inputs, *activations), 1)
        options = [
            # A batch that passes from one member's rows to the next takes a call for each.
            cls(size * max(int(work // (call_cost + size * row_cost)) - (members - 1), 0), size)
            for size in _BATCH_SIZES
            if size <= largest
        ]
        most = max(option.rows for option in options)
        return next(option for option in options if option.rows >= 0.75 * most)


def _multiplications(node: Node) -> float:
    """Return about how many a layer does for one row: each weight, at each position."""
    positions = node.input_shapes[0][:-1]
    if node.layer.type == "Embedding":
        return 0
    if isinstance(node.layer, Application):
        return node.parameters * max(math.prod(positions) / _PIXELS_PER_APPLICATION_WEIGHT, 1)
    weights = sum(map(math.prod, node.weights.values()))
    is_recurrent = isinstance(node.layer, Recurrent | Bidirectional)
    return weights * math.prod(positions if is_recurrent else node.shape[:-1])


def _layer_calls(node: Node) -> int:
    if isinstance(node.layer, Recurrent | Bidirectional):
        directions = 2 if isinstance(node.layer, Bidirectional) else 1
        return directions * _RECURRENT_CALLS_PER_STEP * node.input_shapes[0][0]
    return _APPLICATION_LAYERS if isinstance(node.layer, Application) else 1
