"""The loss, the metrics and the class weights, checked against the target and the output layer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from fitd.errors import InvalidInputError, pointer_to, suggest
from fitd.notice import Notice
from fitd.preprocessing.cells import positions
from fitd.preprocessing.outputs import Classes, Numbers
from fitd.spec import losses
from fitd.spec.base import for_name
from fitd.spec.job import JobSpec
from fitd.spec.layers import graph, pooling, reshaping
from fitd.spec.layers.base import Node
from fitd.spec.layers.core import Dropout, Identity, Softmax
from fitd.spec.layers.external import Plugin
from fitd.spec.metrics import Accuracy, MeanAbsoluteError, Metric
from fitd.spec.model import Stack
from service.preparation.interface import PreparedData
from service.preparation.named_errors import about_output

_PROBABILITIES = ("softmax", "sigmoid")
_BOUNDED = (*_PROBABILITIES, "relu", "tanh", "softplus", "exponential")
_PASS_THROUGH: tuple[type, ...] = (Dropout, Identity, *pooling.LAYERS, *reshaping.LAYERS)


class ResolvedOutput(NamedTuple):
    """How one output is trained and measured."""

    loss: losses.Loss
    metrics: list[Metric]
    class_weights: list[float] | None
    output: Classes | Numbers
    """Classes have gained the function that turns the model's outputs into probabilities. Numbers
    have taken the shape of the model's outputs.
    """


def resolve_outputs(
    spec: JobSpec, model: Stack, nodes: list[Node], prepared: PreparedData, warnings: list[Notice]
) -> dict[str, ResolvedOutput]:
    """Return the spec's loss and metrics, or defaults, for each output in the model's order."""
    fields = ["loss", "metrics", *["class_weight"] * spec.weighs_classes_by_output]
    maps = [f"/{field}" for field in fields if isinstance(getattr(spec, field), dict)]
    outputs, resolved = prepared.preprocessing.outputs, {}
    for name, layer in model.output_layers(nodes).items():
        own = spec.for_output(name)
        own = _keep_what_suits(own, spec, name, outputs) if len(outputs) > 1 else own
        with about_output(spec.data, name, *maps):
            resolved[name] = _resolve_output(own, name, _Head(nodes, layer), prepared, warnings)
    if not any((spec.loss_weights or {}).get(name, 1) for name in outputs):
        message = "Every loss has the weight 0, so nothing would be learned. Raise one."
        raise InvalidInputError(message, pointer="/loss_weights")
    return resolved


def _keep_what_suits(
    own: JobSpec, spec: JobSpec, name: str, outputs: Mapping[str, Classes | Numbers]
) -> JobSpec:
    """Of the metrics and class weights that are given for all outputs, keep those for this kind.

    What suits no output is kept, so that it is checked and perhaps refused.
    """
    kinds = {isinstance(output, Numbers) for output in outputs.values()}
    is_numbers, update = isinstance(outputs[name], Numbers), dict[str, Any]()
    if isinstance(spec.metrics, list) and len(kinds) > 1:
        update["metrics"] = [m for m in spec.metrics if (m.reads == "numbers") == is_numbers]
    if is_numbers and len(kinds) > 1 and not spec.weighs_classes_by_output:
        update["class_weight"] = None
    return own.model_copy(update=update)


@dataclass(frozen=True)
class _Head:
    """One output layer among all of a model's nodes."""

    all_nodes: list[Node]
    name: str

    @property
    def nodes(self) -> list[Node]:
        """The layers that lead to this output, which is the last."""
        return graph.leading_to(self.all_nodes, self.name)

    def pointer(self, node: Node, *path: str) -> str:
        index = [other.name for other in self.all_nodes].index(node.shares or node.name)
        return pointer_to("model", "layers", index, *path)


def _resolve_output(
    spec: JobSpec, name: str, head: _Head, prepared: PreparedData, warnings: list[Notice]
) -> ResolvedOutput:
    """`spec` is that of this output alone."""
    output, nodes = prepared.preprocessing.outputs[name], head.nodes
    activation, ends_in_plugin = _last_activation(nodes), isinstance(nodes[-1].layer, Plugin)
    loss = for_name(spec.loss, name) or (losses.PluginLoss() if ends_in_plugin else None)
    if isinstance(loss, losses.PluginLoss) and not ends_in_plugin:
        message = "This loss is for a model that ends in a plugin. Choose another, or leave it out."
        raise InvalidInputError(message, pointer="/loss")

    defaults: list[Metric] = [MeanAbsoluteError(name="mae")]
    if isinstance(output, Classes):
        units = _units_per_position(output, head)
        loss = loss or _default_class_loss(units, activation)
        _check_class_loss(loss, units, activation, head)
        is_binary = units == 1 or isinstance(loss, losses.BinaryCrossentropy)
        link = "none" if activation in _PROBABILITIES else "sigmoid" if is_binary else "softmax"
        output = output.model_copy(update={"link": link})
        # Several target columns always have a mean absolute error.
        defaults = [Accuracy(), *defaults * (len(output.sources) > 1)]
    else:
        output, loss = _reshape_to_model(output, head), _regression_loss(loss, output)
        within_one = name in prepared.targets_within_one
        _check_regression_loss(loss, activation, targets_within_one=within_one)
        if output.unscaling and activation in _BOUNDED and not within_one:
            message = (
                f"The target is scaled to mean 0, and {activation} on the output layer cannot "
                "reach all of it. Leave that activation out."
            )
            warnings.append(Notice(code="bounded_output", message=message))
    metrics = spec.metrics if isinstance(spec.metrics, list) else defaults
    _check_metrics(metrics, output)
    weights = _resolve_class_weights(spec.class_weight, output, prepared.class_counts.get(name))
    return ResolvedOutput(loss, metrics, weights, output)


def _resolve_class_weights(
    given: Any, output: Classes | Numbers, counts: list[int] | None
) -> list[float] | None:
    """Return `class_weight` as one weight for each class in order, or None if it is not given."""
    if not given:
        return None
    if not isinstance(output, Classes) or counts is None:
        message = "The target is numbers, not classes. Leave out `class_weight`."
        raise InvalidInputError(message, pointer="/class_weight")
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


def _last_activation(nodes: Sequence[Node]) -> str:
    """Return the model's final activation, looking past layers that only move or drop values."""
    by_name, last = {node.name: node for node in nodes}, nodes[-1]
    while isinstance(last.layer, _PASS_THROUGH) and last.inputs and last.inputs[0] in by_name:
        last = by_name[last.inputs[0]]
    if last.inner:
        return _last_activation(last.inner)
    if isinstance(last.layer, Softmax):
        return "softmax"
    return getattr(last.layer, "activation", "linear")


def _units_per_position(output: Classes, head: _Head) -> int:
    """Return how many outputs the model has for each label: one a class, or one for two classes."""
    count, shape = len(output.labels), list(head.nodes[-1].shape)
    if shape == [*output.shape, count]:
        return count
    if count == 2 and shape in (output.shape, [*output.shape, 1]):
        return 1
    if output.multi_label:
        raise _shape_error(head, output.shape, f"a row may have any of {output.shape[0]} labels")
    where = f" at each position of {output.shape}" if output.shape else ""
    raise _shape_error(head, [*output.shape, count], f"there are {count} classes{where}")


def _reshape_to_model(output: Numbers, head: _Head) -> Numbers:
    """Return `output` with the shape of the model's outputs, or refuse a model that does not fit.

    Only an array target can be reshaped. It may be flattened, or gain or lose axes of length 1.
    """
    shape = list(head.nodes[-1].shape)
    model_axes, target_axes = [n for n in shape if n > 1], [n for n in output.shape if n > 1]
    is_flat = 1 in (len(model_axes), len(target_axes))
    same_size = math.prod(model_axes) == math.prod(target_axes)
    fits = model_axes == target_axes or (is_flat and same_size)
    if shape != output.shape and (output.sources or not fits):
        raise _shape_error(head, output.shape, f"the target has shape {output.shape}")
    return output.model_copy(update={"shape": shape})


def _shape_error(head: _Head, expected: list[int], reason: str) -> InvalidInputError:
    """Return the error for outputs of the wrong shape. It points at the likeliest field to fix."""
    last, shape = head.nodes[-1], head.nodes[-1].shape
    same_rank = len(shape) == len(expected)
    remedy = f"End it with a Dense layer of {expected[-1]} units"
    if len(expected) > 1 and list(shape[:-1]) != expected[:-1]:
        remedy = f"Keep every step or pixel, so that it ends in {expected}"
    elif not same_rank:
        remedy += ", after a Flatten or a global pooling"
    weighted = [node for node in head.nodes if node.parameters or node.shares]
    is_dense = same_rank and weighted and weighted[-1].layer.type == "Dense"
    return InvalidInputError(
        f"The model gives outputs of shape {list(shape)}, but {reason}. {remedy}.",
        pointer=head.pointer(weighted[-1], "units") if is_dense else head.pointer(last),
    )


def _regression_loss(given: losses.Loss | None, output: Numbers) -> losses.Loss:
    """Return the given loss or the default, which for normalized windows predicts the median."""
    if not (output.horizon and output.horizon.normalization):
        return given or losses.MeanSquaredError()
    if given and 0.5 in output.horizon.quantiles and given.type != "MeanAbsoluteError":
        raise InvalidInputError(
            f"The 0.5 quantile is the forecast itself, which {given.type} does not make a median. "
            "Use mae, or leave 0.5 out of `data.forecast.quantiles`.",
            pointer="/loss",
        )
    return given or losses.MeanAbsoluteError()


def _check_regression_loss(loss: losses.Loss, activation: str, *, targets_within_one: bool) -> None:
    """Refuse a loss for classes, unless the targets and the outputs both lie between 0 and 1."""
    if loss.needs == "numbers":
        return
    if loss.needs == "indices" or not targets_within_one:
        raise InvalidInputError(
            f"{loss.type} is for classes, and the target is numbers. Use mse or mae; or, "
            'if it holds labels, set `data.task` to "classification".',
            pointer="/loss",
        )
    if activation not in _PROBABILITIES or getattr(loss, "from_logits", False):
        raise InvalidInputError(
            f"For {loss.type} on numbers, the outputs must lie between 0 and 1 as the targets do. "
            "End the model in a sigmoid or a softmax, and leave out from_logits.",
            pointer="/loss",
        )


def _default_class_loss(units: int, activation: str) -> losses.Loss:
    from_logits = activation not in _PROBABILITIES
    if units == 1 or activation == "sigmoid":
        return losses.BinaryCrossentropy(from_logits=from_logits)
    return losses.SparseCategoricalCrossentropy(from_logits=from_logits)


def _check_class_loss(loss: losses.Loss, units: int, activation: str, head: _Head) -> None:
    """Refuse a loss that does not suit the number of units or the activation of the output."""
    if units == 1 and activation in ("softmax", "log_softmax"):
        raise InvalidInputError(
            "A softmax over one unit is always 1. Use sigmoid, or two units.",
            pointer=head.pointer(head.nodes[-1]),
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


def _check_metrics(metrics: list[Metric], output: Classes | Numbers) -> None:
    """Refuse a metric that does not suit the target, or whose key is already in use."""
    keys = ["loss"]
    for index, metric in enumerate(metrics):
        reason, class_id = None, getattr(metric, "class_id", None)
        if isinstance(output, Numbers) and metric.reads != "numbers":
            reason = f"{metric.type} is for classes, and the target is a number. Try mae."
        elif metric.key in keys or metric.key.startswith("val_"):
            reason = f"The key {metric.key!r} is taken. Give this metric another `name`."
        elif isinstance(output, Classes) and class_id is not None:
            if output.positive is not None:
                reason = "This metric is measured for `data.positive_class`. Leave out class_id."
            elif class_id >= len(output.labels):
                reason = f"class_id must be below {len(output.labels)}, the number of classes."
        if reason:
            raise InvalidInputError(reason, pointer=pointer_to("metrics", index))
        keys.append(metric.key)
