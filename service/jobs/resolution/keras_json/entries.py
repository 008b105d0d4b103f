"""A part of the JSON that knows where it is, so that a refusal can name it."""

from dataclasses import dataclass
from typing import Any, Self

from fitd.errors import InvalidInputError, pointer_to

ROOT = "/model/keras"
PLUGIN = "or have the operator install the model as a plugin."


@dataclass(frozen=True)
class Entry:
    value: Any
    pointer: str
    layer: str | None = None
    """The nearest layer that it is part of, in words."""

    def child(self, *path: str | int) -> Self:
        value, layer = self.value, self.layer
        for before, step in zip((self.pointer.rpartition("/")[2], *path), path, strict=False):
            value = value[step]
            if before == "layers" and isinstance(value, dict):
                config = value.get("config")
                name = config.get("name") if isinstance(config, dict) else None
                layer = f"The layer {str(name)[:100]!r} ({str(value.get('class_name'))[:100]})"
        return type(self)(value, self.pointer + pointer_to(*path), layer)

    @property
    def kind(self) -> str:
        return str(self.value["class_name"])

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.value["config"])

    def refusal(self, reason: str, code: str = "unsupported") -> InvalidInputError:
        subject = self.layer or "The Keras JSON"
        return InvalidInputError(f"{subject}: {reason}", code=code, pointer=self.pointer)
