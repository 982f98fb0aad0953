"""A log density without its data, as pure functions of a flat position."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxbayes.engine.layout import Layout
from jaxbayes.engine.rows import Blocks, sum_and_gradient, sums
from jaxbayes.engine.tracing import Traced

Arguments = tuple[Any, Blocks | None]


@dataclass(frozen=True)
class Model:
    """Equal models share compiled code."""

    layout: Layout
    density: Traced
    row_density: Traced | None = None

    def value_and_gradient(self, position: jax.Array, arguments: Arguments) -> tuple[Any, Any]:
        data, blocks = arguments
        if blocks is None:
            return jax.value_and_grad(lambda at: self._outside_rows(at, data)[0])(position)
        (value, params), pull_back = jax.vjp(lambda at: self._outside_rows(at, data), position)
        total, gradient = sum_and_gradient(self._of_row(data), params, blocks)
        return value + total, pull_back((np.ones(()), gradient))[0]

    def values(self, positions: jax.Array, arguments: tuple[Any, Blocks]) -> jax.Array:
        """At many positions, in one pass over the rows."""
        data, blocks = arguments
        values, params = jax.vmap(self._outside_rows, (0, None))(positions, data)
        return values + sums(self._of_row(data), params, blocks)

    def _outside_rows(self, position: jax.Array, data: Any) -> tuple[jax.Array, dict[str, Any]]:
        params, log_jacobian = self.layout.unpack(position)
        return self.density(params, data) + log_jacobian, params

    def _of_row(self, data: Any) -> Any:
        row_density = self.row_density
        assert row_density is not None
        return lambda params, row: row_density(params, row, data)
