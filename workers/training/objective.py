"""The loss and the metrics, as pure functions that any engine can compile.

All that a batch adds to the scores is one vector, its tally. Tallies add up across replicas,
steps and restarts, and `scores` turns their sum into numbers by name.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from fitd.preprocessing.outputs import Classes, Numbers
from fitd.protocol import Scores
from fitd.spec import metrics
from workers.training.network import instantiate
from workers.training.recipe import Recipe
from workers.training.step import Tensor

Tally = NDArray[np.floating[Any]]
LOSS, ROWS, LOSS_IN_OWN_UNITS = range(3)


class Objective:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._output = recipe, recipe.output
        self._loss = instantiate(recipe.loss, reduction=None)
        self._metrics = [(metric, self._instantiate(metric)) for metric in recipe.metrics]
        self._build_metrics()
        variables = [variable for _, made in self._metrics for variable in made.variables]
        self._size = 3 + sum(math.prod(variable.shape) for variable in variables)

    def empty_tally(self) -> Tally:
        return np.zeros(self._size, np.float32)

    def losses(self, x: Tensor, y: Tensor, outputs: Tensor) -> Tensor:
        """The loss of each row."""
        if isinstance(self._output, Numbers):
            return self._row_losses(*self._aligned(self._output, x, y, outputs))
        if self._recipe.loss.needs == "indices":
            return self._row_losses(y, outputs)
        if outputs.shape[-1] == 1:
            return self._row_losses(ops.cast(y, "float32")[:, None], outputs)
        return self._row_losses(ops.one_hot(y, outputs.shape[-1]), outputs)

    def tally(self, x: Tensor, y: Tensor, outputs: Tensor, real: Tensor, loss: Tensor) -> Tensor:
        """`loss` is the sum over the real rows. They alone count in the metrics too."""
        views = self._views(x, y, outputs)
        own_loss = loss
        if isinstance(self._output, Numbers) and self._output.unscaling:
            own_loss = ops.sum(self._row_losses(*views["numbers"]) * real)
        parts = [loss, ops.sum(real), own_loss]
        for metric, made in self._metrics:
            empty = [ops.zeros(variable.shape, variable.dtype) for variable in made.variables]
            truth, guess = views[metric.reads]
            # Some metrics weigh rows, and others every number in them.
            by_number = isinstance(metric, metrics.AUC | metrics.Precision | metrics.TruePositives)
            weights = real[:, None] if by_number else real
            parts += made.stateless_update_state(empty, truth, guess, sample_weight=weights)
        return ops.concatenate([ops.reshape(ops.cast(part, "float32"), (-1,)) for part in parts])

    def scores(self, tally: Tally, *, own_units: bool = False) -> Scores:
        scores = {"loss": float(tally[LOSS_IN_OWN_UNITS if own_units else LOSS] / tally[ROWS])}
        start = 3
        for metric, made in self._metrics:
            state = []
            for variable in made.variables:
                end = start + math.prod(variable.shape)
                state.append(tally[start:end].reshape(variable.shape).astype(variable.dtype))
                start = end
            scores[metric.key] = float(np.asarray(made.stateless_result(state)))
        return {key: score if math.isfinite(score) else None for key, score in scores.items()}

    def _row_losses(self, truth: Tensor, outputs: Tensor) -> Tensor:
        losses = self._loss(truth, outputs)
        within_row = list(range(1, len(losses.shape)))
        return ops.mean(losses, within_row) if within_row else losses

    def _aligned(self, output: Numbers, x: Tensor, y: Tensor, outputs: Tensor) -> list[Tensor]:
        """Truth and prediction, on one scale and of one shape."""
        horizon = output.horizon
        if horizon and horizon.relative:
            latest = x if horizon.every_step else x[:, -1]
            anchors = [latest[..., : len(output.sources)]] * len(horizon.steps)
            outputs = outputs + ops.concatenate(anchors, axis=-1)
        if horizon and horizon.every_step:
            y = ops.where(ops.isnan(y), ops.stop_gradient(outputs), y)
        return [y, outputs]

    def _views(self, x: Tensor, y: Tensor, outputs: Tensor) -> dict[str, list[Tensor]]:
        """Truth and prediction in each form that a metric may read."""
        output = self._output
        if isinstance(output, Classes):
            return self._class_views(output, y, outputs)
        pair = self._aligned(output, x, y, outputs)
        if output.horizon and output.horizon.every_step:
            pair = [each[:, -1] for each in pair]
        pair = [ops.reshape(each, (each.shape[0], -1)) for each in pair]
        if unscaling := output.unscaling:
            scale, offset = (
                np.resize(np.array(values, np.float32), pair[0].shape[1])
                for values in (unscaling.scale, unscaling.offset)
            )
            pair = [each * scale + offset for each in pair]
        return {"numbers": pair}

    def _class_views(self, output: Classes, y: Tensor, outputs: Tensor) -> dict[str, list[Tensor]]:
        link = {"none": lambda same: same, "softmax": ops.softmax, "sigmoid": ops.sigmoid}
        chances = link[output.link](outputs)
        if chances.shape[-1] == 1:
            chances = ops.concatenate([1 - chances, chances], axis=-1)
        one_hot = positive = [ops.one_hot(y, len(output.labels)), chances]
        if output.positive is not None:
            positive = [each[:, output.positive, None] for each in one_hot]
        return {
            "indices": [y, chances],
            "one_hot": one_hot,
            "positive": positive,
            "numbers": one_hot,
        }

    def _instantiate(self, metric: metrics.Metric) -> Any:
        if metric.type == "Accuracy":
            return keras.metrics.SparseCategoricalAccuracy()
        one_column = isinstance(self._output, Classes) and self._output.positive is not None
        if isinstance(metric, metrics.F1Score) and one_column:
            return instantiate(metric, threshold=metric.threshold or 0.5)
        return instantiate(metric)

    def _build_metrics(self) -> None:
        """These make their variables only when they first see data."""
        if isinstance(self._output, Numbers):
            every_step = self._output.horizon and self._output.horizon.every_step
            width = math.prod(self._output.shape[1:] if every_step else self._output.shape)
        else:
            width = 1 if self._output.positive is not None else len(self._output.labels)
        for metric, made in self._metrics:
            if isinstance(metric, metrics.F1Score | metrics.R2Score):
                made.update_state(ops.zeros((1, width)), ops.zeros((1, width)))
