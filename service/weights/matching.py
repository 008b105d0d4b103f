"""Decides which of an upload's tensors each layer of a model starts from, or says why none fit.

A layer's *path* is its name, after those of the layers around it: `encoder/dense`.
"""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from fitd.errors import InvalidInputError, pointer_to, suggest
from fitd.spec.layers.base import Node
from fitd.spec.layers.containers import TimeDistributed
from fitd.spec.layers.external import External
from service.weights import layout
from service.weights.reader import Contents

_MAX_SUGGESTED_LAYERS = 8


@dataclass
class Match:
    """The outcome of laying a file over a model in one way."""

    tensors: dict[str, list[str]] = field(default_factory=dict)
    """The names of each layer's tensors, in the order of its weights, by the layer's path."""
    external: list[str] = field(default_factory=list)
    """The applications and plugins. A worker finds their tensors among the `spare` ones."""
    spare: list[str] = field(default_factory=list)
    """The tensors that none of the other layers takes."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why a layer does not fit, by its path."""


def match(
    nodes: Sequence[Node], outputs: Sequence[str], contents: Contents, fresh: Sequence[str] | None
) -> Match:
    """Return the tensors of every layer but the `fresh` ones, or raise InvalidInputError.

    Unless `fresh` is given, the model must also use every tensor.
    """
    check_fresh_layers(list(_paths(nodes)), fresh or [])
    attempts = list(_attempts(nodes, outputs, contents, set(fresh or [])))
    best = next((attempt for attempt in attempts if not attempt.problems), None)
    if best is None:
        problems = min(attempts, key=lambda attempt: len(attempt.spare)).problems
        count = f" In all, {len(problems):,} layers do not fit." if len(problems) > 1 else ""
        remedy = _find_remedy(nodes, outputs, contents, [*(fresh or []), *problems])
        raise _mismatch(f"{next(iter(problems.values()))}{count} {remedy}")
    if not (best.tensors or best.external):
        raise InvalidInputError(
            "No layer is left to take the weights. Name fewer, or leave out `init_from`.",
            pointer="/fresh_layers",
        )
    if best.spare and not best.external and fresh is None:
        name = best.spare[0]
        raise _mismatch(
            f"No layer of the model takes the tensor {name}, of shape {list(contents.shapes[name])}"
            '. Give the model that the weights were saved from, or set "fresh_layers": [] to use '
            "only some of them."
        )
    return best


def check_fresh_layers(known: Collection[str], fresh: Sequence[str]) -> None:
    """Refuse an item of `fresh_layers` that is not one of the `known` layers with weights."""
    for index, path in enumerate(fresh):
        if path not in known:
            raise InvalidInputError(
                f"No layer with weights is named {path!r}. {suggest(path, known)}",
                pointer=pointer_to("fresh_layers", index),
            )


def _mismatch(detail: str) -> InvalidInputError:
    return InvalidInputError(detail, code="weights_mismatch", pointer="/init_from")


def _with_weights(nodes: Sequence[Node]) -> list[Node]:
    external_or_sized = (n for n in nodes if n.parameters or isinstance(n.layer, External))
    return [node for node in external_or_sized if not node.shares]


def _paths(nodes: Sequence[Node], prefix: str = "") -> Iterator[str]:
    for node in _with_weights(nodes):
        yield prefix + node.name
        yield from _paths(node.inner, f"{prefix}{node.name}/")


def _attempts(
    nodes: Sequence[Node], outputs: Sequence[str], contents: Contents, fresh: Collection[str]
) -> Iterator[Match]:
    """Yield each way to read the file, the likeliest first.

    A fresh layer may replace one that the file has, or may be new. And the file may be that of the
    whole model, or that of the one nested model which is not fresh.
    """
    prefix, is_model = "", True
    while True:
        for file_has_fresh in (True, False) if is_model else ():
            matcher = _Matcher(contents, fresh, file_has_fresh)
            matcher.add_model(nodes, outputs, prefix, "")
            yield matcher.finish()
        loaded = [node for node in _with_weights(nodes) if prefix + node.name not in fresh]
        if len(loaded) != 1 or not (base := loaded[0]).inner:
            return
        nodes, outputs, prefix = base.inner, (), f"{prefix}{base.name}/"
        is_model = not isinstance(base.layer, TimeDistributed)


def _find_remedy(
    nodes: Sequence[Node], outputs: Sequence[str], contents: Contents, unfit: list[str]
) -> str:
    """Return what to do about a mismatch. `fresh_layers` is suggested only once it has worked."""
    weighted = _with_weights(nodes)
    base = max(weighted, key=lambda node: node.parameters)
    around_base = [node.name for node in weighted if node is not base]
    working = [
        (len(attempt.spare), fresh)
        for fresh in (unfit, around_base)[: 1 + bool(base.inner)]
        if len(fresh) <= _MAX_SUGGESTED_LAYERS
        for attempt in _attempts(nodes, outputs, contents, fresh)
        if (attempt.tensors or attempt.external) and not attempt.problems
    ]
    remedy = "Give the model that the weights were saved from, and data of the same shape"
    if not working:
        return f"{remedy}."
    fresh = json.dumps(min(working)[1])
    return f'{remedy}. Or set "fresh_layers": {fresh}, to load only the other layers.'


class _Matcher:
    """Builds one `Match`. `file_has_fresh` says whether fresh layers count in the file's order."""

    def __init__(self, contents: Contents, fresh: Collection[str], file_has_fresh: bool) -> None:
        self._contents, self._fresh, self._file_has_fresh = contents, fresh, file_has_fresh
        self._match, self._external_sizes = Match(), dict[str, int]()
        self._children: dict[str, dict[str, None]] = defaultdict(dict)
        for name in contents.shapes:
            parts = name.split("/")
            for depth in range(1, len(parts)):
                self._children["/".join(parts[:depth])][parts[depth]] = None

    def add_model(
        self, nodes: Sequence[Node], outputs: Sequence[str], prefix: str, group: str
    ) -> None:
        """Match a model's layers. Their paths start with `prefix`, and its own group is `group`."""
        by_class, container = defaultdict(list), f"{group}/layers".lstrip("/")
        for node in _with_weights(layout.in_keras_order(nodes, outputs)):
            if self._file_has_fresh or prefix + node.name not in self._fresh:
                by_class[layout.class_name(node)].append(node)
        for kind, layers in by_class.items():
            names = [n for n in self._children[container] if layout.without_number(n) == kind]
            groups = self._pair(layers, [f"{container}/{name}" for name in names])
            for number, node in enumerate(layers):
                absent = f"{container}/{kind}_{number}".removesuffix("_0")
                self._add_layer(node, prefix + node.name, groups.get(node.name), absent)

    def finish(self) -> Match:
        match, shapes = self._match, self._contents.shapes
        taken = {name for names in match.tensors.values() for name in names}
        match.spare = [name for name in shapes if name not in taken]
        spare_values = sum(math.prod(shapes[name]) for name in match.spare)
        for path, size in self._external_sizes.items():
            match.external.append(path)
            if spare_values < max(size, 1):
                needs = f"{size:,} values" if size else "some"
                match.problems[path] = (
                    f"The layer {path!r} needs {needs}, and the weights have {spare_values:,} "
                    "values that no other layer takes."
                )
        return match

    def _pair(self, layers: Sequence[Node], groups: Sequence[str]) -> dict[str, str]:
        """Return the group of each of the layers of one class, by the layer's name.

        They pair up in order, as in Keras. Names come first where they can be trusted: if a person
        chose them, or if both sides have exactly the same. Keras's own, such as `dense_3`, depend
        on what a process has built before.
        """
        named = {self._contents.layer_names.get(group): group for group in groups}
        all_same = None not in named and set(named) == {node.layer.name for node in layers}
        pairs = {
            node.name: named[node.name]
            for node in layers
            if node.name in named
            and (all_same or layout.without_number(node.name) != layout.class_name(node))
        }
        taken = set(pairs.values())
        others = (node.name for node in layers if node.name not in pairs)
        return pairs | dict(zip(others, (g for g in groups if g not in taken), strict=False))

    def _add_layer(self, node: Node, path: str, group: str | None, expected_group: str) -> None:
        if path in self._fresh:
            return
        if isinstance(node.layer, External):
            self._external_sizes[path] = node.parameters
        elif group is None:
            self._match.problems[path] = _describe_missing(node, path, expected_group)
        elif isinstance(node.layer, TimeDistributed):
            inner = node.inner[0]
            self._add_layer(inner, f"{path}/{inner.name}", f"{group}/layer", "")
        elif node.inner:
            self.add_model(node.inner, (), f"{path}/", group)
        elif problem := self._compare(node, path, group):
            self._match.problems[path] = problem
        else:
            self._match.tensors[path] = list(layout.tensor_names(node, group).values())

    def _compare(self, node: Node, path: str, group: str) -> str | None:
        """Return how the tensors in `group` differ from the layer's weights, if they do."""
        shapes, names = self._contents.shapes, layout.tensor_names(node, group)
        for weight, name in names.items():
            needs = f"the layer {path!r} needs {list(node.weights[weight])} for its {weight}"
            if name not in shapes:
                return f"The weights have no tensor {name}, and {needs}."
            if tuple(shapes[name]) != node.weights[weight]:
                return f"The tensor {name} has shape {list(shapes[name])}, and {needs}."
        for name in self._tensors_under(group):
            if name not in names.values():
                return (
                    f"The tensor {name} has shape {list(shapes[name])}, and the layer {path!r} has "
                    "no such weight."
                )
        return None

    def _tensors_under(self, group: str) -> Iterator[str]:
        if group in self._contents.shapes:
            yield group
        for child in self._children[group]:
            yield from self._tensors_under(f"{group}/{child}")


def _describe_missing(node: Node, path: str, group: str) -> str:
    if node.inner:
        return f"The weights have no {node.layer.type} model for the layer {path!r}."
    weight, name = next(iter(layout.tensor_names(node, group).items()))
    return (
        f"The weights have too few {node.layer.type} layers: the layer {path!r} needs a tensor "
        f"like {name}, of shape {list(node.weights[weight])}."
    )
