"""Several processes that run the same program. A lone process is a cluster of one."""

import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jaxbayes.checks import whole_number
from jaxbayes.errors import InputError
from jaxbayes.threads import core_count

Result = TypeVar("Result")

_SILENT_SECONDS = 30  # after which a process counts as dead


def join_cluster(
    *, coordinator: str | None = None, processes: int | None = None, process: int | None = None
) -> None:
    """Call this in every process, before any fit. Under Slurm it needs no arguments.

    Args:
        coordinator: "host:port" of process 0, which listens on that address alone.
        processes: how many there are.
        process: this one's number, from 0.
    """
    import jax

    if processes is not None:
        processes = whole_number("processes", processes, least=1)
        process = whole_number("process", process, least=0, most=processes - 1)
    if coordinator is not None and not coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"coordinator is {coordinator!r}. Write it like 'node1:29500'.")
    try:
        if jax.config.jax_num_cpu_devices < 0:  # split rows are summed by one thread a device
            jax.config.update("jax_num_cpu_devices", core_count())
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            coordinator_bind_address=coordinator,
            heartbeat_timeout_seconds=_SILENT_SECONDS,
            shutdown_timeout_seconds=86_400,  # process 0 may still be writing scores
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join a cluster ({str(error).strip()}). Join before any use of JAX and, "
            "outside Slurm, give coordinator, processes and process."
        ) from None


def size() -> int:
    jax = _joined()
    return jax.process_count() if jax else 1


def rank() -> int:
    jax = _joined()
    return jax.process_index() if jax else 0


def share_of(count: int, process: int | None = None) -> slice:
    """The part of `count` items that falls to a process; by default, to this one."""
    process = rank() if process is None else process
    return slice(count * process // size(), count * (process + 1) // size())


def gathered(compute: Callable[[], Result]) -> list[Result]:
    """Every process's result. Bad input that one of them meets is raised in all, so none waits."""
    if size() == 1:
        return [compute()]
    from jax.experimental.multihost_utils import process_allgather

    try:
        own: Any = compute()
    except (InputError, MemoryError) as error:
        own = error
    message = np.frombuffer(pickle.dumps(own), np.uint8)
    lengths = process_allgather(np.int32(len(message)))
    room = 2 ** int(lengths.max()).bit_length()  # few sizes, since each is compiled
    messages = process_allgather(np.pad(message, (0, room - len(message))))
    results = [pickle.loads(message.tobytes()) for message in messages]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _joined() -> Any:
    jax = sys.modules.get("jax")
    return jax if jax and jax.distributed.is_initialized() else None
