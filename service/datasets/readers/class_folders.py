"""Derives the part and the class of each image or text from the folders that it is in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fitd.notice import Notice
from service.datasets.profile import Part
from service.datasets.readers.archives.unpacking import ArchiveMember
from service.datasets.readers.messages import quote_names
from service.datasets.readers.names import PART_WORDS, part_in_name

_DOMINANT_SHARE = 0.8
"""If a folder's subfolders hold this share of all files, they may be the classes instead of it."""

_DATASET_NAME = re.compile(r".*data[\W_]?set|data|images", re.IGNORECASE)
_EXTRAS_NAME = re.compile(
    r"(example|sample|preview|figure|doc|asset|pred|predict|prediction|unlabell?ed)s?",
    re.IGNORECASE,
)


class LabelledFile(NamedTuple):
    part: Part
    label: str
    member: ArchiveMember


@dataclass
class _Folder:
    files: list[ArchiveMember] = field(default_factory=list)
    folders: dict[str, "_Folder"] = field(default_factory=dict)
    total: int = 0
    """The number of files at any depth."""

    def walk(self) -> Iterator[ArchiveMember]:
        pending = [self]
        while pending:
            folder = pending.pop()
            yield from folder.files
            pending += folder.folders.values()


def label_files(files: Sequence[ArchiveMember]) -> tuple[list[LabelledFile], list[Notice]]:
    """Return the files that are in a class folder, in their given order, and any warnings."""
    warnings: list[Notice] = []
    top = _skip_wrappers(_build_tree(files))
    labelled = (
        _by_part_then_class(top, warnings)
        or _by_class_then_part(top)
        or _by_class(top, "train", warnings)
    )
    position = {member: index for index, member in enumerate(files)}
    labelled.sort(key=lambda file: position[file.member])
    return _merge_spellings(labelled, warnings), warnings


def has_classes(files: Sequence[LabelledFile]) -> bool:
    """Return whether there are files to train on, in two or more folders that are not parts."""
    labels = {file.label for file in files}
    are_parts = all(label.casefold() in PART_WORDS for label in labels)
    return len(labels) > 1 and not are_parts and any(file.part == "train" for file in files)


def _build_tree(files: Sequence[ArchiveMember]) -> _Folder:
    root = _Folder()
    for member in files:
        folder = root
        folder.total += 1
        for name in member.name.split("/")[:-1]:
            folder = folder.folders.setdefault(name, _Folder())
            folder.total += 1
        folder.files.append(member)
    return root


def _skip_wrappers(folder: _Folder) -> _Folder:
    """Descend through folders that only wrap the dataset, and return the one that holds it.

    Examples are a lone `data/`, and `Dataset/` beside a few files in `Examples/`.
    """
    while name := _find_wrapper(folder):
        folder = folder.folders[name]
    return folder


def _find_wrapper(folder: _Folder) -> str | None:
    """Return the name of the subfolder that wraps the dataset, if there is one.

    By its shape alone, the class `good/` with subfolders for days, beside a rare class `bad/`,
    would look like a wrapper too. So where there are several subfolders, their names decide.
    """
    if len(folder.folders) == 1:
        return next((name for name, child in folder.folders.items() if child.folders), None)
    if (name := _find_dominant(folder)) is None:
        return None
    others = folder.folders.keys() - {name}
    are_extras = all(_EXTRAS_NAME.fullmatch(other) or part_in_name(other) for other in others)
    is_dataset = _DATASET_NAME.fullmatch(name) or part_in_name(name)
    return name if are_extras or is_dataset or _repeats_classes(folder, name) else None


def _find_dominant(folder: _Folder) -> str | None:
    """Return the only subfolder that has subfolders, if those hold nearly all the files."""
    nested = {name: child for name, child in folder.folders.items() if child.folders}
    if len(nested) != 1:
        return None
    [(name, child)] = nested.items()
    return name if child.total - len(child.files) >= _DOMINANT_SHARE * folder.total else None


def _repeats_classes(top: _Folder, name: str) -> bool:
    """Return whether the subfolder `name` holds a copy of the class folders beside it.

    An example is `copy/cat` and `copy/dog` beside `cat` and `dog`, which have no such subfolders.
    """
    repeated = top.folders[name].folders.keys() & top.folders.keys()
    return sum(repeated.isdisjoint(top.folders[other].folders) for other in repeated) > 1


def _by_part_then_class(top: _Folder, warnings: list[Notice]) -> list[LabelledFile]:
    """Label files laid out as `train/cat/1.jpg`. Return none for any other layout.

    A `train` folder that has only files in it is a class, as in a dataset of vehicles.
    """
    parts = {name: part for name in top.folders if (part := part_in_name(name))}
    has_classes = any(top.folders[name].folders for name in parts if parts[name] == "train")
    if not has_classes or len(parts) == 1:
        return []
    return [
        file
        for name, part in parts.items()
        for file in _by_class(_skip_wrappers(top.folders[name]), part, warnings)
    ]


def _by_class_then_part(top: _Folder) -> list[LabelledFile]:
    """Label files laid out as `cat/train/1.jpg`. Return none for any other layout."""
    labelled = []
    for label, folder in top.folders.items():
        if not folder.folders or not all(name.casefold() in PART_WORDS for name in folder.folders):
            return []
        for name, child in folder.folders.items():
            part = PART_WORDS[name.casefold()]
            labelled += [LabelledFile(part, label, member) for member in child.walk()]
    return labelled


def _by_class(top: _Folder, part: Part, warnings: list[Notice]) -> list[LabelledFile]:
    """Label one part's files, laid out as `cat/1.jpg` or `cat/indoors/2.jpg`."""
    parts = {part_in_name(name) for name in top.folders}
    if part in parts and None not in parts:
        return []  # `train/1.jpg` beside `test/2.jpg`, or `test/test/3.jpg`, has no classes.
    copies = [name for name in top.folders if _repeats_classes(top, name)]
    classes = [name for name in top.folders if name not in copies]
    if copies:
        message = (
            f"Skipped {quote_names(copies)}, in which the class folders appear again. If those "
            "files are not copies, move them into the outer class folders."
        )
        warnings.append(Notice(code="nested_copy", message=message))
    elif name := _find_dominant(top):
        message = (
            f"The folder {name!r} was read as one class, though it has nearly all the files. If "
            f"its subfolders {quote_names(list(top.folders[name].folders))} are the classes, "
            "upload it alone."
        )
        warnings.append(Notice(code="ambiguous_classes", message=message))
    return [LabelledFile(part, name, m) for name in classes for m in top.folders[name].walk()]


def _merge_spellings(files: list[LabelledFile], warnings: list[Notice]) -> list[LabelledFile]:
    """Give labels that differ only in case, spacing or Unicode form their commonest spelling."""
    spellings: dict[str, list[str]] = {}
    for label, _ in Counter(file.label for file in files).most_common():
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        spellings.setdefault(key, []).append(label)

    names: dict[str, str] = {}
    for labels in spellings.values():
        name = " ".join(unicodedata.normalize("NFC", labels[0]).split())
        names |= dict.fromkeys(labels, name)
        if len(labels) > 1:
            message = f"The folders {quote_names(labels)} were read as the one class {name!r}."
            warnings.append(Notice(code="merged_classes", message=message))
    return [file._replace(label=names[file.label]) for file in files]
