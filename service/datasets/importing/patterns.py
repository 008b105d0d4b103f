"""Matches paths against a glob one name at a time, so that a walk can skip whole folders."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self


def split_glob(parts: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Split a path into the parts before its first wildcard, and the rest."""
    literal = tuple(itertools.takewhile(lambda part: not set(part) & set("*?["), parts))
    return literal, tuple(parts[len(literal) :])


@dataclass(frozen=True)
class Pattern:
    """A glob, and how much of it a path has matched so far. It is false if nothing can match.

    A folder that matches stands for all the files in it. As in a shell, wildcards leave out hidden
    names.
    """

    parts: tuple[str, ...]
    positions: frozenset[int]
    """The indices of the parts that the next name may match. There are several after a `**`."""

    @classmethod
    def start(cls, parts: Sequence[str]) -> Self:
        return cls((*parts, "**"), frozenset())._at([0])

    def __bool__(self) -> bool:
        return bool(self.positions)

    @property
    def is_match(self) -> bool:
        return len(self.parts) in self.positions

    def after(self, *names: str) -> Self:
        """Return the pattern as it stands after these further names of the path."""
        pattern = self
        for name in names:
            pattern = pattern._at(
                index if self.parts[index] == "**" else index + 1
                for index in pattern.positions
                if index < len(self.parts) and _matches(name, self.parts[index])
            )
        return pattern

    def _at(self, indices: Iterable[int]) -> Self:
        positions = set()
        for index in indices:
            while index not in positions:
                positions.add(index)
                index += self.parts[index : index + 1] == ("**",)  # It may match no name at all.
        return type(self)(self.parts, frozenset(positions))


def _matches(name: str, part: str) -> bool:
    is_visible = not name.startswith(".") or part.startswith(".")
    return is_visible and (name == part or fnmatchcase(name, part))
