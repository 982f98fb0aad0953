import argparse
import json
import os
import platform
from importlib import import_module, metadata, util
from pathlib import Path

from jaxbayes.threads import core_count

CLAIMS = (
    "numpyro_models",
    "pymc_models",
    "regressions",
    "surrogates",
    "effects",
    "shared_noise",
    "row_errors",
    "logistic",
    "gradient",
    "large_files",
    "scaling",
    "variants",
    "many_fits",
    "command_line",
    "startup",
    "calls",
    "shuffles",
    "sweeps",
    "accelerator",
    "calibration",
)
PACKAGES = ("jax", "numpyro", "pymc", "nutpie", "cmdstanpy", "glum", "gpboost", "numpy", "numba")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("claims", nargs="*", help=f"any of {', '.join(CLAIMS)}; all by default")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"), help="a folder")
    arguments = parser.parse_args()
    if unknown := {*arguments.claims} - {*CLAIMS}:
        parser.error(f"no such claim: {', '.join(unknown)}")
    # Every contender inherits these. Without a GPU, asking for one fails at once.
    os.environ["JAX_PLATFORMS"] = "cpu" if arguments.device == "cpu" else "cuda,cpu"
    versions = [f"{name} {metadata.version(name)}" for name in PACKAGES if util.find_spec(name)]
    print(f"{core_count()} cores, Python {platform.python_version()}, {', '.join(versions)}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    rows = []
    for claim in arguments.claims or CLAIMS:
        module = import_module(f"benchmarks.{claim}")
        rows += (found := module.run(arguments.repeats))
        (arguments.output / "results.json").write_text(json.dumps(rows, indent=1, default=float))
        if claim in ("scaling", "calibration"):
            import_module("benchmarks.plots").draw(found, arguments.output / f"{claim}.png")
