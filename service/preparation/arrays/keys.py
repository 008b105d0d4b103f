"""Finding the arrays that a job's `data` names by their keys."""

from fitd.errors import InvalidInputError, suggest
from service.datasets.stored import Subset

_NOUNS = {"x": ("samples", "data.inputs"), "y": ("targets", "data.target")}


def find_array(rows: Subset, given: str | list[str] | None, default: str, pointer: str) -> str:
    """Return the key of the array that a field of the spec names, or else `default`.

    The samples and the targets that the upload recognized get the keys `x` and `y`, so that other
    datasets need not call them the same.
    """
    keys = [given] if isinstance(given, str) else given or [default]
    if len(keys) > 1:
        message = "Name one array. To combine several, give each an input or an output of its own."
        raise InvalidInputError(message, pointer=pointer)
    if rows.dataset.profile.kind == "images":
        if key := {"image": "x", "x": "x", "label": "y", "y": "y"}.get(keys[0]):
            return key
        raise InvalidInputError(
            "Folders of images have only `image` and `label`. For other columns, upload the images "
            "with a table that names them.",
            pointer=pointer,
        )
    if not rows.has_array(keys[0]):
        known = suggest(keys[0], rows.dataset.profile.arrays or "xy")
        problem = f"The dataset has no array {keys[0]!r}"
        if given is None:
            noun, field = _NOUNS[default]
            problem = f"No array's key says that it holds the {noun}, so name it in `{field}`"
        raise InvalidInputError(f"{problem}. {known}", pointer=pointer)
    role = rows.dataset.arrays[keys[0]].role
    return role if role in _NOUNS else keys[0]


def require_array(rows: Subset, key: str) -> str:
    """Return `key`, or refuse rows that lack an array that the model was fitted on."""
    if not rows.has_array(key):
        raise InvalidInputError(
            f"These rows of {rows.dataset.id} have no array {key!r}, which the model needs. Upload "
            "the same arrays for every part.",
            pointer=rows.pointer,
        )
    return key
