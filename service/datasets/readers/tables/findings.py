"""What was skipped, repaired or assumed, tallied across batches into warnings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from fitd.notice import Notice

_LINES_SHOWN = 5
_NAMES_SHOWN = 8
_NOTICES_PER_CODE = 10


@dataclass
class _Tally:
    column: str | None
    count: int = 0
    lines: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Findings:
    _file: str = ""
    _column: str | None = None
    _tallies: dict[tuple[str, str, str], _Tally] = field(default_factory=dict)
    _examples: dict[str, str] = field(default_factory=dict)

    def example(self, column: str, cell: str) -> str:
        """The first cell offered for a column, so that all its batches are noted alike."""
        return self._examples.setdefault(self._file + column, cell)

    def within(self, file: str) -> "Findings":
        """A view that names the file in what it notes, for when there are several."""
        return replace(self, _file=f"{file}: ")

    def about(self, column: str) -> "Findings":
        """A view that marks what it notes as concerning that column."""
        return replace(self, _column=column)

    def note(self, code: str, what: str, remedy: str = "", count: int = 0) -> None:
        """Note something that has no line. `what` is a sentence without its full stop."""
        self._tally(code, what, remedy).count += count

    def note_lines(
        self, code: str, what: str, lines: Sequence[int] | pl.Series, remedy: str = ""
    ) -> None:
        """Add these lines, if there are any, to those noted in the same words."""
        if len(lines):
            tally = self._tally(code, what, remedy)
            tally.count += len(lines)
            tally.lines = sorted({*tally.lines, *lines[:_LINES_SHOWN]})[:_LINES_SHOWN]

    def notices(self) -> list[Notice]:
        notices = []
        seen: Counter[str] = Counter()
        for (code, what, remedy), tally in self._tallies.items():
            seen[code] += 1
            if seen[code] <= _NOTICES_PER_CODE:
                message = f"{what}{_where(tally)}. {remedy}".strip()
                count, lines = tally.count or None, tuple(tally.lines)
                notices.append(
                    Notice(
                        code=code, message=message, column=tally.column, count=count, lines=lines
                    )
                )
        for code, total in seen.items():
            if (more := total - _NOTICES_PER_CODE) > 0:
                message = f"There are {more} more warnings of the kind {code!r}."
                notices.append(Notice(code=code, message=message, count=more))
        return notices

    def _tally(self, code: str, what: str, remedy: str) -> _Tally:
        return self._tallies.setdefault((code, self._file + what, remedy), _Tally(self._column))


def quoted(names: Iterable[str]) -> str:
    """The first few names or cells, for a message."""
    listed = list(names)
    shown = [repr(name if len(name) <= 40 else name[:40] + "…") for name in listed[:_NAMES_SHOWN]]
    more = len(listed) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def _where(tally: _Tally) -> str:
    lines = ", ".join(map(str, tally.lines))
    if not lines:
        return ""
    if tally.count == 1:
        return f" (line {lines})"
    return f" ({tally.count:,} in all: lines {lines}{', …' * (tally.count > len(tally.lines))})"
