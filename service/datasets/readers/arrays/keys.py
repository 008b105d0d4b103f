"""Reads a key and a part from each array's name, and groups the files that are shards of one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from fitd.errors import InvalidInputError
from service.datasets.profile import Part
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.arrays.streaming import open_array
from service.datasets.readers.messages import quote_names
from service.datasets.readers.names import PART_WORDS, natural_key, part_in_path

Role = Literal["x", "y"]

# Earlier words win: beside `y`, an array called `labels` probably holds the names of the classes.
ROLE_WORDS: Mapping[Role, tuple[str, ...]] = {
    "x": ("x", "images", "imgs", "features", "inputs", "data"),
    "y": ("y", "targets", "target", "labels", "label"),
}
# Maps a name such as `xtrain` or `testlabels` to its word for the role, and its part.
_KNOWN_NAMES: dict[str, tuple[str, Part | None]] = {
    name: (word, part)
    for words in ROLE_WORDS.values()
    for word in words
    for part_word, part in [("", None), *PART_WORDS.items()]
    for name in (word + part_word, part_word + word)
}
_PART_WORD = re.compile(
    rf"(?:^|[\W_]+|(?<=[a-z\d])(?=[A-Z]))(?P<word>(?i:{'|'.join(PART_WORDS)}))(?=$|[\W_A-Z])"
)
_SHARD_NUMBER = re.compile(r"[\W_]*(?:(?:part|shard|chunk|batch)[\W_]*)?\d+(?:-of-\d+)?$")


@dataclass(frozen=True)
class NamedArray:
    """An array of one part, held in one file or in several shards."""

    key: str
    """Its name without the word for the part, such as `wide` for `wide_train`."""
    part: Part | None
    key_names_part: bool
    """Whether the part comes from the array's own name, and not from a folder or an .npz file."""
    members: tuple[ArchiveMember, ...]

    @property
    def name(self) -> str:
        return self.members[0].name.removesuffix(".npy")

    @property
    def slot(self) -> Part:
        """The part that it belongs to, which is the training part unless it names another."""
        return self.part or "train"


def group_arrays(members: Sequence[ArchiveMember]) -> list[NamedArray]:
    """Return the arrays in these files, each with its shards in the natural order of their names.

    Shards have the same name in different folders or .npz files, or are numbered .npy files.
    """
    are_numbered = _are_numbered_shards(members)
    groups: dict[tuple[str, Part | None], list[ArchiveMember]] = {}
    for member in members:
        folder, name = _split_path(member)
        if are_numbered and _is_numbered(member):
            name = _SHARD_NUMBER.sub("", name) or folder.rpartition("/")[2]  # As in x/0.npy.
        groups.setdefault((name, _parse_name(name)[1] or part_in_path(folder)), []).append(member)
    arrays = []
    for (name, part), files in groups.items():
        key, own_part = _parse_name(name)
        files.sort(key=lambda member: natural_key(member.name))
        arrays.append(NamedArray(key, part, own_part is not None, tuple(files)))
    return arrays


def role_rank(key: str, role: Role) -> int | None:
    """Return the position of `key` among the words for a role, or None if it is not one of them."""
    word = _letters(key)
    return ROLE_WORDS[role].index(word) if word in ROLE_WORDS[role] else None


def check_same_keys(array: NamedArray, arrays: Sequence[NamedArray]) -> None:
    """Raise unless every .npz file or folder with a shard of `array` has the same keys."""
    keys: dict[str, set[str]] = {_split_path(member)[0]: set() for member in array.members}
    for other in arrays:
        for folder in {_split_path(member)[0] for member in other.members} & keys.keys():
            if other.slot == array.slot:
                keys[folder].add(other.key)
    (first, expected), *others = keys.items()
    for folder, found in others:
        if found != expected:
            raise InvalidInputError(
                f"{folder!r} has the arrays {quote_names(sorted(found), 12)}, but {first!r} has "
                f"{quote_names(sorted(expected), 12)}. Files that are joined need the same keys. "
                "Save them alike, or leave one out."
            )


def _parse_name(name: str) -> tuple[str, Part | None]:
    """Split a name such as `wide_train` or `trainX` into its key and its part."""
    word, part = _KNOWN_NAMES.get(_letters(name), (None, None))
    match = _PART_WORD.search(name)
    key = (name[: match.start()] + name[match.end() :]).strip("_-. ") if match else name
    if word:
        return key if _letters(key) == word else word, part
    return (key, PART_WORDS.get(match["word"].casefold())) if match and key else (name, None)


def _are_numbered_shards(members: Sequence[ArchiveMember]) -> bool:
    """Return whether files such as x_0.npy and x_1.npy are shards, and not separate inputs.

    They are separate if a file without a number holds samples, or has as many rows as each of them.
    """
    numbered = [member for member in members if _is_numbered(member)]
    others = [member for member in members if not _is_numbered(member)]
    stems = {_SHARD_NUMBER.sub("", member.name.removesuffix(".npy")) for member in numbered}
    keys = (_parse_name(_split_path(member)[1])[0] for member in others)
    if len(stems) == len(numbered) or any(role_rank(key, "x") is not None for key in keys):
        return False
    return not set(map(_count_rows, numbered)) <= set(map(_count_rows, others))


def _count_rows(member: ArchiveMember) -> int | None:
    try:
        return open_array(member).rows
    except InvalidInputError:
        return None


def _is_numbered(member: ArchiveMember) -> bool:
    return not member.is_in_npz and bool(_SHARD_NUMBER.search(_split_path(member)[1]))


def _split_path(member: ArchiveMember) -> tuple[str, str]:
    """Return the folder or .npz file that an array is in, and its name without the suffix."""
    folder, _, name = re.sub(r"(?i)\.npy$", "", member.name).rpartition("/")
    return folder, name


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
