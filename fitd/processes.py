"""What fitd's long-running processes have in common."""

import logging
import os
import threading
import time
from collections.abc import Callable


def when_orphaned(react: Callable[[], object], parent: int | None = None) -> None:
    """Calls `react`, on another thread, once the parent process has ended in any way."""
    expected = parent or os.getppid()

    def watch() -> None:
        while os.getppid() == expected:
            time.sleep(0.25)
        react()

    threading.Thread(target=watch, name="orphan watch", daemon=True).start()


def log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for package in ("service", "workers"):
        logging.getLogger(package).setLevel(logging.INFO)
