"""Runs a chat job: packs its conversations, loads its model, trains, and writes the artifacts."""

from collections.abc import Mapping
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from typing import Any

from fitd.chat.weights import merge_adapters
from fitd.protocol.plan import Part
from fitd.protocol.training import Result
from workers.data.dataset import Array
from workers.data.packing import NONE, Steps
from workers.engines.engine import Engine
from workers.engines.step_runner import StepRunner
from workers.failures import summarize
from workers.messages import Finished, Train
from workers.modeling.adapter_stacks import AdapterStacks
from workers.training.base_job import START_KEPT_MESSAGE, Feeds, Job
from workers.training.chat import loading
from workers.training.chat.files import ChatArtifacts, StartingModel
from workers.training.evaluation import evaluate
from workers.training.fit_loop import FitLoop
from workers.training.reporter import Reporter
from workers.training.results import artifacts

_MAX_SCORED_STEPS = 16
"""The training part's final scores come from this many of its steps, spread evenly."""


class ChatJob(Job):
    def __init__(self, request: Train, engine: Engine, reporter: Reporter) -> None:
        super().__init__(request, engine, reporter)
        self._start = StartingModel.of(request)
        self._model, self._lora = self._start.model, request.claim.spec.model.lora
        self._stacks = self._lora and AdapterStacks(self._model.architecture, self._lora)
        self._artifacts = ChatArtifacts(request.claim, self._start, request.folder)

    def run(self) -> Finished:
        claim, spec, reporter = self._claim, self._claim.spec, self._reporter
        split, ping_or_stop = self._request.paths[claim.data.split], reporter.ping_or_stop
        with reporter.timing.phase("data"):
            seed = spec.seed if spec.shuffle else None
            parts = loading.read_steps(claim.data, split, claim.rows_per_step, seed)
        with reporter.timing.phase("compile"):
            decoder = self._model.architecture
            feeds, runner = loading.load(
                self._engine, decoder, spec, claim.precision, parts, ping_or_stop
            )
        self._log_setup(runner, parts["train"], feeds)
        if self._lora:
            with reporter.timing.phase("data"):
                loading.set_frozen(runner, self._start.base_weights(), ping_or_stop)
        loop = self._start_loop(
            runner,
            feeds,
            self._initial_weights,
            lambda: self._write_weights,
            file_bytes=4 * self._trained_parameters,
        )
        return self._fit(loop, partial(self._finish, loop, runner, feeds))

    @property
    def _trained_parameters(self) -> int:
        decoder = self._model.architecture
        return decoder.lora_parameters(self._lora) if self._lora else decoder.parameters

    def _initial_weights(self) -> dict[str, Array]:
        parent, seed = self._start.parent, self._claim.spec.seed
        if not (self._lora and self._stacks):
            return dict(parent.merged_weights() if parent else self._start.base_weights())
        new = partial(loading.initial_adapters, self._model.architecture, self._lora, seed)
        return self._stacks.stack(parent.adapters() if parent and parent.lora else new())

    def _by_name(self, weights: Mapping[str, Array]) -> Mapping[str, Array]:
        """Return the runner's weights by the names that Transformers and PEFT give them."""
        return self._stacks.unstack(weights) if self._stacks else weights

    def _write_weights(self, weights: Mapping[str, Array], path: Path, epoch: int) -> None:
        self._artifacts.write_weights(self._by_name(weights), path, epoch)

    def _finish(self, loop: FitLoop, runner: StepRunner, feeds: Feeds) -> Finished:
        claim, reporter = self._claim, self._reporter
        epoch, weights = loop.final_weights()
        if epoch != loop.state.epoch:
            runner.restore(weights)
        if claim.spec.epochs and not epoch:
            reporter.warn("start_kept", START_KEPT_MESSAGE)
        with reporter.timing.phase("evaluate"):
            by_step = feeds["train"].dataset.rows.reshape(loop.sampler.steps_per_pass, -1)
            sample = feeds["train"].select(
                by_step[:: -(-len(by_step) // _MAX_SCORED_STEPS)].ravel()
            )
            totals = {
                part: evaluate(runner, feed, reporter.after_evaluation_call)
                for part, feed in {**feeds, "train": sample}.items()
            }
        assert loop.state.stop_reason
        result = Result(
            epoch=epoch,
            stop_reason=loop.state.stop_reason,
            timing={},
            host_wait_share=reporter.timing.host_wait_share,
            rows={part: selection.rows for part, selection in claim.data.parts.items()},
            scores={part: runner.loss_and_metrics.result(one) for part, one in totals.items()},
            initial_metrics=loop.state.initial_metrics,
        )
        with reporter.timing.phase("save"):
            (folder := self._request.folder / "artifacts").mkdir()
            self._write_artifacts(folder, self._by_name(weights), result, loop)
        return self._succeed(result, loop, folder)

    def _write_artifacts(
        self, folder: Path, weights: Mapping[str, Array], result: Result, loop: FitLoop
    ) -> None:
        artifacts.write_tensorboard_events(folder, loop.history)
        artifacts.write_report(folder, self._report_json(result, {}))
        self._profiler.write_archive(folder / "profile.zip")

        def write_models() -> None:
            self._artifacts.write_model(folder, weights, result.epoch)
            if "huggingface" in self._claim.spec.exports:
                self._export(folder / "huggingface.zip", weights)

        # A large model takes minutes, in which the job must not look stalled.
        writing = self._reporter.in_background(write_models)
        while not wait([writing], 0.1).done:
            self._reporter.ping()
        writing.result()

    def _export(self, path: Path, weights: Mapping[str, Array]) -> None:
        base, lora = self._start.base_weights(), self._lora
        merged = merge_adapters(base, weights, lora) if lora else iter(weights.items())
        try:
            self._artifacts.write_merged(path, merged)
        except Exception as error:
            path.unlink(missing_ok=True)
            message = f"There is no {path.name}: {summarize(error)} The rest is kept."
            self._reporter.warn("export_failed", message)

    def _report_json(self, result: Result, part_reports: Mapping[Part, Any]) -> dict[str, Any]:
        chat = self._claim.data.preprocessing.chat
        assert chat
        described = self._model.model_dump(include={"name", "commit", "license"})
        described["tune"] = self._claim.spec.model.tune
        report = super()._report_json(result, part_reports)
        return report | {"tokens": chat.counts, "pretrained": described}

    def _log_setup(self, runner: StepRunner, train: Steps, feeds: Feeds) -> None:
        claim, model, config = self._claim, self._model, runner.train_step.config
        assert config.chat
        feed, log = feeds["train"], self._reporter.log
        rows = feed.dataset.rows.reshape(len(train.members), -1)
        computed = rows.shape[1] * sum(length or 0 for length in feed.step_lengths(rows))
        padding = 1 - (feed.dataset.fields["tokens"].array != NONE).sum() / computed
        log(f"Attempt {claim.attempt}. {self._engine.choice}")
        log(
            f"{model.name} at {model.commit}: training {self._trained_parameters:,} of "
            f"{model.architecture.parameters:,} parameters, {claim.precision}, seed "
            f"{claim.spec.seed}. {runner.description}"
        )
        log(
            f"A step packs up to {train.members.shape[1]} conversations into {config.accumulation} "
            f"x {rows.shape[1] // config.accumulation} rows of up to {config.chat.lengths[-1]:,} "
            f"tokens, {padding:.0%} of them padding. The prefix that a row's conversations share "
            f"has a length of {train.prefix:,}."
            + " Layers are rematerialized, to save memory."
            * config.chat.rematerialize
        )
