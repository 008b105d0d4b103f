"""Warns about joined files that have the same columns, and yet may not belong together."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from service.datasets.readers.messages import quote_names
from service.datasets.readers.tables.context import ReadContext
from service.datasets.readers.tables.staging import StagedFile


def note_copies(files: Sequence[StagedFile], context: ReadContext) -> None:
    """Warn about files such as data.csv and data.xlsx, which may be one table saved twice."""
    alike = defaultdict(list)
    for file in files:
        path = PurePosixPath(file.source.name)
        alike[path.parent, path.stem, file.rows].append(file.source.name)
    for names in alike.values():
        if len({PurePosixPath(name).suffix.strip(".0123456789") for name in names}) > 1:
            what = f"Joined {quote_names(names)}, which have the same name and number of rows"
            context.warnings.note("duplicate_files", what, "If they are copies, upload only one.")


def note_mixed_contents(files: Sequence[StagedFile], context: ReadContext) -> None:
    """Warn about each column that holds, say, dates in one file and numbers in another."""
    by_column: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        for column, contents in file.contents.items():
            by_column[column].setdefault(contents, file.source.name)
    for column, examples in by_column.items():
        if len(examples) > 1:
            found = " and ".join(f"{contents} in {name}" for contents, name in examples.items())
            remedy = "Check the column's type. If it is wrong, save the files in the same way."
            context.warnings.for_column(column).note(
                "mixed_files", f"{column!r} holds {found}", remedy
            )
