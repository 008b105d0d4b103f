"""Validation whose errors point into the request."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fitd.errors import InvalidInputError, pointer_to

Parsed = TypeVar("Parsed", bound=BaseModel)


def parse(model: type[Parsed], document: Any) -> Parsed:
    """`document` as a `model`, or an error with the first fault at each place."""
    try:
        return model.model_validate(document)
    except ValidationError as invalid:
        faults: dict[str, str] = {}
        for error in invalid.errors():
            faults.setdefault(_pointer(error, document), _explain(error))
        detail = " ".join(f"{at or 'The body'}: {why}" for at, why in list(faults.items())[:5])
        raise InvalidInputError(detail, faults=faults) from None


def _pointer(error: ErrorDetails, document: Any) -> str:
    """Pydantic's locations also name the branches of unions; keep only real steps."""
    path, node = [], document
    for position, step in enumerate(error["loc"], start=1):
        if (isinstance(node, dict) and step in node) or (
            isinstance(node, list) and isinstance(step, int) and step < len(node)
        ):
            path.append(step)
            node = node[step]  # type: ignore[index]
        elif position == len(error["loc"]) and error["type"] in ("missing", "refused"):
            path.append(step)
    return pointer_to(*path)


def _explain(error: ErrorDetails) -> str:
    match error["type"]:
        case "missing":
            return f"{error['loc'][-1]!r} is required."
        case "model_type" | "dict_type":
            return "Give a JSON object."
        case _:
            message = error["msg"].removeprefix("Value error, ")
            return message if message.endswith((".", "?")) else f"{message}."
