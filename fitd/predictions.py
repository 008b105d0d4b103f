"""What `predict` returns in Python, from a bundle or from the service."""

import logging
from collections.abc import Iterable
from typing import Any

log = logging.getLogger("fitd")


class Predictions(list[dict[str, Any]]):
    """A list of predictions. `warnings` has a `code` and a `message` for each doubt about them."""

    def __init__(
        self, predictions: Iterable[dict[str, Any]] = (), warnings: Iterable[dict[str, Any]] = ()
    ) -> None:
        super().__init__(predictions)
        self.warnings = list(warnings)


def log_warnings(warnings: Iterable[dict[str, Any]]) -> None:
    """Unless logging is set up otherwise, Python prints them to standard error."""
    for warning in warnings:
        log.warning("Warning: %s", warning["message"])
