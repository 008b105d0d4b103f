"""Starting the training process on the right accelerator, and replacing it when necessary."""

import logging
import math
import re
import threading
import time
from dataclasses import replace
from pathlib import Path

import tenacity

from fitd.errors import UnavailableError
from fitd.protocol.training import Device
from workers.child import Child, ChildDiedError
from workers.engines.device_choice import TPU_FAILED
from workers.engines.devices import installs
from workers.engines.devices.options import EngineOptions
from workers.engines.startup import find_allowed_tpu
from workers.messages import EngineFailed, Ready

log = logging.getLogger(__name__)

_START_TIMEOUT_SECONDS = 600
_FIRST_WAIT_SECONDS, _RESTART_WAIT_SECONDS = 60, 600
"""How long to wait for a busy accelerator, at the worker's first start and at later ones."""
_BUSY_POLL_SECONDS = 2


class TrainingProcess:
    """The supervisor's handle on the child that runs `workers.training`.

    Every child after the first gets the same kind of accelerator as the first, or does not start.
    """

    def __init__(self, options: EngineOptions, max_growth_bytes: int) -> None:
        self.options, self.max_growth_bytes = options, max_growth_bytes
        self._child: Child | None = None
        self._device: Device | None = None
        self._has_started = False
        self._initial_bytes = 0
        self._start_lock = threading.Lock()
        if options.group and self._can_use_tpu():
            # A host that fell back to its CPU would be of no use to the others.
            self.options = replace(options, accelerator="tpu")

    def ensure_started(self) -> tuple[Child, Device]:
        """Return a running child and its device. Raises UnavailableError if none can be started."""
        with self._start_lock:
            if not (self._child and self._child.alive and self._device):
                self._device = None
                self._device = self._wait_for_accelerator() or self._start_with_retries()
                self._pin_accelerator(self._device)
            assert self._child
            return self._child, self._device

    def kill(self) -> None:
        if child := self._child:
            child.kill()

    def kill_if_grown(self) -> None:
        """Kill the child if its memory use has grown past the limit.

        TensorFlow leaks a little with every model, and only an exit frees that memory.
        """
        growth = self._child.memory_bytes() - self._initial_bytes if self._child else 0
        if growth > self.max_growth_bytes:
            log.info("Replacing the training process, which has grown by %d MiB", growth >> 20)
            self.kill()

    def _wait_for_accelerator(self) -> Device | None:
        """Start a child on the accelerator that is expected, which may still be busy after a kill.

        Return None if none is expected, or if it stays unavailable. The wait counts from the first
        failure. Each try is a new process, since libtpu and CUDA initialize only once in a process.
        """
        if self._has_started and self.options.accelerator != "cpu":
            options, wait_seconds = self.options, _RESTART_WAIT_SECONDS
        elif self._can_use_tpu():
            options, wait_seconds = replace(self.options, accelerator="tpu"), _FIRST_WAIT_SECONDS
        else:
            return None
        deadline = math.inf
        while time.monotonic() < deadline:
            try:
                if device := self._start(options):
                    return device
                if options.group:
                    continue  # It starts only once all its hosts are back, however long that takes.
            except UnavailableError as error:
                if error.code != TPU_FAILED and not self._has_started:
                    break
                log.warning("%s Trying again, in case it is only busy.", error.detail)
            deadline = min(deadline, time.monotonic() + wait_seconds)
            time.sleep(_BUSY_POLL_SECONDS)
        return None

    def _start_with_retries(self) -> Device:
        """Start a child, and try again if it dies or hangs. A group's host never gives up."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda device: device is None),
            stop=tenacity.stop_never if self.options.group else tenacity.stop_after_attempt(5),
            retry_error_callback=lambda _: None,
        )
        if device := retrying(self._start, self.options):
            return device
        raise UnavailableError(
            "The training process keeps dying or hanging as it starts; see its output."
        )

    def _start(self, options: EngineOptions) -> Device | None:
        """Start one child, and return its device, or None if it dies or hangs without a reason."""
        self._child = child = Child("workers.training")
        child.send(options)
        if not child.poll(_START_TIMEOUT_SECONDS):
            child.kill()
        try:
            reply: Ready | EngineFailed = child.receive()
        except ChildDiedError as error:
            log.warning("While starting, %s", error)
            return None
        if isinstance(reply, EngineFailed):
            child.kill()
            raise UnavailableError(reply.reason, code=reply.code)
        log.info("%s", reply.choice)
        self._initial_bytes = child.memory_bytes()
        return reply.device

    def _can_use_tpu(self) -> bool:
        tpu = find_allowed_tpu(self.options)
        return bool(
            tpu and installs.backend_for_tpu(tpu, installs.packages()) == self.options.backend
        )

    def _pin_accelerator(self, device: Device) -> None:
        """Require this device's kind of accelerator of every later child."""
        self._has_started = True
        if self.options.accelerator == "auto":
            reason = "it is what this worker started on"
            self.options = replace(self.options, accelerator=device.accelerator, reason=reason)


def count_oom_kills() -> int:
    """Return how many processes Linux has killed for lack of memory. It leaves no other trace."""
    try:
        match = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(match[1]) if match else 0
