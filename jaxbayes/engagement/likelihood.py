"""The log density of one row, as the engine samples it.

Columns are standardised, and engagement is standard normal in the largest group. The parameters:
`centre` and `loading` for each column, a signed `scatter` for each free noise level, and a `shift`
and `log_spread` for each other group.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxbayes.engagement.integral import Line, solve, standard_form


def row_logdensity(
    params: dict[str, Any],
    row: dict[str, Any],
    data: dict[str, Any],
    *,
    linked: tuple[int, ...],
    pivot: bool,
) -> jax.Array:
    line = Line(params["centre"], params["loading"], scatter_variance(params, data))
    if "group" in row:
        # One lookup for both: its gradient, a scattered sum, is the slow part.
        shift, spread = (
            jnp.stack(group_terms(params), axis=1)
            .at[row["group"]]
            .get(mode="promise_in_bounds", wrap_negative_indices=False)
        )
        line = line._replace(shift=shift, spread=spread)
    return log_integral(*standard_form(line, data["noise"] | row, linked), pivot)


def scatter_variance(params: dict[str, Any], data: dict[str, Any]) -> Any:
    """By column. Takes NumPy or JAX arrays, with any leading axes, as does `group_terms`."""
    if params["scatter"].shape[-1] == len(data["scatter_map"]):  # the map is the identity
        return params["scatter"] ** 2
    return ((data["scatter_map"] * params["scatter"][..., None, :]) ** 2).sum(axis=-1)


def group_terms(params: dict[str, Any]) -> tuple[Any, Any]:
    """The mean and sd of engagement in each group, the largest group first."""
    xp = params["shift"].__array_namespace__()
    zero = xp.zeros((*params["shift"].shape[:-1], 1))
    shift, log_spread = (xp.concat([zero, params[n]], axis=-1) for n in ("shift", "log_spread"))
    return shift, xp.exp(log_spread)


@partial(jax.custom_vjp, nondiff_argnums=(3,))
def log_integral(residual: jax.Array, slope: jax.Array, noise: jax.Array, pivot: bool) -> jax.Array:
    return solve(residual, slope, noise, pivot).log_density


def _forward(residual: jax.Array, slope: jax.Array, noise: jax.Array, pivot: bool) -> Any:
    solution = solve(residual, slope, noise, pivot)
    return solution.log_density, solution


def _backward(_: bool, solution: Any, cotangent: jax.Array) -> tuple[jax.Array, ...]:
    """Twice as fast as automatic differentiation, and right where a noise is 0."""
    surprise = solution.surprise
    return (
        -cotangent * surprise,
        cotangent * (surprise * solution.mean - solution.gain),
        cotangent * 0.5 * (surprise**2 - solution.precision),
    )


log_integral.defvjp(_forward, _backward)
