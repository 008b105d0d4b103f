"""The parts of a job's spec that decide what a training step computes."""

import functools
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel

from fitd.chat.architecture import Decoder
from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.horizon import Horizon
from fitd.preprocessing.inputs import Scaling
from fitd.preprocessing.outputs import Classes, Output
from fitd.pretrained.architectures import Architecture
from fitd.protocol.plan import Backbone
from fitd.spec import losses
from fitd.spec.base import Shape, for_name
from fitd.spec.job import Precision, ResolvedSpec
from fitd.spec.layers import graph
from fitd.spec.layers.base import Node
from fitd.spec.layers.containers import Container
from fitd.spec.layers.convolution import BaseConv
from fitd.spec.layers.external import External, Plugin
from fitd.spec.layers.recurrent import Bidirectional, Recurrent
from fitd.spec.losses import AnyLoss
from fitd.spec.metrics import AnyMetric
from fitd.spec.model import Stack
from fitd.spec.optimizers import AnyOptimizer, Optimizer
from fitd.spec.pretrained import Lora, Tune
from workers.data.dataset import input_key, target_key
from workers.data.packing import TARGET_FIELDS, TOKEN_FIELDS
from workers.modeling import stacking


class InputConfig(BaseModel, frozen=True):
    """The samples of one input, as a batch holds them."""

    shape: Shape
    dtype: str = "float32"
    scaling: Scaling | None = None


class OutputConfig(BaseModel, frozen=True):
    """What one output predicts, and how it is trained and measured."""

    target: Output
    loss: AnyLoss
    loss_weight: float = 1.0
    metrics: list[AnyMetric]

    @property
    def num_classes(self) -> int:
        """0 if it predicts numbers."""
        return len(self.target.labels) if isinstance(self.target, Classes) else 0

    @property
    def normalized_horizon(self) -> Horizon | None:
        """The horizon of a forecast whose windows are normalized. None for any other output."""
        horizon = None if isinstance(self.target, Classes) else self.target.horizon
        return horizon if horizon and horizon.normalization else None

    @property
    def keras_loss(self) -> losses.Loss:
        """The loss as one of Keras's own. A plugin's loss is replaced by the task's default."""
        if not isinstance(self.loss, losses.PluginLoss):
            return self.loss
        if self.num_classes:
            return losses.SparseCategoricalCrossentropy(from_logits=True)
        return losses.MeanSquaredError()


class BackboneConfig(BaseModel, frozen=True):
    """A pretrained model that some inputs go through, before the spec's layers."""

    architecture: Architecture
    inputs: tuple[str, ...]
    tune: Tune
    lora: Lora | None = None
    lengths: tuple[int, ...] = ()
    """For texts, the lengths that a batch may be cut to."""


class ChatConfig(BaseModel, frozen=True):
    """A chat model, which takes packed conversations and has no layers from the spec."""

    decoder: Decoder
    lora: Lora | None
    """None if all weights are trained."""
    lengths: tuple[int, ...]
    """The lengths that a batch's rows may be cut to."""
    rematerialize: bool = False
    """Whether to compute each layer again in the backward pass, and not keep its activations."""


class ModelConfig(BaseModel, frozen=True):
    """A model with its losses, metrics and optimizer, as plain data.

    It leaves out the learning rate, the seed and the class weights, which are inputs of each step.
    Jobs that differ only in those have equal configs, and so share one compiled program.
    """

    inputs: dict[str, InputConfig]
    """In the order in which the Keras model takes them. Likewise `outputs`."""
    model: Stack
    outputs: dict[str, OutputConfig]
    optimizer: AnyOptimizer | None
    """None if the model is only evaluated."""
    precision: Precision
    backbone: BackboneConfig | None = None
    chat: ChatConfig | None = None
    accumulation: int = 1
    """How many batches make one training step."""
    members: int = 1
    """How many copies of the model are stacked into one. All else here describes one of them."""

    @classmethod
    def from_spec(
        cls,
        spec: ResolvedSpec,
        preprocessing: Preprocessing,
        precision: Precision,
        backbone: Backbone | None = None,
    ) -> Self:
        """Return the config of a job's model. One that has a `backbone` is never stacked."""
        inputs = {
            name: InputConfig(shape=tuple(one.shape), dtype=one.dtype, scaling=one.scaling)
            for name, one in preprocessing.inputs.items()
        }
        outputs = {
            name: {
                "target": target,
                "loss": for_name(spec.loss, name),
                "loss_weight": (spec.loss_weights or {}).get(name, 1),
                "metrics": for_name(spec.metrics, name),
            }
            for name, target in preprocessing.outputs.items()
        }
        config = cls(
            inputs=inputs,
            model=spec.model.only_layers(),
            outputs={name: OutputConfig.model_validate(one) for name, one in outputs.items()},
            optimizer=spec.optimizer.model_copy(update={"learning_rate": 1.0}),
            precision=precision,
            accumulation=spec.gradient_accumulation,
        )
        if backbone is None:
            return config.stacked(spec.folds)
        text = preprocessing.subwords().get(backbone.inputs[0])
        fields = {"architecture": backbone.architecture, "inputs": backbone.inputs}
        fields |= spec.model.model_dump(include={"tune", "lora"})
        front = BackboneConfig(**fields, lengths=tuple(text.lengths if text else ()))
        return config.model_copy(update={"backbone": front})

    @classmethod
    def for_chat(
        cls, chat: ChatConfig, optimizer: Optimizer | None, precision: Precision, accumulation: int
    ) -> Self:
        return cls(
            inputs={},
            model=Stack(pretrained=chat.decoder.model_type, layers=[]),
            outputs={},
            optimizer=optimizer and optimizer.model_copy(update={"learning_rate": 1.0}),
            precision=precision,
            chat=chat,
            accumulation=accumulation,
        )

    @property
    def is_pretrained(self) -> bool:
        return bool(self.backbone or self.chat)

    def stacked(self, folds: int | None) -> Self:
        """Return it with a member for each fold, if its layers allow that."""
        is_stacked = folds and not self.why_not_stackable()
        return self.model_copy(update={"members": folds}) if is_stacked else self

    def head(self) -> Self:
        """Return the model that takes the backbone's features, and has no backbone itself."""
        if self.backbone is None:
            return self
        features = InputConfig(shape=(self.backbone.architecture.features,))
        inputs = self.inputs | dict.fromkeys(self.backbone.inputs, features)
        return self.model_copy(update={"inputs": inputs, "backbone": None})

    def with_frozen_backbone(self) -> Self:
        """Return the model that only computes the base model's features."""
        return self._with_tune("head").for_evaluation()

    def for_export(self) -> Self:
        """Return the model to save. It has no adapters, and all of it can be trained."""
        return self._with_tune("all").for_evaluation()

    def _with_tune(self, tune: Tune) -> Self:
        assert self.backbone
        backbone = self.backbone.model_copy(update={"tune": tune, "lora": None})
        return self.model_copy(update={"backbone": backbone})

    def why_not_stackable(self) -> str | None:
        """Return the layer or the setting that keeps copies of this model from being stacked."""
        reasons = [*map(stacking.why_not_stackable, self.nodes())]
        reasons += [stacking.why_members_would_interact(self.optimizer)] if self.optimizer else []
        reasons += ["gradient_accumulation"] * (self.accumulation > 1)
        return next(filter(None, reasons), None)

    def one_member(self) -> Self:
        return self.model_copy(update={"members": 1})

    def for_evaluation(self) -> Self:
        """Return the same model in float32, with no optimizer."""
        plain = {"precision": "float32", "optimizer": None, "accumulation": 1}
        return self.model_copy(update=plain)

    @property
    def input_shapes(self) -> dict[str, Shape]:
        """The shape that each input's samples are given before the first layer."""
        return self.model.input_shapes or {name: one.shape for name, one in self.inputs.items()}

    @property
    def output_shapes(self) -> dict[str, Shape]:
        nodes = self.nodes()
        shapes = {node.name: node.shape for node in nodes}
        return {name: shapes[layer] for name, layer in self.model.output_layers(nodes).items()}

    @property
    def result_shapes(self) -> dict[str, Shape]:
        """What a step computes: the outputs, and a backbone's features under their batch keys."""
        if self.chat:
            return {}
        if (backbone := self.backbone) is None:
            return self.output_shapes
        features = (backbone.architecture.features,)
        return self.output_shapes | {input_key(name): features for name in backbone.inputs}

    @property
    def num_classes(self) -> int:
        """The classes of all outputs together."""
        return sum(output.num_classes for output in self.outputs.values())

    def join_class_weights(self, by_output: Mapping[str, list[float]]) -> list[float]:
        """Return the weights of all outputs' classes in order, with 1 where none is given."""
        lists = (by_output.get(name, [1] * one.num_classes) for name, one in self.outputs.items())
        return [weight for weights in lists for weight in weights]

    def dtype_of(self, key: str) -> str:
        """Return the type in which a step takes the batch's array with that key."""
        dtypes = {input_key(name): one.dtype for name, one in self.inputs.items()}
        dtypes |= {target_key(n): "int32" for n, one in self.outputs.items() if one.num_classes}
        dtypes |= dict.fromkeys(TOKEN_FIELDS + TARGET_FIELDS if self.chat else (), "int32")
        return dtypes.get(key, "float32")

    def nodes(self) -> list[Node]:
        """Return the model's top-level layers, with their shapes."""
        return self.model.trace(self.input_shapes)

    def leaf_nodes(self) -> list[Node]:
        """Return every layer that contains no other layer, with its shapes."""
        return [node for node in graph.walk(self.nodes()) if not isinstance(node.layer, Container)]

    def count_params(self) -> int:
        """Count the weights' elements. A plugin is built for this, so it must be installed."""
        if self.chat:
            return self.chat.decoder.parameters
        return (self.backbone.architecture.parameters if self.backbone else 0) + sum(
            _count_plugin_params(node.layer.model_dump_json(), tuple(node.input_shapes[0]))
            if isinstance(node.layer, Plugin)
            else node.parameters
            for node in self.nodes()
            if not node.shares
        )

    @property
    def has_external_layer(self) -> bool:
        """Whether it has a plugin, an application or a backbone, whose layers are unknown."""
        return bool(self.backbone) or self._has(External)

    @property
    def may_have_convolution(self) -> bool:
        return self.has_external_layer or self._has(BaseConv)

    @property
    def has_recurrent_layer(self) -> bool:
        return self._has(Recurrent, Bidirectional)

    @property
    def has_plugin(self) -> bool:
        return self._has(Plugin)

    def _has(self, *layer_types: type) -> bool:
        return any(isinstance(node.layer, layer_types) for node in self.leaf_nodes())


@functools.lru_cache(256)
def _count_plugin_params(spec_json: str, shape: Shape) -> int:
    # These import Keras, which must wait until the engine has set up its environment.
    from workers.modeling import plugins
    from workers.modeling.tensors import on_host

    with on_host():
        model = plugins.build(Plugin.model_validate_json(spec_json), shape, "counted")
        return int(model.count_params())
