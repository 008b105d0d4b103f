"""The supervisor's hold on its training process: starting it, and knowing when to replace it."""

import logging
import re
import threading
from pathlib import Path

from fitd.errors import UnavailableError
from fitd.protocol import Device
from workers.child import Child, ChildDiedError
from workers.engines.interface import EngineOptions
from workers.messages import Ready, Unusable

log = logging.getLogger(__name__)

_START_SECONDS, _MOST_STARTS = 600, 5


class TrainerProcess:
    def __init__(self, options: EngineOptions, growth_bytes: int) -> None:
        self.options, self._growth_bytes = options, growth_bytes
        self._child: Child | None = None
        self._device: Device | None = None
        self._fresh_bytes = 0
        self._starting = threading.Lock()

    def ready(self) -> tuple[Child, Device]:
        """A live process, started if need be. Raises UnavailableError if none can train."""
        with self._starting:
            starts = 0
            while not (self._child and self._child.alive and self._device):
                # A group starts only once all its hosts are back, however long that takes.
                if (starts := starts + 1) > _MOST_STARTS and not self.options.group:
                    raise UnavailableError(
                        "The training process keeps dying or hanging as it starts; see its output."
                    )
                self._start()
            return self._child, self._device

    def discard(self) -> None:
        if child := self._child:
            child.kill()

    def discard_if_grown(self) -> None:
        """TensorFlow leaks a little with every model, and only an exit gives it back."""
        grown = self._child.memory_bytes() - self._fresh_bytes if self._child else 0
        if grown > self._growth_bytes:
            log.info("Replacing the training process, which has grown by %d MiB", grown >> 20)
            self.discard()

    def _start(self) -> None:
        self._device = None
        self._child = child = Child("workers.training")
        child.send(self.options)
        if not child.poll(_START_SECONDS):
            child.kill()
        try:
            greeting: Ready | Unusable = child.receive()
        except ChildDiedError as death:
            log.warning("While starting, %s", death)
            return
        if isinstance(greeting, Unusable):
            raise UnavailableError(greeting.reason)
        log.info("%s", greeting.choice)
        self._device, self._fresh_bytes = greeting.device, child.memory_bytes()


def kills_for_memory() -> int:
    """How many processes Linux has killed for lack of memory. That is all the trace it leaves."""
    try:
        counted = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(counted[1]) if counted else 0
