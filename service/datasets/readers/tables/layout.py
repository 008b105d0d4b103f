"""Where the table starts in a grid of cells, and whether it has a header.

The evidence is the columns of values (numbers or times): a header has words above them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import PADDING, fold_name
from service.datasets.readers.tables.grid import (
    MOST_TITLES,
    Grid,
    column_of,
    count_filled,
    is_comment,
)
from service.datasets.readers.tables.source import Request, Row

HEAD_ROWS = 500
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Layout:
    header: list[str]
    """Blank names if the table has no header."""
    has_header: bool
    first_line: int
    value_columns: frozenset[int]
    units_line: int | None
    """The row below the header, if it holds units or rules the header off."""
    ends_in_text: bool
    """Whether the last column is prose, in which a delimiter may have gone unquoted."""


def find_layout(head: Sequence[Row], request: Request) -> Layout:
    """The layout of a grid that starts with these rows."""
    trimmed = (Row(line, [cell.strip(PADDING) for cell in cells]) for line, cells in head)
    rows = [row for row in trimmed if any(row.cells) and not _is_directive(row)]
    if not rows:
        raise InvalidInputError("The file has only empty cells. Check its export.", code="empty")
    grid = Grid(rows)
    request.check_width(grid.width)
    start, has_header = _find_start(grid, request)
    top = rows[start].line
    if request.known and not has_header:
        top = min(top, _first_line_to_predict(head, grid))
    titles = [row.line for row in head if row.line < top]
    request.findings.note_lines("title_lines", "Skipped lines above the table", titles)

    body = rows[start + has_header :]
    if not body and not (request.known and head[-1].line > top):
        raise InvalidInputError(
            "The file has a header and no rows. If its one line is data, set `header` to false.",
            code="no_rows",
        )
    units_line = None
    if has_header:
        header, first_line = _header(rows[start], body, grid.width), _after(rows[start], head)
        if len(body) > 1 and grid.is_units(body[0]):
            units_line = body[0].line
    else:
        header, first_line = [""] * grid.width, top
    request.check_width(len(header))
    ends_in_text = len(header) - 1 not in grid.value_columns and _is_prose(body, len(header) - 1)
    return Layout(header, has_header, first_line, grid.value_columns, units_line, ends_in_text)


def _find_start(grid: Grid, request: Request) -> tuple[int, bool]:
    """The index of the table's first row, and whether that is a header."""
    chosen = request.options.header
    if chosen is not False and (named := _row_of_known_names(grid, request)) is not None:
        return named, True

    start = _first_full_row(grid)
    if chosen is False:
        return start, False
    if (named := _row_of_names(grid, start)) is not None:
        return named, True
    if chosen or (not grid.value_columns and _heads_words(grid, start, request)):
        return start, True
    if not request.known:
        request.findings.note(
            "no_header",
            "The first row looks like data, so the columns are named column_1 and so on",
            "Name them with the option `columns`, or set `header` to true.",
        )
    return start, False


def _row_of_known_names(grid: Grid, request: Request) -> int | None:
    """The row that names most of a model's columns. Lower down, one of several may be chance."""
    known = set(request.known_by_name)
    rows = grid.rows[:MOST_TITLES] if known else []
    matches = [len(known.intersection(map(fold_name, row.cells))) for row in rows]
    most = max(matches, default=0)
    is_only_name = most == len(known) == 1 and not request.options.columns
    return matches.index(most) if most > 1 or matches[:1] == [1] or is_only_name else None


def _first_line_to_predict(head: Sequence[Row], grid: Grid) -> int:
    """With no header, a line is a title only if it is narrower than the table and has no value."""
    for row in head:
        is_whole = max(len(row.cells), 1) >= grid.width
        if (is_whole or grid.words_and_values(row)[1]) and not _is_directive(row):
            return row.line
    return head[-1].line


def _first_full_row(grid: Grid) -> int:
    """The first row that is no title, comment or detail of the export."""
    usual = min(grid.width, median_low(map(count_filled, grid.lower)))
    for index, row in enumerate(grid.rows[:MOST_TITLES]):
        words, values = grid.words_and_values(row)
        is_sparse = count_filled(row) < min(2, usual) or count_filled(row) <= usual / 2
        is_title = is_sparse and (len(row.cells) < grid.width or words >= values)
        is_remark = is_comment(row.cells[0]) and len(row.cells) != grid.width
        is_detail = row.cells[0].endswith(":") and count_filled(row) <= 2
        is_index_header = row.cells[0] == "" and all(row.cells[1:]) and len(row.cells) == 2
        if is_index_header or not (is_title or is_remark or is_detail):
            return index
    return 0


def _row_of_names(grid: Grid, start: int) -> int | None:
    """The fullest row of words above the data. Group names and units are less varied."""
    best, best_variety, fullest_data = None, 0, 0
    for index, row in enumerate(grid.rows[start:MOST_TITLES], start):
        variety = len(set(row.cells[: grid.width + 1]) - {""})
        if index > start and grid.starts_afresh(index):
            best, best_variety, fullest_data = None, 0, 0
        if grid.is_wordy(row) or (index == start and grid.is_numbered(row)):
            is_better = variety + grid.is_subheading(row) > best_variety
            if is_better and count_filled(row) > fullest_data:
                best, best_variety = index, variety
        else:
            fullest_data = max(fullest_data, count_filled(row))
    if best is None and grid.is_wordy(grid.rows[start]):
        return start
    return best


def _heads_words(grid: Grid, start: int, request: Request) -> bool:
    """Whether a table with no column of values has a header: a name does not recur below."""
    first, *below = grid.rows[start:]
    below = [row for row in below if row.cells != first.cells]
    if request.known and all(re.fullmatch(r"column_\d+", column.name) for column in request.known):
        return False
    if any(cell and cell in column_of(below, place) for place, cell in enumerate(first.cells)):
        return False
    if max(map(len, first.cells)) > _LONGEST_NAME:
        return False
    columns = [column_of(below, place) for place in range(grid.width)]
    has_categories = any(len(set(cells)) <= len(cells) / 2 for cells in columns)
    if not has_categories or request.known:
        request.findings.note_lines(
            "header_assumed",
            "Took the first row for a header, though nothing sets it apart",
            [first.line],
            "If it is data, set the option `header` to false.",
        )
    return True


def _header(row: Row, body: list[Row], width: int) -> list[str]:
    names = list(row.cells)
    names[0] = re.sub(r"^# +(?=\S)(?!of )", "", names[0])  # as NumPy writes a header
    if names[0] == "#" and len(names) == width + 1:
        del names[0]
    if len(names) == width - 1 and _has_row_names(body, width):
        names.insert(0, "")
    names += [""] * (width - len(names))
    named = max((n for n, name in enumerate(names, 1) if not _is_unnamed(name)), default=0)
    spilled = sum(any(row.cells[named:]) for row in body)
    if named and spilled < len(body) / 2 and _is_prose(body, named - 1, words=3):
        return names[:named]
    return names


def _has_row_names(body: list[Row], width: int) -> bool:
    """R writes them in a first column that the header does not count."""
    return len(set(column_of(body, 0))) == len(body) and any(column_of(body, width - 1))


def _is_prose(body: list[Row], place: int, words: float = 2) -> bool:
    cells = [cell for cell in column_of(body, place) if cell]
    spaces = sum(cell.count(" ") + (not cell.isascii()) * len(cell) / 4 for cell in cells)
    return spaces + len(cells) >= words * len(cells) and len(set(cells)) > len(cells) / 2


def _is_unnamed(name: str) -> bool:
    return not name or name.startswith("Unnamed: ")


def _is_directive(row: Row) -> bool:
    first = row.cells[0] if row.cells else ""
    return first.startswith("```") or (row.line == 1 and first[:4].lower() == "sep=")


def _after(row: Row, head: Sequence[Row]) -> int:
    """The line after a row, which may take up several."""
    return next(later.line for later in head if later.line > row.line)
