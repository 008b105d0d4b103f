"""Recurrent layers. A sample has the shape `(steps, features)`."""

from typing import Annotated, ClassVar, Literal

from fitd.spec.base import Count, Fraction, OneOf, Shape
from fitd.spec.layers.arguments import ActivationFunction, Constraint, Initializer, Regularizer
from fitd.spec.layers.base import Layer, WeightShapes
from fitd.spec.layers.core import KernelLayer


class Recurrent(KernelLayer):
    """The base class of recurrent layers with `units`. `Bidirectional` takes its subclasses."""

    input_rank: ClassVar = 2
    gates: ClassVar[int]
    """How many weight matrices the cell applies to its input."""

    units: Count
    activation: ActivationFunction = "tanh"
    recurrent_initializer: Initializer = "orthogonal"
    recurrent_regularizer: Regularizer = None
    recurrent_constraint: Constraint = None
    dropout: Fraction = 0.0
    recurrent_dropout: Fraction = 0.0
    return_sequences: bool = False
    go_backwards: bool = False

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], self.units) if self.return_sequences else (self.units,)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        width = self.gates * self.units
        kernels = {"kernel": (shape[-1], width), "recurrent_kernel": (self.units, width)}
        return {f"cell/{name}": size for name, size in {**kernels, **self._bias(width)}.items()}


class SimpleRNN(Recurrent):
    gates: ClassVar = 1


class LSTM(Recurrent):
    gates: ClassVar = 4

    recurrent_activation: ActivationFunction = "sigmoid"
    unit_forget_bias: bool = True


class GRU(Recurrent):
    gates: ClassVar = 3

    recurrent_activation: ActivationFunction = "sigmoid"
    reset_after: bool = True

    def _bias(self, *shape: int) -> WeightShapes:
        """With `reset_after`, the input and the state each have a bias."""
        return super()._bias(2, *shape) if self.reset_after else super()._bias(*shape)


class Bidirectional(Layer):
    input_rank: ClassVar = 2
    weighted: ClassVar = True

    layer: Annotated[Recurrent, OneOf("recurrent layer", Recurrent.__subclasses__())]
    merge_mode: Literal["concat", "sum", "mul", "ave"] = "concat"

    def compute_output_shape(self, shape: Shape) -> Shape:
        *steps, units = self.layer.compute_output_shape(shape)
        return (*steps, 2 * units if self.merge_mode == "concat" else units)

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        return {
            f"{direction}_layer/{name}": size
            for direction in ("forward", "backward")
            for name, size in self.layer.weight_shapes(shape).items()
        }


LAYERS: list[type[Layer]] = [*Recurrent.__subclasses__(), Bidirectional]
