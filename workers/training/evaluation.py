"""Runs a model over a whole part of the data, for its scores or its predictions."""

from typing import NamedTuple

import numpy as np

from fitd.preprocessing.outputs import Classes, Numbers
from fitd.protocol.training import Scores
from workers.data.dataset import Array, Dataset, Rows, target_key
from workers.engines.feeding import Feed
from workers.engines.step_runner import AfterCall, StepRunner
from workers.modeling.loss_and_metrics import MetricState
from workers.training.backtest import Backtest, decode_forecast
from workers.training.folds import FoldRunner

Runner = StepRunner | FoldRunner


def evaluate(runner: Runner, feed: Feed, after_call: AfterCall = lambda _: None) -> MetricState:
    """Return the metric state summed over all rows, in float64."""
    total = runner.loss_and_metrics.initial_state().astype(np.float64)
    for call in runner.evaluate(feed):
        total += call.metric_state
        after_call(call)
    return total


class Predictions(NamedTuple):
    """One output's predictions for held-out rows, beside their targets."""

    y_true: Array
    """Class numbers, or values in their original units with the shape of `y_pred`."""
    y_pred: Array
    """Values in their original units, or probabilities with the classes on the last axis.

    For per-pixel or per-token classes it holds only the predicted class numbers, to save memory.
    """
    backtest: Backtest | None
    """Set for a forecast, whose missing targets are NaN."""

    @property
    def classes(self) -> Array:
        """The predicted class numbers."""
        return self.y_pred.argmax(axis=-1) if self.y_pred.ndim > self.y_true.ndim else self.y_pred


def predict(
    runner: Runner, feed: Feed, after_call: AfterCall, every: int = 1
) -> tuple[Scores, dict[str, Predictions]]:
    """Return the scores of a part's rows, and each output's predictions for `rows[::every]`."""
    total = runner.loss_and_metrics.initial_state().astype(np.float64)
    outputs, done = runner.train_step.config.outputs, 0
    pieces: dict[str, list[Predictions]] = {name: [] for name in outputs}
    for call in runner.evaluate(feed, outputs=True):
        count, kept = len(next(iter(call.outputs.values()))), slice(-done % every, None, every)
        total, rows = total + call.metric_state, feed.dataset.rows[done : (done := done + count)]
        targets = feed.dataset.take(rows, map(target_key, outputs))
        for name, output in outputs.items():
            y, raw = targets[target_key(name)][kept], call.outputs[name][kept]
            pieces[name].append(_decode(output.target, y, raw, feed.dataset, rows[kept]))
        after_call(call)
    joined = {name: _concatenate(parts) for name, parts in pieces.items()}
    return runner.loss_and_metrics.result(total, unscaled=True), joined


def _decode(
    output: Classes | Numbers, y: Array, raw: Array, dataset: Dataset, rows: Rows
) -> Predictions:
    if isinstance(output, Classes):
        decoded, dtype = output.decode(raw), np.min_scalar_type(len(output.labels))
        is_per_position = output.shape and not output.multi_label
        y_pred = decoded.argmax(axis=-1).astype(dtype) if is_per_position else decoded
        return Predictions(y.astype(dtype), y_pred, None)
    if not output.horizon:
        return Predictions(output.unscale(y.reshape(raw.shape)), output.unscale(raw), None)
    return Predictions(*decode_forecast(output, y, raw, dataset, rows))


def _concatenate(pieces: list[Predictions]) -> Predictions:
    y_true, y_pred, backtests = zip(*pieces, strict=True)
    joined = backtests[0] and Backtest(*map(np.concatenate, zip(*backtests, strict=True)))
    return Predictions(np.concatenate(y_true), np.concatenate(y_pred), joined)
