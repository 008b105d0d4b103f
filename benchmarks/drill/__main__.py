"""Runs the fault drill, and prints its report. Exits with 1 if a promise was broken."""

import argparse
import json

from benchmarks.drill import run
from benchmarks.drill.faults import LOCAL, SHARED

parser = argparse.ArgumentParser("python -m benchmarks.drill", description=__doc__)
parser.add_argument("--faults", type=int, default=64)
parser.add_argument("--jobs", type=int, default=0, help="the least; it runs as many as it needs")
parser.add_argument("--seed", type=int, default=0, help="fixes the order of the faults")
parser.add_argument(
    "--backend", default="jax", choices=["jax", "tensorflow"], help="JAX is quicker to restart"
)
parser.add_argument("--shared", action="store_true", help="two services, on PostgreSQL and S3")
parser.add_argument("--tmpfs", action="store_true", help="mount real disks to fill; needs root")
parser.add_argument(
    "--only", nargs="+", default=[], choices=sorted({kind.__name__ for kind in LOCAL + SHARED})
)
report = run(**vars(parser.parse_args()))
print(json.dumps(report, indent=2))
raise SystemExit(bool(report["promises broken"]))
