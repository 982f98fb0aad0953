"""The density to be sampled, and the programs compiled from it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jaxbayes.engine import devices
from jaxbayes.engine.layout import Layout
from jaxbayes.engine.rows import Blocks, sum_and_gradient
from jaxbayes.engine.tracing import Traced

Arguments = tuple[Any, Blocks | None]

_CHEAP_WORK = 10_000  # below this, a whole run takes less time than compiling it


@dataclass(frozen=True)
class Model:
    """A log density without its data. Equal models share compiled code."""

    layout: Layout
    density: Traced
    row_density: Traced | None = None

    def value_and_gradient(self, position: jax.Array, arguments: Arguments) -> tuple[Any, Any]:
        data, blocks = arguments

        def outside_rows(position: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
            params, log_jacobian = self.layout.unpack(position)
            return self.density(params, data) + log_jacobian, params

        row_density = self.row_density
        if row_density is None or blocks is None:
            return jax.value_and_grad(lambda position: outside_rows(position)[0])(position)
        (value, params), pull_back = jax.vjp(outside_rows, position)
        total, gradient = sum_and_gradient(lambda p, row: row_density(p, row, data), params, blocks)
        return value + total, pull_back((np.ones(()), gradient))[0]


class Target:
    """A model with its data on the device. Calling it gives the log density and its gradient."""

    def __init__(self, model: Model, arguments: Arguments, *, rows: int, chains: int) -> None:
        self.size = model.layout.size
        work = model.density.work + (rows * model.row_density.work if model.row_density else 0)
        self.cheap = work < _CHEAP_WORK
        # A dense whitening costs size^2 a step: worth it unless that outweighs the density.
        self.dense = self.size <= 128 or self.size**2 <= min(work, 1024**2)
        self.vmapped = devices.on_accelerator()
        self.arguments = jax.device_put(arguments, may_alias=True)
        leaves, structure = jax.tree.flatten(self.arguments)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        self._gradient, self._nuts = _programs(
            model, structure, shapes, self.dense, self.cheap, chains if self.vmapped else None
        )

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The value is -inf wherever it or the gradient is not finite."""
        value, gradient = map(np.asarray, self._gradient(position, self.arguments))
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return float(value) if finite else -np.inf, gradient

    def raw_value(self, position: np.ndarray) -> float:
        return float(self._gradient(position, self.arguments)[0])

    def nuts(self) -> Callable[..., Any]:
        """The compiled block of NUTS transitions, once it is ready."""
        return self._nuts.result()


@lru_cache(maxsize=32)
def _programs(
    model: Model,
    structure: Any,
    shapes: tuple[Any, ...],
    dense: bool,
    cheap: bool,
    chains: int | None,
) -> tuple[Callable[..., Any], Future[Callable[..., Any]]]:
    from jaxbayes.engine import nuts  # importing BlackJAX starts the backend

    arguments = jax.tree.unflatten(structure, shapes)
    gradient = jax.jit(lambda position, arguments: model.value_and_gradient(position, arguments))
    size = model.layout.size
    # NUTS takes longest to compile, so it does that in the background while the mode is found.
    compiler = ThreadPoolExecutor(1)
    block = compiler.submit(
        devices.compile_program,
        nuts.lower(gradient, arguments, size, dense, chains),
        "light" if cheap else "full",
    )
    compiler.shutdown(wait=False)
    lowered = gradient.lower(np.zeros(size), arguments)
    return devices.compile_program(lowered, "least" if cheap else "full"), block
