"""Following a sample through layers, without Keras."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from fitd.errors import suggest
from fitd.spec.base import Shape, snake_case
from fitd.spec.layers.base import Layer, Node, ShapeError

INPUT = "input"
_AXES = {
    1: "[features]",
    2: "[steps, features]",
    3: "[height, width, channels]",
    4: "[depth, height, width, channels]",
}


def trace(layers: Sequence[Layer], shape: Shape) -> list[Node]:
    """Raises ShapeError at the first layer that cannot take its inputs. The last is the output."""
    nodes: list[Node] = []
    shapes, before = {INPUT: shape}, INPUT
    for index, (layer, name) in enumerate(zip(layers, _names(layers), strict=True)):
        inputs = layer.inputs or [before]
        try:
            for place, source in enumerate(inputs):
                if source not in shapes:
                    reason = f"No earlier layer is named {source!r}. {suggest(source, shapes)}"
                    raise ShapeError(reason, "inputs", place)
            nodes.append(place_layer(layer, name, inputs, [shapes[each] for each in inputs]))
        except ShapeError as error:
            raise ShapeError(f"{layer.type}: {error}", "layers", index, *error.path) from None
        shapes[name], before = nodes[-1].shape, name

    used = {source for node in nodes for source in node.inputs}
    for index, node in enumerate(nodes[:-1]):
        if node.name not in used:
            reason = f"No later layer takes {node.name!r}. Name it in one's `inputs`, or remove it."
            raise ShapeError(reason, "layers", index)
    return nodes


def place_layer(layer: Layer, name: str, inputs: Sequence[str], shapes: Sequence[Shape]) -> Node:
    if len(shapes) not in layer.takes:
        least, most = layer.takes[0], layer.takes[-1]
        remedy = "Merge them first, with Add or Concatenate." if most == 1 else "Set `inputs`."
        wanted = least if least == most else f"{least} to {most}"
        raise ShapeError(
            f"It takes {wanted} of `inputs`, and gets {len(shapes)}. {remedy}", "inputs"
        )
    for shape in shapes:
        if layer.input_rank and layer.input_rank != len(shape):
            raise ShapeError(
                f"It takes samples of shape {_AXES[layer.input_rank]}, but gets {list(shape)}. "
                "Add a Reshape before it, set `model.input_shape`, or give a recurrent layer "
                'before it "return_sequences": true.'
            )
    return Node(layer, name, inputs, shapes, *layer.extent(shapes))


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    """Each node, and then those inside it."""
    for node in nodes:
        yield node
        yield from walk(node.inner)


def activations(nodes: Sequence[Node]) -> int:
    """How many numbers one sample makes on its way through."""
    return sum(math.prod(node.shape) + node.hidden for node in nodes)


def _names(layers: Sequence[Layer]) -> list[str]:
    """Each layer's own name, or else one after its type: `dense`, `dense_1`, …"""
    given = {layer.name for layer in layers}
    names: dict[str, None] = {}
    numbers = Counter[str]()
    for index, layer in enumerate(layers):
        if (name := layer.name) in names:
            raise ShapeError(f"Two layers are named {name!r}. Rename one.", "layers", index, "name")
        if name and (name == INPUT or name.startswith("fitd_")):
            raise ShapeError(
                f"The name {name!r} is reserved. Choose another.", "layers", index, "name"
            )
        stem = snake_case(layer.type)
        name = layer.name or stem
        while not layer.name and (name in given or name in names):
            numbers[stem] += 1
            name = f"{stem}_{numbers[stem]}"
        names[name] = None
    return list(names)
