"""Decides what each column holds, and converts its cells.

stats.py       counts the kinds of cell in a column, in the first pass
detection.py   chooses a `ColumnConverter` from those counts
lists.py       recognizes vectors and tags for it
spelling.py    resolves the decimal mark and the order of day, month and year for it
conventions.py does so file by file, where joined files disagree
conversion.py  converts the cells, in the second pass
profiling.py   counts the stored values, and gives each column its final type
distinct.py    counts distinct values for that, in bounded memory
"""
