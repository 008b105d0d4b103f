"""The reader for NumPy and IDX arrays.

reader.py     the entry points
keys.py       reads each array's key and part from its name, and groups shards
pairing.py    picks the samples and the targets
targets.py    decides whether targets are labels
extras.py     keeps the other arrays
streaming.py  reads one file in blocks, and `joining.py` several as one
writing.py    writes the stored files
"""
