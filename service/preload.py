"""Loads what the child processes need, once, in the fork server that starts them.

NumPy, Polars and chardet load some of their parts on first use. Each child would otherwise do that
anew, which takes longer than reading a small file. Nothing here may compute with Polars or Arrow,
since a fork does not copy their threads.
"""

import gc
import sys

import chardet
import numpy.ma
import numpy.random  # noqa: F401
import pyarrow.compute  # noqa: F401

import service.preparation  # noqa: F401

# Where pandas is installed, Arrow takes half a second to import it. The readers never use it.
sys.modules["pandas"] = None  # type: ignore[assignment]
chardet.detect("Loads the language models: déjà vu".encode("cp1252"))
gc.freeze()  # Otherwise a child's first full collection copies every page that holds an object.
