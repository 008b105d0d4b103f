"""Computes the shapes and sizes in a list of layers, without Keras."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from fitd.errors import suggest
from fitd.spec.base import Shape, snake_case
from fitd.spec.layers.base import Layer, Node, ShapeError, format_shapes
from fitd.spec.layers.calls import Shared
from fitd.spec.layers.external import External

_AXIS_NAMES = {
    1: "[features]",
    2: "[steps, features]",
    3: "[height, width, channels]",
    4: "[depth, height, width, channels]",
}


class Call(NamedTuple):
    """One use of a layer: the fields of a `Node` that need no shapes."""

    layer: Layer
    name: str
    inputs: Sequence[str]
    shares: str | None


def connect(layers: Sequence[Layer], inputs: Collection[str]) -> list[Call]:
    """Name each layer and its inputs, and replace a `Shared` with the layer that it calls.

    `inputs` are the names of the model's inputs. Raises ShapeError at the first wrong name.
    """
    calls: dict[str, Call] = {}
    previous = list(inputs)
    for index, (layer, name) in enumerate(zip(layers, _layer_names(layers, inputs), strict=True)):
        with _locate_error(layer, index):
            if len(previous) > 1 and not layer.inputs:
                reason = f"The model has several inputs. Name this layer's. {suggest('', inputs)}"
                raise ShapeError(reason, "inputs")
            sources, shares = layer.inputs or previous, None
            for position, source in enumerate(sources):
                if source not in calls and source not in inputs:
                    known = suggest(source, [*inputs, *calls])
                    reason = f"No earlier layer is named {source!r}, and no input is. {known}"
                    raise ShapeError(reason, "inputs", position)
            if isinstance(layer, Shared):
                if (first := calls.get(layer.of)) is None:
                    reason = f"No earlier layer is named {layer.of!r}. {suggest(layer.of, calls)}"
                    raise ShapeError(reason, "of")
                layer, shares = first.layer, first.shares or first.name
        calls[name], previous = Call(layer, name, sources, shares), [name]
    return list(calls.values())


def trace(
    layers: Sequence[Layer], inputs: Mapping[str, Shape], outputs: Sequence[str] = ()
) -> list[Node]:
    """Return a node for each layer, given the shape of one sample of each input.

    `outputs` names the output layers, and defaults to the last. Raises ShapeError at the first
    layer that cannot take its inputs, or whose output is unused.
    """
    nodes: dict[str, Node] = {}
    shapes = dict(inputs)
    for index, (layer, name, sources, shares) in enumerate(connect(layers, inputs)):
        with _locate_error(layer, index):
            node = trace_layer(layer, name, sources, [shapes[source] for source in sources])
            nodes[name] = _share(node, nodes[shares]) if shares else node
        shapes[name] = node.shape

    used = {source for node in nodes.values() for source in node.inputs}
    for name in outputs:
        if name not in nodes:
            reason = f"No layer is named {name!r}, as an output must be. {suggest(name, nodes)}"
            raise ShapeError(reason, "layers")
    used.update(outputs or list(shapes)[-1:])
    for index, name in enumerate(nodes):
        if name not in used:
            raise ShapeError(
                f"No later layer takes {name!r}. Name it in one's `inputs` or in `data.outputs`, "
                "or remove it.",
                "layers",
                index,
            )
    if unused := [name for name in inputs if name not in used]:
        reason = f"No layer takes the input {unused[0]!r}. Name it in one's `inputs`, or remove it."
        raise ShapeError(reason, "layers")
    return list(nodes.values())


@contextmanager
def _locate_error(layer: Layer, index: int) -> Iterator[None]:
    try:
        yield
    except ShapeError as error:
        raise ShapeError(f"{layer.type}: {error}", "layers", index, *error.path) from None


def _share(node: Node, first: Node) -> Node:
    """Return `node` as a further call of `first`, whose weights must suit both calls."""

    def built_for(call: Node) -> object:
        is_model = call.inner or isinstance(call.layer, External)
        return call.weights, [shape if is_model else len(shape) for shape in call.input_shapes]

    if first.layer.weighted and built_for(node) != built_for(first):
        raise ShapeError(
            f"{first.name!r} was built for samples of shape {format_shapes(first.input_shapes)}, "
            f"and gets {format_shapes(node.input_shapes)} here. Give both calls the same shape.",
            "inputs",
        )
    return replace(node, shares=first.name)


def trace_layer(layer: Layer, name: str, inputs: Sequence[str], shapes: Sequence[Shape]) -> Node:
    """Return the node for one layer, after checking the number and rank of its inputs."""
    if len(shapes) not in layer.input_count:
        low, high = layer.input_count[0], layer.input_count[-1]
        remedy = "Merge them first, with Add or Concatenate." if high == 1 else "Set `inputs`."
        expected = low if low == high else f"{low} to {high}"
        reason = f"It takes {expected} of `inputs`, and gets {len(shapes)}. {remedy}"
        raise ShapeError(reason, "inputs")
    for shape in shapes:
        if layer.input_rank and layer.input_rank != len(shape):
            raise ShapeError(
                f"It takes samples of shape {_AXIS_NAMES[layer.input_rank]}, but gets "
                f"{list(shape)}. Add a Reshape before it, set `model.input_shape`, or give a "
                'recurrent layer before it "return_sequences": true.'
            )
    return Node(layer, name, inputs, shapes, *layer.compute_profile(shapes))


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yield each node, followed by the nodes inside it."""
    for node in nodes:
        yield node
        yield from walk(node.inner)


def layers_after(name: str, calls: Sequence[Call]) -> Iterator[Call]:
    """Yield the first layer that takes an input, the first that takes that one, and so on.

    It stops where the input is merged with another.
    """
    for call in calls:
        if name in call.inputs:
            if set(call.inputs) != {name}:
                return
            yield call
            name = call.name


def leading_to(nodes: Sequence[Node], name: str) -> list[Node]:
    """Return the named node and all that it is computed from, in the order of `nodes`."""
    needed = {name}
    for node in reversed(nodes):
        if node.name in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node.name in needed]


def activations(nodes: Sequence[Node]) -> int:
    """Return how many values the layers compute for one sample."""
    return sum(math.prod(node.shape) + node.hidden_activations for node in nodes)


def _layer_names(layers: Sequence[Layer], inputs: Collection[str]) -> list[str]:
    """Return each layer's name. One without a name gets its type's: `dense`, `dense_1`, …"""
    explicit = {*inputs, *(layer.name for layer in layers)}
    names: dict[str, None] = {}
    suffixes = Counter[str]()
    for index, layer in enumerate(layers):
        if (name := layer.name) in names:
            raise ShapeError(f"Two layers are named {name!r}. Rename one.", "layers", index, "name")
        if name and (name in inputs or name.startswith("fitd_")):
            reason = f"The name {name!r} is an input's, or is reserved. Choose another."
            raise ShapeError(reason, "layers", index, "name")
        stem = snake_case(layer.type)
        name = layer.name or stem
        while not layer.name and (name in explicit or name in names):
            suffixes[stem] += 1
            name = f"{stem}_{suffixes[stem]}"
        names[name] = None
    return list(names)
