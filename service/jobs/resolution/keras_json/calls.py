"""Reading how a Functional model's layers are called, in the notation of Keras 3 or Keras 2."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Tensor:
    """A symbolic tensor: one output of one call of a layer, as in Keras's `keras_history`."""

    layer: str
    call_index: int
    output_index: int
    shape: tuple[int | None, ...] | None = None
    """The shape with its batch axis. Only Keras 3 records it."""


@dataclass(frozen=True)
class Call:
    """The arguments of one call of a layer, in which each tensor is a `Tensor`."""

    args: list[Any]
    kwargs: dict[str, Any]


def read_call(node: Any) -> Call:
    """Read one item of a layer's `inbound_nodes`."""
    if isinstance(node, dict):
        return Call(unwrap(node["args"]), unwrap(node["kwargs"]))
    # Keras 2 has a list of [layer, call, output, kwargs], or for an operation just one of them.
    inputs = node if isinstance(node[0], list) else [node]
    first = [item[2] if item[0] == "_CONSTANT_VALUE" else Tensor(*item[:3]) for item in inputs]
    kwargs = inputs[0][3] if len(inputs[0]) > 3 else {}
    kwargs = {key: _read_references(value) for key, value in kwargs.items()}
    return Call([first if len(first) > 1 else first[0]], kwargs)


class Endpoint(NamedTuple):
    """One of a model's inputs or outputs."""

    tensor: Tensor
    key: str | None
    """Its key, if the model was given a dict."""


def read_endpoints(endpoints: Any) -> list[Endpoint]:
    """Read a model's `input_layers` or `output_layers`, which may be one, a list or a dict.

    They come in the order in which Keras flattens them, which for a dict is by key.
    """
    endpoints = unwrap(endpoints)
    by_key = sorted(endpoints.items()) if isinstance(endpoints, dict) else [(None, endpoints)]
    return [
        Endpoint(tensor, key)
        for key, references in by_key
        for tensor in find_tensors(_read_references(references))
    ]


def find_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from find_tensors(item)


def unwrap(value: Any) -> Any:
    """Return a value without Keras's wrappers around tensors, tuples, slices and arrays."""
    match value:
        case {"class_name": "__keras_tensor__", "config": config}:
            layer, call, output = config["keras_history"]
            return Tensor(layer, call, output, tuple(config["shape"]))
        case {"class_name": "__tuple__", "items": items}:
            return unwrap(items)
        case {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": config}:
            return unwrap(config["value"])
        case {"class_name": "__slice__", "config": config}:
            return unwrap(config)
        case {"start": start, "stop": stop, "step": step}:
            return slice(start, stop, step)
        case dict():
            return {key: unwrap(item) for key, item in value.items()}
        case list():
            return [unwrap(item) for item in value]
    return value


def _read_references(value: Any) -> Any:
    """Unwrap a value, and turn each `[layer, call, output]` in it into a `Tensor`."""
    match value := unwrap(value):
        case [str(layer), int(call), int(output), *_]:
            return Tensor(layer, call, output)
        case list():
            return [_read_references(item) for item in value]
    return value
