"""The table reader, which turns a CSV, JSON, Parquet, ARFF or spreadsheet file into clean Parquet.

reader.py   the entry point, which makes two passes over the cells
sources.py  assigns an upload's files to parts
staging.py  the first pass, which joins those files; `comparison.py` warns if they seem unlike
formats/    opens a file of each format as a `RawTable`: a header and batches of cells
structure/  finds the header and the data rows among titles, notes and totals
types/      decides each column's type from its statistics, and converts its cells
images/     finds and loads the images that cells name or hold
storage.py  writes the stored files
batches.py  the form in which cells pass between these steps
context.py  the options and limits that each step needs, and the collector of warnings
"""
