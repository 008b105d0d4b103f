"""The loop over epochs: learning rates, validation, early stopping, checkpoints and progress."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from fitd.protocol.plan import Part
from fitd.protocol.training import Claim, Epoch, Progress, Scores
from fitd.spec.schedule import Plateau, Watch
from workers.data.dataset import Array
from workers.data.job_data import shard_starts
from workers.data.sampling import BatchSampler, LengthGroupedSampler, PackedSampler
from workers.engines.feeding import Feed
from workers.engines.step_runner import TrainingSteps
from workers.modeling.loss_and_metrics import LOSS_SUM, MetricState
from workers.training.best_weights import BestWeightsSaver
from workers.training.checkpoint import Checkpoint, EpochLogs
from workers.training.evaluation import Runner, evaluate
from workers.training.folds import FoldRunner, FoldSampler
from workers.training.reporter import JobFailedError, Reporter
from workers.training.schedules import BestScore, LearningRateSchedule

_PROGRESS_SECONDS = 0.5
_CLEARLY_WORSE_RATIO = 1.25


class FitLoop:
    """Loads the state `start` into the runner, and trains to the last epoch, as `fit` would.

    It decides which rows and learning rate each step gets, and the `StepRunner` runs those steps.
    Between two compiled calls its state is consistent, so it can be saved or stopped there.
    """

    def __init__(
        self,
        claim: Claim,
        runner: Runner,
        feeds: Mapping[Part, Feed],
        start: Checkpoint,
        reporter: Reporter,
        checkpoint_seconds: float,
        best_saver: BestWeightsSaver,
    ) -> None:
        spec = claim.spec
        self._claim, self._spec = claim, spec
        self._runner, self._feeds, self._reporter = runner, feeds, reporter
        self.sampler = _make_sampler(claim, feeds["train"], runner)
        self._steps_per_epoch = spec.steps_per_epoch or self.sampler.steps_per_pass
        self._schedule = LearningRateSchedule(spec, claim.rows_per_step, self._steps_per_epoch)
        self._watch = spec.early_stopping or Watch(
            monitor="val_loss" if "validation" in feeds else "loss", mode="min"
        )
        self._checkpoint_seconds = checkpoint_seconds
        self._class_weight = runner.train_step.config.join_class_weights(claim.data.class_weights)

        self.state, self.history = start.state, start.history
        self._metric_state, self._best_weights = start.metric_state, start.best
        self.best_saver = best_saver
        if start.best:
            best_saver.offer(start.state.best_epoch, start.best)
        runner.restore(start.weights | start.optimizer)
        self._started_at = self._saved_at = self._reported_at = time.monotonic()
        self._first_call_end: tuple[int, float] | None = None
        """The step and the time at which the first call ended."""
        self._final_checkpoint: Checkpoint | None = None

    def run(self, after_call: Callable[[], None]) -> None:
        """Train to the end. Raises StoppedError if the supervisor asks for a stop before that."""
        if not self._spec.epochs:
            self.state.stop_reason = "epochs"
        if self._runner.train_step.config.is_pretrained and not (
            self.state.step or self._best_weights
        ):
            self._consider_start()
        with self._reporter.timing.training():
            while not self.state.stop_reason:
                self._train_epoch(after_call)
                self._end_epoch()

    def final_weights(self) -> tuple[int, dict[str, Array]]:
        """Return the epoch whose weights the job keeps, and those weights."""
        if self._best_weights:
            return self.state.best_epoch, self._best_weights
        best, latest = self.state.record.best, self.state.latest
        lower, higher = (best, latest) if self._watch.mode == "min" else (latest, best)
        if lower and higher and higher > lower * _CLEARLY_WORSE_RATIO > 0:
            self._reporter.warn(
                "last_worse_than_best",
                f"The last epoch's {self._watch.monitor} is {latest:.4g}, and epoch "
                f'{self.state.best_epoch} had {best:.4g}. "keep": "best" would keep that one.',
            )
        return self.state.epoch, self._runner.weights()

    def release_runner(self) -> None:
        """Copy the final state to the host, so that the runner can be changed or freed."""
        self._final_checkpoint = self._checkpoint()
        del self._runner

    def member_epochs(self, kept_epoch: int) -> list[int]:
        """Return the epoch whose weights each member of a job with folds keeps."""
        own = [self.state.epoch - record.epochs_since for record in self.state.member_records]
        return own or [kept_epoch] * (self._spec.folds or 0)

    def save_if_requested(self) -> None:
        """Save a checkpoint and the best weights, if the supervisor's stop asked for that."""
        if self._reporter.stop_request and self._reporter.stop_request.checkpoint:
            self._report_progress()
            self._save()
            self.best_saver.save_if_quick()

    def _consider_start(self) -> None:
        """Make the initial weights the best so far, as epoch 0, since they are trained already."""
        if self._spec.keep == "best" and self._watch.monitor.startswith("val_"):
            self.state.initial_metrics = scores = self._validate()[0]
            if self.state.record.update(self._watch, scores):
                self._best_weights = self._runner.weights()
                self.best_saver.offer(0, self._best_weights)
            described = ", ".join(f"{key} {v:.4g}" for key, v in scores.items() if v is not None)
            self._reporter.log(f"Before fine-tuning: {described}.")

    def _validate(self) -> tuple[Scores, Array | None]:
        """Return the validation scores, and with folds each member's loss."""
        if not (validation := self._feeds.get("validation")):
            return {}, None
        member_losses = None
        if isinstance(self._runner, FoldRunner):
            total, member_losses = self._runner.validate(validation)
        else:
            total = evaluate(self._runner, validation, self._reporter.after_evaluation_call)
        scores = self._runner.loss_and_metrics.result(total)
        return {f"val_{name}": score for name, score in scores.items()}, member_losses

    def _train_epoch(self, after_call: Callable[[], None]) -> None:
        """Run the remaining steps of the current epoch."""
        state = self.state
        end = (state.epoch + 1) * self._steps_per_epoch
        while state.step < end:
            self._feeds["train"].dataset.expect(self.sampler.upcoming_shards(state.step))
            row_numbers = self.sampler.batches(state.step, end)
            steps = TrainingSteps(
                first_step=state.step,
                row_numbers=row_numbers,
                learning_rates=self._schedule(
                    state.step + np.arange(len(row_numbers)), state.decay
                ),
                seed=self._spec.seed,
                class_weight=self._class_weight,
            )
            for result in self._runner.train(self._feeds["train"], steps, self._metric_state):
                state.step, self._metric_state = state.step + result.steps, result.metric_state
                state.epoch_seconds += result.seconds
                self._reporter.timing.record("train", result)
                after_call()
                self._between_calls()
                if self._is_out_of_time():
                    return

    def _between_calls(self) -> None:
        if not np.isfinite(self._epoch_total()[LOSS_SUM]):
            raise divergence_error(self._claim, f"in epoch {self.state.epoch + 1}")
        now = time.monotonic()
        self._first_call_end = self._first_call_end or (self.state.step, now)
        if now - self._reported_at >= _PROGRESS_SECONDS:
            self._report_progress()
        if now - self._saved_at >= self._checkpoint_seconds and not self._reporter.is_saving:
            self._save()
        self.best_saver.save_if_due(self._seconds_left())
        self._reporter.ping_or_stop()

    def _end_epoch(self) -> None:
        """Validate, report the epoch, and decide whether to go on.

        The state changes only after validation. A job that is stopped during validation therefore
        resumes at the end of the epoch's steps, and validates again.
        """
        started, metrics = time.perf_counter(), self._runner.loss_and_metrics
        validation_scores, member_losses = self._validate()
        scores = metrics.result(self._epoch_total()) | validation_scores

        state = self.state
        learning_rate = self._schedule(np.array([state.step - 1]), state.decay)[0]
        epoch = Epoch(
            epoch=state.epoch + 1,
            metrics=scores,
            learning_rate=float(str(learning_rate)),  # 0.001, and not 0.0010000000474974513
            seconds=state.epoch_seconds + time.perf_counter() - started,
            examples_per_second=metrics.count_examples(self._epoch_total()) / state.epoch_seconds,
        )
        state.epoch, state.epoch_seconds = epoch.epoch, 0
        self._metric_state = metrics.initial_state()
        self._track_best(scores, member_losses)
        self._decide_whether_to_stop()
        self.history.append(EpochLogs(time.time(), scores, epoch.learning_rate))
        self._reporter.send(epoch)
        self._report_progress()
        self.best_saver.save_if_due(self._seconds_left())

    def _epoch_total(self) -> MetricState:
        """Return the epoch's metric state so far. Members that take turns have one each."""
        return np.atleast_2d(self._metric_state).sum(axis=0)  # type: ignore[no-any-return]

    def _track_best(self, scores: Scores, member_losses: Array | None) -> None:
        state, keeps_best = self.state, self._spec.keep == "best"
        state.latest = scores[self._watch.monitor]
        if improved := state.record.update(self._watch, scores):
            state.best_epoch = state.epoch
        if keeps_best and member_losses is not None and self._watch.monitor == "val_loss":
            self._keep_improved_members(member_losses)
        elif improved:
            weights = self._runner.weights()
            self._best_weights = weights if keeps_best else {}
            self.best_saver.offer(state.epoch, weights)
        if isinstance(self._spec.schedule, Plateau):
            state.decay.update(self._spec.schedule, scores)

    def _keep_improved_members(self, losses: Array) -> None:
        records = self.state.member_records = self.state.member_records or [
            BestScore() for _ in losses
        ]
        improved = [
            record.update(self._watch, {"val_loss": float(loss) if np.isfinite(loss) else None})
            for record, loss in zip(records, losses, strict=True)
        ]
        if any(improved):
            # The arrays of the earlier best are not changed, since a checkpoint may be saving them.
            weights, unchanged = self._runner.weights(), ~np.array(improved)
            for path, best in self._best_weights.items():
                weights[path][unchanged] = best.reshape(weights[path].shape)[unchanged]
            self._best_weights = weights
            self.best_saver.offer(self.state.best_epoch, weights)

    def _decide_whether_to_stop(self) -> None:
        state = self.state
        if state.step >= self._spec.epochs * self._steps_per_epoch:
            state.stop_reason = "epochs"
        elif self._spec.early_stopping and state.record.is_out_of_patience(self._watch):
            state.stop_reason = "early_stopping"
        elif self._is_out_of_time() or state.step < state.epoch * self._steps_per_epoch:
            state.stop_reason = "max_seconds"

    def _trained_seconds(self) -> float:
        """Return the time spent on training, over all attempts."""
        return self._claim.trained_seconds + time.monotonic() - self._started_at

    def _is_out_of_time(self) -> bool:
        budget = self._spec.max_seconds
        return budget is not None and self._trained_seconds() >= budget

    def _report_progress(self) -> None:
        state, self._reported_at = self.state, time.monotonic()
        progress = Progress(
            epoch=state.epoch,
            step=max(state.step - state.epoch * self._steps_per_epoch, 0),
            steps=self._steps_per_epoch,
            eta_seconds=self._seconds_left(),
            trained_seconds=self._trained_seconds(),
        )
        self._reporter.send(progress)

    def _seconds_left(self) -> float | None:
        """Estimate the remaining time. The first call is left out, as it is mostly compilation."""
        if self.state.stop_reason:
            return 0
        if self._first_call_end is None or self._first_call_end[0] == self.state.step:
            return None
        step, since = self._first_call_end
        seconds_per_step = (time.monotonic() - since) / (self.state.step - step)
        left = seconds_per_step * (self._spec.epochs * self._steps_per_epoch - self.state.step)
        if budget := self._spec.max_seconds:
            left = min(left, max(budget - self._trained_seconds(), 0))
        return round(left, 1)

    def _save(self) -> None:
        with self._reporter.timing.phase("save"):
            self._reporter.save(self._final_checkpoint or self._checkpoint())
        self._saved_at = time.monotonic()

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.state.model_copy(deep=True),
            self._metric_state,
            self._runner.weights(),
            self._runner.optimizer_state(),
            self._best_weights,
            self.history.copy(),
        )


def _make_sampler(
    claim: Claim, feed: Feed, runner: Runner
) -> BatchSampler | FoldSampler | LengthGroupedSampler | PackedSampler:
    spec, batch_size, rows = claim.spec, claim.rows_per_step, feed.dataset.rows
    if claim.data.chat_model:
        steps = -(-claim.data.parts["train"].rows // batch_size)
        return PackedSampler(rows, len(rows) // steps, spec.seed, shuffle=spec.shuffle)
    if feed.lengths is not None and spec.shuffle:
        return LengthGroupedSampler(rows, feed.lengths, batch_size, spec.seed)
    if isinstance(runner, FoldRunner):
        return FoldSampler(rows, runner.assignment, batch_size, spec.seed, shuffle=spec.shuffle)
    return BatchSampler(
        rows,
        batch_size,
        spec.seed,
        shuffle=spec.shuffle,
        shard_starts=shard_starts(claim.data.parts["train"].slices())[:-1],
        window_shards=spec.data.shuffle_shards,
    )


def divergence_error(claim: Claim, when: str) -> JobFailedError:
    rate = claim.spec.optimizer.learning_rate
    scaling = "" if claim.data.chat_model else ', or scale arrays with data.scale "standardize"'
    return JobFailedError(
        "diverged",
        f"The loss became infinite or NaN {when}.",
        f"Lower optimizer.learning_rate (try {rate / 10:g}), set optimizer.global_clipnorm to 1"
        f"{scaling}.",
    )
