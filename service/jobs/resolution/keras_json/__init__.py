"""What `model.to_json()` gives, from Keras 3 or `tf.keras` 2, read as plain data into our layers.

Nothing here imports Keras, looks up a class by a user's name, or opens what the JSON points to.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pydantic_core

from fitd.errors import InvalidInputError
from fitd.notice import Notice
from fitd.spec.job import JobSpec
from fitd.spec.model import FromKeras
from fitd.spec.parsing import parse
from service.jobs.resolution import restrictions
from service.jobs.resolution.keras_json import settings
from service.jobs.resolution.keras_json.entries import ROOT, Entry
from service.jobs.resolution.keras_json.models import Translation
from service.jobs.resolution.keras_json.screening import screen
from service.limits import Limits


@contextmanager
def translated(spec: JobSpec, limits: Limits) -> Iterator[tuple[JobSpec, list[Notice]]]:
    """The spec with layers for its model. A fault found in them meanwhile is laid on the JSON."""
    if not isinstance(spec.model, FromKeras):
        yield spec, []
        return
    root = Entry(_document(spec.model.keras), ROOT)
    screen(root, limits.nesting)
    translation = Translation(limits.layers)
    try:
        layers, origins, shape = translation.whole(root)
        fields = settings.compiled(root, spec)
    except InvalidInputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise root.refusal(
            "It is not as `model.to_json()` gives it. Paste that unchanged."
        ) from None

    places = {f"/model/layers/{index}": entry for index, entry in enumerate(origins)}
    places |= {f"/{field}": root.child("compile_config") for field in fields}
    fields["model"] = {"layers": layers, "input_shape": spec.model.input_shape or shape}
    warnings = []
    if translation.augmentations and spec.data.augment is None:
        fields["data"] = spec.data.model_dump() | {"augment": translation.augmentations}
        places["/data/augment"] = root
        message = "The model's random image layers have become `data.augment`, and run on the host."
        warnings.append(Notice(code="augmentation_moved", message=message))
    try:
        given = {field: getattr(spec, field) for field in spec.model_fields_set}
        restrictions.check_length(fields["model"], limits)
        yield parse(JobSpec, given | fields), warnings
    except InvalidInputError as error:
        raise _laid_on(error, places | {"/model": root}) from None


def _document(given: dict[str, Any] | str) -> Any:
    try:
        return (
            pydantic_core.from_json(given, allow_inf_nan=False) if isinstance(given, str) else given
        )
    except ValueError as error:
        raise InvalidInputError(
            f"It is not JSON ({error}). Give what `model.to_json()` returns, not a file's name.",
            pointer=ROOT,
        ) from None


def _laid_on(error: InvalidInputError, places: dict[str, Entry]) -> InvalidInputError:
    for at, reason in error.faults.items():
        for place, entry in places.items():
            if f"{at}/".startswith(f"{place}/"):
                argument = at.removeprefix(place).rpartition("/")[2]
                named = f"`{argument}`: " if argument.isidentifier() else ""
                return entry.refusal(f"{named}{reason}", error.code)
    return error
