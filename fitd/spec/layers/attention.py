"""Attention layers.

Their `inputs` are the query, the value and the key. The value defaults to the query, and the key to
the value.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from fitd.spec.base import Count, Fraction, PerAxis, Shape
from fitd.spec.layers.arguments import Constraint, Initializer, Regularizer, VectorInitializer
from fitd.spec.layers.base import Layer, LayerProfile, ShapeError, WeightShapes, format_shapes


class BaseAttention(Layer):
    """The base class of the attention layers."""

    input_count: ClassVar = range(1, 4)
    weighted: ClassVar = True

    dropout: Fraction = 0.0
    use_causal_mask: bool = False
    """Keras takes this argument when the layer is called, and not when it is constructed."""

    def arguments(self) -> dict[str, Any]:
        return {k: v for k, v in super().arguments().items() if k != "use_causal_mask"}

    def _query_value_key(self, shapes: Sequence[Shape]) -> Sequence[Shape]:
        """Return the shapes of the query, the value and the key, once they are known to fit."""
        query, value, key = [*shapes, shapes[-1], shapes[-1]][:3]
        if len(query) < 2 or len(query) != len(value) or value[:-1] != key[:-1]:
            raise ShapeError(
                "It takes sequences, [steps, features], with a key for each value, and gets "
                f"{format_shapes(shapes)}.",
                "inputs",
            )
        if self.use_causal_mask and len(query) > 2:
            reason = "A causal mask needs samples of shape [steps, features]. Add a Reshape."
            raise ShapeError(reason, "use_causal_mask")
        return query, value, key


class MultiHeadAttention(BaseAttention):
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

    def compute_profile(self, shapes: Sequence[Shape]) -> LayerProfile:
        query, value, key = self._query_value_key(shapes)
        output_shape = self.output_shape or query[-1]
        features = [output_shape] if isinstance(output_shape, int) else output_shape
        keys, values = ((self.num_heads, n) for n in (self.key_dim, self.value_dim or self.key_dim))
        projections = {
            "query_dense": (query[-1:], keys),
            "key_dense": (key[-1:], keys),
            "value_dense": (value[-1:], values),
            "output_dense": (values, tuple(features)),
        }
        weights = {}
        for name, (axes_in, axes_out) in projections.items():
            weights[f"{name}/kernel"] = (*axes_in, *axes_out)
            if self.use_bias:
                weights[f"{name}/bias"] = axes_out
        return LayerProfile(
            shape=(*query[:-1], *features),
            weights=weights,
            hidden_activations=self.num_heads * math.prod(query[:-1]) * math.prod(key[:-1]),
        )


class Attention(BaseAttention):
    input_rank: ClassVar = 2

    use_scale: bool = False
    score_mode: Literal["dot", "concat"] = "dot"

    def compute_profile(self, shapes: Sequence[Shape]) -> LayerProfile:
        additive = self.score_mode == "concat"
        scalars = ["scale"] * self.use_scale + ["concat_score_weight"] * additive
        weights: WeightShapes = dict.fromkeys(scalars, ())
        return _single_head_profile(self._query_value_key(shapes), weights, additive)


class AdditiveAttention(BaseAttention):
    input_rank: ClassVar = 2

    use_scale: bool = True

    def compute_profile(self, shapes: Sequence[Shape]) -> LayerProfile:
        weights = {"scale": shapes[0][-1:]} if self.use_scale else {}
        return _single_head_profile(self._query_value_key(shapes), weights, additive=True)


def _single_head_profile(
    shapes: Sequence[Shape], weights: WeightShapes, additive: bool
) -> LayerProfile:
    query, value, key = shapes
    if query[-1] != key[-1]:
        reason = f"The query and the key differ in width: {format_shapes([query, key])}."
        raise ShapeError(reason, "inputs")
    scores = query[0] * key[0] * (key[1] if additive else 1)
    return LayerProfile((query[0], value[1]), weights, scores)


LAYERS: list[type[Layer]] = [*BaseAttention.__subclasses__()]
