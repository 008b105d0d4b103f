"""The part and the class of each image, from the folders it lies in."""

import re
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
"""The share of the images from which a folder's subfolders, and not it, may be the classes."""

_DATASET_NAME = re.compile(r".*data[\W_]?set|data|images", re.IGNORECASE)
_EXTRAS_NAME = re.compile(
    r"(example|sample|preview|figure|doc|asset|pred|predict|prediction|unlabell?ed)s?",
    re.IGNORECASE,
)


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
    notices: list[Notice] = []
    top = _unwrapped(_tree(images))
    found = (
        _by_part_then_class(top, notices)
        or _by_class_then_part(top)
        or _by_class(top, "train", notices)
    )
    position = {member: index for index, member in enumerate(images)}
    examples, merges = _merge_spellings(sorted(found, key=lambda each: position[each.member]))
    return examples, notices + merges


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
    while name := _wrapper(folder):
        folder = folder.folders[name]
    return folder


def _wrapper(folder: Folder) -> str | None:
    """By their shape alone, `good/monday` beside a rare `bad` would be one too. So names decide."""
    if len(folder.folders) == 1:
        return next((name for name, inner in folder.folders.items() if inner.folders), None)
    if (name := _bulk(folder)) is None:
        return None
    others = folder.folders.keys() - {name}
    are_extras = all(_EXTRAS_NAME.fullmatch(other) or part_named(other) for other in others)
    is_dataset = _DATASET_NAME.fullmatch(name) or part_named(name) or _repeats_classes(folder, name)
    return name if are_extras or is_dataset else None


def _bulk(folder: Folder) -> str | None:
    """The only subfolder that has subfolders, if those hold nearly all the images."""
    nested = {name: inner for name, inner in folder.folders.items() if inner.folders}
    if len(nested) != 1:
        return None
    [(name, inner)] = nested.items()
    return name if inner.total - len(inner.images) >= BULK * folder.total else None


def _repeats_classes(top: Folder, name: str) -> bool:
    """`copy/cat` and `copy/dog` beside `cat` and `dog`, which have no such subfolders."""
    repeated = top.folders[name].folders.keys() & top.folders.keys()
    return sum(repeated.isdisjoint(top.folders[other].folders) for other in repeated) > 1


def _by_part_then_class(top: Folder, notices: list[Notice]) -> list[Example]:
    """`train/cat/1.jpg`. A `train` with only images in it is a class, as among vehicles."""
    parts = {name: part for name in top.folders if (part := part_named(name))}
    has_classes = any(top.folders[name].folders for name in parts if parts[name] == "train")
    if not has_classes or len(parts) == 1:
        return []
    return [
        example
        for name, part in parts.items()
        for example in _by_class(_unwrapped(top.folders[name]), part, notices)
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


def _by_class(top: Folder, part: Part, notices: list[Notice]) -> list[Example]:
    """`cat/1.jpg`, and `cat/indoors/2.jpg` too."""
    parts = {part_named(name) for name in top.folders}
    if part in parts and None not in parts:
        return []  # `train/1.jpg` beside `test/2.jpg`, or `test/test/3.jpg`, has no classes.
    copies = [name for name in top.folders if _repeats_classes(top, name)]
    classes = [name for name in top.folders if name not in copies]
    if copies:
        message = (
            f"Skipped {listing(copies)}, in which the class folders appear again. If those images "
            "are not copies, move them into the outer class folders."
        )
        notices.append(Notice(code="nested_copy", message=message))
    elif name := _bulk(top):
        message = (
            f"The folder {name!r} was read as one class, though it has nearly all the images. If "
            f"its subfolders {listing(list(top.folders[name].folders))} are the classes, upload "
            "it alone."
        )
        notices.append(Notice(code="ambiguous_classes", message=message))
    return [Example(part, label, image) for label in classes for image in top.folders[label].walk()]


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
