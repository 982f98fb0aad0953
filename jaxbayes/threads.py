"""Work spread over the cores that this process may use."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_on_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` on threads, for NumPy and compiled calls, which release the interpreter lock."""
    return list(each_on_cores(function, items))


def each_on_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Results in order, with little work queued ahead, so that memory and Ctrl-C are bounded."""
    if len(items) < 2:
        yield from map(function, items)
        return
    # A thread idles while it waits for the lock or hands work to XLA, so each core gets two.
    threads = 2 * core_count()
    with ThreadPoolExecutor(threads) as pool:
        queued: deque[Future[Result]] = deque()
        for item in items:
            queued.append(pool.submit(function, item))
            if len(queued) > 2 * threads:
                yield queued.popleft().result()
        yield from (future.result() for future in queued)
