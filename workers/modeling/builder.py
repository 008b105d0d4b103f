"""Builds Keras objects from a spec.

Only classes that the spec's own tables name are ever created. Nothing that a user sent reaches a
Keras deserializer.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import keras
from keras import ops

from fitd.model_call import one_or_list
from fitd.pretrained.architectures import ImageEncoder
from fitd.spec.base import INPUT, Component, Shape
from fitd.spec.layers import calls, containers, external, graph
from fitd.spec.layers.attention import AdditiveAttention, Attention, BaseAttention
from fitd.spec.layers.base import Layer, Node
from fitd.spec.layers.core import EinsumDense
from fitd.spec.layers.normalization import Normalization
from workers.modeling import applications, plugins, stacking
from workers.modeling.backbone_inputs import build_backbone, image_adapters
from workers.modeling.keras_patches import patch_layers
from workers.modeling.model_config import InputConfig, ModelConfig
from workers.modeling.tensors import Tensor, on_host

Substitutes = Mapping[type[Component], Any]
"""Classes to create in place of Keras's own. They have the same arguments and weights."""
_Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class _BuildOptions:
    precision: str
    substitutes: Substitutes
    contains_head: bool = True
    """Whether these layers end the model. Each output's last layer with weights is float32."""


class _Input(NamedTuple):
    tensor: Tensor
    front: list[_Function]
    """The layers between the input and the spec's first layer."""

    def through_front(self) -> Tensor:
        return _chain(self.front, self.tensor)


def instantiate(
    component: Component, substitutes: Substitutes | None = None, **overrides: Any
) -> Any:
    """Create the Keras layer, loss, metric or other object that has the component's name."""
    arguments = {
        name: instantiate(value, substitutes) if isinstance(value, Component) else value
        for name, value in component.arguments().items()
    }
    keras_class = getattr(getattr(keras, component.module), component.type)
    keras_class = (substitutes or {}).get(type(component), keras_class)
    return keras_class(**arguments | overrides)


def build_export_model(config: ModelConfig, seed: int, name: str = "model") -> keras.Model:
    """Build the model that users download: plain float32 Keras, initialized from `seed`."""
    random.seed(seed)  # Keras's initializers take their seeds from here.
    with on_host():
        return _build_model(config, _BuildOptions("float32", {}), name)


def build_training_model(config: ModelConfig, substitutes: Substitutes) -> keras.Model:
    """Build a model with the same weights, in the job's precision. It needs a `StepContext`.

    Its outputs are those of `config.result_shapes`.
    """
    if config.members > 1:
        model = _build_interleaved(config, substitutes)
    else:
        options = _BuildOptions(config.precision, substitutes)
        model = _build_model(config, options, gives_features=True)
    patch_layers(model)
    return model


def _build_model(
    config: ModelConfig,
    options: _BuildOptions,
    name: str = "model",
    *,
    gives_features: bool = False,
) -> keras.Model:
    """Build the spec's layers, with each input's scaling and reshaping in front of them.

    Those two have no weights, so the weights file also fits a model of the spec's layers alone.
    """
    inputs, nodes = build_inputs(config, options.precision), config.nodes()
    outputs = list(config.model.output_layers(nodes).values())
    sequential = len(inputs) == len(outputs) == 1 and not any(
        spec.inputs or isinstance(spec, BaseAttention | calls.Shared | calls.Operation)
        for spec in config.model.layers
    )
    if config.backbone:
        sequential, outputs = False, outputs + list(config.backbone.inputs) * gives_features
    return _connect(name, inputs, nodes, outputs, options, sequential=sequential)


def build_stacked_model(
    config: ModelConfig,
    fronts: Mapping[str, Sequence[_Function]],
    backs: Mapping[str, Sequence[_Function]],
    *,
    members_first: bool,
    substitutes: Substitutes | None = None,
) -> keras.Model:
    """Build the layers of `config.members` members, as `stacking.stack` rewrites them.

    `fronts` add the members' axis to each input, and `backs` remove it from each output.
    """
    inputs, nodes = build_inputs(config, config.precision), config.nodes()
    for name, front in fronts.items():
        inputs[name].front.extend(front)
    back = {layer: backs[name] for name, layer in config.model.output_layers(nodes).items()}
    stacked = [stacking.stack(node, config.members, members_first=members_first) for node in nodes]
    options = _BuildOptions(config.precision, substitutes or {})
    return _connect("model", inputs, stacked, list(back), options, sequential=False, back=back)


def _build_interleaved(config: ModelConfig, substitutes: Substitutes) -> keras.Model:
    """Build a stacked model that gives row `i` of a batch to the member `i % members`."""

    def to_members(rows: Tensor) -> Tensor:
        return ops.swapaxes(ops.reshape(rows, (-1, config.members, *rows.shape[1:])), 0, 1)

    def to_rows(values: Tensor) -> Tensor:
        return ops.reshape(ops.swapaxes(values, 0, 1), (-1, *values.shape[2:]))

    fronts = {name: [to_members] for name in config.inputs}
    backs = {name: [to_rows] for name in config.outputs}
    return build_stacked_model(config, fronts, backs, members_first=True, substitutes=substitutes)


def build_inputs(config: ModelConfig, precision: str) -> dict[str, _Input]:
    """Return each input with the layers in front of it. They all share any backbone."""
    shapes, encoded, backbone = config.input_shapes, config.backbone, None
    if encoded:
        with _dtype_policy(precision):
            backbone = build_backbone(encoded)
    inputs = {}
    for name, one in config.inputs.items():
        if not (encoded and backbone and name in encoded.inputs):
            inputs[name] = _build_input(name, one, shapes[name])
            continue
        if isinstance(architecture := encoded.architecture, ImageEncoder):
            inputs[name] = _build_input(name, one, one.shape)
            inputs[name].front.extend(image_adapters(_prefix(name), one.shape, architecture))
        else:
            inputs[name] = _Input(_keras_input(name, (None,), one.dtype), [])
        # The features' direction carries the meaning, and their length is mostly noise.
        unit_length = keras.layers.UnitNormalization(name=f"{_prefix(name)}_features")
        inputs[name].front.extend([backbone, unit_length])
    return inputs


def _build_input(name: str, config: InputConfig, shape: Shape) -> _Input:
    front = []
    if scaling := config.scaling:
        scale, offset = (v[0] if len(v) == 1 else v for v in (scaling.scale, scaling.offset))
        front.append(keras.layers.Rescaling(scale, offset, name=f"{_prefix(name)}_scaling"))
    if shape != config.shape:
        front.append(keras.layers.Reshape(shape, name=f"{_prefix(name)}_reshape"))
    return _Input(_keras_input(name, config.shape, config.dtype), front)


def _keras_input(name: str, shape: Sequence[int | None], dtype: str) -> Tensor:
    return keras.Input(shape, dtype=dtype, name="fitd_input" if name == INPUT else name)


def _prefix(input_name: str) -> str:
    return "fitd" if input_name == INPUT else f"fitd_{input_name}"


def _connect(
    name: str,
    inputs: Mapping[str, _Input],
    nodes: Sequence[Node],
    outputs: Sequence[str],
    options: _BuildOptions,
    *,
    sequential: bool,
    back: Mapping[str, Sequence[_Function]] | None = None,
) -> keras.Model:
    """Build a layer for each node, and connect them as a Sequential or a Functional model.

    `back` has what follows each of the `outputs` in a Functional one.
    """
    ends = [name for name in outputs if name not in inputs] if options.contains_head else []
    heads, after_heads = _find_heads(nodes, ends)
    layers = {}
    for node in (node for node in nodes if not node.shares):
        is_model = isinstance(node.layer, containers.Functional | external.Plugin)
        nests = is_model and node.name in heads
        is_float32 = node.name in heads | after_heads and not nests
        precision = "float32" if is_float32 else options.precision
        own_options = replace(options, precision=precision, contains_head=nests)
        layers[node.name] = _build_layer(node, own_options)
    if sequential:
        ((tensor, front),) = inputs.values()
        model = keras.Sequential([tensor, *front, *layers.values()], name=name)
    else:
        tensors = {key: one.through_front() for key, one in inputs.items()}
        for node in nodes:
            layer = layers[node.shares or node.name]
            tensors[node.name] = _call(node.layer, layer, [tensors[key] for key in node.inputs])
        results = [_chain(back[key] if back else [], tensors[key]) for key in outputs]
        starts = [one.tensor for one in inputs.values()]
        model = keras.Model(one_or_list(starts), one_or_list(results), name=name)
    # Freezing comes last, since some layers create their sublayers when they are first called.
    for node in nodes:
        if not (node.layer.trainable and getattr(node.layer, "layer", node.layer).trainable):
            layers[node.shares or node.name].trainable = False
    return model


def _chain(functions: Sequence[_Function], tensor: Tensor) -> Tensor:
    return reduce(lambda x, function: function(x), functions, tensor)


def _find_heads(nodes: Sequence[Node], outputs: Sequence[str]) -> tuple[set[str], set[str]]:
    """Return the last layer with weights before each output, and the layers that follow those."""
    heads, after_heads = set(), set()
    for output in outputs:
        for node in reversed(graph.leading_to(nodes, output)):
            if node.layer.weighted and not isinstance(node.layer, Normalization):
                heads.add(node.shares or node.name)
                break
            after_heads.add(node.name)
    return heads, after_heads


def _build_layer(node: Node, options: _BuildOptions) -> keras.Layer:
    spec, (shape, *_) = node.layer, node.input_shapes
    if isinstance(spec, containers.Functional):
        inputs = {INPUT: _build_input(INPUT, InputConfig(shape=shape), shape)}
        outputs, sequential = [node.inner[-1].name], isinstance(spec, containers.Sequential)
        return _connect(node.name, inputs, node.inner, outputs, options, sequential=sequential)
    if isinstance(spec, calls.Operation):
        return _build_operation(spec)
    inner = [_build_layer(inner_node, options) for inner_node in node.inner]
    # Numbers that have not been normalized yet may need more digits than bfloat16 has.
    with _dtype_policy("float32" if isinstance(spec, Normalization) else options.precision):
        match spec:
            case containers.TimeDistributed():
                return keras.layers.TimeDistributed(*inner, name=node.name)
            case external.Application():
                return applications.build(spec, shape, node.name)
            case external.Plugin():
                return plugins.build(spec, shape, node.name)
            case EinsumDense():
                # Keras would leave a null length unknown, and a TPU needs every length.
                return instantiate(spec, name=node.name, output_shape=node.shape)
            case _:
                return instantiate(spec, options.substitutes, name=node.name)


def _build_operation(spec: calls.Operation) -> Callable[[Tensor], Tensor]:
    function = getattr(keras.ops, spec.function)
    if spec.function in calls.REDUCTIONS:
        return partial(function, axis=spec.axis, keepdims=spec.keepdims)
    return partial(function, x2=spec.value) if spec.function in calls.BOUNDS else partial(function)


def _call(spec: Layer, layer: keras.Layer, inputs: list[Tensor]) -> Tensor:
    """Call a layer on its input, or on the list of its inputs.

    Attention with several heads takes the query, the value and the key as separate arguments. An
    attention layer with one input attends to that input.
    """
    if not isinstance(spec, BaseAttention):
        return layer(one_or_list(inputs))
    inputs = inputs if len(inputs) > 1 else inputs * 2
    arguments = [inputs] if isinstance(spec, Attention | AdditiveAttention) else inputs
    return layer(*arguments, use_causal_mask=spec.use_causal_mask)


@contextmanager
def _dtype_policy(name: str) -> Iterator[None]:
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)
