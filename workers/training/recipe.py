"""Everything that is compiled into a step. Jobs with equal recipes share one."""

from typing import Self

from pydantic import BaseModel

from fitd.preprocessing.document import Preprocessing
from fitd.preprocessing.inputs import Arrays, Scaling
from fitd.preprocessing.outputs import Output
from fitd.spec.base import Shape
from fitd.spec.job import Precision, ResolvedSpec
from fitd.spec.losses import AnyLoss
from fitd.spec.metrics import AnyMetric
from fitd.spec.model import Stack
from fitd.spec.optimizers import AnyOptimizer
from fitd.spec.summary import Summary, summarize


class Recipe(BaseModel, frozen=True):
    sample_shape: Shape
    sample_dtype: str
    scaling: Scaling | None
    model: Stack
    output: Output
    loss: AnyLoss
    metrics: list[AnyMetric]
    optimizer: AnyOptimizer | None
    """None for a recipe that only evaluates. The learning rate is an input of each step."""
    precision: Precision

    @classmethod
    def of(cls, spec: ResolvedSpec, preprocessing: Preprocessing, precision: Precision) -> Self:
        samples = preprocessing.input
        return cls(
            sample_shape=tuple(samples.shape),
            sample_dtype=samples.dtype,
            scaling=samples.scaling if isinstance(samples, Arrays) else None,
            model=spec.model,
            output=preprocessing.output,
            loss=spec.loss,
            metrics=spec.metrics,
            optimizer=spec.optimizer.model_copy(update={"learning_rate": 1.0}),
            precision=precision,
        )

    def for_scoring(self) -> Self:
        """The recipe that evaluates in float32: this very one, if it does."""
        if self.precision == "float32":
            return self
        return self.model_copy(update={"precision": "float32", "optimizer": None})

    @property
    def input_shape(self) -> Shape:
        return tuple(self.model.input_shape or self.sample_shape)

    def summary(self) -> Summary:
        return summarize(self.model.layers, self.input_shape)
