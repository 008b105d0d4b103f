"""Which of the uploaded arrays are the samples and the targets of which part."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from fitd.errors import InvalidInputError
from service.datasets.profile import Part
from service.datasets.readers.archives import Member
from service.datasets.readers.blocks import open_array
from service.datasets.readers.formats import Format
from service.datasets.readers.names import PART_WORDS, in_order, listing, part_of

Role = Literal["x", "y"]

# The surest come first: beside `y`, an array called `labels` is likely the names of the classes.
_ROLE_WORDS: dict[Role, tuple[str, ...]] = {
    "x": ("x", "images", "imgs", "features", "inputs", "data"),
    "y": ("y", "targets", "target", "labels", "label"),
}
_SPELLINGS: dict[str, tuple[Role, Part | None, int]] = {
    spelling: (role, part, rank)
    for role, words in _ROLE_WORDS.items()
    for rank, word in enumerate(words)
    for part_word, part in [("", None), *PART_WORDS.items()]
    for spelling in (word + part_word, part_word + word)
}


class Pair(NamedTuple):
    x: Member
    y: Member


def pair_up(members: Sequence[Member]) -> dict[Part, Pair]:
    """The arrays of each part, in order. Arrays that have no role are left out."""
    found = _roles(members)
    if not found:
        raise InvalidInputError(
            f"Found the arrays {_keys(members)}, but no samples and targets. Name them x_train and "
            "y_train (and x_val, y_val, x_test, y_test), as in np.savez('data.npz', x=x, y=y)."
        )
    for (part, role), member in found.items():
        other: Role = "y" if role == "x" else "x"
        if (part, other) not in found:
            wanted = f"an array named {other}_{part}" if member.format is Format.NPY else "its pair"
            raise InvalidInputError(
                f"{_keys([member])} has no {'targets' if role == 'x' else 'samples'} to go with it "
                f"among {_keys(members)}. Upload it together with {wanted}."
            )
    return in_order({part: Pair(found[part, "x"], found[part, "y"]) for part, _ in found})


def pick_samples(members: Sequence[Member]) -> Member:
    """The array to predict on: the only one, or `x`, or `x_test`, or the only samples."""
    if len(members) == 1:
        return members[0]
    samples = {part: member for (part, role), member in _roles(members).items() if role == "x"}
    plain = [member for member in samples.values() if part_of(member.name) is None]
    if plain or len(samples) == 1:
        return (plain or list(samples.values()))[0]
    if "test" in samples:
        return samples["test"]
    raise InvalidInputError(
        f"It is unclear which of the arrays {_keys(members)} to predict on. Name it x, or send it "
        "alone."
    )


def _roles(members: Sequence[Member]) -> dict[tuple[Part, Role], Member]:
    idx = [member for member in members if member.format is Format.IDX]
    return _by_shape(idx) if idx else _by_key(members)


def _by_key(members: Sequence[Member]) -> dict[tuple[Part, Role], Member]:
    claims: dict[tuple[Part, Role], list[tuple[tuple[bool, int], Member]]] = {}
    for member in members:
        folder, _, key = member.name.casefold().removesuffix(".npy").rpartition("/")
        if meaning := _SPELLINGS.get(re.sub(r"[\W_]", "", key)):
            role, part, rank = meaning
            place = part or part_of(folder) or "train", role
            claims.setdefault(place, []).append(((part is None, rank), member))
    found = {}
    for place, rivals in claims.items():
        best = min(rank for rank, _ in rivals)
        found[place] = _only([member for rank, member in rivals if rank == best], *place)
    return found


def _by_shape(members: Sequence[Member]) -> dict[tuple[Part, Role], Member]:
    """IDX files have no keys. Labels have one axis, and unnamed parts differ in their rows."""
    arrays = {member: open_array(member) for member in members}
    parts = {member: part_of(member.name) for member in members}
    if None in parts.values() or len(set(parts.values())) < len(members) / 2:
        most = max(array.rows for array in arrays.values())
        parts = {
            member: "train" if array.rows == most or len(members) <= 2 else "test"
            for member, array in arrays.items()
        }
    claims: dict[tuple[Part, Role], list[Member]] = {}
    for member, array in arrays.items():
        role: Role = "y" if len(array.shape) == 1 else "x"
        claims.setdefault((parts[member] or "train", role), []).append(member)
    return {place: _only(rivals, *place) for place, rivals in claims.items()}


def _only(rivals: Sequence[Member], part: Part, role: Role) -> Member:
    if len(rivals) > 1:
        raise InvalidInputError(
            f"Any of {_keys(rivals)} could be {role}_{part}. Keep one, or put train, val and test "
            "in their names."
        )
    return rivals[0]


def _keys(members: Sequence[Member]) -> str:
    return listing([member.name.removesuffix(".npy") for member in members], most=8)
