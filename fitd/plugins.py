"""Models that the operator has installed, under the entry-point group `fitd.models`."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from fitd.errors import UnavailableError

_GROUP = "fitd.models"


def installed() -> tuple[str, ...]:
    return tuple(sorted(entry_points(group=_GROUP).names))


def load(name: str) -> Callable[..., Any]:
    """Importing it also registers its layers with Keras."""
    for found in entry_points(group=_GROUP, name=name):
        return found.load()  # type: ignore[no-any-return]
    raise UnavailableError(f"The model needs the plugin {name!r}. Install its package here.")
