"""Arguments that many layers take."""

from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Discriminator, Field, Tag

from fitd.errors import suggest
from fitd.spec.base import Component, NonNegative, OneOf, PerAxis, Positive, Probability, snake_case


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

VectorInitializerName = Literal[
    "glorot_uniform", "glorot_normal", "he_normal", "he_uniform", "lecun_normal", "lecun_uniform",
    "ones", "zeros", "random_normal", "random_uniform", "truncated_normal", "normal", "uniform",
]  # fmt: skip
InitializerName = Literal[VectorInitializerName, "orthogonal"]


class Start(Component):
    """An initializer with arguments. Its random numbers follow from the job's seed."""

    module: ClassVar = "initializers"


class Constant(Start):
    value: float = 0.0


class RandomNormal(Start):
    mean: float = 0.0
    stddev: NonNegative = 0.05


class TruncatedNormal(RandomNormal):
    pass


class RandomUniform(Start):
    minval: float = -0.05
    maxval: float = 0.05


class VarianceScaling(Start):
    scale: Positive = 1.0
    mode: Literal["fan_in", "fan_out", "fan_avg"] = "fan_in"
    distribution: Literal["truncated_normal", "untruncated_normal", "normal", "uniform"] = (
        "truncated_normal"
    )


class Orthogonal(Start):
    gain: float = 1.0


def _form(given: Any) -> str:
    return "an object" if isinstance(given, dict | Start) else "a name"


_FOR_VECTORS: list[type[Start]] = [
    Constant,
    RandomNormal,
    TruncatedNormal,
    RandomUniform,
    VarianceScaling,
]
STARTS: OneOf[Start] = OneOf("initializer", [*_FOR_VECTORS, Orthogonal])
Initializer = Annotated[
    Annotated[InitializerName, _named("initializer", InitializerName), Tag("a name")]
    | Annotated[Start, STARTS, Tag("an object")],
    Discriminator(_form),
]
VectorInitializer = Annotated[
    Annotated[VectorInitializerName, _named("initializer", VectorInitializerName), Tag("a name")]
    | Annotated[Start, OneOf("initializer", _FOR_VECTORS), Tag("an object")],
    Discriminator(_form),
]


class Penalty(Component):
    module: ClassVar = "regularizers"


class L1(Penalty):
    l1: NonNegative = 0.01


class L2(Penalty):
    l2: NonNegative = 0.01


class L1L2(Penalty):
    l1: NonNegative = 0.0
    l2: NonNegative = 0.0


PENALTIES: OneOf[Penalty] = OneOf("regularizer", [L1, L2, L1L2])
Regularizer = Annotated[Penalty, PENALTIES] | None


Axis = Annotated[int, Field(ge=-5, le=4)]
Axes = Axis | PerAxis[Axis]


class Bound(Component):
    module: ClassVar = "constraints"


class NonNeg(Bound):
    pass


class UnitNorm(Bound):
    axis: Axes = 0


class MaxNorm(UnitNorm):
    max_value: Positive = 2


class MinMaxNorm(UnitNorm):
    min_value: NonNegative = 0.0
    max_value: Positive = 1.0
    rate: Probability = 1.0


BOUNDS: OneOf[Bound] = OneOf("constraint", [NonNeg, UnitNorm, MaxNorm, MinMaxNorm])
Constraint = Annotated[Bound, BOUNDS] | None
