"""Puts a chat model and its packed conversations on the devices."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from fitd.chat.architecture import Decoder
from fitd.chat.tokens import Conversations
from fitd.chat.weights import Tensors
from fitd.protocol.plan import DataPlan, Part
from fitd.spec.job import Precision, ResolvedSpec
from fitd.spec.pretrained import Lora
from workers.data.dataset import Array
from workers.data.packing import NONE, Steps, pack
from workers.engines.chat_layout import Planner, choose_lengths
from workers.engines.engine import Engine
from workers.engines.feeding import Feed
from workers.engines.step_runner import StepRunner
from workers.modeling.model_config import ChatConfig, ModelConfig


def read_steps(plan: DataPlan, split: Path, batch_size: int, seed: int | None) -> dict[Part, Steps]:
    """`seed` is for the training part, as in `Steps`. The order of the others does not matter."""
    with np.load(split) as arrays:
        parts = {part: Conversations.from_arrays(arrays, part) for part in plan.parts}
    return {p: Steps(one, batch_size, seed if p == "train" else 0) for p, one in parts.items()}


def load(
    engine: Engine,
    decoder: Decoder,
    spec: ResolvedSpec,
    precision: Precision,
    parts: Mapping[Part, Steps],
    ping_or_stop: Callable[[], None] = lambda: None,
) -> tuple[dict[Part, Feed], StepRunner]:
    """Return each part's feed, and a runner with no weights yet. The first part sets the layout."""
    first_part, first = next(iter(parts.items()))
    planner = Planner(decoder, engine.device.replicas, engine.max_data_bytes, precision)
    longest = max(int(steps.conversations.lengths.max()) for steps in parts.values())
    layout = planner.plan(first, spec.gradient_accumulation, longest)
    datasets = pack(parts, layout.batch_size * layout.accumulation)
    ping_or_stop()

    tokens = datasets[first_part].fields["tokens"].array
    step_lengths = (tokens != NONE).sum(axis=1).reshape(len(first.members), -1).max(axis=1)
    chat = ChatConfig(
        decoder=decoder,
        lora=spec.model.lora,
        lengths=choose_lengths(step_lengths, tokens.shape[1]),
        rematerialize=layout.rematerialize,
    )
    optimizer = spec.optimizer if spec.epochs and "train" in parts else None
    config = ModelConfig.for_chat(chat, optimizer, precision, layout.accumulation)
    feeds = engine.load(config, datasets, ping_or_stop=ping_or_stop)
    return feeds, engine.runner(config, feeds[first_part].layout, layout.batch_size, steps=0)


def set_frozen(
    runner: StepRunner, tensors: Tensors, ping_or_stop: Callable[[], None] = lambda: None
) -> None:
    """Send each tensor to the devices before reading the next, so that no host holds them all."""
    for name, values in tensors:
        runner.set_frozen({name: values})
        ping_or_stop()


def initial_adapters(decoder: Decoder, lora: Lora, seed: int) -> dict[str, Array]:
    """Return values with which the adapters add nothing yet: A is uniform, and B is zero."""
    random, values = np.random.RandomState(seed), {}
    for name, shape in decoder.adapter_shapes(lora).items():
        limit = shape[1] ** -0.5 if "lora_A" in name else 0
        values[name] = random.uniform(-limit, limit, shape).astype(np.float32)
    return values
