"""Sequential and Functional models, as lists of our layers.

Each layer or operation becomes exactly one layer, and inner models stay inner. Keras finds a
layer's weights by its depth and nesting, so the trained file then loads into the original.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fitd.errors import InvalidInputError
from fitd.spec.augment import AUGMENTATIONS
from fitd.spec.layers import LAYERS
from fitd.spec.layers.graph import INPUT
from service.jobs.resolution.keras_json import operations
from service.jobs.resolution.keras_json.calls import (
    Call,
    Tensor,
    plain,
    read_call,
    read_ends,
    tensors_in,
)
from service.jobs.resolution.keras_json.components import Spec, component
from service.jobs.resolution.keras_json.entries import PLUGIN, ROOT, Entry

_MODELS = {"Sequential": "Sequential", "Functional": "Functional", "Model": "Functional"}
_MASKS = ("mask", "query_mask", "value_mask", "key_mask")
_DONE_FOR_YOU = {
    "TextVectorization": "Remove it, and upload the text: `data.text` tokenizes it.",
    "Normalization": 'Remove it: tables are standardized, and arrays with "scale": "standardize".',
    **dict.fromkeys(
        ["StringLookup", "IntegerLookup", "CategoryEncoding", "Hashing"],
        "Remove it, and upload a table: its categories are encoded.",
    ),
}


class Translation:
    def __init__(self, most_layers: int) -> None:
        self._most_layers, self._layers = most_layers, 0
        self.augmentations: list[Spec] = []
        self._learning, self._masking = False, False
        """Whether a layer with weights, or one that makes a mask, has been met."""
        self._wrapper = "Sequential"

    def whole(self, root: Entry) -> tuple[list[Spec], list[Entry], list[int] | None]:
        """The layers, where each came from, and the shape of a sample if the model fixes it."""
        if root.kind not in _MODELS:
            raise root.refusal(
                f"A subclassed model is code. Write it as a Functional one, {PLUGIN}"
            )
        if any(entry.kind == "Sequential" for entry in _entries(root)):
            self._wrapper = "Functional"
        placed = self._model(root)
        config = next(_entries(root)).config
        shape = plain(config.get("batch_shape") or config.get("batch_input_shape") or [None, None])[
            1:
        ]
        return (
            [spec for spec, _ in placed],
            [entry for _, entry in placed],
            shape if all(shape) else None,
        )

    def _model(self, model: Entry) -> list[tuple[Spec, Entry]]:
        if model.kind != "Sequential":
            return self._graph(model)
        entries = [entry for entry in _entries(model) if entry.kind != "InputLayer"]
        return [(self._layer(self._counted(entry)), entry) for entry in entries]

    def _counted(self, entry: Entry) -> Entry:
        """Stops at the limit, before the rest has been translated."""
        self._layers += entry.kind not in _MODELS
        if self._layers > self._most_layers:
            raise InvalidInputError(
                f"The model has more layers than the limit of {self._most_layers:,}. Make it "
                "smaller, or raise FITD_MAX_LAYERS.",
                code="limit_exceeded",
                pointer=ROOT,
            )
        return entry

    def _graph(self, model: Entry) -> list[tuple[Spec, Entry]]:
        entries = {entry.value["name"]: entry for entry in _entries(model)}
        starts, ends = (read_ends(model.config[f"{side}_layers"]) for side in ("input", "output"))
        for side, found in {"inputs": starts, "outputs": ends}.items():
            if len(found) != 1:
                raise entries[found[-1].layer].refusal(
                    f"The model has {len(found)} {side}, and a job has one. Join them with "
                    "Concatenate; a table's columns already come as one vector."
                )
        names, uses = {(starts[0].layer, 0): INPUT}, Counter[str]()
        placed: list[tuple[Spec, Entry]] = []
        for key, call, sources in _in_order(entries, ends[0]):
            entry = self._counted(entries[key[0]])
            spec = (
                self._operation(entry, call)
                if operations.is_operation(entry)
                else self._called(entry, call)
            )
            if uses[key[0]] and LAYERS.members[spec["type"]].weighted:
                raise entry.refusal(f"It is used twice. Give each use a layer of its own, {PLUGIN}")
            spec["name"] = _name(key[0]) + f"_use{uses[key[0]] + 1}" * bool(uses[key[0]])
            inputs = [names[source] for source in sources]
            if inputs != [placed[-1][0]["name"] if placed else INPUT]:
                spec["inputs"] = inputs
            names[key], uses[key[0]] = spec["name"], uses[key[0]] + 1
            placed.append((spec, entry))
        return placed

    def _operation(self, entry: Entry, call: Call) -> Spec:
        first, *more = layers = operations.as_layers(entry, call)
        return {"type": self._wrapper, "layers": layers} if more else first

    def _called(self, entry: Entry, call: Call) -> Spec:
        spec = self._layer(entry)
        for key, value in call.kwargs.items():
            if key == "use_causal_mask":
                spec[key] = value
            # Keras hands masks on by itself, and some versions also write them down.
            elif (
                value
                and key not in ("inputs", "query", "value", "key")
                and not (key in _MASKS and self._masking)
            ):
                raise entry.refusal(f"fitd cannot call it with `{key}`. Leave that out, {PLUGIN}")
        return spec

    def _layer(self, entry: Entry) -> Spec:
        kind, config = entry.kind, entry.config
        identity = {
            "name": _name(config.pop("name", kind)),
            "trainable": config.get("trainable", True),
        }
        if kind in _MODELS:
            return {"type": _MODELS[kind], **identity, "layers": [s for s, _ in self._model(entry)]}
        if kind in _DONE_FOR_YOU:
            raise entry.refusal(f"The JSON lacks what it has learned. {_DONE_FOR_YOU[kind]}")
        if kind in AUGMENTATIONS.members:
            if self._learning:
                raise entry.refusal("Augmentation runs before the model. Move it to the start.")
            self.augmentations.append(_augmentation(entry))
            return {"type": "Identity", **identity}
        if kind in ("Application", "Plugin"):
            raise entry.refusal("Keras has no such layer.")
        parts = {
            k: self._part(entry, k) for k in ("layer", "backward_layer") if config.pop(k, None)
        }
        if (backward := parts.pop("backward_layer", None)) and _mirrored(backward) != parts[
            "layer"
        ]:
            raise entry.refusal("Its backward layer differs from its forward one. Leave that out.")
        if config.get("attention_axes") in ([1], [1, 2], [1, 2, 3]):
            del config["attention_axes"]
        spec = component(entry, LAYERS, kind, config)
        self._learning |= LAYERS.members[kind].weighted
        self._masking |= kind == "Masking" or bool(spec.get("mask_zero"))
        return {**spec, **identity, **parts}

    def _part(self, entry: Entry, key: str) -> Spec:
        part = entry.child("config", key)
        # Bidirectional sets this by itself.
        config = {k: v for k, v in part.config.items() if k != "zero_output_for_mask"}
        bare = Entry({**part.value, "config": config}, part.pointer, part.layer)
        return {**self._layer(bare), "name": None}


Use = tuple[str, int]
"""A layer's name, and which of its calls."""


def _in_order(entries: dict[str, Entry], end: Tensor) -> Iterator[tuple[Use, Call, list[Use]]]:
    """Each call that the output needs, after those that it needs itself."""

    def use(tensor: Tensor) -> Use:
        entry = entries[tensor.layer]
        if tensor.output:
            raise entry.refusal(f"Only a layer's first output can be used. Use that one, {PLUGIN}")
        # An inner model's calls count from 1.
        return tensor.layer, max(min(tensor.call, len(entry.value["inbound_nodes"]) - 1), 0)

    pending, begun, done = [use(end)], set[Use](), set[Use]()
    while pending:
        name, number = key = pending[-1]
        if key in done or entries[name].kind == "InputLayer":
            done.add(pending.pop())
            continue
        call = read_call(entries[name].value["inbound_nodes"][number])
        named = [call.kwargs.get(k) for k in ("inputs", "query", "value", "key", "x", "y", "x2")]
        sources = [use(tensor) for tensor in tensors_in([*call.args, *named])]
        if not (missing := [source for source in sources if source not in done]):
            done.add(key)
            yield key, call, sources
        elif key in begun:
            raise entries[name].refusal("It takes its own output. Paste the JSON unchanged.")
        begun.add(key)
        pending += reversed(missing)


def _entries(model: Entry) -> Iterator[Entry]:
    return (model.child("config", "layers", index) for index in range(len(model.config["layers"])))


def _augmentation(entry: Entry) -> Spec:
    spec = component(entry, AUGMENTATIONS, entry.kind, entry.config)
    if "value_range" in AUGMENTATIONS.members[entry.kind].model_fields and isinstance(
        spec.get("factor"), list
    ):
        spec["factor"] = max(map(abs, spec["factor"]))
    return spec


def _mirrored(layer: Spec) -> Spec:
    return {**layer, "go_backwards": not layer.get("go_backwards")}


def _name(given: Any) -> str:
    """Keras allows more in a name than we do."""
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", given)[:90]
    return (
        name if name[0].isalpha() and name != INPUT and not name.startswith("fitd_") else f"x{name}"
    )
