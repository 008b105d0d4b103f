"""`preprocessing.json`: all that stands between raw rows and a model, on either side."""

from typing import Literal

from pydantic import BaseModel

from fitd.preprocessing.columns import Source
from fitd.preprocessing.inputs import Arrays, Input, Series, Table
from fitd.preprocessing.outputs import Classes, Output


class Preprocessing(BaseModel, frozen=True):
    version: Literal[1, 2] = 2
    """Version 2 only adds fields. Their defaults give the behaviour of version 1."""
    input: Input
    output: Output

    @property
    def kind(self) -> str:
        """Of the datasets that it reads."""
        return self.input.kind if isinstance(self.input, Arrays) else "table"

    def input_sources(self) -> list[Source]:
        """The columns that a prediction reads."""
        features = self.input.features if isinstance(self.input, Table | Series) else []
        clock = self.input.clock if isinstance(self.input, Series) else None
        return [*features, *(clock.sources if clock else [])]

    def original_columns(self) -> frozenset[str]:
        """Those that are read from a stored table's original cells."""
        sources = [*self.input_sources(), *self.target_sources()]
        return frozenset(source.column for source in sources if source.original)

    def target_sources(self) -> list[Source]:
        return [self.output.source] if isinstance(self.output, Classes) else self.output.sources
