"""The loss and the metrics of a forecast whose windows are normalized."""

import keras
import numpy as np
from keras import ops

from fitd.preprocessing.outputs import Numbers
from fitd.spec.base import INPUT
from workers.data.dataset import Batch, input_key
from workers.modeling.model_config import OutputConfig
from workers.modeling.output_scorer import OutputScorer
from workers.modeling.tensors import Tensor


class ForecastScorer(OutputScorer):
    """Trains in each window's own units, so that small and large series count alike.

    The job's loss is for the forecast itself, and the pinball loss for its quantiles. A step that
    lacks a target counts in neither, and in no metric.
    """

    def __init__(self, name: str, config: OutputConfig, model: keras.Model) -> None:
        assert isinstance(config.target, Numbers)
        assert config.target.horizon
        self._horizon, self._targets = config.target.horizon, len(config.target.sources)
        super().__init__(name, config, model)

    def row_losses(self, batch: Batch, outputs: Tensor, class_weight: Tensor = None) -> Tensor:
        y, present = self._read_targets(batch)
        center, scale = self._horizon.statistics(batch[input_key(INPUT)], ops)
        levels = ops.reshape(outputs, (*y.shape[:2], self._horizon.levels, self._targets))
        return self._row_losses((y - center) / scale, levels, present)

    def measure(
        self, batch: Batch, outputs: Tensor, loss_sum: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        y, present = self._read_targets(batch)
        statistics = self._horizon.statistics(batch[input_key(INPUT)], ops)
        levels = self._horizon.denormalize(outputs, statistics, ops)
        forecast = self._horizon.forecast(levels, ops)
        pair = [ops.reshape(values, (-1, self._targets)) for values in (y, forecast)]
        weights, state = ops.reshape(present, (-1,)), []
        for _, metric in self._metrics:
            zeros = [ops.zeros(variable.shape, variable.dtype) for variable in metric.variables]
            state += metric.stateless_update_state(zeros, *pair, sample_weight=weights)
        return ops.sum(self._row_losses(y, levels, present)), state

    def _read_targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return `(rows, steps, targets)` without NaN, and the `(rows, steps)` that count."""
        steps = len(self._horizon.steps)
        y = ops.reshape(batch[self._key], (batch["mask"].shape[0], steps, -1))[..., : self._targets]
        is_missing = ops.isnan(y)
        present = 1 - ops.max(ops.cast(is_missing, "float32"), axis=2)
        return ops.where(is_missing, 0.0, y), present * batch["mask"][:, None]

    def _row_losses(self, y: Tensor, levels: Tensor, present: Tensor) -> Tensor:
        """Return each row's mean over its steps and levels."""
        losses = self._loss(y, levels[:, :, 0])
        if self._horizon.quantiles:
            quantiles = np.array(self._horizon.quantiles, np.float32)[:, None]
            errors = y[:, :, None] - levels[:, :, 1:]
            # Doubled, the pinball loss of the median is the absolute error.
            pinball = 2 * ops.maximum(errors * quantiles, errors * (quantiles - 1))
            losses = (losses + ops.sum(ops.mean(pinball, axis=3), axis=2)) / self._horizon.levels
        steps = ops.maximum(ops.sum(present, axis=1), 1.0)
        return ops.sum(losses * present, axis=1) / steps

    @property
    def _width(self) -> int:
        return self._targets
