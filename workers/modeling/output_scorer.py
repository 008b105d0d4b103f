"""The loss and the metrics of one output, as pure functions that any backend can compile."""

import math
from collections.abc import Iterator

import keras
import numpy as np
from keras import ops

from fitd.preprocessing.outputs import Classes, MultiLabel, Numbers
from fitd.spec import losses, metrics
from fitd.spec.base import INPUT
from workers.data.dataset import SAMPLE_WEIGHT, Array, Batch, input_key, target_key
from workers.modeling import plugins
from workers.modeling.builder import instantiate
from workers.modeling.model_config import OutputConfig
from workers.modeling.tensors import Tensor

_MetricInputs = dict[str, list[Tensor]]
"""`[y_true, y_pred]` in each form that a metric may read, by the name in `Metric.reads`."""


class OutputScorer:
    """Compares the values that the model gives for one output with the batch's targets for it."""

    def __init__(self, name: str, config: OutputConfig, model: keras.Model) -> None:
        self._key, self._output = target_key(name), config.target
        custom = plugins.find_loss(model) if isinstance(config.loss, losses.PluginLoss) else None
        self._loss = custom or instantiate(config.keras_loss, reduction=None)
        self._loss_is_sparse = bool(custom) or config.keras_loss.needs == "indices"
        self._metrics = [(spec, self._build_metric(spec)) for spec in config.metrics]
        variables = [variable for _, metric in self._metrics for variable in metric.variables]
        self.state_size = sum(math.prod(variable.shape) for variable in variables)

    def row_losses(self, batch: Batch, outputs: Tensor, class_weight: Tensor = None) -> Tensor:
        """Return each row's weighted loss, 0 for padding. `class_weight` is `(classes,)`."""
        if isinstance(self._output, Numbers):
            losses = self._loss(*self._align(self._output, batch, outputs))
        else:
            losses = self._class_losses(batch[self._key], outputs, class_weight)
        return _weighted_rows(losses, batch)

    def measure(
        self, batch: Batch, outputs: Tensor, loss_sum: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return `loss_sum` in the target's own units, and each variable of the metrics."""
        mask, state = batch["mask"], []
        if isinstance(self._output, Classes):
            inputs = self._class_metric_inputs(self._output, batch[self._key], outputs)
        else:
            inputs = self._number_metric_inputs(self._output, batch, outputs)
            is_crossentropy = isinstance(self._loss, keras.losses.BinaryCrossentropy)
            if self._output.unscaling and not is_crossentropy:
                loss_sum = ops.sum(_weighted_rows(self._loss(*inputs["numbers"]), batch))
        for spec, metric in self._metrics:
            y_true, y_pred = inputs[spec.reads]
            targets_per_row = y_true.shape[0] // mask.shape[0]
            weights = mask if targets_per_row == 1 else ops.repeat(mask, targets_per_row)
            if spec.type == "Accuracy":  # Keras's metric has many more operations to trace.
                is_right = ops.equal(ops.argmax(y_pred, axis=-1), y_true)
                state += [ops.sum(ops.where(is_right, weights, 0.0)), ops.sum(weights)]
                continue
            # These metrics take a weight for each element, and the others one for each row.
            if isinstance(spec, metrics.AUC | metrics.Precision | metrics.TruePositives):
                weights = weights[:, None]
            zeros = [ops.zeros(variable.shape, variable.dtype) for variable in metric.variables]
            state += metric.stateless_update_state(zeros, y_true, y_pred, sample_weight=weights)
        return loss_sum, state

    def results(self, state: Array) -> Iterator[tuple[str, float]]:
        """Yield each metric's key and value, from a sum of their flattened variables."""
        start = 0
        for spec, metric in self._metrics:
            values = []
            for variable in metric.variables:
                end = start + math.prod(variable.shape)
                values.append(state[start:end].reshape(variable.shape).astype(variable.dtype))
                start = end
            if isinstance(metric, keras.metrics.MeanMetricWrapper):
                # Most metrics are means, and Keras takes a millisecond to divide two numbers.
                yield spec.key, float(values[0] / values[1])
            else:
                yield spec.key, float(np.asarray(metric.stateless_result(values)))

    def _class_losses(self, y: Tensor, outputs: Tensor, class_weight: Tensor) -> Tensor:
        """Return the loss of each target, giving the loss its labels in the form that it takes."""
        outputs = _with_class_axis(y, outputs)
        if self._loss_is_sparse:
            y_true = y
        elif outputs.shape[-1] == 1:
            y_true = ops.cast(y, "float32")[..., None]
        else:
            y_true = ops.one_hot(y, outputs.shape[-1])
        losses = self._loss(y_true, outputs)
        if class_weight is None:
            return losses
        weights = ops.take(class_weight, y)
        return losses * (weights if losses.shape == weights.shape else _mean_per_row(weights))

    def _align(self, output: Numbers, batch: Batch, outputs: Tensor) -> list[Tensor]:
        """Return `[y_true, y_pred]` on the same scale. Only forecasts need any change."""
        y, horizon = batch[self._key], output.horizon
        if horizon and horizon.relative:
            # The model predicts the change from the latest value.
            window = batch[input_key(INPUT)]
            latest = window if horizon.every_step else window[:, -1]
            anchors = [latest[..., : len(output.sources)]] * len(horizon.steps)
            outputs = outputs + ops.concatenate(anchors, axis=-1)
        if horizon and horizon.every_step:
            # A missing target inside a window adds no loss and no gradient.
            y = ops.where(ops.isnan(y), ops.stop_gradient(outputs), y)
        return [y, outputs]

    def _number_metric_inputs(
        self, output: Numbers, batch: Batch, outputs: Tensor
    ) -> _MetricInputs:
        """Flatten to `(rows, values)` in original units. A forecast counts only its last step."""
        pair = self._align(output, batch, outputs)
        if output.horizon and output.horizon.every_step:
            pair = [values[:, -1] for values in pair]
        pair = [ops.reshape(values, (values.shape[0], -1)) for values in pair]
        if unscaling := output.unscaling:
            scale, offset = (
                np.resize(np.array(values, np.float32), pair[0].shape[1])
                for values in (unscaling.scale, unscaling.offset)
            )
            pair = [values * scale + offset for values in pair]
        return {"numbers": pair}

    def _class_metric_inputs(self, output: Classes, y: Tensor, outputs: Tensor) -> _MetricInputs:
        """Flatten per-pixel or per-token targets to `(N, classes)`.

        The `positive` form of a multi-label target keeps its shape, `(rows, labels)`.
        """
        link = {"none": lambda values: values, "softmax": ops.softmax, "sigmoid": ops.sigmoid}
        probabilities = link[output.link](_with_class_axis(y, outputs))
        if output.shape:
            y = ops.reshape(y, (-1,))
            probabilities = ops.reshape(probabilities, (-1, probabilities.shape[-1]))
        if probabilities.shape[-1] == 1:
            probabilities = ops.concatenate([1 - probabilities, probabilities], axis=-1)
        one_hot = positive = [ops.one_hot(y, len(output.labels)), probabilities]
        if output.positive is not None:
            positive = [ops.reshape(p[:, output.positive], (-1, self._width)) for p in one_hot]
        sparse = [y, probabilities]
        numbers = positive if isinstance(output, MultiLabel) else one_hot
        return {"indices": sparse, "one_hot": one_hot, "positive": positive, "numbers": numbers}

    @property
    def _width(self) -> int:
        """The number of columns in the inputs of F1 and R²."""
        output = self._output
        if isinstance(output, Numbers):
            every_step = output.horizon and output.horizon.every_step
            return math.prod(output.shape[1:] if every_step else output.shape)
        if output.multi_label:
            return output.shape[0]
        return 1 if output.positive is not None else len(output.labels)

    def _build_metric(self, spec: metrics.Metric) -> keras.Metric:
        classes = self._output if isinstance(self._output, Classes) else None
        if spec.type == "Accuracy":
            return keras.metrics.SparseCategoricalAccuracy()
        if classes and isinstance(spec, metrics.MeanIoU):
            return keras.metrics.MeanIoU(len(classes.labels), sparse_y_pred=False)
        if classes and isinstance(spec, metrics.F1Score) and classes.positive is not None:
            metric = instantiate(spec, threshold=spec.threshold or 0.5)
        else:
            metric = instantiate(spec)
        if isinstance(spec, metrics.F1Score | metrics.R2Score):
            # These create their variables only when they first see data.
            metric.update_state(ops.zeros((1, self._width)), ops.zeros((1, self._width)))
        return metric


def _with_class_axis(y: Tensor, outputs: Tensor) -> Tensor:
    """Add a last axis of length 1 to outputs that have a single unit for each target."""
    return outputs if len(outputs.shape) > len(y.shape) else outputs[..., None]


def _weighted_rows(losses: Tensor, batch: Batch) -> Tensor:
    """Return the mean of each row of `(rows, ...)` losses, times its weight and its mask."""
    weights = batch["mask"] * batch[SAMPLE_WEIGHT] if SAMPLE_WEIGHT in batch else batch["mask"]
    return _mean_per_row(losses) * weights


def _mean_per_row(values: Tensor) -> Tensor:
    inner_axes = list(range(1, len(values.shape)))
    return ops.mean(values, inner_axes) if inner_axes else values
