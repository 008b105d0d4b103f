"""A group's other hosts. They keep a training process up, and never talk to the service."""

import time

from workers.threads import in_background
from workers.trainer_process import TrainerProcess

_GLANCE_SECONDS = 0.05
_HAND_BACK_SECONDS = 10
"""When a whole group is told to stop, its first host needs the others for one more step."""


class Follower:
    def __init__(self, process: TrainerProcess) -> None:
        self._process, self._stopping = process, False

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def run(self) -> None:
        """Works until `stop`. Raises what it cannot go on after."""
        keeping = in_background(self._keep_up)
        try:
            while not self._stopping and not keeping.done():
                time.sleep(_GLANCE_SECONDS)
            keeping.result(_HAND_BACK_SECONDS)
        except TimeoutError:
            pass
        finally:
            self._process.discard()

    def _keep_up(self) -> None:
        while not self._stopping:
            child, _ = self._process.ready()
            while child.alive:
                time.sleep(_GLANCE_SECONDS)
