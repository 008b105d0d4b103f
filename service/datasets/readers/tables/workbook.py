"""Spreadsheets: xlsx, xlsb, xls and ods."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from fitd.errors import InvalidInputError, suggest
from service.datasets.profile import Dialect
from service.datasets.readers.tables.body import data_rows
from service.datasets.readers.tables.findings import quoted
from service.datasets.readers.tables.layout import HEAD_ROWS, find_layout
from service.datasets.readers.tables.source import (
    BATCH_CELLS,
    Request,
    Row,
    Source,
    batch_of,
    written,
)


def read_workbook(path: Path, kind: str, request: Request) -> Source:
    try:
        # Given a path, calamine would go by its suffix.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _choose_sheet(workbook, request)
    except CalamineError as error:
        raise InvalidInputError(
            f"The workbook cannot be read ({error}). Save it again without a password, or as CSV."
        ) from None
    if not sheet.height:
        raise InvalidInputError(
            f"The sheet {sheet.name!r} is empty. Name another in the option `sheet`.", code="empty"
        )
    request.check_width(sheet.width)
    rows = _rows(sheet)
    head = list(islice(rows, HEAD_ROWS))
    layout = find_layout(head, request)
    body = (row for row in chain(head, rows) if row.line >= layout.first_line)
    batches = data_rows(_batches(body, len(layout.header)), layout, request, ",")
    dialect = Dialect(format=kind, header=layout.has_header, sheet=sheet.name)
    return Source(dialect, layout.header, batches)


def _choose_sheet(workbook: CalamineWorkbook, request: Request) -> CalamineSheet:
    names, wanted = workbook.sheet_names, request.options.sheet
    if wanted is not None:
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        by_name = {name.casefold(): name for name in names}
        if name := by_name.get(wanted.casefold()) or by_number.get(wanted):
            return workbook.get_sheet_by_name(name)
        raise InvalidInputError(
            f"The workbook has no sheet {wanted!r}. {suggest(wanted, names)}", pointer="/sheet"
        )
    visible = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if not visible:
        raise InvalidInputError("The workbook shows no sheet. Name one in the option `sheet`.")
    # The first sheet is often a cover or a legend.
    sheet = max(map(workbook.get_sheet_by_name, visible), key=lambda s: s.height * s.width)
    if others := [name for name in visible if name != sheet.name]:
        request.findings.note(
            "other_sheets",
            f"Read the largest sheet, {sheet.name!r}, and not {quoted(others)}",
            "Choose another with the option `sheet`.",
            count=len(others),
        )
    return sheet


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    # Rows are counted from the top of the sheet, but their cells from its first used column.
    for line, values in enumerate(sheet.iter_rows(), 1):
        yield Row(line, [written(value) for value in values])


def _batches(rows: Iterator[Row], width: int) -> Iterator[pl.DataFrame]:
    while some := list(islice(rows, BATCH_CELLS // width + 1)):
        yield batch_of(some, width, ",")
