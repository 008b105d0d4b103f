"""fitd trains Keras models behind a REST API.

The names in `__all__` are the public Python interface. They load on first use, so that
importing fitd is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fitd.errors import FitdError

if TYPE_CHECKING:
    from fitd.bundle import Bundle, load

__version__ = "0.1.0"
__all__ = ["Bundle", "FitdError", "load"]

_HOMES = {"Bundle": "fitd.bundle", "load": "fitd.bundle"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fitd' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
