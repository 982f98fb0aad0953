"""Print each requirement of the tests at the lowest version that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["numpyro"] + extras["test"]:
    if requirement.startswith(project["name"]):
        continue
    if not (bound := re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)):
        raise SystemExit(f"{requirement} in pyproject.toml needs a lower bound.")
    print("==".join(bound.groups()), end=" ")
