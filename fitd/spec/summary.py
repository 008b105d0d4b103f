"""A model's layers, shapes and sizes, as `model.summary()` would list them."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, Field

from fitd.spec.base import Shape
from fitd.spec.layers.base import Node


class LayerSummary(BaseModel):
    name: str
    type: str
    inputs: list[str]
    output_shape: Shape
    parameters: int = Field(description="For a plugin it is 0, as only a worker knows its size.")
    shares: str | None = Field(
        None,
        description="The earlier layer whose weights this one uses.",
        exclude_if=lambda name: name is None,
    )


class Summary(BaseModel):
    parameters: int
    layers: list[LayerSummary]

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> Self:
        rows = [
            LayerSummary(
                name=node.name,
                type=node.layer.type,
                inputs=list(node.inputs),
                output_shape=node.shape,
                parameters=node.parameters,
                shares=node.shares,
            )
            for node in nodes
        ]
        return cls(parameters=sum(row.parameters for row in rows), layers=rows)
