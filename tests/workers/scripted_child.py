"""A training or inference process without a framework. Each line of its script is one behaviour.

The script is the file that SCRIPT names. A step that waits does so for a file beside that one.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from fitd.protocol import HandedBack
from workers.child import Parent
from workers.messages import Finished, Loaded, Saved, Started, Stopping

SCRIPT = Path(os.environ["SCRIPT"])


def reach(gate):
    SCRIPT.with_name(f"{gate} reached").touch()
    while not SCRIPT.with_name(gate).exists():
        time.sleep(0.01)


def train(parent, order):
    script = SCRIPT.read_text()
    if script == "export":
        converter = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        SCRIPT.with_name("converter").write_text(str(converter.pid))
    if script in ("compile", "export"):
        reach("work")
    SCRIPT.with_name("work reached").touch()
    parent.receive()
    if script == "crash":
        os._exit(1)
    if script == "copy slowly":
        parent.send(Stopping())
        time.sleep(1)
    with (path := order.folder / "checkpoint.npz").open("wb", buffering=0) as out:
        for _ in range(20):
            out.write(b"state")
            time.sleep(0.05 * (script == "write slowly"))
    parent.send(Saved(path, 1))
    parent.send(Finished(HandedBack()))


def infer(parent):
    reach("start")
    parent.send(Started())
    kept = []
    while True:
        order = parent.receive()
        reach("load")
        parent.send(Loaded())
        reach("answer")
        kept.append(b"x" * int(SCRIPT.read_text()))
        order.answer.write_text(str(os.getpid()))
        parent.send(None)


if __name__ == "__main__":
    parent = Parent()
    if isinstance(first := parent.receive(), str):
        infer(parent)
    else:
        train(parent, first)
        parent.receive()
