"""The arithmetic of one training step: the forward pass, the loss and the update.

A backend's `Program` differentiates `forward`, and loops over many steps in one compiled call.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager

import keras
import numpy as np
from keras import ops

from fitd.model_call import one_or_list
from workers.data.dataset import Array, Batch, input_key
from workers.modeling.backbone_inputs import of_backbone
from workers.modeling.builder import Substitutes, build_training_model, instantiate
from workers.modeling.keras_patches import patch_optimizer
from workers.modeling.loss_and_metrics import LossAndMetrics, LossSums, Outputs
from workers.modeling.model_config import ModelConfig
from workers.modeling.step_context import StepContext
from workers.modeling.tensors import Tensor
from workers.modeling.variable_paths import build_optimizer, read_values, weights_by_path

Variables = dict[str, keras.Variable]


class TrainStep:
    """Holds the Keras model, its optimizer, its loss and its metrics.

    `scope` is entered while the model's and the optimizer's variables are created.
    """

    def __init__(
        self, config: ModelConfig, substitutes: Substitutes, scope: AbstractContextManager[object]
    ) -> None:
        self.config = config
        with scope:
            self.model, weights, self.frozen = self._build(substitutes)
            """`frozen` has pretrained weights that never change. They are in no checkpoint."""
            self.weights = {p: w for p, w in weights.items() if p not in self.frozen}
            self.optimizer_variables = {}
            if config.optimizer:
                self._optimizer = instantiate(config.optimizer, substitutes)
                patch_optimizer(self._optimizer)
                self.optimizer_variables = build_optimizer(self._optimizer, self.weights)
            self._initial_optimizer_state = read_values(self.optimizer_variables)
        self.variables = self.weights | self.optimizer_variables
        self.loss_and_metrics = self._build_scoring()

    def _build(self, substitutes: Substitutes) -> tuple[keras.Layer, Variables, Variables]:
        """Return the model, all of its weights by path, and the frozen ones among them."""
        model = build_training_model(self.config, substitutes)
        weights = weights_by_path(model)
        return model, weights, {p: w for p, w in of_backbone(weights).items() if not w.trainable}

    def _build_scoring(self) -> LossAndMetrics:
        return LossAndMetrics(self.config, self.model)

    def complete_state(self, state: Mapping[str, Array]) -> dict[str, Array]:
        """Return a value for every variable, by path.

        If `state` holds only the weights, the optimizer gets its initial state. Values are cast to
        their variable's type, which may differ from that of the backend that saved them.
        """
        values = {**self._initial_optimizer_state, **state}
        return {path: np.asarray(values[path], v.dtype) for path, v in self.variables.items()}

    def cast(self, batch: Batch, length: int | None = None) -> Batch:
        """Widen arrays that reached the device in a narrow type, and cut texts to `length`."""
        if length and self.config.backbone:
            texts = map(input_key, self.config.backbone.inputs)
            batch = batch | {name: batch[name][:, :length] for name in texts}
        return {name: ops.cast(array, self.config.dtype_of(name)) for name, array in batch.items()}

    def forward(
        self, batch: Batch, context: StepContext, *, training: bool, class_weight: Tensor = None
    ) -> tuple[Outputs, LossSums]:
        """Run the model. Return its `(rows, ...)` outputs, and the losses summed over real rows.

        Regularizers' penalties are added once for each real row, so that dividing by the number of
        rows gives the loss that Keras reports.
        """
        inputs = [batch[input_key(name)] for name in self.config.inputs]
        if horizon := next(iter(self.config.outputs.values())).normalized_horizon:
            inputs = [horizon.normalize(inputs[0], ops)]
        with context.activate():
            values = keras.tree.flatten(self.model(one_or_list(inputs), training=training))
        outputs = {
            name: ops.cast(value, "float32")
            for name, value in zip(self.config.result_shapes, values, strict=True)
        }
        losses = self.loss_and_metrics.loss_sums(batch, outputs, class_weight)
        if penalties := self.model.losses:
            penalty = sum(ops.cast(penalty, "float32") for penalty in penalties)
            losses = self.loss_and_metrics.add_penalty(losses, penalty, batch["mask"])
        return outputs, losses

    def objective(self, batch: Batch, losses: LossSums, context: StepContext) -> Tensor:
        """Return what training lowers. Summed over the replicas, it is the whole batch's mean loss.

        For a stacked model it is the sum of the members' means, so each gets its own gradient.
        With accumulation it is a sum, and the program divides the gradients by the step's rows.
        """
        if self.config.accumulation > 1:
            return losses.total
        if losses.by_member is None:
            return losses.total / context.all_reduce(ops.sum(batch["mask"]))
        rows = context.all_reduce(self.loss_and_metrics.sum_by_member(batch["mask"]))
        return ops.sum(losses.by_member / rows)

    def apply_gradients(
        self, gradients: list[Tensor], learning_rate: Tensor, context: StepContext
    ) -> None:
        """Update the weights from this replica's gradients.

        The gradients are all-reduced first and clipped afterwards. Keras would clip on each
        replica, which makes the result depend on the number of replicas.
        """
        optimizer = self.config.optimizer
        assert optimizer
        gradients = context.all_reduce(gradients)
        if limit := optimizer.clipnorm:
            gradients = [_clip_by_global_norm([gradient], limit)[0] for gradient in gradients]
        elif limit := optimizer.global_clipnorm:
            gradients = _clip_by_global_norm(gradients, limit)
        elif limit := optimizer.clipvalue:
            gradients = [ops.clip(gradient, -limit, limit) for gradient in gradients]
        self._optimizer.learning_rate = learning_rate
        self._optimizer.apply(gradients, self.model.trainable_weights)


def _clip_by_global_norm(gradients: list[Tensor], limit: float) -> list[Tensor]:
    norm = ops.sqrt(sum(ops.sum(ops.square(gradient)) for gradient in gradients))
    return [gradient * (limit / ops.maximum(norm, limit)) for gradient in gradients]
