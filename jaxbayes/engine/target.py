"""The density to be sampled, and the programs compiled from it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np

from jaxbayes.engine import devices
from jaxbayes.engine.model import Arguments, Model

Program = Callable[..., Any]

_CHEAP_WORK = 10_000  # below this, a whole run takes less time than compiling it


class Target:
    """A model with its data on the device. Calling it gives the log density and its gradient."""

    def __init__(self, model: Model, arguments: Arguments, *, rows: int, chains: int) -> None:
        self.size, self.rows = model.layout.size, rows
        work = model.density.work + (rows * model.row_density.work if model.row_density else 0)
        self.cheap = work < _CHEAP_WORK
        # A dense whitening costs size^2 a step: worth it unless that outweighs the density.
        self.dense = self.size <= 128 or self.size**2 <= min(work, 1024**2)
        self.vmapped = devices.on_accelerator()
        self.arguments = jax.device_put(arguments, may_alias=True)
        leaves, structure = jax.tree.flatten(self.arguments)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        self.programs = _programs(
            model, structure, shapes, self.dense, self.cheap, chains if self.vmapped else None
        )

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The value is -inf wherever it or the gradient is not finite."""
        value, gradient = map(np.asarray, self.programs.gradient(position, self.arguments))
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return float(value) if finite else -np.inf, gradient

    def raw_value(self, position: np.ndarray) -> float:
        return float(self.programs.gradient(position, self.arguments)[0])


class Programs:
    """Each is compiled when first asked for; a Future does that while the mode is found."""

    def __init__(
        self, model: Model, arguments: Any, dense: bool, cheap: bool, chains: int | None
    ) -> None:
        self._model, self._arguments, self._size = model, arguments, model.layout.size
        self._dense, self._cheap, self._chains = dense, cheap, chains
        self._gradient = jax.jit(lambda position, data: model.value_and_gradient(position, data))
        # On a CPU, the intermediate values for this many positions still fit the cache.
        self.positions_at_once = 8 if chains is None else 64
        self.used = False

    @cached_property
    def gradient(self) -> Program:
        lowered = self._gradient.lower(np.zeros(self._size), self._arguments)
        return devices.compile_program(lowered, "least" if self._cheap else "full")

    @cached_property
    def nuts(self) -> Future[Program]:
        from jaxbayes.engine import nuts  # importing BlackJAX starts the backend

        lowered = nuts.lower(self._gradient, self._arguments, self._size, self._dense, self._chains)
        return _in_background(lowered, "light" if self._cheap else "full")

    @cached_property
    def values(self) -> Future[Program]:
        positions = np.zeros((self.positions_at_once, self._size))
        values = jax.jit(lambda positions, data: self._model.values(positions, data))
        return _in_background(values.lower(positions, self._arguments), "full")


@lru_cache(maxsize=32)
def _programs(model: Model, structure: Any, shapes: tuple[Any, ...], *options: Any) -> Programs:
    return Programs(model, jax.tree.unflatten(structure, shapes), *options)


def _in_background(lowered: Any, effort: devices.Effort) -> Future[Program]:
    compiler = ThreadPoolExecutor(1)
    program = compiler.submit(devices.compile_program, lowered, effort)
    compiler.shutdown(wait=False)
    return program
