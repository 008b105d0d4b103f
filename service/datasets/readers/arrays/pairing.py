"""Decides which of the uploaded arrays are the samples and the targets of each part."""

from collections.abc import Sequence

from fitd.errors import InvalidInputError
from service.datasets.profile import Part
from service.datasets.readers.archives.signatures import FileFormat
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.arrays.keys import ROLE_WORDS, NamedArray, Role, role_rank
from service.datasets.readers.arrays.streaming import open_array
from service.datasets.readers.messages import quote_names
from service.datasets.readers.names import PARTS, part_in_path

Roles = dict[Role, dict[Part, NamedArray]]
"""The samples and the targets of each part, in order. A role that no array has is absent."""


def pair_arrays(arrays: Sequence[NamedArray]) -> Roles:
    """Return the samples and the targets. If there are both, every part must have both."""
    roles = _assign_roles(arrays)
    if len(roles) == 2:
        for role, by_part in roles.items():
            for part, array in by_part.items():
                if not all(part in others for others in roles.values()):
                    raise InvalidInputError(describe_unpaired(array, role, arrays))
    return roles


def describe_unpaired(array: NamedArray, role: Role, arrays: Sequence[NamedArray]) -> str:
    """Return the message for samples that have no targets, or targets that have no samples."""
    other, meaning = ("y", "targets") if role == "x" else ("x", "samples")
    is_npy = array.members[0].format is FileFormat.NPY
    wanted = f"an array named {other}_{array.slot}" if is_npy else "its pair"
    return (
        f"{array.name!r} has no {meaning} to go with it among {quote_arrays(arrays)}. "
        f"Upload it together with {wanted}."
    )


def select_samples(arrays: Sequence[NamedArray]) -> NamedArray:
    """Return the array to predict on: the only one, or `x`, or the only samples, or `x_test`."""
    if len(arrays) == 1:
        return arrays[0]
    samples = _assign_roles(arrays).get("x", {})
    partless = [array for array in samples.values() if part_in_path(array.name) is None]
    if partless or len(samples) == 1:
        return (partless or list(samples.values()))[0]
    if "test" in samples:
        return samples["test"]
    raise InvalidInputError(
        f"It is unclear which of the arrays {quote_arrays(arrays)} to predict on. "
        "Name it x, or send it alone."
    )


def select_by_key(arrays: Sequence[NamedArray], keys: Sequence[str]) -> dict[str, NamedArray]:
    """Return the arrays to predict on, all of one part: those that name none, or else `test`.

    For a model with one input, a lone .npy file needs no name, and any word for samples will do.
    """
    candidates = []
    for part in (None, *reversed(PARTS)):
        exact = {array.key: array for array in arrays if array.part == part}
        folded = {key.casefold(): array for key, array in exact.items()}
        matches = {key: exact.get(key) or folded.get(key.casefold()) for key in keys}
        candidates.append({key: array for key, array in matches.items() if array})
    best = max(candidates, key=len)
    if not (absent := [key for key in keys if key not in best]):
        return best
    is_lone_file = len(arrays) == 1 and not arrays[0].members[0].is_in_npz
    if len(keys) == 1 and (is_lone_file or role_rank(keys[0], "x") is not None):
        return {keys[0]: select_samples(arrays)}
    example = ", ".join(f"{key}=…" for key in keys)
    raise InvalidInputError(
        f"The model needs the arrays {quote_names(absent)}, and the file has only "
        f"{quote_arrays(arrays)}. Save them all in one file, as in np.savez('rows.npz', {example})."
    )


def quote_arrays(arrays: Sequence[NamedArray]) -> str:
    return quote_names([array.name for array in arrays], limit=8)


def _assign_roles(arrays: Sequence[NamedArray]) -> Roles:
    idx = [m for array in arrays for m in array.members if m.format is FileFormat.IDX]
    candidates = _candidates_by_shape(idx) if idx else _candidates_by_name(arrays)
    roles: Roles = {}
    for role in ROLE_WORDS:
        for part in PARTS:
            if len(found := candidates.get((part, role), [])) > 1:
                raise InvalidInputError(
                    f"Any of {quote_arrays(found)} could be {role}_{part}. "
                    "Keep one, or put train, val and test in their names."
                )
            if found:
                roles.setdefault(role, {})[part] = found[0]
    return roles


def _candidates_by_name(arrays: Sequence[NamedArray]) -> dict[tuple[Part, Role], list[NamedArray]]:
    """Return the best named arrays for each role. A name with a part wins over one without."""
    ranked: dict[tuple[Part, Role], dict[tuple[bool, int], list[NamedArray]]] = {}
    for array in arrays:
        for role in ROLE_WORDS:
            if (rank := role_rank(array.key, role)) is not None:
                by_rank = ranked.setdefault((array.slot, role), {})
                by_rank.setdefault((not array.key_names_part, rank), []).append(array)
    return {slot: by_rank[min(by_rank)] for slot, by_rank in ranked.items()}


def _candidates_by_shape(
    members: Sequence[ArchiveMember],
) -> dict[tuple[Part, Role], list[NamedArray]]:
    """Assign roles to IDX files, which have no keys: labels are the arrays with one axis.

    If the files' names do not give the parts, the arrays with the most rows are the training part.
    """
    arrays = {member: open_array(member) for member in members}
    parts = {member: part_in_path(member.name) for member in members}
    if None in parts.values() or len(set(parts.values())) < len(members) / 2:
        max_rows = max(array.rows for array in arrays.values())
        parts = {
            member: "train" if array.rows == max_rows or len(members) <= 2 else "test"
            for member, array in arrays.items()
        }
    candidates: dict[tuple[Part, Role], list[NamedArray]] = {}
    for member, array in arrays.items():
        role: Role = "y" if len(array.shape) == 1 else "x"
        named = NamedArray(role, parts[member], True, (member,))
        candidates.setdefault((named.slot, role), []).append(named)
    return candidates
