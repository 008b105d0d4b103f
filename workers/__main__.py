"""`fitd worker`."""

import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from fitd import flags
from fitd.errors import FitdError
from fitd.processes import log_to_stderr, when_orphaned
from workers.assignment import Intervals
from workers.cache import Cache
from workers.connection import Connection, RefusedError
from workers.engines import hardware
from workers.engines.interface import EngineOptions
from workers.supervisor import Supervisor
from workers.trainer_process import TrainerProcess


@click.group(context_settings=flags.CONTEXT)
def commands() -> None:
    pass


@commands.command()
@flags.service_address
@flags.worker_flags
@click.option("--parent", type=int, hidden=True, help="Stop when this process has gone.")
def worker(
    url: str,
    token: str | None,
    checkpoint_seconds: float,
    stall_seconds: float,
    memory_growth_mib: int | None,
    cache_dir: Path | None,
    parent: int | None,
    **engine: Any,
) -> None:
    """Pull jobs from a service and train them. SIGTERM hands the running one back."""
    log_to_stderr()
    growth = (memory_growth_mib or min(hardware.memory_bytes() >> 22, 4096)) << 20
    cache_dir = cache_dir or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "fitd"
    try:
        supervisor = Supervisor(
            Connection(url, token),
            Cache(cache_dir.expanduser().absolute()),
            TrainerProcess(EngineOptions(**engine), growth),
            Intervals(checkpoint_seconds, stall_seconds),
        )
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: supervisor.stop())
        if parent:
            when_orphaned(supervisor.stop, parent)
        supervisor.run()
    except (FitdError, RefusedError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr, flush=True)
        # `fitd up` must stay up through a full disk, so that its user can delete something.
        os._exit(os.EX_TEMPFAIL if parent and isinstance(error, OSError) else 1)
    os._exit(0)  # An ordinary exit would wait for an upload to a service that is down.


if __name__ == "__main__":
    commands(prog_name="fitd")
