"""Flags that several commands share. Every flag is also a variable: FITD_ and its name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

SECONDS = click.FloatRange(min=0, min_open=True)
FOLDER = click.Path(file_okay=False, path_type=Path)
BACKEND = click.Choice(["tensorflow", "jax"])
CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def flag(name: str, description: str, **settings: Any) -> Callable[[Command], Command]:
    variable = f"FITD_{name.removeprefix('--').replace('-', '_').upper()}"
    return click.option(
        name, help=description, envvar=variable, show_envvar=True, show_default=True, **settings
    )


def together(*flags: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for each in reversed(flags):
            command = each(command)
        return command

    return decorate


def _check_url(_context: click.Context, _parameter: click.Parameter, url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise click.BadParameter("Begin it with http:// or https://.")
    return url


service_address = together(
    flag("--url", "Where the service is.", default="http://127.0.0.1:8000", callback=_check_url),
    flag("--token", "Needed once the service has tokens."),
)

device_flags = together(
    flag(
        "--accelerator",
        "What to train on. Anything but auto is a requirement.",
        type=click.Choice(["auto", "tpu", "gpu", "cpu"]),
        default="auto",
    ),
    flag("--tpu", "Which TPU: local, a Pod's name, or grpc://HOST:PORT."),
    flag("--devices", "Which GPUs, by number or UUID, with commas between.  [default: all]"),
    flag(
        "--replicas",
        "How many GPUs to use; on a CPU, how many logical devices to make.",
        type=click.IntRange(1, 256),
    ),
    flag(
        "--backend",
        "What runs Keras.  [default: the one that can drive the accelerator]",
        type=BACKEND,
    ),
)

worker_flags = together(
    device_flags,
    flag("--checkpoint-seconds", "Time between checkpoints.", type=SECONDS, default=30),
    flag(
        "--stall-seconds",
        "How long a step or a compilation may take before it counts as hung.",
        type=SECONDS,
        default=900,
    ),
    flag(
        "--memory-growth-mib",
        "Replace the training process between jobs once it has grown by this much.  "
        "[default: a quarter of the memory, at most 4096]",
        type=click.IntRange(min=1),
    ),
    flag(
        "--cache-dir",
        "For datasets, compiled steps and scratch files.  [default: ~/.cache/fitd]",
        type=FOLDER,
    ),
)
