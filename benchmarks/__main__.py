import argparse
import json
import platform
from importlib import import_module, metadata
from pathlib import Path

from jaxbayes.threads import core_count

CLAIMS = ("shared_noise", "scaling", "row_errors", "shuffles", "sweeps")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("claims", nargs="*", help=f"any of {', '.join(CLAIMS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    arguments = parser.parse_args()
    if unknown := {*arguments.claims} - {*CLAIMS}:
        parser.error(f"no such claim: {', '.join(unknown)}")
    versions = [
        f"{name} {metadata.version(name)}"
        for name in ("jax", "numpyro", "pymc", "nutpie", "numpy", "numba")
    ]
    print(f"{core_count()} cores, Python {platform.python_version()}, {', '.join(versions)}")
    rows = []
    for claim in arguments.claims or CLAIMS:
        rows += import_module(f"benchmarks.{claim}").run(arguments.repeats)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1))
