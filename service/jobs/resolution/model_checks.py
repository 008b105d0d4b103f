"""Checks of a model beyond its shapes: size limits, misplaced layers and frozen layers."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from fitd.errors import InvalidInputError, pointer_to
from fitd.notice import Notice
from fitd.spec.base import INPUT
from fitd.spec.job import JobSpec
from fitd.spec.layers import graph
from fitd.spec.layers.attention import BaseAttention
from fitd.spec.layers.base import Layer, Node
from fitd.spec.layers.convolution import BaseConv
from fitd.spec.layers.core import Embedding, Identity
from fitd.spec.layers.external import Application, External, Plugin
from fitd.spec.layers.normalization import Normalization
from fitd.spec.layers.pooling import GlobalPooling, Pooling
from fitd.spec.layers.recurrent import Bidirectional, Recurrent
from fitd.spec.layers.reshaping import Flatten, Permute
from service.limits import Limits

_SpecPath = tuple[str | int, ...]


def check_layer_count(model: Any, limits: Limits) -> None:
    """Refuse an unparsed `model` with too many layers. Counting costs far less than parsing."""
    _check_limit(_count_layers(model), limits, "layers", "/model/layers")


def _count_layers(layer: Any) -> int:
    """Count a container as the layers in it."""
    if not isinstance(layer, dict):
        return 1
    if isinstance(inner := layer.get("layers"), list):
        return sum(map(_count_layers, inner)) or 1
    return _count_layers(layer.get("layer"))


def check_size(nodes: Sequence[Node], limits: Limits, *, trains: bool, folds: int | None) -> None:
    """Refuse a model that has nothing to train, or too many parameters or activations."""
    if trains and not any(map(_has_trainable_weights, nodes)):
        raise InvalidInputError(
            "The model has no weights to train. Add a Dense layer, or make one `trainable`.",
            pointer="/model",
        )
    parameters = sum(node.parameters for node in nodes)
    _check_limit(parameters, limits, "parameters", "/model")
    _check_limit(parameters * (folds or 1), limits, "parameters", "/folds")
    _check_limit(graph.activations(nodes), limits, "activations", "/model")


def _has_trainable_weights(node: Node) -> bool:
    if node.inner:
        return node.layer.trainable and any(map(_has_trainable_weights, node.inner))
    learns = bool(node.parameters) and not isinstance(node.layer, Normalization)
    return node.layer.trainable and (learns or isinstance(node.layer, Plugin))


def _check_limit(count: int, limits: Limits, name: str, pointer: str) -> None:
    if count > (limit := getattr(limits, name)):
        raise InvalidInputError(
            f"The model has {count:,} {name}, and the limit is {limit:,}. Make it smaller, or "
            f"raise FITD_MAX_{name.upper()}.",
            code="limit_exceeded",
            pointer=pointer,
        )


def check_layers(nodes: Sequence[Node], spec: JobSpec, id_inputs: Collection[str]) -> None:
    """Refuse a layer that cannot be where it is. `id_inputs` are the inputs that hold ids."""
    if len({node.layer.plugin for node in nodes if isinstance(node.layer, Plugin)}) > 1:
        raise InvalidInputError("A model may use only one plugin.", pointer="/model/layers")
    must_be_causal = spec.data.forecast and spec.data.forecast.train_every_step
    for node, path, reads_ids in _walk(nodes, ("model",), id_inputs):
        if must_be_causal and _looks_ahead(node.layer):
            reason = (
                f"With `train_every_step`, this {node.layer.type} would see the rows that it is to "
                'predict. Use a layer that runs forwards, "padding": "causal", or '
                '"use_causal_mask": true.'
            )
        elif isinstance(node.layer, Embedding) and not reads_ids:
            reason = "An Embedding must come first, and takes text, categories or whole numbers."
        elif isinstance(node.layer, External) and len(path) > 3:
            reason = f"The {node.layer.type} cannot be inside another layer. Move it out."
        else:
            continue
        raise InvalidInputError(reason, pointer=pointer_to(*path))


def _walk(
    nodes: Sequence[Node], parent: _SpecPath, id_inputs: Collection[str]
) -> Iterator[tuple[Node, _SpecPath, bool]]:
    """Yield each node at any depth, its path in the spec, and whether it reads unchanged ids."""
    ids = set(id_inputs)
    for index, node in enumerate(nodes):
        # The layer inside a wrapper, such as Bidirectional, has no named inputs.
        path = (*parent, "layers", index) if node.inputs else (*parent, "layer")
        reads_ids = set(node.inputs) <= ids if node.inputs else bool(id_inputs)
        if reads_ids and isinstance(node.layer, Identity):
            ids.add(node.name)
        yield node, path, reads_ids
        yield from _walk(node.inner, path, [INPUT] if reads_ids else [])


def _looks_ahead(layer: Layer) -> bool:
    """Return whether the layer's output at one step can depend on later steps."""
    if isinstance(layer, BaseConv):
        return layer.padding != "causal" and layer.kernel_size not in (1, [1])
    if isinstance(layer, BaseAttention):
        return not layer.use_causal_mask
    mixes_steps = isinstance(layer, Bidirectional | Pooling | GlobalPooling | Flatten | Permute)
    return mixes_steps or (isinstance(layer, Recurrent) and layer.go_backwards)


def check_normalizations(nodes: Sequence[Node], loaded: Collection[str]) -> None:
    """Refuse a Normalization layer that has no mean and variance, which training never changes.

    `loaded` has the paths of the layers that get trained weights, such as `encoder/dense`.
    """
    for index, node in enumerate(nodes):
        if any(isinstance(leaf.layer, Normalization) for leaf in _unloaded(node, loaded)):
            raise InvalidInputError(
                "A Normalization layer needs the mean and variance that it was adapted to. Send "
                "the model's weights with `init_from`, or give the layer `mean` and `variance`. Or "
                'remove it: tables are standardized, and arrays with "scale": "standardize".',
                pointer=pointer_to("model", "layers", index),
            )


def _unloaded(node: Node, loaded: Collection[str], prefix: str = "") -> Iterator[Node]:
    """Yield the innermost layers of `node` that have weights, and get no trained ones."""
    if node.parameters and (path := prefix + node.name) not in loaded:
        if not node.inner:
            yield node
        for inner in node.inner:
            yield from _unloaded(inner, loaded, f"{path}/")


def warn_of_frozen_layers(nodes: Sequence[Node], loaded: Collection[str]) -> list[Notice]:
    """Return a warning if any layers are frozen, except for those whose paths are in `loaded`."""
    names = list(_frozen_untrained(nodes, loaded))
    message = (
        "These layers are frozen with no trained weights, and will stay as they were initialized: "
        f"{', '.join(names)}. Make them `trainable`, or give them weights with `init_from` or an "
        "application's `weights`."
    )
    return [Notice(code="frozen_untrained", message=message, count=len(names))] if names else []


def _frozen_untrained(
    nodes: Sequence[Node], loaded: Collection[str], prefix: str = ""
) -> Iterator[str]:
    for node in nodes:
        layer, path = node.layer, prefix + node.name
        is_pretrained = isinstance(layer, Application) and layer.weights
        if is_pretrained or not any(_unloaded(node, loaded, prefix)):
            continue
        # A wrapper, such as Bidirectional, is also frozen by the layer that it holds.
        if layer.trainable and getattr(layer, "layer", layer).trainable:
            yield from _frozen_untrained(node.inner, loaded, f"{path}/")
        else:
            yield path
