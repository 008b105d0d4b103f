"""CSV that a spreadsheet opens without running anything."""

import io

import polars as pl

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def to_csv(table: pl.DataFrame, *, header: bool = True) -> bytes:
    """Text that looks like a formula gets a leading apostrophe, in the header too."""
    names = _defuse(pl.Series(table.columns, dtype=pl.String))
    columns = [_defuse(column) if column.dtype == pl.String else column for column in table]
    out = io.BytesIO()
    if header:
        pl.DataFrame([list(names)], orient="row").write_csv(out, include_header=False)
    pl.DataFrame(columns).write_csv(
        out, include_header=False, datetime_format="%Y-%m-%dT%H:%M:%S%.f"
    )
    return out.getvalue()


def _defuse(cells: pl.Series) -> pl.Series:
    risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return ("'" + cells).zip_with(risky.fill_null(False), cells).alias(cells.name)
