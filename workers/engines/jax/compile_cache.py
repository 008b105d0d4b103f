"""JAX's persistent compilation cache, so that a new training process need not compile again."""

import contextlib
import os
from pathlib import Path

import jax

_MOST_BYTES = 2**32


def enable(folder: Path | None) -> None:
    """Keeps compiled programs in `folder`, unless JAX_COMPILATION_CACHE_DIR names another."""
    # By default JAX keeps only what took a second to compile, and a job compiles many small things.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if folder and not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        _trim(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))


def _trim(folder: Path) -> None:
    """Drops what was used longest ago. JAX's own limit fails for good after a kill mid-write."""
    room = _MOST_BYTES
    with contextlib.suppress(FileNotFoundError):  # Another worker is at it.
        entries = [(path.stat(), path) for path in folder.rglob("*") if path.is_file()]
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_atime):
            room -= stat.st_size
            if room < 0:
                path.unlink()
