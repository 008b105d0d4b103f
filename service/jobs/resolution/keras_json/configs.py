"""Translating the `config` of one Keras object, such as a layer or an optimizer, into its spec.

An argument that fitd does not take is dropped only if that does not change the object's meaning.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from fitd.spec.base import OneOf, snake_case
from fitd.spec.job import JobSpec
from fitd.spec.layers.arguments import CONSTRAINTS, INITIALIZERS, REGULARIZERS, InitializerName
from fitd.spec.losses import LOSSES
from fitd.spec.metrics import METRICS
from fitd.spec.optimizers import OPTIMIZERS
from service.jobs.resolution.keras_json.calls import Endpoint, unwrap
from service.jobs.resolution.keras_json.document import OR_PLUGIN, JsonNode

SpecDict = dict[str, Any]
"""A part of a job's spec, as JSON that has not been parsed yet."""

_IGNORED = {
    # The job's precision and seed, its data, or the engine decides these.
    "dtype", "seed", "name", "trainable", "autocast", "batch_input_shape", "input_length",
    "query_shape", "key_shape", "value_shape", "implementation", "unroll", "use_cudnn", "fused",
    "flash_attention", "synchronized", "jit_compile", "is_legacy_optimizer", "value_range",
    # These matter only with another argument, which is refused.
    "renorm_momentum", "ema_momentum", "fill_mode", "rng_type",
}  # fmt: skip
_IGNORED_IN_METRICS = {
    # The target and the output layer decide these.
    "from_logits", "num_classes", "sparse_y_true", "sparse_y_pred", "target_class_ids",
}  # fmt: skip
_KERAS_DEFAULTS: dict[str, list[Any]] = {
    "axis": [-1, [-1]],
    "data_format": ["channels_last"],
    "groups": [1],
    "reduction": ["sum_over_batch_size", "auto"],
    "summation_method": ["interpolation"],
    "clip_threshold": [1],
    # In older versions of Keras, separable and depthwise layers list this and never use it.
    "kernel_initializer": ["glorot_uniform"],
}
"""An argument that fitd does not take is accepted at these values, and at null, false or 0."""
_RENAMED = {("LeakyReLU", "alpha"): "negative_slope"}


def component(node: JsonNode, catalog: OneOf[Any], kind: str, config: dict[str, Any]) -> SpecDict:
    """Return the spec of the object of class `kind` in `catalog`. Errors point at `node`."""
    if kind not in catalog.members:
        raise node.error(
            f"fitd has no {catalog.noun} {kind[:100]!r}. Use those in GET /v1/catalog, {OR_PLUGIN}"
        )
    fields, spec = catalog.members[kind].model_fields, {"type": kind}
    for key, given in config.items():
        key, value = _RENAMED.get((kind, key), key), _translate_argument(node, key, unwrap(given))
        if key in fields and key not in ("type", "inputs", "value_range"):
            spec[key] = value
        elif value and key not in _IGNORED and value not in _KERAS_DEFAULTS.get(key, []):
            raise node.error(
                f"fitd does not take {key}={str(given)[:100]} for {kind}. Leave it at its "
                f"default, {OR_PLUGIN}"
            )
    return spec


def _translate_argument(node: JsonNode, key: str, value: Any) -> Any:
    match value:
        case {"class_name": "function", "config": str(name)}:
            return name
        case {"class_name": str(kind), "config": dict(config)} if key.endswith("_initializer"):
            if snake_case(kind) in get_args(InitializerName) and kind not in INITIALIZERS.members:
                return snake_case(kind)
            return component(node, INITIALIZERS, kind, config)
        case {"class_name": str(kind), "config": dict(config)} if key.endswith("_regularizer"):
            return component(node, REGULARIZERS, kind, config)
        case {"class_name": str(kind), "config": dict(config)} if key.endswith("_constraint"):
            return component(node, CONSTRAINTS, kind, config)
        case [int(axis)] if key == "axis":
            return axis
    return value


def translate_compile_config(
    root: JsonNode, spec: JobSpec, outputs: Mapping[str, Endpoint]
) -> SpecDict:
    """Return what `model.compile()` was given, except the fields that `spec` has."""
    config, fields = root.value.get("compile_config") or {}, {}
    readers = {"optimizer": _read_optimizer, "loss": _read_loss, "metrics": _read_metrics}
    readers |= {"loss_weights": lambda node: node.value} if len(outputs) > 1 else {}
    for field, read in readers.items():
        if not config.get(field) or field in spec.model_fields_set:
            continue
        node = root.child("compile_config", field)
        by_output = {} if field == "optimizer" else _split_by_output(node, outputs)
        fields[field] = {name: read(one) for name, one in by_output.items()} or read(node)
    if len(outputs) > 1 and "loss" in fields and "loss_weights" not in spec.model_fields_set:
        # Keras does not train an output that was compiled without a loss.
        with_loss = _split_by_output(root.child("compile_config", "loss"), outputs) or outputs
        if unused := {name: 0 for name in outputs if name not in with_loss}:
            fields["loss_weights"] = (fields.get("loss_weights") or {}) | unused
    return fields


def _split_by_output(node: JsonNode, outputs: Mapping[str, Endpoint]) -> dict[str, JsonNode]:
    """Return each output's entry in a list or a dict. It is empty if one value is for all."""
    value, entries = unwrap(node.value), {}
    if len(outputs) > 1 and isinstance(value, list) and len(value) == len(outputs):
        entries = dict(zip(outputs, value, strict=True))
    elif len(outputs) > 1 and isinstance(value, dict) and "class_name" not in value:
        for name, endpoint in outputs.items():
            entries[name] = value.get(endpoint.key, value.get(endpoint.tensor.layer))
    return {name: replace(node, value=one) for name, one in entries.items() if one is not None}


def _read_optimizer(node: JsonNode) -> Any:
    if isinstance(node.value, dict) and node.class_name == "LossScaleOptimizer":
        return _read_optimizer(node.child("config", "inner_optimizer"))
    optimizer = _translate_identifier(node, node.value, OPTIMIZERS)
    if isinstance(optimizer, dict) and "learning_rate" in optimizer:
        if isinstance(rate := optimizer["learning_rate"], dict):
            raise node.error("Its learning rate is a schedule. Give `optimizer` and `schedule`.")
        optimizer["learning_rate"] = float(f"{rate:.7g}")  # Keras kept it in float32.
    return optimizer


def _read_loss(node: JsonNode) -> Any:
    (loss,) = _flatten(node.value)
    return _translate_identifier(node, loss, LOSSES)


def _read_metrics(node: JsonNode) -> list[Any]:
    return [_translate_identifier(node, metric, METRICS) for metric in _flatten(node.value)]


def _flatten(value: Any) -> list[Any]:
    """List the losses or metrics. Keras takes one or a list, and also either for each output."""
    if isinstance(value, dict) and "class_name" not in value:
        value = list(value.values())
    if not isinstance(value, list):
        return [value]
    return [leaf for item in value for leaf in _flatten(item)]


def _translate_identifier(node: JsonNode, identifier: Any, catalog: OneOf[Any]) -> Any:
    """Translate what `model.compile()` was given: a name, a function or an object."""
    if isinstance(identifier, str):
        return identifier
    kind, config = identifier["class_name"], identifier["config"]
    if kind == "function":
        return config
    if catalog is METRICS:
        config = {k: v for k, v in config.items() if v is not None and k not in _IGNORED_IN_METRICS}
    return component(node, catalog, kind, config)
