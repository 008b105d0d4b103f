"""Runs one job in the training process: load its data, train, evaluate, and write the artifacts."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import keras
import numpy as np

from fitd.preprocessing.inputs import augmented_inputs
from fitd.preprocessing.panel import Panel
from fitd.protocol.plan import Backbone
from fitd.protocol.training import Claim, Result
from workers.data.dataset import Array, Dataset, Rows, input_key
from workers.data.job_data import JobData
from workers.engines.compile_config import round_up
from workers.engines.engine import AugmentConfig, Datasets, Engine
from workers.engines.members import member_seed
from workers.messages import Finished, Train
from workers.modeling.export_model import get_export_model, get_unassigned_model, save_weights
from workers.modeling.model_config import ModelConfig
from workers.training.base_job import Feeds, Job
from workers.training.best_weights import WriteWeights
from workers.training.evaluation import Runner
from workers.training.fit_loop import FitLoop
from workers.training.folds import FoldAssignment, FoldRunner
from workers.training.reporter import Reporter
from workers.training.results import artifacts, quantiles
from workers.training.results.exports import write_exports
from workers.training.results.importance import (
    predict_on_host,
    predict_out_of_fold,
    report_importance,
)
from workers.training.results.scoring import Scorer
from workers.training.warm_start import WarmStart

_MAX_SCORED_WINDOWS = 2**16

Assign = Callable[[Mapping[str, Array]], keras.Model]
"""Gives trained weights to the model for download, and returns that. Any thread may call it."""


class TrainingJob(Job):
    """One attempt at a job whose model is the spec's layers."""

    def __init__(self, request: Train, data: JobData, engine: Engine, reporter: Reporter) -> None:
        super().__init__(request, engine, reporter)
        claim = request.claim
        self._config = self._configure(claim.data.backbone).head().stacked(claim.spec.folds)
        self._data = data
        source = claim.data.inheritance or claim.data.uploaded_weights
        self._warm_start = WarmStart(self._config.one_member(), source, request.paths)

    def run(self) -> Finished:
        # The phase "compile" covers building the models here, and later the first training call,
        # which compiles the step.
        claim, spec, reporter = self._claim, self._claim.spec, self._reporter
        with reporter.timing.phase("data"):
            datasets, augment = self._load_datasets(), self._augmentation()
            feeds = self._engine.load(self._config, datasets, augment, reporter.ping_or_stop)
        with reporter.timing.phase("compile"):
            # The runner builds and trains a model of its own. `_finish` saves this plain Keras
            # model with the trained weights. Without folds, it also supplies the initial ones.
            member = self._config.one_member()
            if spec.folds:
                plain_model = get_unassigned_model(member, spec.folds)
            else:
                plain_model = get_export_model(member, spec.seed)
            steps_per_pass = -(-len(datasets["train"]) // claim.rows_per_step)
            steps = spec.epochs * (spec.steps_per_epoch or steps_per_pass)
            runner = self._get_runner(self._config, feeds, steps, spec.expected_runs)
        self._log_setup(plain_model, runner)

        initial_weights = partial(self._initial_weights, plain_model, datasets["train"])
        loop = self._create_loop(runner, feeds, initial_weights, plain_model)
        return self._fit(loop, partial(self._finish, loop, runner, plain_model, feeds))

    def _configure(self, backbone: Backbone | None) -> ModelConfig:
        claim = self._claim
        config = ModelConfig.from_spec(
            claim.spec, claim.data.preprocessing, claim.precision, backbone
        )
        return config if claim.spec.epochs else config.for_evaluation()

    def _load_datasets(self) -> Datasets:
        return self._data.datasets(self._engine.max_whole_bytes, self._engine.loading_threads)

    def _augmentation(self) -> AugmentConfig:
        spec, inputs = self._claim.spec, self._claim.data.preprocessing.inputs
        images = tuple(map(input_key, augmented_inputs(inputs)))
        return AugmentConfig(augmentations=spec.data.augment or [], seed=spec.seed, fields=images)

    def _get_runner(self, config: ModelConfig, feeds: Feeds, steps: int, runs: int = 1) -> Runner:
        folds, layout = self._claim.spec.folds, feeds["train"].layout
        if not folds:
            return self._engine.runner(config, layout, self._claim.batch_size, steps, runs)
        turns = folds // config.members
        runner = self._engine.runner(config, layout, self._claim.batch_size, steps * turns, runs)
        assignment = FoldAssignment(folds, feeds["validation"].dataset.rows, self._data.folds())
        return FoldRunner(runner, assignment, self._reporter.after_evaluation_call)

    def _initial_weights(self, model: keras.Model, train: Dataset) -> dict[str, Array]:
        spec, start = self._claim.spec, self._warm_start
        return start.members(spec.folds, spec.seed) if spec.folds else start.weights(model)

    def _create_loop(
        self,
        runner: Runner,
        feeds: Feeds,
        initial_weights: Callable[[], dict[str, Array]],
        plain_model: keras.Model,
    ) -> FitLoop:
        def prepare() -> WriteWeights:
            assign = self._prepare_export(plain_model)
            return lambda weights, path, epoch: save_weights(assign(weights), path, epoch)

        whole = self._configure(self._claim.data.backbone)
        file_bytes = 4 * max(plain_model.count_params(), whole.count_params())
        return self._start_loop(runner, feeds, initial_weights, prepare, file_bytes)

    def _finish(self, loop: FitLoop, runner: Runner, model: keras.Model, feeds: Feeds) -> Finished:
        epoch, weights = loop.final_weights()
        with self._reporter.timing.phase("evaluate"):
            # The final scores are those of the download, which is in float32.
            if is_mixed := self._config.precision != "float32":
                runner = self._get_runner(self._config.for_evaluation(), feeds, steps=0)
            if is_mixed or self._claim.spec.folds or epoch != loop.state.epoch:
                runner.restore(weights)
        return self._write_results(loop, runner, model, feeds, epoch, weights)

    def _prepare_export(self, model: keras.Model) -> Assign:
        """Return the function that gives the plain `model` its weights, for download."""
        return partial(artifacts.set_weights, model, self._claim)

    def _write_results(
        self,
        loop: FitLoop,
        runner: Runner,
        model: keras.Model,
        feeds: Feeds,
        epoch: int,
        weights: Mapping[str, Array],
    ) -> Finished:
        """Evaluate the runner's `weights`, while another thread saves them. Then write the rest."""
        claim, reporter, timing = self._claim, self._reporter, self._reporter.timing
        (folder := self._request.folder / "artifacts").mkdir()
        with timing.phase("save"):
            assign = self._prepare_export(model)

        def write_model(claim: Claim) -> None:
            artifacts.write_model(folder, claim, assign(weights))

        def start_saving() -> Future[None]:
            return reporter.in_background(partial(write_model, claim))

        # The model's files hold the calibration of its quantiles, so they must wait for that.
        calibrates = quantiles.has_quantiles(claim) and "validation" in feeds
        saving = None if calibrates else start_saving()
        with timing.phase("evaluate"):
            if calibrates:
                after_call = reporter.after_evaluation_call
                claim = quantiles.calibrate(claim, runner, feeds["validation"], after_call)
            saving = saving or start_saving()
            train = feeds["train"].select(_rows_to_score(claim, loop.sampler.representative_rows()))
            scorer = Scorer(claim, self._data, reporter)
            scores, part_reports, predictions = scorer.score(runner, train, feeds)
            folds = None
            if isinstance(runner, FoldRunner):
                folds = runner.score_members(feeds["validation"], loop.member_epochs(epoch))
        assert loop.state.stop_reason
        result = Result(
            epoch=epoch,
            stop_reason=loop.state.stop_reason,
            timing={},
            host_wait_share=timing.host_wait_share,
            rows={part: len(feed.dataset) for part, feed in feeds.items()},
            scores=scores,
            folds=folds,
            initial_metrics=loop.state.initial_metrics,
        )
        with timing.phase("save"):
            artifacts.write_predictions(folder, predictions)
            artifacts.write_tensorboard_events(folder, loop.history)
            self._profiler.write_archive(folder / "profile.zip")
            saving.result()  # The plain model now has the final weights.
        with timing.phase("evaluate"):
            importance = self._measure_importance(runner, model, weights, feeds, loop.state.step)
        with timing.phase("save"):
            artifacts.write_report(folder, self._report_json(result, part_reports) | importance)
            write_exports(claim.spec.exports, folder, reporter)
        return self._succeed(result, loop, folder)

    def _measure_importance(
        self,
        runner: Runner,
        model: keras.Model,
        weights: Mapping[str, Array],
        feeds: Feeds,
        steps: int,
    ) -> dict[str, Any]:
        """`model` must have the final `weights`."""
        claim, config = self._claim, self._config.one_member()
        if folds := runner.assignment if isinstance(runner, FoldRunner) else None:
            member = get_export_model(config, member_seed(claim.spec.seed, 0))
            predict = predict_out_of_fold(member, config, weights, folds)
        else:
            predict = predict_on_host(model, config)
        datasets = {part: feed.dataset for part, feed in feeds.items()}
        trained_rows = steps * claim.rows_per_step * (claim.spec.folds or 1)
        return report_importance(
            claim, config, predict, datasets, trained_rows, self._reporter, folds
        )

    def _log_setup(self, model: keras.Model, runner: Runner) -> None:
        claim, replicas = self._claim, self._engine.device.replicas
        self._reporter.log(f"Attempt {claim.attempt}. {self._engine.choice}")
        self._reporter.log(
            f"{model.count_params():,} parameters, batch {claim.batch_size}, "
            f"{claim.precision}, seed {claim.spec.seed}. {runner.description}"
        )
        if folds := claim.spec.folds:
            how = "in one program" if self._config.members > 1 else "in turn"
            because = f", because of {why}" if (why := self._config.why_not_stackable()) else ""
            self._reporter.log(f"The {folds} members, one for each fold, run {how}{because}.")
        if (padded := round_up(claim.batch_size, replicas)) != claim.batch_size:
            self._reporter.warn(
                "batch_padded",
                f"{replicas} replicas do not divide a batch of {claim.batch_size}, so it is "
                f"padded with rows that do not count. A batch of {padded} would cost the same.",
            )


def _rows_to_score(claim: Claim, rows: Rows) -> Rows:
    """Return the training rows, or a sample of a `Panel`'s, whose windows overlap and are many."""
    if not isinstance(claim.data.preprocessing.series, Panel) or len(rows) <= _MAX_SCORED_WINDOWS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MAX_SCORED_WINDOWS, replace=False))
