"""Keras's metrics. Each says what it reads, and which way is better."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fitd.spec.base import (
    Component,
    Count,
    Identifier,
    Natural,
    OneOf,
    Positive,
    Probability,
    snake_case,
)


class Metric(Component):
    module: ClassVar = "metrics"
    reads: ClassVar[Literal["numbers", "indices", "one_hot", "positive"]] = "numbers"
    """`positive` is the positive class against the rest or, without one, all classes pooled."""
    higher_is_better: ClassVar[bool] = True

    name: Identifier | None = None

    @property
    def key(self) -> str:
        return self.name or snake_case(self.type)


class Accuracy(Metric):
    """The share of rows whose likeliest class is the true one, for any kind of output layer."""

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


class Detection(Metric):
    reads: ClassVar = "positive"


class BinaryCrossentropy(Detection):
    higher_is_better: ClassVar = False


class BinaryAccuracy(Detection):
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.5


class AUC(Detection):
    num_thresholds: Annotated[int, Field(gt=1, le=10_000)] = 200
    curve: Literal["ROC", "PR"] = "ROC"


class Precision(Detection):
    thresholds: Probability | None = None
    class_id: Natural | None = None


class Recall(Precision):
    pass


class F1Score(Detection):
    average: Literal["micro", "macro", "weighted"] = "macro"
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None


class FBetaScore(F1Score):
    beta: Positive = 1.0


class TruePositives(Detection):
    thresholds: Probability | None = None


class TrueNegatives(TruePositives):
    pass


class FalsePositives(TruePositives):
    higher_is_better: ClassVar = False


class FalseNegatives(FalsePositives):
    pass


class Distance(Metric):
    higher_is_better: ClassVar = False


class MeanAbsoluteError(Distance):
    pass


class MeanSquaredError(Distance):
    pass


class RootMeanSquaredError(Distance):
    pass


class MeanAbsolutePercentageError(Distance):
    pass


class MeanSquaredLogarithmicError(Distance):
    pass


class LogCoshError(Distance):
    pass


class Poisson(Distance):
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
        TruePositives, TrueNegatives, FalsePositives, FalseNegatives, *Distance.__subclasses__(),
        R2Score, CosineSimilarity, MeanIoU,
    ],
    aliases={
        alias: {"type": meaning, "name": alias}
        for alias, meaning in {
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
