"""The jobs that have a pretrained model.

`HeadJob` computes the backbone's features once, and is then an ordinary job on those.
`FineTuningJob` trains a head in that way, and goes on from it with the whole model.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np

from fitd import bundle
from fitd.pretrained.head import feature_normalizations, head_recipe
from fitd.protocol.plan import Part
from fitd.protocol.training import Result
from workers.data.dataset import Array, Dataset, input_key
from workers.data.job_data import JobData
from workers.data.sampling import BatchSampler
from workers.engines.engine import Datasets, Engine
from workers.engines.step_runner import CallResult, TrainingSteps
from workers.messages import Finished, Train
from workers.modeling import backbones
from workers.modeling.backbone_inputs import of_backbone, of_head
from workers.modeling.export_model import get_export_model, get_unassigned_model
from workers.modeling.model_config import ModelConfig
from workers.modeling.tensors import on_host
from workers.training.backbone import BaseWeights, ModelWithBackbone
from workers.training.base_job import START_KEPT_MESSAGE
from workers.training.evaluation import Runner
from workers.training.fit_loop import FitLoop
from workers.training.job import Assign, TrainingJob
from workers.training.reporter import Reporter
from workers.training.results import artifacts

_MAX_ROWS_FOR_STATISTICS = 2**14


def with_tokenizer(request: Train) -> Train:
    """Return the request with a preprocessing that has its tokenizer, if it needs one."""
    plan = request.claim.data
    if not (plan.backbone and plan.preprocessing.subwords()):
        return request
    if plan.inheritance:
        preprocessing, _ = bundle.read_description(request.paths[plan.inheritance.bundle])
        text = next(iter(preprocessing.subwords().values())).tokenizer_json
    else:
        assert plan.backbone.tokenizer
        text = request.paths[plan.backbone.tokenizer].read_text(encoding="utf-8-sig")
    plan = plan.model_copy(update={"preprocessing": plan.preprocessing.with_tokenizer(text)})
    return replace(request, claim=request.claim.model_copy(update={"data": plan}))


def create_job(request: Train, data: JobData, engine: Engine, reporter: Reporter) -> TrainingJob:
    """Return the kind of job that the spec asks for."""
    spec, kind = request.claim.spec, TrainingJob
    if spec.model.pretrained:
        kind = FineTuningJob if spec.epochs and spec.trains_through_backbone else HeadJob
    return kind(request, data, engine, reporter)


class HeadJob(TrainingJob):
    """Its `_config` is that of the head alone."""

    def __init__(self, request: Train, data: JobData, engine: Engine, reporter: Reporter) -> None:
        super().__init__(request, data, engine, reporter)
        assert request.claim.data.backbone
        self._backbone = request.claim.data.backbone
        self._whole_config = self._configure(self._backbone)
        self._tuned: dict[str, Array] = {}
        """The backbone's weights or adapters that the job ends with, if it trains any."""

        inheritance = request.claim.data.inheritance
        files = [inheritance.bundle] if inheritance else self._backbone.weights
        read = partial(
            backbones.read_weights,
            architecture=self._backbone.architecture,
            files=[request.paths[file] for file in files],
        )
        self._base = BaseWeights(
            " ".join(file.sha256 for file in files),
            (lambda _: self._warm_start.backbone_weights()) if inheritance else read,
        )

    def _load_datasets(self) -> Datasets:
        frozen = self._whole_config.with_frozen_backbone()
        return self._encode(self._with_backbone(frozen))

    def _with_backbone(self, config: ModelConfig) -> ModelWithBackbone:
        """Return the model on the job's own texts or images, and not on their features."""
        datasets = self._data.datasets(self._engine.max_whole_bytes, self._engine.loading_threads)
        ping_or_stop = self._reporter.ping_or_stop
        return ModelWithBackbone(
            self._engine, config, datasets, self._base, ping_or_stop=ping_or_stop
        )

    def _encode(self, model: ModelWithBackbone) -> dict[Part, Dataset]:
        """Return the base model's features, and log whether they had to be computed."""
        calls: list[int] = []

        def after_call(call: CallResult) -> None:
            if not calls:
                self._reporter.log(f"Computing the features of {self._backbone.name}.")
            calls.append(call.steps)
            self._reporter.after_evaluation_call(call, phase="data")

        features = model.encode(self._request.cache, after_call)
        if not calls:
            self._reporter.log(f"The features of {self._backbone.name} were in the cache.")
        return features

    def _initial_weights(self, model: keras.Model, train: Dataset) -> dict[str, Array]:
        """Adapt the Normalization layers that take the features, unless they are inherited."""
        weights, inheritance = super()._initial_weights(model, train), self._claim.data.inheritance
        stride = math.ceil(len(train) / _MAX_ROWS_FOR_STATISTICS)
        rows = train.rows[::stride]
        layers = feature_normalizations(self._config.nodes(), self._backbone.inputs)
        for layer, name in layers.items():
            if not (inheritance and layer in inheritance.layers):
                (features,) = train.take(rows, [input_key(name)]).values()
                weights[f"{layer}/mean"][...] = features.mean(axis=0, dtype=np.float64)
                weights[f"{layer}/variance"][...] = _damped_variance(features)
        return weights

    def _prepare_export(self, model: keras.Model) -> Assign:
        """The model for download has the backbone in front of the head, with adapters merged."""
        claim, plain = self._claim, self._whole_config.for_export()
        whole = get_unassigned_model(plain, claim.spec.folds)

        def assign(weights: Mapping[str, Array]) -> keras.Model:
            backbone, lora = whole.get_layer(backbones.NAME), claim.spec.model.lora
            base, tuned = self._base.read(backbone), of_backbone(weights) or self._tuned
            tuned = backbones.merge_adapters(base, tuned, lora) if lora else tuned
            with on_host():
                backbones.assign(backbone, base | tuned)
            del base, tuned
            artifacts.set_weights(model, claim, weights)  # Importance is measured on this one.
            return artifacts.set_weights(whole, claim, weights)

        return assign

    def _report_json(self, result: Result, part_reports: Mapping[Part, Any]) -> dict[str, Any]:
        described = self._backbone.model_dump(include={"name", "commit", "license"})
        described["tune"] = self._claim.spec.model.tune if self._tuned else "head"
        return super()._report_json(result, part_reports) | {"pretrained": described}

    def _log_setup(self, model: keras.Model, runner: Runner) -> None:
        super()._log_setup(model, runner)
        backbone, tune = self._backbone, self._claim.spec.model.tune
        self._reporter.log(f'The backbone is {backbone.name} at {backbone.commit}, tune "{tune}".')


class FineTuningJob(HeadJob):
    """Trains through the backbone: all of it, adapters, or only the head on augmented images."""

    def run(self) -> Finished:
        claim, reporter = self._claim, self._reporter
        with reporter.timing.phase("data"):
            whole = replace(
                self._with_backbone(self._whole_config),
                batch_size=claim.batch_size,
                augment=self._augmentation(),
            )
        with reporter.timing.phase("compile"):
            plain_model = get_export_model(self._config, claim.spec.seed)
            head = {} if claim.checkpoint else self._first_head(whole, plain_model)
        loop = self._start_from(whole, head, plain_model)
        return self._fit(loop, partial(self._finish_on_features, loop, whole, plain_model))

    def _start_from(
        self, whole: ModelWithBackbone, head: Mapping[str, Array], plain_model: keras.Model
    ) -> FitLoop:
        """Return the loop. Only it refers to the runner, so that it can release that later."""
        with self._reporter.timing.phase("compile"):
            feeds, runner = whole.load(head, self._claim.spec.seed)
        self._log_setup(runner.train_step.model, runner)
        if validation := feeds.get("validation"):
            feeds["validation"] = validation.by_length()
        return self._create_loop(runner, feeds, runner.weights, plain_model)

    def _first_head(self, whole: ModelWithBackbone, model: keras.Model) -> dict[str, Array]:
        """Return a head that suits the base model's features, unless all of it is inherited.

        A random head's large gradients would undo what the backbone has learned (Kumar et al.,
        2022).
        """
        claim, engine, inheritance = self._claim, self._engine, self._claim.data.inheritance
        layers = {node.name for node in self._config.nodes() if node.parameters}
        if inheritance and layers <= inheritance.layers.keys():
            return self._warm_start.weights(model)
        datasets = self._encode(whole)
        batch_size, count, optimizer = head_recipe(len(datasets["train"]))
        config = self._config.for_evaluation().model_copy(update={"optimizer": optimizer})
        feed = engine.load(config, datasets, ping_or_stop=self._reporter.ping_or_stop)["train"]
        runner = engine.runner(config, feed.layout, batch_size, count)
        runner.restore(self._initial_weights(model, feed.dataset))

        sampler = BatchSampler(feed.dataset.rows, batch_size, claim.spec.seed, shuffle=True)
        rates = optimizer.learning_rate * (1 + np.cos(np.pi * np.arange(count) / count)) / 2
        class_weight, step = config.join_class_weights(claim.data.class_weights), 0
        while step < count:
            rows = sampler.batches(step, count)
            steps = TrainingSteps(step, rows, rates[step:], claim.spec.seed, class_weight)
            for call in runner.train(feed, steps, runner.loss_and_metrics.initial_state()):
                self._reporter.after_evaluation_call(call, phase="train")
            step += len(rows)
        self._reporter.log(f"Trained the head on those features, for {count:,} steps.")
        return runner.weights()

    def _finish_on_features(
        self, loop: FitLoop, whole: ModelWithBackbone, model: keras.Model
    ) -> Finished:
        """Compute the features of the final backbone, and score the head on them."""
        claim, reporter = self._claim, self._reporter
        epoch, weights = loop.final_weights()
        loop.release_runner()
        if epoch:
            self._tuned = of_backbone(weights)
        else:
            reporter.warn("head_kept", START_KEPT_MESSAGE)
        with reporter.timing.phase("evaluate"):
            if whole.config.precision != "float32":
                whole = replace(whole, config=whole.config.for_evaluation())
            # Only this attempt has these weights, so its lease identifies them in the cache.
            cache, key = self._request.cache, claim.lease if self._tuned else ""
            datasets = whole.encode(cache, reporter.after_evaluation_call, weights, key)
            config = self._config.for_evaluation()
            feeds = self._engine.load(config, datasets, ping_or_stop=reporter.ping_or_stop)
            runner = self._get_runner(config, feeds, steps=0)
            runner.restore(head := of_head(weights))
        return self._write_results(loop, runner, model, feeds, epoch, head)


def _damped_variance(features: Array) -> Array:
    """Return each feature's variance, raised so that a nearly constant one is not blown up."""
    variance = features.var(axis=0, dtype=np.float64)
    return np.asarray(variance + (variance.mean() or 1))
