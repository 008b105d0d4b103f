"""Spreadsheets: xlsx, xlsb, xls and ods."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from fitd.errors import InvalidInputError, TooLargeError, suggest
from fitd.preprocessing.cells import fold_name
from service.datasets.profile import Dialect
from service.datasets.readers.allowance import Allowance
from service.datasets.readers.tables.body import data_rows
from service.datasets.readers.tables.findings import quoted
from service.datasets.readers.tables.layout import HEAD_ROWS, find_layout
from service.datasets.readers.tables.names import given_header
from service.datasets.readers.tables.outlines import Block, Outline, read_outlines, unreadable
from service.datasets.readers.tables.sheet import Sheet
from service.datasets.readers.tables.source import BATCH_CELLS, Request, Row, Source, batch_of

_MAX_EMPTY_COLUMNS = 1_000
_STRAY_REMEDY = "Delete any stray cells far from the table"


def read_workbook(path: Path, kind: str, request: Request) -> Source:
    try:
        cells, outline = _load_sheet(path, kind, request)
    except CalamineError as error:
        raise unreadable(error) from None
    if not cells.height:
        raise InvalidInputError(
            f"The sheet {cells.name!r} is empty. Name another in the option `sheet`.", code="empty"
        )
    request.check_width(cells.width)
    sheet = Sheet(cells, outline)
    head = list(islice(sheet.rows(), HEAD_ROWS))
    _check_empty_columns(cells.name, head)
    layout = find_layout(head, request)
    _note_merges(sheet, layout.first_line, request)
    rows = sheet.rows(_fraction_columns(layout.header, request))
    body = (row for row in rows if row.line >= layout.first_line)
    batches = data_rows(_batches(body, len(layout.header)), layout, request, ",")
    dialect = Dialect(format=kind, header=layout.has_header, sheet=cells.name)
    return Source(dialect, layout.header, batches)


def _load_sheet(path: Path, kind: str, request: Request) -> tuple[CalamineSheet, Outline]:
    allowance = Allowance(path.stat().st_size, request.limits)
    outlines = {} if kind == "xls" else read_outlines(path, kind)
    if kind == "ods":  # calamine builds all its sheets on opening it.
        for name, outline in outlines.items():
            _spend(allowance, name, outline)
    # Given a path, calamine would go by its suffix.
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        for name in workbook.sheet_names:
            if kind == "xls":
                outlines[name] = _outline_of(workbook.get_sheet_by_name(name))
            outlines.setdefault(name, Outline())
        name = _choose_sheet(workbook, outlines, request)
        if kind != "ods":
            _spend(allowance, name, outlines[name])
        return workbook.get_sheet_by_name(name), outlines[name]


def _spend(allowance: Allowance, name: str, outline: Outline) -> None:
    subject = (
        f"The sheet {name!r} has {outline.filled:,} filled cells in {outline.height:,} rows and "
        f"{outline.width:,} columns, and so the workbook"
    )
    allowance.spend_bytes(outline.inflated_bytes, subject, _STRAY_REMEDY)


def _check_empty_columns(name: str, head: list[Row]) -> None:
    """They are dropped in the end, but until then each costs as much as a column of data."""
    columns = list(zip(*(row.cells for row in head), strict=True))
    if _MAX_EMPTY_COLUMNS < sum(not any(column) for column in columns) < len(columns):
        raise TooLargeError(
            f"The sheet {name!r} spans {len(columns):,} columns, of which more than "
            f"{_MAX_EMPTY_COLUMNS:,} are empty. {_STRAY_REMEDY}."
        )


def _outline_of(sheet: CalamineSheet) -> Outline:
    """As much as calamine itself tells."""
    outline = Outline()
    if sheet.start:
        outline.add_cells(*sheet.start, sheet.height, sheet.width)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or []:
        outline.merges.append(Block(top, left, bottom - top + 1, right - left + 1))
    return outline


def _choose_sheet(
    workbook: CalamineWorkbook, outlines: Mapping[str, Outline], request: Request
) -> str:
    names, wanted = workbook.sheet_names, request.options.sheet
    if wanted is not None:
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        by_name = {name.casefold(): name for name in names}
        if name := by_name.get(wanted.casefold()) or by_number.get(wanted):
            return name
        raise InvalidInputError(
            f"The workbook has no sheet {wanted!r}. {suggest(wanted, names)}", pointer="/sheet"
        )
    visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if not visible:
        raise InvalidInputError("The workbook shows no sheet. Name one in the option `sheet`.")
    # The first sheet is often a cover or a legend.
    largest = max(visible, key=lambda name: outlines[name].filled)
    if others := [name for name in visible if name != largest]:
        request.findings.note(
            "other_sheets",
            f"Read the largest sheet, {largest!r}, and not {quoted(others)}",
            "Choose another with the option `sheet`.",
            count=len(others),
        )
    return largest


def _note_merges(sheet: Sheet, first_line: int, request: Request) -> None:
    what = "Gave cells that are merged down a column their value in each row"
    request.findings.note_lines("merged_cells", what, sheet.lines_merged_down(first_line))
    what = "Gave cells that are merged across columns their value in the first column only"
    remedy = "If it holds for the others too, unmerge the cells and fill them in."
    request.findings.note_lines("merged_cells", what, sheet.lines_merged_across(first_line), remedy)


def _fraction_columns(header: list[str], request: Request) -> set[int]:
    """Under version 1 of the rules for cells, a workbook's 20% is 0.2, and models keep that."""
    is_old = {name: column.spelling.version == 1 for name, column in request.known_by_name.items()}
    all_are_old = bool(is_old) and all(is_old.values())
    names = map(fold_name, given_header(header, request))
    return {place for place, name in enumerate(names) if is_old.get(name, all_are_old)}


def _batches(rows: Iterator[Row], width: int) -> Iterator[pl.DataFrame]:
    while some := list(islice(rows, BATCH_CELLS // width + 1)):
        yield batch_of(some, width, ",")
