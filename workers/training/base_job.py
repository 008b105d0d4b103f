"""What every kind of job does: start or resume its loop, stop it cleanly, and report the end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import fitd
from fitd.protocol.plan import Part
from fitd.protocol.training import Result, Succeeded
from workers.data.dataset import Array
from workers.engines.engine import Engine
from workers.engines.feeding import Feed
from workers.messages import Finished, Train
from workers.training.best_weights import BestWeightsSaver, WriteWeights
from workers.training.checkpoint import Checkpoint, TrainerState
from workers.training.evaluation import Runner
from workers.training.fit_loop import FitLoop
from workers.training.profiling import Profiler
from workers.training.reporter import JobFailedError, Reporter, StoppedError

REPORT_VERSION = 1
START_KEPT_MESSAGE = (
    "No epoch of fine-tuning validated better than the model that it started from, so that one is "
    "kept. A lower `optimizer.learning_rate` or more rows may help."
)
_BOTTLENECK_SECONDS, _BOTTLENECK_SHARE = 2, 0.3

Feeds = Mapping[Part, Feed]


class Job(ABC):
    """One attempt at a job."""

    def __init__(self, request: Train, engine: Engine, reporter: Reporter) -> None:
        self._request, self._claim = request, request.claim
        self._engine, self._reporter = engine, reporter
        self._profiler = Profiler(engine.backend, request.folder / "profile")

    @abstractmethod
    def run(self) -> Finished:
        """Return the job's result and artifacts. Raises StoppedError if it is asked to stop."""

    def _start_loop(
        self,
        runner: Runner,
        feeds: Feeds,
        initial_weights: Callable[[], dict[str, Array]],
        prepare_writing: Callable[[], WriteWeights],
        file_bytes: int,
    ) -> FitLoop:
        """Return a loop that resumes from the job's checkpoint, or else starts at step 0.

        The last two arguments are for its `BestWeightsSaver`.
        """
        if self._claim.checkpoint:
            start = self._resume(runner)
        else:
            state = TrainerState(conditions=self._engine.numerics)
            with self._reporter.timing.phase("data"):
                start = Checkpoint(
                    state, runner.loss_and_metrics.initial_state(), initial_weights()
                )
        seconds = self._request.checkpoint_seconds
        best_saver = BestWeightsSaver(self._reporter, prepare_writing, file_bytes, seconds)
        return FitLoop(self._claim, runner, feeds, start, self._reporter, seconds, best_saver)

    def _fit(self, loop: FitLoop, finish: Callable[[], Finished]) -> Finished:
        with self._profiler:  # After a stop, the checkpoint is saved before the trace.
            try:
                loop.run(self._profiler.after_call if self._claim.spec.profile else lambda: None)
                self._profiler.close()
                self._log_host_wait()
                return finish()
            except StoppedError:
                loop.save_if_requested()
                raise
            except JobFailedError:
                loop.best_saver.save()
                raise

    def _resume(self, runner: Runner) -> Checkpoint:
        assert self._claim.checkpoint
        file, train_step = self._request.paths[self._claim.checkpoint], runner.train_step
        checkpoint = Checkpoint.read(file, train_step.weights, train_step.optimizer_variables)
        state = checkpoint.state
        self._reporter.log(f"Resuming at step {state.step}, after epoch {state.epoch}.")
        changes = [
            f"{name} {state.conditions[name]} is now {value}"
            for name, value in self._engine.numerics.items()
            if state.conditions.get(name, value) != value
        ]
        if changes:
            self._reporter.warn(
                "resumed_differently",
                f"The job goes on from its checkpoint, but {', '.join(changes)}. Its weights may "
                "differ from an undisturbed run's, as another seed's would.",
            )
        state.conditions = self._engine.numerics
        return checkpoint

    def _report_json(self, result: Result, part_reports: Mapping[Part, Any]) -> dict[str, Any]:
        """Return the content of `report.json`."""
        return {
            "version": REPORT_VERSION,
            "job": self._claim.job,
            **result.model_dump(exclude={"timing", "host_wait_share"}),
            **{str(part): part_report for part, part_report in part_reports.items()},
            "data_sha256": self._claim.data.sha256,
            "versions": {"fitd": fitd.__version__, **self._engine.versions},
        }

    def _succeed(self, result: Result, loop: FitLoop, folder: Path) -> Finished:
        """End the job with the artifacts in `folder`."""
        phases = self._reporter.timing.phases
        result.timing = {phase: round(seconds, 4) for phase, seconds in phases.items()}
        self._reporter.log(
            f"Stopped by {result.stop_reason}; kept the weights of epoch {result.epoch}."
        )
        return Finished(Succeeded(result=result, epochs=loop.state.epoch), sorted(folder.iterdir()))

    def _log_host_wait(self) -> None:
        timing = self._reporter.timing
        if (share := timing.host_wait_share) is not None:
            self._reporter.log(f"The device waited for the host {share:.1%} of the time.")
        waited = timing.batch_wait_seconds
        share = waited and waited / (waited + timing.phases["train"])
        if waited > _BOTTLENECK_SECONDS and share > _BOTTLENECK_SHARE:
            self._reporter.warn(
                "input_bottleneck",
                f"Training waited for its batches {share:.0%} of the time. Augment less, use "
                "smaller images, or give the worker more cores or a faster --cache-dir.",
            )
