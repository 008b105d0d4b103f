"""Which of a grid's rows below the header are data, and the mending of ragged ones.

Answers are matched to rows by position. So in a file to predict, a row that does not look like
data is kept, with a warning. Only a blank line in a table of several columns is no row at all.
"""

import re
from collections.abc import Iterator

import polars as pl

from fitd.errors import InvalidInputError
from fitd.preprocessing.cells import NO_VALUE, PADDING
from service.datasets.readers.tables.grid import are_values
from service.datasets.readers.tables.layout import Layout
from service.datasets.readers.tables.source import CELLS, LINE, SURPLUS, Request

_MOST_FOOTERS = 20
_TOTAL = re.compile(
    r"(?:(?:grand |sub-?)?total[se]?|sum|summe|gesamt|insgesamt|totaal|итого|合計|合计|总计"
    r"|average|mean)\b[\W\d]*(?:rows|records)?",
    re.IGNORECASE,
)


def data_rows(
    batches: Iterator[pl.DataFrame], layout: Layout, request: Request, joiner: str = " "
) -> Iterator[pl.DataFrame]:
    """The batches of a grid, trimmed, and without the rows that are not data."""
    held = None  # The last rows wait until it is known whether they end the file.
    for raw in batches:
        batch = _without_filler(_rejoined(raw, layout, request, joiner), layout, request)
        rows = batch if held is None else pl.concat([held, batch])
        held = rows.tail(2 * _MOST_FOOTERS)
        if rows.height > held.height:
            yield _squared(rows.head(-held.height), layout, request)
    if held is not None:
        yield _squared(_without_footer(held, layout, request), layout, request)


def _rejoined(batch: pl.DataFrame, layout: Layout, request: Request, joiner: str) -> pl.DataFrame:
    spills = pl.col(SURPLUS).is_not_null()
    if layout.ends_in_text or (len(layout.header) == 1 and not layout.value_columns):
        last = str(len(layout.header) - 1)
        lines = batch.select(pl.col(LINE).filter(spills)).to_series()
        what = "Joined text that had spilled past the last column back onto it"
        request.findings.note_lines("spilled_rows", what, lines)
        batch = batch.with_columns(
            pl.when(spills)
            .then(pl.col(last) + joiner + pl.col(SURPLUS))
            .otherwise(last)
            .alias(last),
            pl.lit(None, pl.String).alias(SURPLUS),
        )
    return batch.with_columns(CELLS.str.strip_chars(PADDING))


def _without_filler(batch: pl.DataFrame, layout: Layout, request: Request) -> pl.DataFrame:
    first, last = pl.col("0"), pl.col(str(len(layout.header) - 1))
    if layout.units_line:
        is_units = pl.col(LINE) == layout.units_line
        batch = _tidy(batch, is_units, request, "units_row", "a row of units")

    if batch.select((first.fill_null("") == "").any()).item():
        is_empty = pl.all_horizontal(CELLS.fill_null("") == "") & pl.col(SURPLUS).is_null()
        if request.known and len(layout.header) > 1:
            is_blank_line = is_empty & pl.col("1").is_null()
            batch = _skip(batch, is_blank_line, request, "empty_rows", "Skipped empty lines")
        batch = _tidy(batch, is_empty, request, "empty_rows", "empty rows")

    # A hashtag or an order number starts with # too, but its row is whole.
    is_comment = first.str.starts_with("```") | (first.str.starts_with("#") & last.is_null())
    batch = _tidy(batch, is_comment, request, "comment_lines", "comments")

    names = [(str(place), name.lower()) for place, name in enumerate(layout.header) if name][:8]
    matches = [pl.col(place).str.to_lowercase() == name for place, name in names]
    # In a lone column of words, the name may well be a cell.
    is_telling = len(names) > 1 or (names and layout.value_columns)
    if is_telling and batch.select(matches[0].any()).item():
        is_header = pl.all_horizontal(matches)
        batch = _tidy(batch, is_header, request, "repeated_header", "repeated headers")
    return batch


def _without_footer(rows: pl.DataFrame, layout: Layout, request: Request) -> pl.DataFrame:
    cells = rows.select(CELLS).rows()
    gap = _only_gap(cells, rows[LINE].to_list())
    end = len(cells)
    while end > max(1, len(cells) - _MOST_FOOTERS) and _is_footer(cells[:end], layout, end > gap):
        end -= 1
    is_footer = pl.int_range(pl.len()) >= end
    return _tidy(rows, is_footer, request, "footer_lines", "totals or notes below the table")


def _only_gap(rows: list[tuple[str | None, ...]], lines: list[int]) -> int:
    """How many of these rows lie above the one place where lines were skipped, or else all."""
    heights = [1 + sum(cell.count("\n") for cell in row if cell) for row in rows]
    gaps = [n for n in range(1, len(rows)) if lines[n] > lines[n - 1] + heights[n - 1]]
    return gaps[0] if len(gaps) == 1 else len(rows)


def _is_footer(rows: list[tuple[str | None, ...]], layout: Layout, is_set_apart: bool) -> bool:
    """Whether the last of these rows is a total or a note."""
    *above, row = rows
    filled = {place: cell for place, cell in enumerate(row) if cell and cell not in NO_VALUE}
    if not filled or len(row) == 1:
        return False
    place, label = next(iter(filled.items()))
    if any(other[place] == label for other in above):
        return False
    if _TOTAL.fullmatch(label):
        return filled.keys() - {place} <= layout.value_columns and bool(layout.value_columns)
    is_usual = sum(not any(other[1:]) for other in above) > len(above) / 2
    if is_set_apart and len(filled) == 1 and not is_usual:
        return place not in layout.value_columns or not are_values([label])[0]
    if place > 0 or are_values([label])[0]:
        return False
    if len(filled) > 1:
        return label.endswith(":") and len(filled) == 2 < len(row)
    is_out_of_place = 0 in layout.value_columns or row[-1] is None or len(row) > 2
    is_remark = bool(re.search(r"[:©*]|(?:\s\S+){3}", label)) or 0 in layout.value_columns
    return is_out_of_place and is_remark and not is_usual


def _squared(batch: pl.DataFrame, layout: Layout, request: Request) -> pl.DataFrame:
    width = len(layout.header)
    is_long = pl.col(SURPLUS).is_not_null()
    remedy = "Put quotes around cells that hold the delimiter, or set the option `delimiter`."
    if request.known and (long := batch.filter(is_long)).height:
        raise InvalidInputError(f"Line {long[LINE][0]} has more than {width} cells. {remedy}")
    what = f"Skipped rows with more than {width} cells"
    batch = _skip(batch, is_long, request, "long_rows", what, remedy)

    last = max((place for place, name in enumerate(layout.header) if name), default=width - 1)
    what = f"Filled rows that have fewer than {last + 1} cells with missing values"
    if last > 0:
        lines = batch[LINE].filter(batch[str(last)].is_null())
        request.findings.note_lines("short_rows", what, lines)
    return batch.drop(SURPLUS)


def _tidy(
    batch: pl.DataFrame, unwanted: pl.Expr, request: Request, code: str, what: str
) -> pl.DataFrame:
    """Skips rows that do not look like data, unless they are to be predicted."""
    if not request.known:
        return _skip(batch, unwanted, request, code, f"Skipped {what}")
    request.findings.note_lines(
        "doubtful_rows",
        f"Kept what looks like {what}, so that each row has its answer",
        batch.select(pl.col(LINE).filter(unwanted)).to_series(),
        "Remove from the file what is not data.",
    )
    return batch


def _skip(
    batch: pl.DataFrame, unwanted: pl.Expr, request: Request, code: str, what: str, remedy: str = ""
) -> pl.DataFrame:
    mask = batch.select(unwanted.fill_null(False)).to_series()
    if not mask.any():
        return batch
    request.findings.note_lines(code, what, batch[LINE].filter(mask), remedy)
    return batch.filter(~mask)
