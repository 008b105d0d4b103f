"""Translating Sequential and Functional models into lists of fitd's layers.

Each layer or operation becomes exactly one layer, and nested models stay nested. Keras finds a
layer's weights by its depth and nesting, so the trained weights then load into the original model.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fitd.errors import InvalidInputError
from fitd.spec.augment import AUGMENTATIONS
from fitd.spec.base import INPUT
from fitd.spec.data import Data
from fitd.spec.layers import LAYERS
from service.jobs.resolution.keras_json import calls, operations
from service.jobs.resolution.keras_json.calls import Call, Endpoint, Tensor
from service.jobs.resolution.keras_json.configs import SpecDict, component
from service.jobs.resolution.keras_json.document import OR_PLUGIN, ROOT_POINTER, JsonNode
from service.jobs.resolution.keras_json.endpoints import match_endpoints, sanitize_name

_CallId = tuple[str, int]
"""A layer's name, and the index of one of its calls."""

_MODEL_TYPES = {"Sequential": "Sequential", "Functional": "Functional", "Model": "Functional"}
_INPUT_KEYWORDS = ("inputs", "query", "value", "key")
_MASK_KEYWORDS = ("mask", "query_mask", "value_mask", "key_mask")
_PREPROCESSING_REMEDIES = {
    "TextVectorization": "Remove it, and upload the text: `data.text` tokenizes it.",
    **dict.fromkeys(
        ["StringLookup", "IntegerLookup", "CategoryEncoding", "Hashing"],
        "Remove it, and upload a table: its categories are encoded.",
    ),
}


class TranslatedModel(NamedTuple):
    layers: list[tuple[SpecDict, JsonNode]]
    """The spec of each top-level layer, with the node that it came from."""
    input_shapes: dict[str, list[int] | None]
    """For each input in order, the shape of one sample, if the model fixes every axis."""
    outputs: dict[str, Endpoint]
    """The outputs in order, by their names in `data.outputs`. Empty if it names none."""


class ModelTranslator:
    """Translates one model. Its random image layers are collected in `augmentations`."""

    def __init__(self, max_layers: int) -> None:
        self.augmentations: list[SpecDict] = []
        self._max_layers, self._layer_count = max_layers, 0
        self._has_met_weights = self._has_met_mask = False
        self._operation_container = "Sequential"

    def translate(self, root: JsonNode, data: Data) -> TranslatedModel:
        """Translate a model whose inputs and outputs are to have the names that `data` gives."""
        if root.class_name not in _MODEL_TYPES:
            reason = f"A subclassed model is code. Write it as a Functional one, {OR_PLUGIN}"
            raise root.error(reason)
        # A weights file numbers layers by class, so an added container must not shift the model's.
        if any(node.class_name == "Sequential" for node in _layer_nodes(root)):
            self._operation_container = "Functional"
        inputs, outputs = _read_endpoints(root)
        input_names = match_endpoints("inputs", inputs, data.inputs or ()) or [INPUT]
        output_names = match_endpoints("outputs", outputs, data.outputs or ())
        if root.class_name == "Sequential":
            layers, input_nodes = self._translate_model(root), [next(_layer_nodes(root))]
            layers[-1][0]["name"] = next(iter(output_names), layers[-1][0]["name"])
        else:
            layers = self._translate_graph(root, input_names, output_names)
            input_nodes = [_nodes_by_name(root)[endpoint.tensor.layer] for endpoint in inputs]
        shapes = dict(zip(input_names, map(_read_input_shape, input_nodes), strict=True))
        return TranslatedModel(layers, shapes, dict(zip(output_names, outputs, strict=False)))

    def _translate_model(self, model: JsonNode) -> list[tuple[SpecDict, JsonNode]]:
        if model.class_name != "Sequential":
            return self._translate_nested_functional(model)
        nodes = [node for node in _layer_nodes(model) if node.class_name != "InputLayer"]
        return [(self._translate_layer(self._count(node)), node) for node in nodes]

    def _count(self, node: JsonNode) -> JsonNode:
        """Count a layer and return it. At the limit, stop before the rest has been translated."""
        self._layer_count += node.class_name not in _MODEL_TYPES
        if self._layer_count > self._max_layers:
            raise InvalidInputError(
                f"The model has more layers than the limit of {self._max_layers:,}. Make it "
                "smaller, or raise FITD_MAX_LAYERS.",
                code="limit_exceeded",
                pointer=ROOT_POINTER,
            )
        return node

    def _translate_nested_functional(self, model: JsonNode) -> list[tuple[SpecDict, JsonNode]]:
        inputs, outputs = _read_endpoints(model)
        for side, endpoints in {"inputs": inputs, "outputs": outputs}.items():
            if len(endpoints) != 1:
                raise model.error(
                    f"It has {len(endpoints)} {side}, and a model inside another can have one. "
                    "Call its layers in the outer model instead."
                )
        return self._translate_graph(model, [INPUT], [])

    def _translate_graph(
        self, model: JsonNode, input_names: list[str], output_names: list[str]
    ) -> list[tuple[SpecDict, JsonNode]]:
        """Return a layer for each call in the model's graph, in topological order.

        The inputs get `input_names`. The output layers are renamed to `output_names`, if any.
        """
        nodes = _nodes_by_name(model)
        inputs, outputs = ([_producer(nodes, e.tensor) for e in s] for s in _read_endpoints(model))
        spec_names = dict(zip(inputs, input_names, strict=True))
        if output_names and len({*inputs, *outputs}) < len(inputs) + len(outputs):
            raise model.error("An output is also an input, or another output. Add an Identity.")
        renamed = dict(zip(outputs, output_names, strict=False))
        first_calls: dict[str, SpecDict] = {}
        uses = Counter[str]()
        layers: list[tuple[SpecDict, JsonNode]] = []
        for call_id, call, sources in _sort_calls(nodes, outputs):
            name = call_id[0]
            node, uses[name] = self._count(nodes[name]), uses[name] + 1
            if name in first_calls and not operations.is_operation(node):
                spec = self._translate_further_call(node, call, first_calls[name])
            else:
                spec = first_calls[name] = self._translate_call(node, call)
            suffix = f"_use{uses[name]}" if uses[name] > 1 else ""
            spec["name"] = spec_names[call_id] = renamed.get(call_id, sanitize_name(name) + suffix)
            source_names = [spec_names[source] for source in sources]
            previous = [layers[-1][0]["name"]] if layers else input_names
            if source_names != previous or (not layers and len(previous) > 1):
                spec["inputs"] = source_names
            layers.append((spec, node))
        return layers

    def _translate_further_call(self, node: JsonNode, call: Call, first: SpecDict) -> SpecDict:
        options = self._translate_keywords(node, call)
        if bool(options.get("use_causal_mask")) != bool(first.get("use_causal_mask")):
            raise node.error(f"Its calls differ in `use_causal_mask`. Make them agree, {OR_PLUGIN}")
        return {"type": "Shared", "of": first["name"]}

    def _translate_call(self, node: JsonNode, call: Call) -> SpecDict:
        """Return the one layer that stands for a call of a layer or of an operation."""
        if operations.is_operation(node):
            first, *rest = layers = operations.translate_operation(node, call)
            return {"type": self._operation_container, "layers": layers} if rest else first
        return self._translate_layer(node) | self._translate_keywords(node, call)

    def _translate_keywords(self, node: JsonNode, call: Call) -> SpecDict:
        spec = {}
        for key, value in call.kwargs.items():
            # Keras passes masks on by itself, and some versions also write them into the JSON.
            is_implicit_mask = key in _MASK_KEYWORDS and self._has_met_mask
            if key == "use_causal_mask":
                spec[key] = value
            elif value and key not in _INPUT_KEYWORDS and not is_implicit_mask:
                raise node.error(f"fitd cannot call it with `{key}`. Leave that out, {OR_PLUGIN}")
        return spec

    def _translate_layer(self, node: JsonNode) -> SpecDict:
        kind, config = node.class_name, node.config
        name = sanitize_name(config.pop("name", kind))
        common = {"name": name, "trainable": config.get("trainable", True)}
        if kind in _MODEL_TYPES:
            layers = [spec for spec, _ in self._translate_model(node)]
            return {"type": _MODEL_TYPES[kind], **common, "layers": layers}
        if remedy := _PREPROCESSING_REMEDIES.get(kind):
            raise node.error(f"The JSON does not hold what this layer learned from data. {remedy}")
        if kind in AUGMENTATIONS.members:
            if self._has_met_weights:
                raise node.error("Augmentation runs before the model. Move it to the start.")
            self.augmentations.append(_translate_augmentation(node))
            return {"type": "Identity", **common}
        if kind in ("Application", "Plugin", "Shared", "Operation"):  # These are fitd's own.
            raise node.error("Keras has no such layer.")
        keys = [key for key in ("layer", "backward_layer") if config.pop(key, None)]
        wrapped = {key: self._translate_wrapped(node.child("config", key)) for key in keys}
        backward = wrapped.pop("backward_layer", None)
        if backward and _reverse_direction(backward) != wrapped["layer"]:
            raise node.error("Its `backward_layer` differs from its forward layer. Leave it out.")
        if config.get("attention_axes") in ([1], [1, 2], [1, 2, 3]):
            del config["attention_axes"]  # Keras writes out the default once the layer is built.
        spec = component(node, LAYERS, kind, config)
        self._has_met_weights |= LAYERS.members[kind].weighted
        self._has_met_mask |= kind == "Masking" or bool(spec.get("mask_zero"))
        return {**spec, **common, **wrapped}

    def _translate_wrapped(self, node: JsonNode) -> SpecDict:
        """Translate the layer inside a wrapper, such as Bidirectional or TimeDistributed."""
        config = node.config
        config.pop("zero_output_for_mask", None)  # Bidirectional sets this by itself.
        spec = self._translate_layer(replace(node, value={**node.value, "config": config}))
        return {**spec, "name": None}


def _read_endpoints(model: JsonNode) -> tuple[list[Endpoint], list[Endpoint]]:
    """Return a model's inputs and its outputs."""
    if model.class_name == "Sequential":
        first, *_, last = 2 * [node.config.get("name", "") for node in _layer_nodes(model)]
        return [Endpoint(Tensor(first, 0, 0), None)], [Endpoint(Tensor(last, 0, 0), None)]
    config = model.config
    return calls.read_endpoints(config["input_layers"]), calls.read_endpoints(
        config["output_layers"]
    )


def _read_input_shape(first_layer: JsonNode) -> list[int] | None:
    config = first_layer.config
    batch_shape = config.get("batch_shape") or config.get("batch_input_shape") or [None, None]
    shape: list[int] = calls.unwrap(batch_shape)[1:]
    return shape if all(shape) else None


def _producer(nodes: dict[str, JsonNode], tensor: Tensor) -> _CallId:
    """Return the call that gives a tensor."""
    node = nodes[tensor.layer]
    if tensor.output_index:
        raise node.error(f"Only a layer's first output can be used. Use that one, {OR_PLUGIN}")
    last_call = max(len(node.value["inbound_nodes"]) - 1, 0)
    return tensor.layer, max(min(tensor.call_index, last_call), 0)


def _sort_calls(
    nodes: dict[str, JsonNode], outputs: list[_CallId]
) -> Iterator[tuple[_CallId, Call, list[_CallId]]]:
    """Yield each call that an output depends on, with the calls that feed it, which come first."""
    stack, visited, done = outputs[::-1], set[_CallId](), set[_CallId]()
    while stack:
        name, call_index = call_id = stack[-1]
        if call_id in done or nodes[name].class_name == "InputLayer":
            done.add(stack.pop())
            continue
        call = calls.read_call(nodes[name].value["inbound_nodes"][call_index])
        by_keyword = [call.kwargs.get(key) for key in (*_INPUT_KEYWORDS, "x", "y", "x2")]
        tensors = calls.find_tensors([*call.args, *by_keyword])
        sources = [_producer(nodes, tensor) for tensor in tensors]
        if not (pending := [source for source in sources if source not in done]):
            done.add(call_id)
            yield call_id, call, sources
        elif call_id in visited:
            raise nodes[name].error("It takes its own output. Paste the JSON unchanged.")
        visited.add(call_id)
        stack += reversed(pending)


def _nodes_by_name(model: JsonNode) -> dict[str, JsonNode]:
    return {node.value["name"]: node for node in _layer_nodes(model)}


def _layer_nodes(model: JsonNode) -> Iterator[JsonNode]:
    return (model.child("config", "layers", index) for index in range(len(model.config["layers"])))


def _translate_augmentation(node: JsonNode) -> SpecDict:
    spec = component(node, AUGMENTATIONS, node.class_name, node.config)
    # Keras may write the factor of brightness or contrast as a range, and fitd takes one number.
    changes_values = "value_range" in AUGMENTATIONS.members[node.class_name].model_fields
    if changes_values and isinstance(spec.get("factor"), list):
        spec["factor"] = max(map(abs, spec["factor"]))
    return spec


def _reverse_direction(layer: SpecDict) -> SpecDict:
    return {**layer, "go_backwards": not layer.get("go_backwards")}
