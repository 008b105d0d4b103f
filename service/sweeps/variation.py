"""A sweep's job, with one trial's parameters put in."""

import copy
from collections.abc import Mapping
from typing import Any

from fitd.errors import InvalidInputError, pointer_to

_UNSAID = {"optimizer": "adam", "schedule": "constant"}


def vary(job: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    varied = copy.deepcopy(dict(job))
    # Whole objects first, so that `optimizer` and `optimizer.learning_rate` can vary together.
    for path in sorted(parameters, key=lambda path: path.count(".")):
        node: Any = varied
        *parents, last = path.split(".")
        for step in parents:
            key = _key(node, step, path)
            child = node[key] if isinstance(node, list) else node.get(key) or _UNSAID.get(step, {})
            if isinstance(child, str):
                child = {"preset" if step == "model" else "type": child}
            node[key] = node = child
        node[_key(node, last, path)] = copy.deepcopy(parameters[path])
    return varied


def _key(node: Any, step: str, path: str) -> Any:
    if isinstance(node, dict):
        return step
    if isinstance(node, list) and step in map(str, range(len(node))):
        return int(step)
    raise InvalidInputError(
        f"The job has nothing at {step!r} in {path!r}. Lists count from 0.",
        pointer=pointer_to("parameters", path),
    )
