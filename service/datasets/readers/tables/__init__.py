"""Tables, as people have them, read into one clean Parquet file.

formats       which kind a file is; each gives a `source.Source` of string cells
  delimited     text, by way of its `encoding`, its `delimiter` and the `splitter`
  workbook      a spreadsheet: the `outlines` of its sheets, and the cells of one `sheet`
  records       JSON
  parquet
  arff
layout        where the table starts in the `grid` of a text file or sheet, and its header
body          which rows below the header are data
staging       the first pass, with a `survey` of what each column's cells and `dates` look like
plan          how each column is therefore read, under the file's `conventions`
conversion    the second pass
description   the stored columns' types and counts
reading       all of these in order, with the `findings` as warnings
"""

from service.datasets.readers.tables.reading import read_table

__all__ = ["read_table"]
