"""How much memory rows may take."""

import math
from collections.abc import Iterator
from numbers import Real
from pathlib import Path

from jaxbayes.errors import InputError

_ROOT = Path("/")


def memory_limit(gib: float | None) -> float:
    """In bytes. Unless stated, half of what the machine and its container or job have free."""
    if gib is not None:
        if not (isinstance(gib, Real) and 0 < float(gib) < math.inf):
            raise InputError(f"memory is {gib!r}. Give a number of GiB above 0.")
        return float(gib) * 2**30
    import psutil

    return min(psutil.virtual_memory().available, *_cgroup_limits(), math.inf) / 2


def _cgroup_limits() -> Iterator[int]:
    """Of this process's control groups and those above them: a container's, or a Slurm job's."""
    listing = _ROOT / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            file = _ROOT / f"sys/fs/cgroup/{controllers}/{folder}/{name}"
            if file.exists() and (limit := file.read_text().strip()).isdecimal():
                yield int(limit)
