"""Scores a job's final weights on each part of its data."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from fitd.protocol import Claim, Part, Scores
from workers.data.job_data import JobData
from workers.engines.devices import hardware
from workers.engines.feeding import Feed
from workers.engines.step_runner import StepRunner
from workers.training.evaluation import evaluate, predict
from workers.training.fit_loop import divergence_error
from workers.training.reporter import Reporter
from workers.training.results import report
from workers.training.results.predictions import predictions_table

_REPORT_BYTES_PER_VALUE = 128
"""A report makes about five float64 copies of each predicted value, in a third of the memory."""


class Scorer:
    def __init__(self, claim: Claim, data: JobData, reporter: Reporter) -> None:
        self._claim, self._data, self._reporter = claim, data, reporter

    def score(
        self, runner: StepRunner, train: Feed, feeds: Mapping[Part, Feed]
    ) -> tuple[dict[Part, Scores], dict[Part, Any], list[pl.DataFrame]]:
        """Return every part's scores, and each held-out part's report and predictions.

        `train` has the training rows to score, which for a large dataset are only some of them.
        """
        after_call = self._reporter.after_evaluation_call
        total = evaluate(runner, train, after_call)
        scores: dict[Part, Scores] = {"train": runner.loss_and_metrics.result(total, unscaled=True)}
        if scores["train"]["loss"] is None:
            raise divergence_error(self._claim, "in the last step")

        outputs, tables = self._claim.data.preprocessing.outputs, []
        part_reports: dict[Part, Any] = {}
        held_out = {part: feed for part, feed in feeds.items() if part != "train"}
        train_targets = report.sample_targets(train.dataset, outputs) if held_out else {}
        for part, feed in held_out.items():
            every = self._choose_stride(part)
            scores[part], predictions = predict(runner, feed, after_call, every)
            reports = {
                name: report.build_report(predictions[name], output, train_targets[name])
                for name, output in outputs.items()
            }
            self._warn_of_shortfalls(part, reports)
            part_reports[part] = {"outputs": reports} if len(reports) > 1 else reports.popitem()[1]
            rows = feed.dataset.rows[::every]
            times, ids = self._data.times(part), self._data.ids(part, rows)
            tables.append(predictions_table(part, rows, times, ids, predictions, outputs))
        return scores, part_reports, tables

    def _choose_stride(self, part: Part) -> int:
        """Return n, where the predictions for every nth row of a sharded part fit in memory."""
        data = self._claim.data
        values = data.parts[part].rows * report.values_per_row(data.preprocessing.outputs.values())
        every = -(-values * _REPORT_BYTES_PER_VALUE // hardware.memory_bytes())
        if every == 1 or len(data.parts[part].shards) == 1:
            return 1
        self._reporter.warn(
            "report_sampled",
            f"To fit in memory, the report and predictions.csv have one in {every} of the {part} "
            "rows. The scores are of all of them. For every prediction, predict on the dataset.",
        )
        return every

    def _warn_of_shortfalls(self, part: Part, reports: Mapping[str, Any]) -> None:
        for name, output_report in reports.items():
            if shortfall := report.describe_shortfall(output_report):
                subject = f"output {name!r}" if len(reports) > 1 else "model"
                remedy = "train for longer" if self._claim.spec.epochs else "their scaling"
                self._reporter.warn(
                    "baseline_not_beaten",
                    f"The {subject} is no better than a trivial one on the {part} rows: "
                    f"{shortfall}. Check the target and the features, or {remedy}.",
                )
