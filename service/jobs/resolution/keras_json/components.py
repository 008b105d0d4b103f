"""A Keras object's config as the arguments of ours. None is dropped that changes its meaning."""

from typing import Any, get_args

from fitd.spec.base import OneOf, snake_case
from fitd.spec.layers.arguments import BOUNDS, PENALTIES, STARTS, InitializerName
from service.jobs.resolution.keras_json.calls import plain
from service.jobs.resolution.keras_json.entries import PLUGIN, Entry

Spec = dict[str, Any]

_SETTLED_ELSEWHERE = {
    # By the job's precision and seed, by its data, or by the engine.
    "dtype", "seed", "name", "trainable", "autocast", "batch_input_shape", "input_length",
    "query_shape", "key_shape", "value_shape", "implementation", "unroll", "use_cudnn", "fused",
    "flash_attention", "synchronized", "jit_compile", "is_legacy_optimizer", "value_range",
    # These matter only with another argument, which is refused.
    "renorm_momentum", "ema_momentum", "fill_mode", "rng_type",
}  # fmt: skip
_DEFAULTS: dict[str, list[Any]] = {
    "axis": [-1, [-1]],
    "data_format": ["channels_last"],
    "groups": [1],
    "reduction": ["sum_over_batch_size", "auto"],
    "summation_method": ["interpolation"],
    "clip_threshold": [1],
    # An earlier Keras's separable and depthwise layers list these, and never use them.
    "kernel_initializer": ["glorot_uniform"],
}
"""Of arguments that we do not take. Any other is taken to be off when it is null, false or 0."""
_RENAMED = {("LeakyReLU", "alpha"): "negative_slope"}


def component(entry: Entry, table: OneOf[Any], kind: str, config: dict[str, Any]) -> Spec:
    if kind not in table.members:
        raise entry.refusal(
            f"fitd has no {table.noun} {kind[:100]!r}. Use those in GET /v1/catalog, {PLUGIN}"
        )
    fields, spec = table.members[kind].model_fields, {"type": kind}
    for key, given in config.items():
        key, value = _RENAMED.get((kind, key), key), _argument(entry, key, plain(given))
        if key in fields and key not in ("type", "inputs", "value_range"):
            spec[key] = value
        elif value and key not in _SETTLED_ELSEWHERE and value not in _DEFAULTS.get(key, []):
            raise entry.refusal(
                f"fitd does not take {key}={str(given)[:100]} for {kind}. Leave it at its "
                f"default, {PLUGIN}"
            )
    return spec


def _argument(entry: Entry, key: str, value: Any) -> Any:
    match value:
        case {"class_name": "function", "config": str(name)}:
            return name
        case {"class_name": str(kind), "config": dict(config)} if key.endswith("_initializer"):
            if snake_case(kind) in get_args(InitializerName) and kind not in STARTS.members:
                return snake_case(kind)
            return component(entry, STARTS, kind, config)
        case {"class_name": str(kind), "config": dict(config)} if key.endswith("_regularizer"):
            return component(entry, PENALTIES, kind, config)
        case {"class_name": str(kind), "config": dict(config)} if key.endswith("_constraint"):
            return component(entry, BOUNDS, kind, config)
        case [int(axis)] if key == "axis":
            return axis
    return value
