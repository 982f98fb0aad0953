"""Work spread over the cores that this process may use."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` on threads, for NumPy and compiled calls, which release the interpreter lock."""
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(core_count()) as pool:
        return list(pool.map(function, items))
