"""Keras's optimizers, with Keras's defaults."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from fitd.spec.base import Component, Fraction, NonNegative, OneOf, Positive, Probability, refuse

Rate = Annotated[float, Field(gt=0, le=1e12)]
CLIPPING = ("clipnorm", "global_clipnorm", "clipvalue")


class Optimizer(Component):
    module: ClassVar = "optimizers"

    learning_rate: Rate = 0.001
    weight_decay: NonNegative | None = None
    clipnorm: Positive | None = None
    global_clipnorm: Positive | None = None
    clipvalue: Positive | None = None

    @model_validator(mode="after")
    def _clip_one_way(self) -> Self:
        if len(ways := [way for way in CLIPPING if getattr(self, way)]) > 1:
            raise refuse({ways[1]: f"Set only one of {', '.join(CLIPPING)}."})
        return self

    def arguments(self) -> dict[str, Any]:
        """Without the clipping: Keras would clip each replica's share, and we clip their sum."""
        return {key: value for key, value in super().arguments().items() if key not in CLIPPING}


class SGD(Optimizer):
    learning_rate: Rate = 0.01
    momentum: Probability = 0.0
    nesterov: bool = False


class RMSprop(Optimizer):
    rho: Fraction = 0.9
    momentum: Probability = 0.0
    epsilon: Positive = 1e-7
    centered: bool = False


class Moments(Optimizer):
    beta_1: Fraction = 0.9
    beta_2: Fraction = 0.999
    epsilon: Positive = 1e-7


class Adam(Moments):
    amsgrad: bool = False


class AdamW(Adam):
    weight_decay: NonNegative = 0.004


class Adamax(Moments):
    pass


class Nadam(Moments):
    pass


class Lamb(Moments):
    pass


class Lion(Optimizer):
    beta_1: Annotated[float, Field(gt=0, le=1)] = 0.9
    beta_2: Fraction = 0.99


class Adadelta(Optimizer):
    rho: Fraction = 0.95
    epsilon: Positive = 1e-7


class Adagrad(Optimizer):
    initial_accumulator_value: NonNegative = 0.1
    epsilon: Positive = 1e-7


class Adafactor(Optimizer):
    beta_2_decay: Annotated[float, Field(lt=0)] = -0.8
    epsilon_1: Positive = 1e-30
    epsilon_2: Positive = 1e-3
    relative_step: bool = True


class Ftrl(Optimizer):
    learning_rate_power: Annotated[float, Field(le=0)] = -0.5
    initial_accumulator_value: NonNegative = 0.1
    l1_regularization_strength: NonNegative = 0.0
    l2_regularization_strength: NonNegative = 0.0
    l2_shrinkage_regularization_strength: NonNegative = 0.0
    beta: NonNegative = 0.0


OPTIMIZERS: OneOf[Optimizer] = OneOf(
    "optimizer",
    [SGD, RMSprop, Adam, AdamW, Adamax, Nadam, Lamb, Lion, Adadelta, Adagrad, Adafactor, Ftrl],
)
AnyOptimizer = Annotated[Optimizer, OPTIMIZERS]
