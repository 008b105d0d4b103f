"""On the path of the drill's processes: a full disk, where none can be mounted.

While DRILL_DISK has a file named `full`, no file under it can be opened for writing. That is all:
files that are already open, and those of libraries in C such as SQLite, are still written.
"""

import builtins
import errno
import io
import os
from pathlib import Path

_DISK, _open = Path(os.environ["DRILL_DISK"]), io.open


def _open_unless_full(file, mode="r", *rest, **named):
    writes = set(mode) & set("wxa") and isinstance(file, str | Path)
    if writes and Path(file).is_relative_to(_DISK) and (_DISK / "full").exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(file))
    return _open(file, mode, *rest, **named)


builtins.open = io.open = _open_unless_full
