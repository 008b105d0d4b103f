"""What all parts of a spec share: no unknown fields, and names chosen from a table."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, InitErrorDetails, PydanticCustomError, core_schema

from fitd.errors import MOST_FAULTS, suggest

Count = Annotated[int, Field(ge=1, lt=2**31)]
Natural = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_.-]*$", max_length=100)]
Shape = tuple[int, ...]

MOST_ITEMS = 100_000
"""In any one list or map of a request."""
Item = TypeVar("Item")
LongList = Annotated[list[Item], Field(max_length=MOST_ITEMS, fail_fast=True)]
LongMap = Annotated[dict[str, Item], Field(max_length=MOST_ITEMS, fail_fast=True)]
"""These two stop at their first faulty item, since there may be thousands."""
PerAxis = Annotated[list[Item], Field(max_length=16)]


def refuse(faults: Mapping[str, str]) -> ValidationError:
    """For a validator to raise: what is wrong with which fields of the object in hand."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError("refused", "{reason}", {"reason": reason}),
            loc=(field,),
            input=None,
        )
        for field, reason in faults.items()
    ]
    return ValidationError.from_exception_data("spec", details)


def snake_case(name: str) -> str:
    """As Keras spells it: `conv2d`, `r2_score`, `top_k_categorical_accuracy`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower()


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: Any) -> Any:
        if isinstance(given, dict) and (unknown := [k for k in given if k not in cls.model_fields]):
            known, unknown = cls.model_fields, unknown[:MOST_FAULTS]
            raise refuse({k: f"Unknown field {k!r}. {suggest(k, known)}" for k in unknown})
        return given


class Component(Section):
    """A Keras object: the class of the same name in `keras.<module>`, and its arguments."""

    module: ClassVar[str]

    type: str = ""

    @model_validator(mode="before")
    @classmethod
    def _name_the_type(cls, given: Any) -> Any:
        return {**given, "type": cls.__name__} if isinstance(given, dict) else given

    def arguments(self) -> dict[str, Any]:
        """The Keras constructor's arguments. Some may be components themselves."""
        return {field: value for field, value in self if field != "type"}


Member = TypeVar("Member", bound=Section)


class OneOf(Generic[Member]):
    """Annotates a field whose class is chosen by name: `"adam"` or `{"type": "Adam", …}`.

    Names match whatever their case and underscores. An alias stands for a whole object.
    """

    def __init__(
        self,
        noun: str,
        members: Iterable[type[Member]] | Mapping[str, Any],
        *,
        key: str = "type",
        aliases: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        self.noun, self.key = noun, key
        self.members: dict[str, type[Member]] = {}
        self.aliases = aliases or {}
        self._meanings = {_plain(alias): meaning for alias, meaning in self.aliases.items()}
        self.add(members)

    def add(self, members: Iterable[type[Member]] | Mapping[str, Any]) -> None:
        """Only before a model with this table in it has been built."""
        named = members if isinstance(members, Mapping) else {m.__name__: m for m in members}
        self.members |= named
        self._meanings |= {_plain(name): {self.key: name} for name in named}

    def spell_out(self, given: Any) -> Any:
        """The object that `given` stands for, under its member's proper name."""
        if isinstance(given, str):
            if _plain(given) not in self._meanings:
                raise ValueError(self._unknown(given))
            return dict(self._meanings[_plain(given)])
        if isinstance(given, Section):
            return given
        if not isinstance(given, dict):
            raise ValueError(f"Give the {self.noun} as a name, or an object with {self.key!r}.")
        name = given.get(self.key)
        if not isinstance(name, str):
            raise refuse({self.key: f"Name the {self.noun}. {suggest('', self.members)}"})
        if (meaning := self._meanings.get(_plain(name))) is None:
            raise refuse({self.key: self._unknown(name)})
        return {**meaning, **given, self.key: meaning[self.key]}

    def _unknown(self, name: str) -> str:
        known = [*map(snake_case, self.members), *self.members, *self.aliases]
        return f"Unknown {self.noun} {name!r}. {suggest(name, known)}"

    def __get_pydantic_core_schema__(self, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        choices = {name: handler.generate_schema(cls) for name, cls in self.members.items()}
        union = core_schema.tagged_union_schema(choices, discriminator=self.key)
        return core_schema.no_info_before_validator_function(
            self.spell_out,
            union,
            json_schema_input_schema=core_schema.union_schema(
                [core_schema.str_schema(), *choices.values()]
            ),
            serialization=core_schema.simple_ser_schema("any"),
        )


def _plain(name: str) -> str:
    return name.replace("_", "").casefold()
