"""Keras's metrics. Each states what form of target it reads, and whether higher is better."""

from collections.abc import Collection
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fitd.spec.base import (
    Component,
    Count,
    Identifier,
    NonNegativeInt,
    OneOf,
    Positive,
    Probability,
    snake_case,
)


class Metric(Component):
    module: ClassVar = "metrics"
    reads: ClassVar[Literal["numbers", "indices", "one_hot", "positive"]] = "numbers"
    """The form of the targets and predictions.

    `positive` is the positive class against the rest or, if there is no positive class, all classes
    pooled.
    """
    higher_is_better: ClassVar[bool] = True

    name: Identifier | None = None

    @property
    def key(self) -> str:
        """The metric's name in a job's scores."""
        return self.name or snake_case(self.type)


class Accuracy(Metric):
    """The fraction of rows whose likeliest class is the true one, with any output layer."""

    reads: ClassVar = "indices"


class SparseCategoricalAccuracy(Accuracy):
    pass


class SparseTopKCategoricalAccuracy(Accuracy):
    k: Count = 5


class MeanIoU(Metric):
    reads: ClassVar = "indices"


class CategoricalAccuracy(Metric):
    reads: ClassVar = "one_hot"


class TopKCategoricalAccuracy(CategoricalAccuracy):
    k: Count = 5


class SparseCategoricalCrossentropy(Metric):
    reads: ClassVar = "indices"
    higher_is_better: ClassVar = False


class CategoricalCrossentropy(Metric):
    reads: ClassVar = "one_hot"
    higher_is_better: ClassVar = False


class BinaryMetric(Metric):
    """A metric that scores a yes-or-no decision."""

    reads: ClassVar = "positive"


class BinaryCrossentropy(BinaryMetric):
    higher_is_better: ClassVar = False


class BinaryAccuracy(BinaryMetric):
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5


class AUC(BinaryMetric):
    num_thresholds: Annotated[int, Field(gt=1, le=10_000)] = 200
    curve: Literal["ROC", "PR"] = "ROC"


class Precision(BinaryMetric):
    thresholds: Probability | None = None
    class_id: NonNegativeInt | None = None


class Recall(Precision):
    pass


class F1Score(BinaryMetric):
    average: Literal["micro", "macro", "weighted"] = "macro"
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None


class FBetaScore(F1Score):
    beta: Positive = 1.0


class TruePositives(BinaryMetric):
    thresholds: Probability | None = None


class TrueNegatives(TruePositives):
    pass


class FalsePositives(TruePositives):
    higher_is_better: ClassVar = False


class FalseNegatives(FalsePositives):
    pass


class ErrorMetric(Metric):
    """A regression metric for which lower is better."""

    higher_is_better: ClassVar = False


class MeanAbsoluteError(ErrorMetric):
    pass


class MeanSquaredError(ErrorMetric):
    pass


class RootMeanSquaredError(ErrorMetric):
    pass


class MeanAbsolutePercentageError(ErrorMetric):
    pass


class MeanSquaredLogarithmicError(ErrorMetric):
    pass


class LogCoshError(ErrorMetric):
    pass


class Poisson(ErrorMetric):
    pass


class R2Score(Metric):
    pass


class CosineSimilarity(Metric):
    pass


METRICS: OneOf[Metric] = OneOf(
    "metric",
    [
        Accuracy, SparseCategoricalAccuracy, SparseTopKCategoricalAccuracy, CategoricalAccuracy,
        TopKCategoricalAccuracy, SparseCategoricalCrossentropy, CategoricalCrossentropy,
        BinaryCrossentropy, BinaryAccuracy, AUC, Precision, Recall, F1Score, FBetaScore,
        TruePositives, TrueNegatives, FalsePositives, FalseNegatives, *ErrorMetric.__subclasses__(),
        R2Score, CosineSimilarity, MeanIoU,
    ],
    aliases={
        alias: {"type": metric, "name": alias}
        for alias, metric in {
            "acc": "Accuracy",
            "mae": "MeanAbsoluteError",
            "mape": "MeanAbsolutePercentageError",
            "mse": "MeanSquaredError",
            "msle": "MeanSquaredLogarithmicError",
            "rmse": "RootMeanSquaredError",
        }.items()
    },
)  # fmt: skip
AnyMetric = Annotated[Metric, METRICS]


def score_key(key: str, output: str, outputs: Collection[str]) -> str:
    """Return the key of an output's loss or metric. As in Keras, it names one of several."""
    return f"{output}_{key}" if len(outputs) > 1 else key
