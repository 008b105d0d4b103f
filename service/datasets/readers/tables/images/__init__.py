"""A table's columns of images, whose cells name files in the same upload or hold their bytes.

index.py      finds the file that a cell names
detection.py  decides which columns are images, in the first pass
loading.py    checks the images and puts their bytes in the table, in the second pass
"""
