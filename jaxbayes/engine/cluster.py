"""Several processes that run the same program. A lone process is a cluster of one."""

import os
import pickle
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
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
        coordinator: "host:port" of process 0, which listens on that address. If its own machine
            takes the name for loopback, as Debian and Ubuntu do, it listens on all it has.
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
        # That service takes SIGTERM as a notice, and leaves the process running.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            local_device_ids=_own_gpu(),
            coordinator_bind_address=_listening_address(coordinator),
            heartbeat_timeout_seconds=_SILENT_SECONDS,
            shutdown_timeout_seconds=86_400,  # process 0 may still be writing scores
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join a cluster ({str(error).strip()}). Join before any use of JAX and, "
            "outside Slurm, give coordinator, processes and process."
        ) from None
    if _is_loopback(socket.gethostname()):
        _listen_where_others_reach()


def size() -> int:
    jax = _joined()
    return jax.process_count() if jax else 1


def rank() -> int:
    jax = _joined()
    return jax.process_index() if jax else 0


def cores() -> int:
    """The same in every process, so that a sum which is cut up by it is rounded alike in all."""
    return core_count() if size() == 1 else _joined().device_count("cpu") // size()


def share_of(count: int, process: int | None = None) -> slice:
    """The part of `count` items that falls to a process; by default, to this one."""
    process = rank() if process is None else process
    return slice(count * process // size(), count * (process + 1) // size())


def gathered(compute: Callable[[], Result]) -> list[Result]:
    """Every process's result. Bad input that one of them meets is raised in all, so none waits."""
    if size() == 1:
        return [compute()]
    try:
        own: Any = compute()
    except (InputError, MemoryError) as error:
        own = error
    message = np.frombuffer(pickle.dumps(own), np.uint8)
    lengths = _from_all(np.array(len(message), np.int32))
    room = 2 ** int(lengths.max()).bit_length()  # few sizes, since each is compiled
    messages = _from_all(np.pad(message, (0, room - len(message))))
    results = [pickle.loads(message.tobytes()) for message in messages]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _from_all(own: np.ndarray) -> np.ndarray:
    """Stacked by process. JAX's `process_allgather` needs as many devices in each."""
    by_process, gather = _gathering()
    parts = _joined().make_array_from_callback(
        (size(), *own.shape), by_process, lambda _: own[None]
    )
    return np.asarray(gather(parts))


@cache
def _gathering() -> tuple[Any, Any]:
    jax = _joined()
    firsts = [jax.local_devices(process)[0] for process in range(size())]
    mesh = jax.sharding.Mesh(np.array(firsts), ("processes",))
    by_process, whole = (jax.NamedSharding(mesh, jax.P(axis)) for axis in ("processes", None))
    return by_process, jax.jit(lambda parts: parts, out_shardings=whole)


def _own_gpu() -> list[int] | None:
    """JAX gives a machine's n-th task the n-th GPU, but Slurm may show a task only its own."""
    task, visible = os.environ.get("SLURM_LOCALID"), os.environ.get("CUDA_VISIBLE_DEVICES")
    if not (task and visible) or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    return [int(task) % len(visible.split(","))]


def _listening_address(coordinator: str | None) -> str | None:
    """None, for all of this machine's, if the name means another address to other machines."""
    if coordinator is None:
        return None
    host = coordinator.rpartition(":")[0].strip("[]")
    with suppress(ValueError):
        ip_address(host)
        return coordinator
    return None if host != "localhost" and _is_loopback(host) else coordinator


def _listen_where_others_reach() -> None:
    """Gloo, which links the CPUs, tells others the address of this machine's name.

    Where that is loopback, give it the address that the links with the coordinator use.
    """
    import psutil
    from jax._src import distributed, xla_bridge  # JAX has no setting for it
    from jaxlib import _jax

    state = distributed.global_state
    try:
        links = psutil.net_connections("tcp")
    except psutil.AccessDenied:  # on macOS
        links = psutil.Process().net_connections("tcp")
    port = int(str(state.coordinator_address).rpartition(":")[2])
    own = [
        ip_address(link.laddr.ip.removeprefix("::ffff:"))
        for link in links
        if link.status == psutil.CONN_ESTABLISHED and port in (link.laddr.port, link.raddr.port)
    ]
    if not own:
        return
    address = str(min(own, key=lambda found: (found.is_loopback, found.version, found.packed)))
    xla_bridge.register_backend_factory(
        "cpu",
        lambda: xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(state.client, address)),
        fail_quietly=False,
    )


def _is_loopback(host: str) -> bool:
    """Whether the first address that this machine finds for the name is."""
    try:
        return ip_address(socket.getaddrinfo(host, None)[0][4][0]).is_loopback
    except socket.gaierror:
        return False


def _joined() -> Any:
    jax = sys.modules.get("jax")
    return jax if jax and jax.distributed.is_initialized() else None
