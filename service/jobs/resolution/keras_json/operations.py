"""The plain operations that `x + y`, `x[:, -1]` or `keras.ops` leave in a model, as layers."""

from typing import Any

from fitd.spec.base import snake_case
from service.jobs.resolution.keras_json.calls import Call, Tensor
from service.jobs.resolution.keras_json.components import Spec
from service.jobs.resolution.keras_json.entries import PLUGIN, Entry

_ALIASES = {
    "concat": "concatenate",
    "truediv": "divide",
    "true_divide": "divide",
    "getitem": "get_item",
    "reduce_mean": "mean",
    "reduce_max": "max",
    "swish": "silu",
}
_MERGES = ("add", "subtract", "multiply", "maximum", "minimum")
_ACTIVATIONS = (
    "relu",
    "relu6",
    "sigmoid",
    "tanh",
    "silu",
    "softplus",
    "softsign",
    "selu",
    "gelu",
    "softmax",
)
_EVERYTHING = slice(None)


def is_operation(entry: Entry) -> bool:
    in_ops = ".ops" in str(entry.value.get("module"))
    return in_ops or entry.kind in ("TFOpLambda", "SlicingOpLambda")


def as_layers(entry: Entry, call: Call) -> list[Spec]:
    """One layer, or a few in a row."""
    config = entry.config
    name = config.pop("function", "").rpartition(".")[2] or snake_case(entry.kind)
    name = _ALIASES.get(name, name)
    given = {**config, **call.kwargs}
    options = {k: v for k, v in given.items() if k not in ("name", "trainable", "dtype")}
    operands = [
        *call.args,
        *(options.pop(k) for k in ("x", "y", "x2", "slice_spec") if k in options),
    ]
    layers = (
        _of_two(name, *operands)
        if len(operands) == 2 and not options
        else _of_one(name, options, *operands[:1])
    )
    if not layers:
        raise entry.refusal(
            f"fitd cannot make a layer of this {name}. Use one of `keras.layers`, {PLUGIN}"
        )
    return layers


def _of_two(name: str, left: Any, right: Any) -> list[Spec]:
    match name, left, right:
        case _, Tensor(), Tensor() if name in _MERGES:
            return [{"type": name.title()}]
        case ("add", Tensor(), int(n) | float(n)) | ("add", int(n) | float(n), Tensor()):
            return _affine(1, n)
        case ("multiply", Tensor(), int(n) | float(n)) | ("multiply", int(n) | float(n), Tensor()):
            return _affine(n, 0)
        case "subtract", Tensor(), int(n) | float(n):
            return _affine(1, -n)
        case "subtract", int(n) | float(n), Tensor():
            return _affine(-1, n)
        case "divide", Tensor(), int(n) | float(n) if n:
            return _affine(1 / n, 0)
        case "get_item", Tensor(), [rows, step, *rest] if all(
            s == _EVERYTHING for s in [rows, *rest]
        ):
            return _steps(left, step)
    return []


def _of_one(name: str, options: dict[str, Any], x: Any) -> list[Spec]:
    axis = options.pop("axis", None)
    axes = axis if isinstance(axis, list) else [axis]
    shape = list(x.shape[1:]) if isinstance(x, Tensor) and x.shape else None
    if name in _ACTIVATIONS and axis in (None, -1) and not any(options.values()):
        return [{"type": "Activation", "activation": name}]
    if name in ("mean", "max") and axes == list(range(1, len(axes) + 1)):
        kind = f"Global{'Average' if name == 'mean' else 'Max'}Pooling{len(axes)}D"
        return [{"type": kind, "keepdims": options.get("keepdims", False)}]
    match name, options.get("newshape") or options.get("shape"):
        case "negative", _:
            return _affine(-1, 0)
        case "concatenate", _:
            return [{"type": "Concatenate", "axis": axis}]
        case "reshape", [-1, *target]:
            return [{"type": "Reshape", "target_shape": target}]
        case "expand_dims" | "squeeze", _ if shape and isinstance(axis, int) and axis:
            return _reshaped(shape, axis, grow=name == "expand_dims")
    return []


def _affine(scale: float, offset: float) -> list[Spec]:
    return [{"type": "Rescaling", "scale": scale, "offset": offset}]


def _reshaped(shape: list[int | None], axis: int, *, grow: bool) -> list[Spec]:
    at = axis - 1 if axis > 0 else len(shape) + axis + grow
    target = [*shape[:at], *[1] * grow, *shape[at + (not grow) :]]
    return [{"type": "Reshape", "target_shape": [length or -1 for length in target]}]


def _steps(x: Tensor, index: Any) -> list[Spec]:
    """Of a sequence. Cropping needs its length, unless the index counts from the other end."""
    length = x.shape[1] if x.shape else None
    if length and isinstance(index, int):
        at = index % length
        return [{"type": "Cropping1D", "cropping": [at, length - 1 - at]}, {"type": "Flatten"}]
    if isinstance(index, slice) and index.step in (None, 1):
        start, stop, _ = index.indices(length) if length else (index.start or 0, index.stop or 0, 1)
        if length or start >= 0 >= stop:
            return [{"type": "Cropping1D", "cropping": [start, (length or 0) - stop]}]
    return []
