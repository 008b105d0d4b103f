"""The part and the class of each image, from the folders it lies in."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fitd.notice import Notice
from service.datasets.profile import Part
from service.datasets.readers.archives import Member
from service.datasets.readers.names import PART_WORDS, listing, part_named

BULK = 0.8
"""The share of the images that makes a folder the dataset, and its neighbours extras."""


class Example(NamedTuple):
    part: Part
    label: str
    member: Member


@dataclass
class Folder:
    images: list[Member] = field(default_factory=list)
    folders: dict[str, "Folder"] = field(default_factory=dict)
    total: int = 0
    """The images at any depth."""

    def walk(self) -> Iterator[Member]:
        pending = [self]
        while pending:
            folder = pending.pop()
            yield from folder.images
            pending += folder.folders.values()


def label_images(images: Sequence[Member]) -> tuple[list[Example], list[Notice]]:
    """The images that lie in a class folder, in their given order."""
    top = _unwrapped(_tree(images))
    found = _by_part_then_class(top) or _by_class_then_part(top) or _by_class(top, "train")
    position = {member: index for index, member in enumerate(images)}
    return _merge_spellings(sorted(found, key=lambda example: position[example.member]))


def _tree(images: Sequence[Member]) -> Folder:
    root = Folder()
    for member in images:
        folder = root
        folder.total += 1
        for name in member.name.split("/")[:-1]:
            folder = folder.folders.setdefault(name, Folder())
            folder.total += 1
        folder.images.append(member)
    return root


def _unwrapped(folder: Folder) -> Folder:
    """Steps into wrappers: `data/`, or `Dataset/` beside a few loose `Examples/`."""
    while True:
        nested = [inner for inner in folder.folders.values() if inner.folders]
        if len(nested) != 1:
            return folder
        (inner,) = nested
        in_subfolders = inner.total - len(inner.images)
        is_alone = len(folder.folders) == 1
        if not is_alone and in_subfolders < BULK * folder.total:
            return folder
        folder = inner


def _by_part_then_class(top: Folder) -> list[Example]:
    """`train/cat/1.jpg`. A `train` with only images in it is a class, as among vehicles."""
    parts = {name: part for name in top.folders if (part := part_named(name))}
    has_classes = any(top.folders[name].folders for name in parts if parts[name] == "train")
    if not has_classes or len(parts) == 1:
        return []
    return [
        example
        for name, part in parts.items()
        for example in _by_class(_unwrapped(top.folders[name]), part)
    ]


def _by_class_then_part(top: Folder) -> list[Example]:
    """`cat/train/1.jpg`."""
    found = []
    for label, folder in top.folders.items():
        if not folder.folders or not all(name.casefold() in PART_WORDS for name in folder.folders):
            return []
        for name, inner in folder.folders.items():
            part = PART_WORDS[name.casefold()]
            found += [Example(part, label, member) for member in inner.walk()]
    return found


def _by_class(top: Folder, part: Part) -> list[Example]:
    """`cat/1.jpg`, and `cat/indoors/2.jpg` too."""
    parts = {part_named(name) for name in top.folders}
    if part in parts and None not in parts:
        return []  # `train/1.jpg` beside `test/2.jpg`, or `test/test/3.jpg`, has no classes.
    return [
        Example(part, label, member)
        for label, folder in top.folders.items()
        for member in folder.walk()
    ]


def _merge_spellings(examples: list[Example]) -> tuple[list[Example], list[Notice]]:
    """Folders that differ in case, spacing or Unicode form take their commonest spelling."""
    spellings: dict[str, list[str]] = {}
    for label, _ in Counter(example.label for example in examples).most_common():
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        spellings.setdefault(key, []).append(label)

    names: dict[str, str] = {}
    notices = []
    for labels in spellings.values():
        name = " ".join(unicodedata.normalize("NFC", labels[0]).split())
        names |= dict.fromkeys(labels, name)
        if len(labels) > 1:
            message = f"The folders {listing(labels)} were read as the one class {name!r}."
            notices.append(Notice(code="merged_classes", message=message))
    return [example._replace(label=names[example.label]) for example in examples], notices
