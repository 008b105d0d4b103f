"""A model's total loss, and the scores of all its outputs.

Everything that a batch adds to the scores goes into one vector, the metric state. Those vectors
can be summed over replicas, steps and restarts, and `result` turns the sum into named scores.
"""

import math
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from fitd.protocol.training import Scores
from fitd.spec.metrics import score_key
from workers.data.dataset import Batch
from workers.modeling.forecast_scorer import ForecastScorer
from workers.modeling.model_config import ModelConfig
from workers.modeling.output_scorer import OutputScorer
from workers.modeling.tensors import Tensor

MetricState = NDArray[np.floating[Any]]
"""The three sums below, and then for each output the flattened variables of its Keras metrics.

With several outputs, each output's entries start with its own loss sum and unscaled loss sum.
For a stacked model, it ends in each member's loss sum. Checkpoints hold this vector.
"""
LOSS_SUM, ROW_COUNT, UNSCALED_LOSS_SUM = _SUMS = range(3)

Outputs = dict[str, Tensor]
"""The values that a model gives, by output."""


class LossSums(NamedTuple):
    """Losses, summed over a batch's real rows."""

    total: Tensor
    """What training lowers: the outputs' weighted losses, and any regularizers' penalties."""
    by_output: dict[str, Tensor]
    by_member: Tensor = None
    """For a stacked model, `(members,)`: each member's part of `total`."""


class LossAndMetrics:
    def __init__(self, config: ModelConfig, model: keras.Model) -> None:
        self._outputs = config.outputs
        self._scorers = {
            name: (ForecastScorer if one.normalized_horizon else OutputScorer)(name, one, model)
            for name, one in self._outputs.items()
        }
        self._has_several = len(self._scorers) > 1
        self._members = config.members if config.members > 1 else 0

    def initial_state(self) -> MetricState:
        sizes = (2 * self._has_several + scorer.state_size for scorer in self._scorers.values())
        return np.zeros(len(_SUMS) + sum(sizes) + self._members, np.float32)

    def count_examples(self, state: MetricState) -> float:
        return float(state[ROW_COUNT])

    def loss_sums(self, batch: Batch, outputs: Outputs, class_weight: Tensor = None) -> LossSums:
        """`class_weight` is as `ModelConfig.join_class_weights` gives it."""
        by_output, by_row, start = {}, {}, 0
        for name, output in self._outputs.items():
            own = None if class_weight is None else class_weight[start : start + output.num_classes]
            by_row[name] = self._scorers[name].row_losses(batch, outputs[name], own)
            by_output[name] = ops.sum(by_row[name])
            start += output.num_classes
        by_member = self.sum_by_member(self._add_weighted(by_row)) if self._members else None
        return LossSums(self._add_weighted(by_output), by_output, by_member)

    def add_penalty(self, losses: LossSums, penalty: Tensor, mask: Tensor) -> LossSums:
        """Add regularizers' penalties for each real row. Members take even shares of them."""
        if not self._members:
            return losses._replace(total=losses.total + penalty * ops.sum(mask))
        shares = penalty / self._members * self.sum_by_member(mask)
        return LossSums(losses.total + ops.sum(shares), losses.by_output, losses.by_member + shares)

    def sum_by_member(self, by_row: Tensor) -> Tensor:
        return ops.sum(ops.reshape(by_row, (-1, self._members)), axis=0)

    def _add_weighted(self, by_output: dict[str, Tensor]) -> Tensor:
        weights = {name: output.loss_weight for name, output in self._outputs.items()}
        return reduce(add, [v if weights[n] == 1 else v * weights[n] for n, v in by_output.items()])

    def batch_state(self, batch: Batch, outputs: Outputs, losses: LossSums) -> Tensor:
        """Return the metric state of one batch. Only its real rows count."""
        state = [losses.total, ops.sum(batch["mask"]), losses.total]
        for name, scorer in self._scorers.items():
            if self._has_several:
                unscaled, variables = scorer.measure(batch, outputs[name], losses.by_output[name])
                state += [losses.by_output[name], unscaled, *variables]
            else:
                state[UNSCALED_LOSS_SUM], variables = scorer.measure(
                    batch, outputs[name], losses.total
                )
                state += variables
        state += [losses.by_member] if self._members else []
        return ops.concatenate([ops.reshape(ops.cast(part, "float32"), (-1,)) for part in state])

    def result(self, state: MetricState, *, unscaled: bool = False) -> Scores:
        """Return the losses and the metrics by Keras's keys, with None for any that is not finite.

        Metrics are always in the target's original units. An output's loss is in the scaled units
        that the model was trained on, unless `unscaled` is true. The total loss of several outputs
        is always scaled, since their own units cannot be added up.
        """
        rows, start = state[ROW_COUNT], len(_SUMS)
        scores = {"loss": float(state[UNSCALED_LOSS_SUM if unscaled else LOSS_SUM] / rows)}
        for name, scorer in self._scorers.items():
            own = {}
            if self._has_several:
                own["loss"], start = float(state[start + unscaled] / rows), start + 2
            own |= scorer.results(state[start : (start := start + scorer.state_size)])
            scores |= {score_key(key, name, self._scorers): score for key, score in own.items()}
        return {key: score if math.isfinite(score) else None for key, score in scores.items()}
