"""Flags that several commands share."""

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
    """Return a click option that can also be set by a variable: FITD_DATA_DIR for --data-dir."""
    variable = f"FITD_{name.removeprefix('--').replace('-', '_').upper()}"
    return click.option(
        name, help=description, envvar=variable, show_envvar=True, show_default=True, **settings
    )


def together(*flags: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return a decorator that adds all these flags to a command, in this order."""

    def decorate(command: Command) -> Command:
        for add_flag in reversed(flags):
            command = add_flag(command)
        return command

    return decorate


def _validate_url(_context: click.Context, _parameter: click.Parameter, url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise click.BadParameter("It must begin with http:// or https://.")
    return url


service_address = together(
    flag("--url", "The service's URL.", default="http://127.0.0.1:8000", callback=_validate_url),
    flag("--token", "An access token, if the service has tokens."),
)

device_flags = together(
    flag(
        "--accelerator",
        "The kind of device to train on. Unless it is auto, fitd fails if there is none.",
        type=click.Choice(["auto", "tpu", "gpu", "cpu"]),
        default="auto",
    ),
    flag("--tpu", "The TPU to use: local, a Pod's name, or grpc://HOST:PORT."),
    flag("--devices", "The GPUs to use: numbers or UUIDs, with commas between.  [default: all]"),
    flag(
        "--replicas",
        "How many GPUs to use or, on a CPU, how many logical devices to create.",
        type=click.IntRange(1, 256),
    ),
    flag(
        "--backend",
        "The Keras backend.  [default: the one that can drive the accelerator]",
        type=BACKEND,
    ),
)

worker_flags = together(
    device_flags,
    flag("--checkpoint-seconds", "The time between checkpoints.", type=SECONDS, default=30),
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
        "The folder for datasets, compiled steps and scratch files.  [default: ~/.cache/fitd]",
        type=FOLDER,
    ),
    flag(
        "--cache-mib",
        "How much the datasets in --cache-dir may take.  [default: a fifth of its disk]",
        type=click.IntRange(min=1),
    ),
)
