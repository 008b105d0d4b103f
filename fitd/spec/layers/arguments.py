"""Arguments that many layers take."""

from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BeforeValidator

from fitd.errors import suggest
from fitd.spec.base import Component, NonNegative, OneOf, snake_case


def _named(noun: str, literal: Any, *, if_null: str | None = None) -> BeforeValidator:
    def check(given: Any) -> Any:
        name = if_null if given is None else snake_case(given) if isinstance(given, str) else given
        for known in get_args(literal):
            if isinstance(name, str) and name.replace("_", "") == known.replace("_", ""):
                return known
        raise ValueError(f"Unknown {noun} {given!r}. {suggest(str(given), get_args(literal))}")

    return BeforeValidator(check)


ActivationName = Literal[
    "linear", "relu", "sigmoid", "softmax", "tanh", "celu", "elu", "exponential", "gelu",
    "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh", "leaky_relu", "log_sigmoid",
    "log_softmax", "mish", "relu6", "selu", "silu", "softplus", "softsign", "swish",
]  # fmt: skip
ActivationFunction = Annotated[
    ActivationName, _named("activation", ActivationName, if_null="linear")
]

InitializerName = Literal[
    "glorot_uniform", "glorot_normal", "he_normal", "he_uniform", "lecun_normal", "lecun_uniform",
    "ones", "zeros", "orthogonal", "random_normal", "random_uniform", "truncated_normal",
    "normal", "uniform",
]  # fmt: skip
Initializer = Annotated[InitializerName, _named("initializer", InitializerName)]

VectorInitializerName = Literal[
    "zeros", "ones", "random_normal", "random_uniform", "truncated_normal", "normal", "uniform"
]  # fmt: skip
VectorInitializer = Annotated[VectorInitializerName, _named("initializer", VectorInitializerName)]


class Penalty(Component):
    module: ClassVar = "regularizers"


class L1(Penalty):
    l1: NonNegative = 0.01


class L2(Penalty):
    l2: NonNegative = 0.01


class L1L2(Penalty):
    l1: NonNegative = 0.0
    l2: NonNegative = 0.0


Regularizer = Annotated[Penalty, OneOf("regularizer", [L1, L2, L1L2])] | None
