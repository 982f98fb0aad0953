"""Work spread over the cores that this process may use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORKER = "jaxbayes-worker"


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_on_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on threads, for NumPy and compiled calls, which release the interpreter lock."""
    return list(each_on_cores(function, items))


def each_on_cores(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Generator[Result, None, None]:
    """Results in order, with little work queued ahead, so that memory and Ctrl-C are bounded."""
    items = iter(items)
    first = list(islice(items, 2))
    # A thread idles while it waits for the lock or hands work to XLA, so each core gets two.
    threads = threads or 2 * core_count()
    if len(first) < 2 or threads == 1 or threading.current_thread().name.startswith(_WORKER):
        yield from map(function, chain(first, items))
        return
    with ThreadPoolExecutor(threads, _WORKER) as pool:
        queued: deque[Future[Result]] = deque()
        for item in chain((first.pop(0) for _ in range(2)), items):
            queued.append(pool.submit(function, item))
            if len(queued) > 2 * threads:
                yield queued.popleft().result()
        yield from (future.result() for future in queued)
