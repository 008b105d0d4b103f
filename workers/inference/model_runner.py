"""Answers `/predict` and `/evaluate` with a job's model."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pydantic_core

from fitd import bundle, chat_bundle
from fitd.chat_predictor import ChatPredictor
from fitd.predictor import Predictor
from fitd.preprocessing.document import Preprocessing
from fitd.protocol.inference import DatasetPrediction, Evaluation, Prediction
from fitd.protocol.plan import Backbone
from fitd.protocol.training import Scores
from fitd.spec.job import ResolvedSpec
from workers.data.encoding import ShardEncoder
from workers.data.files import Downloads, JobFiles
from workers.data.job_data import JobData
from workers.engines.engine import Engine
from workers.inference import bodies, chat_rows
from workers.inference.stored_rows import StoredRows
from workers.lru_cache import LRUCache
from workers.messages import Infer, Loaded
from workers.modeling import backbones
from workers.modeling.backbone_inputs import of_head
from workers.modeling.ensemble import get_member_weights
from workers.modeling.model_config import ModelConfig
from workers.modeling.variable_paths import layer_weights_by_path, read_values, weights_by_path
from workers.training.backbone import BaseWeights, ModelWithBackbone
from workers.training.chat.evaluation import evaluate_bundle
from workers.training.evaluation import Runner, evaluate
from workers.training.folds import FoldAssignment, FoldRunner

_EVALUATION_BATCH_SIZE = 32


@dataclass
class _LoadedModel:
    keras: Any
    preprocessing: Preprocessing
    spec: dict[str, Any]
    backbone: Backbone | None

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.keras, self.preprocessing)


class ModelRunner:
    """Runs requests on bundles, and keeps the most recently used ones in memory."""

    def __init__(self, engine: Engine, downloads: Downloads) -> None:
        self._engine, self._downloads = engine, downloads
        self._models: LRUCache[_LoadedModel | ChatPredictor] = LRUCache(2**30, max_items=16)

    def prepare(self, request: Infer) -> Loaded:
        """Load the request's model. A chat model's evaluation reads the bundle itself instead."""
        question = request.inference.question
        if isinstance(question, Evaluation) and question.data.preprocessing.chat:
            return Loaded()
        model = self.load(request)
        return Loaded(
            chat_bundle.weight_bytes(model.model) if isinstance(model, ChatPredictor) else 0
        )

    def load(self, request: Infer) -> _LoadedModel | ChatPredictor:
        file, path = request.inference.bundle, request.paths[request.inference.bundle]
        if chat_model := chat_bundle.read_model(path):
            load_chat = partial(ChatPredictor.load, path, chat_model, request.answer.parent)
            size = chat_bundle.weight_bytes(chat_model)
            return self._models.get_or_create(file.sha256, size, load_chat)

        def load() -> _LoadedModel:
            described = bundle.read_backbone(path)
            backbone = Backbone.model_validate(described) if described else None
            return _LoadedModel(bundle.load(path).model, *bundle.read_description(path), backbone)

        return self._models.get_or_create(file.sha256, file.bytes, load)

    def answer(self, request: Infer) -> None:
        """Write the response body to the file `request.answer`."""
        question, path = request.inference.question, request.paths[request.inference.bundle]
        if isinstance(question, Evaluation) and question.data.preprocessing.chat:
            split, scratch = request.paths[question.data.split], request.answer.parent
            scores = evaluate_bundle(self._engine, path, question.data, split, scratch)
            _write_scores(request.answer, question, scores)
            return
        model = self.load(request)
        files = JobFiles(request.paths, request.cache, self._downloads)
        if isinstance(model, ChatPredictor):
            assert not isinstance(question, Evaluation)
            chat_rows.predict(model, question, files, request.answer)
        elif isinstance(question, Evaluation):
            # The bundle's preprocessing has any tokenizer too.
            own = {"preprocessing": model.preprocessing, "backbone": model.backbone}
            plan = question.data.model_copy(update=own)
            with JobData(plan, files, request.answer.parent, lambda: None) as data:
                _write_scores(request.answer, question, self._evaluate(model, request, data))
        else:
            _predict(model, question, files, request.answer)

    def _evaluate(self, model: _LoadedModel, request: Infer, data: JobData) -> Scores:
        spec = ResolvedSpec.model_validate(model.spec)
        config = ModelConfig.from_spec(spec, model.preprocessing, "float32", model.backbone)
        datasets = data.datasets(self._engine.max_whole_bytes)
        if model.backbone:
            tuned = layer_weights_by_path(model.keras.get_layer(backbones.NAME))
            base = BaseWeights(request.inference.bundle.sha256, lambda _: read_values(tuned))
            whole = ModelWithBackbone(self._engine, config.with_frozen_backbone(), datasets, base)
            datasets = whole.encode(request.cache, lambda _: None)
        config = config.head().stacked(spec.folds).for_evaluation()
        feed = self._engine.load(config, datasets)["test"]
        runner: Runner
        runner = self._engine.runner(config, feed.layout, _EVALUATION_BATCH_SIZE, steps=0)
        if spec.folds:
            runner = FoldRunner(runner, FoldAssignment.without_rows(spec.folds), lambda _: None)
            runner.restore(get_member_weights(model.keras))
        else:
            weights = read_values(of_head(weights_by_path(model.keras))).values()
            runner.restore(dict(zip(runner.train_step.weights, weights, strict=True)))
        return runner.loss_and_metrics.result(evaluate(runner, feed), unscaled=True)


def _write_scores(answer: Path, question: Evaluation, scores: Scores) -> None:
    body = {"rows": question.data.parts["test"].rows, "scores": scores}
    answer.write_bytes(pydantic_core.to_json(body, inf_nan_mode="null"))


def _predict(
    model: _LoadedModel, question: Prediction | DatasetPrediction, files: JobFiles, answer: Path
) -> None:
    options, preprocessing = question.options, model.preprocessing
    predictor, choices = model.predictor, bodies.to_choices(options)
    predictor.check_choices(choices)
    check_size = partial(
        bodies.check_answer_size, predictor, options=options, limit=question.max_values
    )
    if isinstance(question, Prediction):
        rows, kept = bodies.read_rows(question, files.paths[question.samples], preprocessing)
        check_size(rows)
        rows, warnings = predictor.check(rows)
        batches = predictor.batches(rows, choices)
    else:
        if not preprocessing.series:
            check_size(range(question.data.rows))
        stored = StoredRows(question, ShardEncoder(preprocessing, files, lambda: None))
        pieces, kept, warnings = stored.pieces(), stored.kept(), []
        if preprocessing.series:
            history, warnings = predictor.check(pl.concat(pieces))
            check_size(history)
            pieces = iter([history])
        batches = chain.from_iterable(predictor.batches(piece, choices) for piece in pieces)
    with answer.open("wb") as out:
        bodies.write(out, batches, kept, [*question.warnings, *warnings], options)
