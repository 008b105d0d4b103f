"""Where a Keras weights file puts a model's layers and their weights.

A model's layers are the groups under `layers/`. Each group is named after its layer's class, and
numbered in the order of `model.layers`. A layer's own weights are numbered under `vars/`:

    layers/dense_1/vars/0                       the kernel of the second Dense layer
    layers/lstm/cell/vars/2                     a sublayer's weight
    layers/sequential/layers/dense/vars/0       a nested model has `layers/` of its own
    layers/time_distributed/layer/vars/0        and a wrapper has one `layer/`
"""

import re
from collections import Counter
from collections.abc import Sequence

from fitd.spec.layers.base import Node
from fitd.spec.layers.external import External


def class_name(node: Node) -> str:
    """Return the name of the layer's group, without its number. It is Keras's `to_snake_case`."""
    if isinstance(node.layer, External):
        return "functional"
    name = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", node.layer.type)
    return re.sub("([a-z])([A-Z])", r"\1_\2", name).lower()


def without_number(name: str) -> str:
    """Return `dense` for `dense_2`."""
    return re.sub(r"_\d+$", "", name)


def tensor_names(node: Node, group: str) -> dict[str, str]:
    """Return the name in the file of each of a layer's own weights, given the layer's group."""
    names, counts = {}, Counter[str]()
    for weight in node.weights:
        sublayer = weight[: weight.rfind("/") + 1]
        names[weight] = f"{group}/{sublayer}vars/{counts[sublayer]}"
        counts[sublayer] += 1
    return names


def in_keras_order(nodes: Sequence[Node], outputs: Sequence[str] = ()) -> list[Node]:
    """Return the layers in the order of `model.layers`, with a shared layer only once.

    Keras sorts them by their longest distance from an output, farthest first. Ties go to the layer
    that a depth-first search from the outputs meets first. `outputs` defaults to the last layer.
    """
    by_name = {node.name: node for node in nodes}
    first_met: dict[str, None] = {}
    finished: dict[str, None] = {}
    stack = [(name, False) for name in reversed(outputs or [nodes[-1].name])]
    while stack:
        name, inputs_done = stack.pop()
        if inputs_done:
            finished[name] = None
        elif name in by_name and name not in finished:
            first_met.setdefault(_owner(by_name[name]))
            stack += [(name, True), *((source, False) for source in reversed(by_name[name].inputs))]

    call_depths, depths = Counter[str](), Counter[str]()
    for node in (by_name[name] for name in reversed(finished)):
        depth = depths[_owner(node)] = max(call_depths[node.name], depths[_owner(node)])
        for source in node.inputs:
            call_depths[source] = max(call_depths[source], depth + 1)
    return [by_name[name] for name in sorted(first_met, key=lambda name: -depths[name])]


def _owner(node: Node) -> str:
    """Return the name of the layer that a node is a call of."""
    return node.shares or node.name
