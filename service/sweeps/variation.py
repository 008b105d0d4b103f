"""A sweep's job, with one trial's parameters put in."""

import copy
from collections.abc import Mapping
from typing import Any

from fitd.errors import InvalidInputError, pointer_to
from fitd.specfile import set_field


def vary(job: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    varied = copy.deepcopy(dict(job))
    # Whole objects first, so that `optimizer` and `optimizer.learning_rate` can vary together.
    for path in sorted(parameters, key=lambda path: path.count(".")):
        try:
            set_field(varied, path, copy.deepcopy(parameters[path]))
        except InvalidInputError as error:
            raise InvalidInputError(error.detail, pointer=pointer_to("parameters", path)) from None
    return varied
