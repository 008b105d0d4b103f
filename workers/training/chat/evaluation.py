"""Scores a chat model's bundle on the `test` part of a plan."""

import tempfile
from pathlib import Path

from fitd.bundle import read_description
from fitd.chat_bundle import UnpackedBundle, require_memory
from fitd.protocol.plan import DataPlan
from fitd.protocol.training import Scores
from fitd.spec.job import ResolvedSpec
from workers.engines.engine import Engine
from workers.modeling.adapter_stacks import AdapterStacks
from workers.training.chat import loading
from workers.training.evaluation import evaluate

_BATCH_SIZE = 32


def evaluate_bundle(
    engine: Engine, path: Path, plan: DataPlan, split: Path, scratch: Path
) -> Scores:
    spec = ResolvedSpec.model_validate(read_description(path)[1])
    parts = loading.read_steps(plan, split, _BATCH_SIZE, seed=None)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        bundle = UnpackedBundle.unpack(path, Path(folder))
        decoder = bundle.model.architecture
        require_memory(bundle.model)
        feeds, runner = loading.load(engine, decoder, spec, "float32", {"test": parts["test"]})
        if bundle.lora:
            loading.set_frozen(runner, bundle.base_weights())
            runner.restore(AdapterStacks(decoder, bundle.lora).stack(bundle.adapters()))
        else:
            runner.restore(dict(bundle.base_weights()))
    return runner.loss_and_metrics.result(evaluate(runner, feeds["test"]))
