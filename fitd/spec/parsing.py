"""Validation whose errors point into the request."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fitd.errors import MOST_FAULTS, InvalidInputError, pointer_to

Parsed = TypeVar("Parsed", bound=BaseModel)

_LONGEST_MESSAGE = 1000


def parse(model: type[Parsed], document: Any) -> Parsed:
    """`document` as a `model`, or an error with one fault at each of the first faulty places."""
    try:
        return model.model_validate(document, context={"faulty_layers": 0})
    except ValidationError as invalid:
        faults: dict[str, str] = {}
        for error in invalid.errors(include_url=False, include_input=False):
            at = _pointer(error, document)
            if at not in faults and len(faults) == MOST_FAULTS:
                break
            # Where a field takes one value or a list, the list's fault comes second.
            if at not in faults or error["type"] == "too_long":
                faults[at] = _explain(error)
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
        case "too_long":
            return f"Give at most {error['ctx']['max_length']:,} items."
        case _:
            message = error["msg"].removeprefix("Value error, ")
            if len(message) > _LONGEST_MESSAGE:  # It quotes what was given.
                message = f"{message[: _LONGEST_MESSAGE // 2]}…{message[-_LONGEST_MESSAGE // 2 :]}"
            return message if message.endswith((".", "?")) else f"{message}."
