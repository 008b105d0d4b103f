"""Steps of a model that create no Keras layer: reusing an earlier layer, and `keras.ops`."""

from typing import ClassVar, Literal

from pydantic import Field

from fitd.spec.base import Identifier, Shape
from fitd.spec.layers.base import Layer, ShapeError, resolve_axis

REDUCTIONS = ("sum", "mean", "norm")
BOUNDS = ("maximum", "minimum")


class Shared(Layer):
    """Calls an earlier layer again, with the same weights, as a Siamese network does."""

    of: Identifier = Field(description="The name of the earlier layer.")


class Operation(Layer):
    """A function of `keras.ops` for which Keras has no layer."""

    module: ClassVar = "ops"

    function: Literal[
        "abs", "square", "sqrt", "exp", "log", "maximum", "minimum", "sum", "mean", "norm"
    ]
    value: float = Field(0.0, description="What `maximum` and `minimum` compare with.")
    axis: int = Field(-1, description="The axis that `sum`, `mean` and `norm` reduce.")
    keepdims: bool = True

    def compute_output_shape(self, shape: Shape) -> Shape:
        if self.function not in REDUCTIONS:
            return shape
        axis = resolve_axis(self.axis, shape)
        if len(shape) == 1 and not self.keepdims:
            raise ShapeError("It would leave a sample with no axis. Set this to true.", "keepdims")
        return (*shape[:axis], *[1] * self.keepdims, *shape[axis + 1 :])


LAYERS: list[type[Layer]] = [Shared, Operation]
