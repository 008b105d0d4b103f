"""A training or inference process that loads no framework, and acts out a test's script.

The variable SCRIPT names a file. For training it holds the name of a behaviour, and for inference
the number of bytes to leak with each answer.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from fitd.protocol.training import HandedBack
from workers.child import Parent
from workers.messages import Finished, Loaded, Saved, Started, Stopping

SCRIPT = Path(os.environ["SCRIPT"])


def wait_at_gate(gate):
    """Tell the test that `gate` is reached, and wait until it creates a file of that name."""
    SCRIPT.with_name(f"{gate} reached").touch()
    while not SCRIPT.with_name(gate).exists():
        time.sleep(0.01)


def train(parent, request):
    script = SCRIPT.read_text()
    if script == "export":
        converter = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        SCRIPT.with_name("converter").write_text(str(converter.pid))
    if script in ("compile", "export"):
        wait_at_gate("work")
    SCRIPT.with_name("work reached").touch()
    parent.receive()
    if script == "crash":
        os._exit(1)
    if script == "copy slowly":
        parent.send(Stopping())
        time.sleep(1)
    with (path := request.folder / "checkpoint.npz").open("wb", buffering=0) as out:
        for _ in range(20):
            out.write(b"state")
            time.sleep(0.05 * (script == "write slowly"))
    parent.send(Saved(path, 1))
    parent.send(Finished(HandedBack()))


def infer(parent):
    wait_at_gate("start")
    parent.send(Started())
    leaked = []
    while True:
        request = parent.receive()
        wait_at_gate("load")
        parent.send(Loaded())
        wait_at_gate("answer")
        leaked.append(b"x" * int(SCRIPT.read_text()))
        request.answer.write_text(str(os.getpid()))
        parent.send(None)


if __name__ == "__main__":
    parent = Parent()
    if isinstance(first := parent.receive(), str):
        infer(parent)
    else:
        train(parent, first)
        parent.receive()
