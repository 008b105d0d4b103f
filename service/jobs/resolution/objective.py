"""The loss, the metrics and the class weights, checked against the target and the output layer."""

import polars as pl

from fitd.errors import InvalidInputError, pointer_to, suggest
from fitd.notice import Notice
from fitd.preprocessing.columns import positions
from fitd.preprocessing.outputs import Classes, Numbers
from fitd.spec import losses, metrics
from fitd.spec.job import JobSpec
from fitd.spec.layers.core import Dropout, Softmax
from fitd.spec.model import Stack
from fitd.spec.summary import Summary
from service.jobs.preparation import Fitted

_PROBABILITIES = ("softmax", "sigmoid")
_BOUNDED = (*_PROBABILITIES, "relu", "tanh", "softplus", "exponential")


def resolve(
    spec: JobSpec, model: Stack, summary: Summary, fitted: Fitted
) -> tuple[losses.Loss, list[metrics.Metric], Classes | Numbers, list[Notice]]:
    output, shape = fitted.preprocessing.output, list(summary.layers[-1].output_shape)
    activation, warnings = _last_activation(model), []
    if isinstance(output, Classes):
        count = len(output.labels)
        if shape not in ([count], [1] if count == 2 else [count]):
            raise _misshapen(summary, [count], f"there are {count} classes")
        loss = spec.loss or _infer_loss(shape[0], activation)
        _check_class_loss(loss, shape[0], activation, summary)
        independent = shape == [1] or isinstance(loss, losses.BinaryCrossentropy)
        link = "none" if activation in _PROBABILITIES else "sigmoid" if independent else "softmax"
        output = output.model_copy(update={"link": link})
        default: metrics.Metric = metrics.Accuracy()
    else:
        if shape != output.shape:
            raise _misshapen(summary, output.shape, f"the target has shape {output.shape}")
        loss = spec.loss or losses.MeanSquaredError()
        if loss.needs != "numbers":
            raise InvalidInputError(
                f"{loss.type} is for classes, and the target is numbers. Use mse or mae; or, "
                'if each row has one label, set `data.task` to "classification".',
                pointer="/loss",
            )
        if output.unscaling and activation in _BOUNDED:
            message = (
                f"The target is scaled to mean 0, and {activation} on the output layer cannot "
                "reach all of it. Leave that activation out."
            )
            warnings.append(Notice(code="bounded_output", message=message))
        default = metrics.MeanAbsoluteError(name="mae")
    chosen = [default] if spec.metrics is None else spec.metrics
    _check_metrics(chosen, output)
    return loss, chosen, output, warnings


def class_weights(spec: JobSpec, fitted: Fitted) -> list[float] | None:
    given, output, counts = spec.class_weight, fitted.preprocessing.output, fitted.class_counts
    if not given:
        return None
    if not isinstance(output, Classes) or counts is None:
        raise InvalidInputError("The target has no classes to weigh.", pointer="/class_weight")
    if given == "balanced":
        return [sum(counts) / (len(counts) * max(count, 1)) for count in counts]
    weights = [1.0] * len(counts)
    for label, index in zip(given, positions(pl.Series(list(given)), output.labels), strict=True):
        if index is None:
            raise InvalidInputError(
                f"{label!r} is not a class. {suggest(label, output.labels)}",
                pointer=pointer_to("class_weight", label),
            )
        weights[index] = given[label]
    return weights


def _last_activation(model: Stack) -> str:
    for layer in reversed(model.layers):
        if isinstance(layer, Softmax):
            return "softmax"
        if hasattr(layer, "activation"):
            return str(layer.activation)
        if layer.elementwise and not isinstance(layer, Dropout):
            break
    return "linear"


def _misshapen(summary: Summary, wanted: list[int], because: str) -> InvalidInputError:
    last, index = summary.layers[-1], len(summary.layers) - 1
    same_rank = len(last.output_shape) == len(wanted)
    remedy = f"End it with a Dense layer of {wanted[-1]} units"
    if not same_rank:
        more = len(last.output_shape) > len(wanted)
        remedy += ", after a Flatten or a global pooling" if more else ", and keep every step"
    sized = [i for i, layer in enumerate(summary.layers) if layer.parameters]
    is_dense = same_rank and sized and summary.layers[sized[-1]].type == "Dense"
    return InvalidInputError(
        f"The model gives outputs of shape {list(last.output_shape)}, but {because}. {remedy}.",
        pointer=pointer_to("model", "layers", *((sized[-1], "units") if is_dense else (index,))),
    )


def _infer_loss(units: int, activation: str) -> losses.Loss:
    from_logits = activation not in _PROBABILITIES
    if units == 1 or activation == "sigmoid":
        return losses.BinaryCrossentropy(from_logits=from_logits)
    return losses.SparseCategoricalCrossentropy(from_logits=from_logits)


def _check_class_loss(loss: losses.Loss, units: int, activation: str, summary: Summary) -> None:
    if units == 1 and activation in ("softmax", "log_softmax"):
        raise InvalidInputError(
            "A softmax over one unit is always 1. Use sigmoid, or two units.",
            pointer=pointer_to("model", "layers", len(summary.layers) - 1),
        )
    if units == 1 and loss.needs in ("indices", "one_hot"):
        raise InvalidInputError(
            f"{loss.type} needs an output for each class, and the model has one for both. Use "
            "binary_crossentropy, or two units.",
            pointer="/loss",
        )
    if isinstance(loss, losses.BinaryCrossentropy) and units > 2 and activation == "softmax":
        raise InvalidInputError(
            f"{loss.type} is for two classes, and there are {units}. Use "
            "sparse_categorical_crossentropy.",
            pointer="/loss",
        )
    if isinstance(loss, losses.Crossentropy) and loss.from_logits == (activation in _PROBABILITIES):
        remedy = (
            f"The output layer's {activation} already gives probabilities. Leave out from_logits"
            if loss.from_logits
            else f"{loss.type} takes probabilities, and the output layer's activation is "
            f"{activation}. Make it {'sigmoid' if units == 1 else 'softmax'}, or set "
            '"from_logits": true'
        )
        raise InvalidInputError(f"{remedy}.", pointer="/loss")


def _check_metrics(chosen: list[metrics.Metric], output: Classes | Numbers) -> None:
    keys = ["loss"]
    for index, metric in enumerate(chosen):
        fault = None
        class_id = getattr(metric, "class_id", None)
        if isinstance(output, Numbers) and metric.reads != "numbers":
            fault = f"{metric.type} is for classes, and the target is a number. Try mae."
        elif metric.key in keys or metric.key.startswith("val_"):
            fault = f"The key {metric.key!r} is taken. Give this metric another `name`."
        elif isinstance(output, Classes) and class_id is not None:
            if output.positive is not None:
                fault = "This metric speaks of `data.positive_class`. Leave out class_id."
            elif class_id >= len(output.labels):
                fault = f"class_id must be below {len(output.labels)}, the number of classes."
        if fault:
            raise InvalidInputError(fault, pointer=pointer_to("metrics", index))
        keys.append(metric.key)
