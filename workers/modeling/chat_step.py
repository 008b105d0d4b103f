"""The training step of a chat model: its variables and its scores. `chat_forward` runs it."""

import math
from contextlib import AbstractContextManager
from functools import partial

import keras
import numpy as np
from keras import ops

from fitd.chat.decoder import DecoderMath
from fitd.protocol.training import Scores
from workers.data.dataset import Batch
from workers.data.packing import TARGET_FIELDS, TOKEN_FIELDS
from workers.modeling.adapter_stacks import AdapterStacks
from workers.modeling.builder import Substitutes
from workers.modeling.chat_forward import ChatForward, is_target
from workers.modeling.loss_and_metrics import (
    LOSS_SUM,
    ROW_COUNT,
    LossAndMetrics,
    LossSums,
    MetricState,
    Outputs,
)
from workers.modeling.model_config import ChatConfig, ModelConfig
from workers.modeling.step_context import StepContext
from workers.modeling.tensors import Tensor, without_initial_values
from workers.modeling.train_step import TrainStep, Variables

_CORRECT, _CONVERSATIONS = 2, 3


def create_train_step(
    config: ModelConfig, substitutes: Substitutes, scope: AbstractContextManager[object]
) -> TrainStep:
    return (ChatStep if config.chat else TrainStep)(config, substitutes, scope)


class _DecoderWeights(keras.Layer):  # type: ignore[misc]
    """With LoRA, the model's own weights are frozen, and are held in the `dtype` of the step."""

    def __init__(self, chat: ChatConfig, dtype: str) -> None:
        super().__init__()
        own = chat.decoder.shapes()
        shapes = own | (AdapterStacks(chat.decoder, chat.lora).shapes if chat.lora else {})
        self.by_name = {}
        for name, shape in shapes.items():
            is_frozen = bool(chat.lora) and name in own
            self.by_name[name] = self.add_weight(
                shape=shape,
                initializer="zeros",
                dtype=dtype if is_frozen else "float32",
                trainable=not is_frozen,
                autocast=False,
            )


class TokenScores(LossAndMetrics):
    """The state is the loss sum, the targets, those predicted correctly, and the conversations.

    So each target counts as a row does for other models, when gradients accumulate too.
    """

    def __init__(self) -> None:
        pass

    def initial_state(self) -> MetricState:
        return np.zeros(4, np.float32)

    def count_examples(self, state: MetricState) -> float:
        return float(state[_CONVERSATIONS])

    def batch_state(self, batch: Batch, outputs: Outputs, losses: LossSums) -> Tensor:
        conversations = ops.cast(ops.maximum(ops.max(batch["segments"], axis=1), 0), "float32")
        counts = is_target(batch), losses.by_output["correct"], conversations * batch["mask"]
        return ops.stack([losses.total, *map(ops.sum, counts)])

    def result(self, state: MetricState, *, unscaled: bool = False) -> Scores:
        loss, accuracy = (float(state[index] / state[ROW_COUNT]) for index in (LOSS_SUM, _CORRECT))
        return {"loss": loss if math.isfinite(loss) else None, "accuracy": accuracy}


class ChatStep(TrainStep):
    def _build(self, substitutes: Substitutes) -> tuple[keras.Layer, Variables, Variables]:
        assert self.config.chat
        self._chat = chat = self.config.chat
        dtype = keras.DTypePolicy(self.config.precision).compute_dtype
        self._math = DecoderMath(chat.decoder, ops, dtype, chat.lora.scale if chat.lora else 1)
        model = without_initial_values(partial(_DecoderWeights, chat, dtype))
        weights = dict(model.by_name)
        return model, weights, {name: w for name, w in weights.items() if not w.trainable}

    def _build_scoring(self) -> LossAndMetrics:
        return TokenScores()

    def cast(self, batch: Batch, length: int | None = None) -> Batch:
        """Cut the rows to `length`. None of them has more targets than tokens."""
        batch = super().cast(batch)
        return batch | {name: batch[name][:, :length] for name in TOKEN_FIELDS + TARGET_FIELDS}

    def forward(
        self, batch: Batch, context: StepContext, *, training: bool, class_weight: Tensor = None
    ) -> tuple[Outputs, LossSums]:
        chat, (trained, frozen) = self._chat, self._read_weights()
        dropout = chat.lora.dropout if chat.lora and training else 0
        forward = ChatForward(
            self._math, trained, frozen, batch, context, chat.rematerialize, dropout
        )
        loss, correct = ops.unstack(forward.score())
        return {}, LossSums(loss, {"correct": correct})

    def objective(self, batch: Batch, losses: LossSums, context: StepContext) -> Tensor:
        if self.config.accumulation > 1:
            return losses.total
        return losses.total / context.all_reduce(ops.sum(is_target(batch)))

    def _read_weights(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Return the trained and the frozen tensors, by the names that `DecoderMath` takes."""
        trained, frozen = (
            {path: ops.convert_to_tensor(variable.value) for path, variable in group.items()}
            for group in (self.weights, self.frozen)
        )
        if lora := self._chat.lora:
            trained = AdapterStacks(self._chat.decoder, lora).unstack(trained, ops.unstack)
        return trained, frozen
