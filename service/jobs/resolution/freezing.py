"""Layers that are frozen before they have learned anything."""

from collections.abc import Sequence

from fitd.notice import Notice
from fitd.protocol import Inheritance
from fitd.spec.layers.base import Node
from fitd.spec.layers.external import Application


def warnings(nodes: Sequence[Node], inheritance: Inheritance | None) -> list[Notice]:
    inherited = inheritance.layers if inheritance else {}
    names = _untrained([node for node in nodes if node.name not in inherited])
    if not names:
        return []
    message = (
        "These layers are frozen with no trained weights, and will stay as they were initialized: "
        f"{', '.join(names)}. Make them `trainable`, or give them weights with `init_from` or an "
        "application's `weights`."
    )
    return [Notice(code="frozen_untrained", message=message, count=len(names))]


def _untrained(nodes: Sequence[Node]) -> list[str]:
    names = []
    for node in nodes:
        layer = node.layer
        if not node.parameters or (isinstance(layer, Application) and layer.weights):
            continue
        # A wrapper, such as Bidirectional, is also frozen by the layer that it holds.
        if layer.trainable and getattr(layer, "layer", layer).trainable:
            names += [f"{node.name}/{name}" for name in _untrained(node.inner)]
        else:
            names.append(node.name)
    return names
