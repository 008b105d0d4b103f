"""Attention. `inputs` are the query, the value and the key; one left out is the one before it."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from fitd.spec.base import Count, Fraction, PerAxis, Shape
from fitd.spec.layers.arguments import Constraint, Initializer, Regularizer, VectorInitializer
from fitd.spec.layers.base import Extent, Layer, ShapeError, listing


class Attending(Layer):
    takes: ClassVar = range(1, 4)
    weighted: ClassVar = True

    dropout: Fraction = 0.0
    use_causal_mask: bool = False
    """Keras takes this one when the layer is called."""

    def arguments(self) -> dict[str, Any]:
        return {k: v for k, v in super().arguments().items() if k != "use_causal_mask"}

    def _roles(self, shapes: Sequence[Shape]) -> Sequence[Shape]:
        query, value, key = [*shapes, shapes[-1], shapes[-1]][:3]
        if len(query) < 2 or len(query) != len(value) or value[:-1] != key[:-1]:
            raise ShapeError(
                "It takes sequences, [steps, features], with a key for each value, and gets "
                f"{listing(shapes)}.",
                "inputs",
            )
        if self.use_causal_mask and len(query) > 2:
            raise ShapeError("Only a sequence has an order. Reshape it.", "use_causal_mask")
        return query, value, key


class MultiHeadAttention(Attending):
    num_heads: Count
    key_dim: Count
    value_dim: Count | None = None
    use_bias: bool = True
    output_shape: Count | PerAxis[Count] | None = None
    kernel_initializer: Initializer = "glorot_uniform"
    bias_initializer: VectorInitializer = "zeros"
    kernel_regularizer: Regularizer = None
    bias_regularizer: Regularizer = None
    kernel_constraint: Constraint = None
    bias_constraint: Constraint = None

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        query, value, key = self._roles(shapes)
        wanted = self.output_shape or query[-1]
        features = [wanted] if isinstance(wanted, int) else wanted
        keys, values = (self.num_heads * n for n in (self.key_dim, self.value_dim or self.key_dim))
        products = (
            (query[-1], keys),
            (key[-1], keys),
            (value[-1], values),
            (values, math.prod(features)),
        )
        return Extent(
            shape=(*query[:-1], *features),
            parameters=sum((rows + self.use_bias) * columns for rows, columns in products),
            hidden=self.num_heads * math.prod(query[:-1]) * math.prod(key[:-1]),
        )


class Attention(Attending):
    input_rank: ClassVar = 2

    use_scale: bool = False
    score_mode: Literal["dot", "concat"] = "dot"

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        additive = self.score_mode == "concat"
        return _single_head(self._roles(shapes), self.use_scale + additive, additive)


class AdditiveAttention(Attending):
    input_rank: ClassVar = 2

    use_scale: bool = True

    def extent(self, shapes: Sequence[Shape]) -> Extent:
        return _single_head(self._roles(shapes), self.use_scale * shapes[0][-1], True)


def _single_head(roles: Sequence[Shape], parameters: int, additive: bool) -> Extent:
    query, value, key = roles
    if query[-1] != key[-1]:
        raise ShapeError(
            f"The query and the key differ in width: {listing([query, key])}.", "inputs"
        )
    return Extent((query[0], value[1]), parameters, query[0] * key[0] * (key[1] if additive else 1))


LAYERS: list[type[Layer]] = [*Attending.__subclasses__()]
