"""Scores a job's final weights on each part of its data."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from fitd.preprocessing.outputs import Classes
from fitd.protocol.plan import Part
from fitd.protocol.training import Claim, Scores
from fitd.spec.base import for_name
from workers.data.dataset import SAMPLE_WEIGHT, Batch, target_key
from workers.data.job_data import JobData
from workers.engines.devices import hardware
from workers.engines.feeding import Feed
from workers.training.evaluation import Predictions, Runner, evaluate, predict
from workers.training.fit_loop import divergence_error
from workers.training.reporter import Reporter
from workers.training.results import calibration, curves, report
from workers.training.results.predictions import predictions_table

_REPORT_BYTES_PER_VALUE = 128
"""A report makes about five float64 copies of each predicted value, in a third of the memory."""


class Scorer:
    def __init__(self, claim: Claim, data: JobData, reporter: Reporter) -> None:
        self._claim, self._data, self._reporter = claim, data, reporter
        self._thresholds: dict[str, float | None] = {}
        """By output, the threshold chosen on the validation rows, which are reported first."""

    def score(
        self, runner: Runner, train: Feed, feeds: Mapping[Part, Feed]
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
                name: self._report_output(part, name, predictions[name], train_targets)
                for name in outputs
            }
            self._warn_of_shortfalls(part, reports)
            part_reports[part] = {"outputs": reports} if len(reports) > 1 else reports.popitem()[1]
            rows = feed.dataset.rows[::every]
            times, ids = self._data.times(part), self._data.ids(part, rows)
            tables.append(predictions_table(part, rows, times, ids, predictions, outputs))
        return scores, part_reports, tables

    def _report_output(
        self, part: Part, name: str, predictions: Predictions, train_targets: Batch
    ) -> dict[str, Any]:
        """Return one output's section of the report on a held-out part."""
        output, targets = (
            self._claim.data.preprocessing.outputs[name],
            train_targets[target_key(name)],
        )
        section = report.build_report(predictions, output, targets)
        if not (isinstance(output, Classes) and curves.has_probabilities(predictions, output)):
            return section
        spec, distortions = self._claim.spec, []
        if spec.epochs and (loss := for_name(spec.loss, name)):
            distortions = calibration.find_distortions(
                loss,
                self._claim.data.class_weights.get(name),
                targets,
                train_targets.get(SAMPLE_WEIGHT),
            )
        section["calibration"] = calibration.calibration_report(predictions, output, distortions)
        if part == "validation":
            self._thresholds[name] = curves.suggest_threshold(predictions, output)
        if (threshold := self._thresholds.get(name)) is not None:
            section["threshold"] = curves.threshold_report(predictions, output, threshold)
        return section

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
