"""How a Functional model's layers are called, in either version's notation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tensor:
    layer: str
    call: int
    output: int
    shape: tuple[int | None, ...] | None = None
    """With the batch axis. Only Keras 3 tells."""


@dataclass(frozen=True)
class Call:
    args: list[Any]
    kwargs: dict[str, Any]


def read_call(node: Any) -> Call:
    if isinstance(node, dict):
        return Call(plain(node["args"]), plain(node["kwargs"]))
    # In Keras 2 each input is [layer, call, output, kwargs], and an operation's one is not listed.
    inputs = node if isinstance(node[0], list) else [node]
    first = [each[2] if each[0] == "_CONSTANT_VALUE" else Tensor(*each[:3]) for each in inputs]
    kwargs = inputs[0][3] if len(inputs[0]) > 3 else {}
    return Call([first if len(first) > 1 else first[0]], {k: _old(v) for k, v in kwargs.items()})


def read_ends(ends: Any) -> list[Tensor]:
    """A model's `input_layers` or `output_layers`: one, a list, or a map."""
    found = _old(list(ends.values()) if isinstance(ends, dict) else ends)
    return list(tensors_in(found))


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from tensors_in(each)


def plain(value: Any) -> Any:
    """Without Keras's wrappers around tensors, tuples, slices and constants."""
    match value:
        case {"class_name": "__keras_tensor__", "config": config}:
            layer, call, output = config["keras_history"]
            return Tensor(layer, call, output, tuple(config["shape"]))
        case {"class_name": "__tuple__", "items": items}:
            return plain(items)
        case {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": config}:
            return plain(config["value"])
        case {"class_name": "__slice__", "config": config}:
            return plain(config)
        case {"start": start, "stop": stop, "step": step}:
            return slice(start, stop, step)
        case dict():
            return {key: plain(each) for key, each in value.items()}
        case list():
            return [plain(each) for each in value]
    return value


def _old(value: Any) -> Any:
    match value := plain(value):
        case [str(layer), int(call), int(output), *_]:
            return Tensor(layer, call, output)
        case list():
            return [_old(each) for each in value]
    return value
