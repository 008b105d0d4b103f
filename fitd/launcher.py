"""Starts fitd's child processes from the packages that were installed with it.

`service` and `workers` are common names, so a user's own project may have packages with those
names in the current folder or on PYTHONPATH. Importing this module makes Python look for the two
beside `fitd` instead. The rest of the path is left alone, so plugins are still found on it.
"""

import gc
import runpy
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_INSTALL_FOLDER = Path(__file__).parents[1]


class _OwnPackageFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in ("service", "workers"):
            return PathFinder.find_spec(name, [str(_INSTALL_FOLDER)])
        return None


def main() -> None:
    """Run the module that the first argument names, as `python -m` would."""
    # Importing a framework and tracing a model make millions of objects. At Python's default
    # threshold of 700, collecting them takes a sixth of that time.
    gc.set_threshold(20_000)
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


sys.meta_path.insert(0, _OwnPackageFinder)

if __name__ == "__main__":
    main()
