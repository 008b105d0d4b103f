"""What a model may not be, though its shapes fit."""

from collections.abc import Iterator, Sequence
from typing import Any

from fitd.errors import InvalidInputError, pointer_to
from fitd.spec.job import JobSpec
from fitd.spec.layers import graph
from fitd.spec.layers.attention import Attending
from fitd.spec.layers.base import Layer, Node
from fitd.spec.layers.convolution import Filtering
from fitd.spec.layers.core import Embedding, Identity
from fitd.spec.layers.external import External, Plugin
from fitd.spec.layers.pooling import GlobalPooling, Pooling
from fitd.spec.layers.recurrent import Bidirectional, Recurrent
from fitd.spec.layers.reshaping import Flatten, Permute
from service.limits import Limits

Path = tuple[str | int, ...]


def check_length(model: Any, limits: Limits) -> None:
    """`model` is as the request gives it: counting layers costs far less than parsing them."""
    _check_limit(_count_layers(model), limits, "layers", "/model/layers")


def _count_layers(given: Any) -> int:
    """A container counts as the layers in it."""
    if not isinstance(given, dict):
        return 1
    if isinstance(inner := given.get("layers"), list):
        return sum(map(_count_layers, inner)) or 1
    return _count_layers(given.get("layer"))


def check_size(nodes: Sequence[Node], limits: Limits) -> None:
    if not any(map(_learns, nodes)):
        raise InvalidInputError(
            "The model has no weights to train. Add a Dense layer, or make one `trainable`.",
            pointer="/model",
        )
    _check_limit(sum(node.parameters for node in nodes), limits, "parameters", "/model")
    _check_limit(graph.activations(nodes), limits, "activations", "/model")


def check_layers(nodes: Sequence[Node], spec: JobSpec, *, takes_ids: bool) -> None:
    plugins = {node.layer.plugin for node in nodes if isinstance(node.layer, Plugin)}
    if len(plugins) > 1:
        raise InvalidInputError("A model may use one plugin.", pointer="/model/layers")
    for node, path, reads_samples in _placed(nodes, ("model",), first=True):
        if fault := _fault(node.layer, spec, nested=len(path) > 3, ids=takes_ids and reads_samples):
            reason, *field = fault
            raise InvalidInputError(reason, pointer=pointer_to(*path, *field))


def _placed(nodes: Sequence[Node], path: Path, *, first: bool) -> Iterator[tuple[Node, Path, bool]]:
    """Every node, where it is in the spec, and whether it gets the samples untouched."""
    untouched = {graph.INPUT} if first else set()
    for index, node in enumerate(nodes):
        place = (*path, "layers", index) if node.inputs else (*path, "layer")
        reads_samples = set(node.inputs) <= untouched if node.inputs else first
        if reads_samples and isinstance(node.layer, Identity):
            untouched.add(node.name)
        yield node, place, reads_samples
        yield from _placed(node.inner, place, first=reads_samples)


def _fault(layer: Layer, spec: JobSpec, *, nested: bool, ids: bool) -> tuple[str, ...]:
    """The reason, and then the field at fault if there is one."""
    forecast = spec.data.forecast
    if forecast and forecast.train_every_step and _looks_ahead(layer):
        return (
            f"With `train_every_step`, this {layer.type} would see the rows that it is to predict. "
            'Use a layer that runs forwards, "padding": "causal", or "use_causal_mask": true.',
        )
    if isinstance(layer, Embedding) and not ids:
        return ("An Embedding must come first, and takes text or arrays of whole numbers.",)
    if isinstance(layer, External) and nested:
        return (f"The {layer.type} cannot be inside another layer. Move it out.",)
    return ()


def _looks_ahead(layer: Layer) -> bool:
    if isinstance(layer, Filtering):
        return layer.padding != "causal" and layer.kernel_size not in (1, [1])
    if isinstance(layer, Attending):
        return not layer.use_causal_mask
    mixes_steps = isinstance(layer, Bidirectional | Pooling | GlobalPooling | Flatten | Permute)
    return mixes_steps or (isinstance(layer, Recurrent) and layer.go_backwards)


def _learns(node: Node) -> bool:
    own = bool(node.parameters) or isinstance(node.layer, Plugin)
    return node.layer.trainable and (any(map(_learns, node.inner)) if node.inner else own)


def _check_limit(count: int, limits: Limits, name: str, pointer: str) -> None:
    if count > (limit := getattr(limits, name)):
        raise InvalidInputError(
            f"The model has {count:,} {name}, and the limit is {limit:,}. Make it smaller, or "
            f"raise FITD_MAX_{name.upper()}.",
            code="limit_exceeded",
            pointer=pointer,
        )
