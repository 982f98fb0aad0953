"""Where a program runs, and how it is compiled there."""

import math
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxbayes.checks import device_name
from jaxbayes.engine import cluster
from jaxbayes.errors import InputError

Effort = Literal["least", "light", "full"]
Program = Callable[..., Any]
Device = Any  # jax.Device, which type checkers cannot read

# Measured on jax 0.10.1 and 0.12.2. Level 1 cuts a third off compiling NUTS and runs as fast as
# the default. YNNPACK fusions are three times slower than plain loops on cache-sized blocks.
# Without the fusion emitters, 0.10.1 compiles a third faster, and sums rows half as fast.
_FULL: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}
_LIGHT = _FULL | {"xla_cpu_use_fusion_emitters": False}
_CPU_OPTIONS = {
    "full": _FULL,
    "light": _LIGHT,
    "least": _LIGHT | {"xla_backend_optimization_level": 0},
}
_UNKNOWN: set[str] = set()  # the options that this XLA has refused
_AXIS = "rows"


class FullDeviceError(MemoryError):
    def __init__(self, excess: float | None = None) -> None:
        super().__init__("The device is out of memory. Use device='cpu', or a device with more.")
        self.excess = excess  # how many times too large a program is, if compiling showed it


@dataclass(frozen=True)
class Placement:
    """One device, or several that each hold a share of the rows."""

    devices: tuple[Device, ...]
    room: float = math.inf  # the bytes that a program may take on each
    longest_block: float = math.inf  # rows

    @property
    def accelerated(self) -> bool:
        """Whether programs take the shape that suits a GPU: a few large calls."""
        return is_accelerator(self.devices[0])

    @property
    def split(self) -> bool:
        return len(self.devices) > 1

    @property
    def threads(self) -> int | None:
        """Devices that add up their shares must all get their calls in one order."""
        return 1 if self.split or self.accelerated else None

    @cached_property
    def local(self) -> list["Placement"]:
        """Each device of this process on its own."""
        return [
            replace(self, devices=(d,)) for d in self.devices if d.process_index == cluster.rank()
        ]

    @property
    def memories(self) -> list[float]:
        """The bytes that JAX may use on each of this process's devices. A CPU states no limit."""
        stats = (own.devices[0].memory_stats() or {} for own in self.local)
        return [float(each.get("bytes_limit", math.inf)) for each in stats]

    def put(self, arrays: Any) -> Any:
        """A whole copy on each device."""
        if len(self.local) == len(self.devices):
            return jax.device_put(arrays, self._whole, may_alias=True)
        # `device_put` compares the processes' copies, and fails unless each has as many devices.
        return jax.tree.map(
            lambda a: jax.make_array_from_callback(a.shape, self._whole, np.asarray(a).__getitem__),
            arrays,
        )

    def put_shares(self, shares: list[Any]) -> Any:
        """One share for each of this process's devices, joined along the first axis."""
        placed = [own.put(share) for own, share in zip(self.local, shares, strict=True)]
        if not self.split:
            return placed[0]

        def join(*parts: jax.Array) -> jax.Array:
            by_rows = NamedSharding(self._mesh, PartitionSpec(_AXIS))
            shape = len(self.devices) * len(parts[0]), *parts[0].shape[1:]
            return jax.make_array_from_single_device_arrays(shape, by_rows, [*parts])

        return jax.tree.map(join, *placed)

    def summed(self, function: Program) -> Program:
        """`function(positions, data, share)`, added up over the devices' shares."""
        if not self.split:
            return function
        # Gradients are taken inside, because that of an unchecked psum is silently wrong.
        return jax.shard_map(
            lambda *arguments: jax.lax.psum(function(*arguments), _AXIS),
            mesh=self._mesh,
            in_specs=(PartitionSpec(), PartitionSpec(), PartitionSpec(_AXIS)),
            out_specs=PartitionSpec(),
            check_vma=False,
        )

    def lower(self, function: Program, *arguments: Any) -> jax.stages.Lowered:
        return jax.jit(function, out_shardings=self._whole).lower(*arguments)

    def compile(self, lowered: jax.stages.Lowered, effort: Effort = "full") -> Program:
        """Less effort suits a program that takes longer to compile than it will ever run."""
        options = _CPU_OPTIONS[effort] if self.devices[0].platform == "cpu" else {}
        with jax.enable_x64(True):
            try:
                program = lowered.compile({n: v for n, v in options.items() if n not in _UNKNOWN})
            except jax.errors.JaxRuntimeError:
                _UNKNOWN.update(name for name in options if not self._knows(name, options[name]))
                program = lowered.compile({n: v for n, v in options.items() if n not in _UNKNOWN})
        if self.room < math.inf and (needs := program.memory_analysis()):
            left = self.room - needs.argument_size_in_bytes - needs.output_size_in_bytes
            if needs.temp_size_in_bytes > left:
                raise FullDeviceError(needs.temp_size_in_bytes / max(1, left))
        return program

    def compile_in_background(self, lowered: jax.stages.Lowered, effort: Effort) -> Future[Program]:
        compiler = ThreadPoolExecutor(1)
        program = compiler.submit(self.compile, lowered, effort)
        compiler.shutdown(wait=False)
        return program

    def _knows(self, option: str, value: str | int) -> bool:
        """The options only tune speed. Each release of XLA has some, and none lists which."""
        try:
            self.lower(lambda: ()).compile({option: value})
        except jax.errors.JaxRuntimeError:
            return False
        return True

    def on_demand(self, function: Program, effort: Effort = "full") -> Program:
        """`function` from NumPy to NumPy in float64, compiled once a shape, from any thread."""
        programs: dict[Any, Any] = {}
        compiling = threading.Lock()

        def call(*arguments: Any) -> Any:
            leaves, structure = jax.tree.flatten(arguments)
            key = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
            with jax.enable_x64(True), clear_failures():
                with compiling:
                    if key not in programs:
                        programs[key] = self.compile(self.lower(function, *arguments), effort)
                return jax.tree.map(np.asarray, programs[key](*arguments))

        return call

    @cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,))

    @cached_property
    def _whole(self) -> Any:
        if self.split:
            return NamedSharding(self._mesh, PartitionSpec())
        # JAX's releases differ in what they call the sharding of one device.
        return jax.device_put(np.int32(0), self.devices[0]).sharding


def is_accelerator(device: Device) -> bool:
    return bool(device.platform != "cpu")


@cache
def start_jax() -> str:
    """Why a GPU did not start, if so. JAX says that once, and from then on offers the CPU alone."""
    try:
        jax.devices()
    except RuntimeError as error:
        return str(error)
    return ""


def place(device: str, *, large: bool) -> Placement:
    """All devices of the kind for `large` work, and otherwise this process's first."""
    device, failure = device_name(device), start_jax()
    try:
        backend = device if device != "auto" else None if large else "cpu"
        found = jax.devices(backend) if large else jax.local_devices(backend=backend)[:1]
    except RuntimeError as error:
        found = _instead_of(device, failure or str(error))
    if failure and large and device == "auto":
        warnings.warn(f"This runs on the CPU, as the GPU did not start: {failure}", stacklevel=2)
    # NumPyro's users often ask XLA for several CPU devices. Threads use the cores better.
    alone = found[0].platform == "cpu" and cluster.size() == 1
    return Placement(tuple(found[: 1 if alone else None]))


def _instead_of(device: str, error: str) -> list[Device]:
    try:
        found = jax.local_devices()[:1]
    except RuntimeError:  # JAX_PLATFORMS puts the GPU first
        raise InputError(
            f"JAX could not start: {error} To run without the GPU, set JAX_PLATFORMS=cpu."
        ) from None
    if device != "auto":
        raise InputError(
            f"device is {device!r}, but JAX finds only a {found[0].platform.upper()} ({error}). "
            "Leave device out. A GPU needs its driver, and jaxbayes's extra 'cuda'."
        )
    return found


@contextmanager
def clear_failures() -> Iterator[None]:
    """XLA reports a full device and a lost process alike, in pages of detail."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise FullDeviceError from error
        if cluster.size() > 1 and any(word in str(error) for word in ("Gloo", "NCCL")):
            raise ConnectionError(
                "Another process of the cluster has stopped. Read its output, and start all of "
                "them again."
            ) from error
        raise
