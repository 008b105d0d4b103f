"""Tables, as people have them, read into one clean Parquet file.

formats    which of the next four a file is; each gives a `source.Source` of string cells
  delimited    text, with its `encoding` and `delimiter` detected
  workbook     a spreadsheet
  records      JSON
  parquet
layout     in text and spreadsheets: where the table starts, and its header
body       which rows below the header are data
survey     what a column's cells look like, over the whole file
plan       what the column therefore is, and how its cells are converted
store      the Parquet file and its description
reading    all of these in order
"""

from service.datasets.readers.tables.reading import read_table

__all__ = ["read_table"]
