"""Translating the operations that `x + y`, `x[:, -1]` or `keras.ops` leave in a model to layers.

The private functions return an empty list for an operation that no layers can stand for.
"""

from typing import Any

from fitd.spec.base import snake_case
from fitd.spec.layers.calls import REDUCTIONS
from service.jobs.resolution.keras_json.calls import Call, Tensor
from service.jobs.resolution.keras_json.configs import SpecDict
from service.jobs.resolution.keras_json.document import OR_PLUGIN, JsonNode

_ALIASES = {
    "concat": "concatenate",
    "truediv": "divide",
    "true_divide": "divide",
    "getitem": "get_item",
    "reduce_mean": "mean",
    "reduce_max": "max",
    "reduce_sum": "sum",
    "swish": "silu",
    "absolute": "abs",
    "pow": "power",
}
_MERGES = ("add", "subtract", "multiply", "maximum", "minimum")
_ACTIVATIONS = (
    "relu", "relu6", "sigmoid", "tanh", "silu", "softplus", "softsign", "selu", "gelu", "softmax",
)  # fmt: skip
_OPERAND_KEYWORDS = ("x", "y", "x2", "slice_spec")
_ALL = slice(None)


def is_operation(node: JsonNode) -> bool:
    is_keras_op = ".ops" in str(node.value.get("module"))
    return is_keras_op or node.class_name in ("TFOpLambda", "SlicingOpLambda")


def translate_operation(node: JsonNode, call: Call) -> list[SpecDict]:
    """Return one layer, or a few in sequence, that compute what a call of an operation does."""
    config = node.config
    name = config.pop("function", "").rpartition(".")[2] or snake_case(node.class_name)
    name = _ALIASES.get(name, name)
    arguments = {**config, **call.kwargs}
    options = {k: v for k, v in arguments.items() if k not in ("name", "trainable", "dtype")}
    operands = [*call.args, *(options.pop(key) for key in _OPERAND_KEYWORDS if key in options)]
    if len(operands) == 2 and not options:
        layers = _translate_binary(name, *operands)
    else:
        layers = _translate_unary(name, options, *operands[:1])
    if not layers:
        reason = f"fitd cannot make a layer of this {name}. Use one of `keras.layers`, {OR_PLUGIN}"
        raise node.error(reason)
    return layers


def _translate_binary(name: str, left: Any, right: Any) -> list[SpecDict]:
    match name, left, right:
        case _, Tensor(), Tensor() if name in _MERGES:
            return [{"type": name.title()}]
        case ("add", Tensor(), int(n) | float(n)) | ("add", int(n) | float(n), Tensor()):
            return _rescale(1, n)
        case ("multiply", Tensor(), int(n) | float(n)) | ("multiply", int(n) | float(n), Tensor()):
            return _rescale(n, 0)
        case "subtract", Tensor(), int(n) | float(n):
            return _rescale(1, -n)
        case "subtract", int(n) | float(n), Tensor():
            return _rescale(-1, n)
        case "divide", Tensor(), int(n) | float(n) if n:
            return _rescale(1 / n, 0)
        case "power", Tensor(), 2:
            return [{"type": "Operation", "function": "square"}]
        case "maximum" | "minimum", Tensor(), int(n) | float(n):
            return [{"type": "Operation", "function": name, "value": n}]
        case "get_item", Tensor(), [batch, steps, *rest] if all(s == _ALL for s in [batch, *rest]):
            return _index_steps(left, steps)
    return []


def _translate_unary(name: str, options: dict[str, Any], x: Any) -> list[SpecDict]:
    axis = options.pop("axis", None)
    axes = axis if isinstance(axis, list) else [axis]
    shape = list(x.shape[1:]) if isinstance(x, Tensor) and x.shape else None
    if name in _ACTIVATIONS and axis in (None, -1) and not any(options.values()):
        return [{"type": "Activation", "activation": name}]
    if name in ("abs", "square", "sqrt", "exp", "log") and not options:
        return [{"type": "Operation", "function": name}]
    is_vector = shape is not None and len(shape) == 1
    if name in ("mean", "max") and axes == list(range(1, len(axes) + 1)) and not is_vector:
        kind = f"Global{'Average' if name == 'mean' else 'Max'}Pooling{len(axes)}D"
        return [{"type": kind, "keepdims": options.get("keepdims", False)}]
    if name in REDUCTIONS and len(axes) == 1 and axes[0] and options.get("ord") in (None, 2):
        keepdims = options.get("keepdims", False) or is_vector  # A sample has at least one axis.
        return [{"type": "Operation", "function": name, "axis": axes[0], "keepdims": keepdims}]
    match name, options.get("newshape") or options.get("shape"):
        case "negative", _:
            return _rescale(-1, 0)
        case "concatenate", _:
            return [{"type": "Concatenate", "axis": axis}]
        case "reshape", [-1, *target]:
            return [{"type": "Reshape", "target_shape": target}]
        case "expand_dims" | "squeeze", _ if shape and isinstance(axis, int) and axis:
            return _expand_or_squeeze(shape, axis, expand=name == "expand_dims")
    return []


def _rescale(scale: float, offset: float) -> list[SpecDict]:
    return [{"type": "Rescaling", "scale": scale, "offset": offset}]


def _expand_or_squeeze(shape: list[int | None], axis: int, *, expand: bool) -> list[SpecDict]:
    """Add or remove an axis of length 1. `axis` counts the batch axis, and `shape` lacks it."""
    index = axis - 1 if axis > 0 else len(shape) + axis + expand
    target = [*shape[:index], *([1, *shape[index:]] if expand else shape[index + 1 :])]
    return [{"type": "Reshape", "target_shape": [length or -1 for length in target]}]


def _index_steps(x: Tensor, index: Any) -> list[SpecDict]:
    """Translate `x[:, index]` on a sequence of shape `(batch, steps, features)` into cropping.

    That needs the number of steps, except for a slice that counts from both ends, such as `1:-1`.
    """
    length = x.shape[1] if x.shape else None
    if length and isinstance(index, int):
        step = index % length
        return [{"type": "Cropping1D", "cropping": [step, length - 1 - step]}, {"type": "Flatten"}]
    if isinstance(index, slice) and index.step in (None, 1):
        start, stop, _ = index.indices(length) if length else (index.start or 0, index.stop or 0, 1)
        if length or start >= 0 >= stop:
            return [{"type": "Cropping1D", "cropping": [start, (length or 0) - stop]}]
    return []
