"""A row with cells that are not normal, with its engagement integrated out by the engine.

The normal cells are integrated exactly first. That leaves a normal for engagement, and the
quadrature is over that normal times the chances of the other cells.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpy.polynomial import Chebyshev, Polynomial

from jaxbayes.engagement.integral import integrate, standard_form, theta_prior
from jaxbayes.engagement.likelihoods import LOGISTIC_VARIANCE
from jaxbayes.engagement.line import Arrays, Line, along_first_axis
from jaxbayes.engine.hierarchy.quadrature import Rule, conditional, log_integrals

Kinds = tuple[str, ...]  # by column: "normal", or the kind of its likelihood

_FEWEST_POINTS, _MOST_POINTS = 5, 57
_FREE_NODES = 1500  # over all rows, which cost next to nothing
_MOST_SHIFT = 0.03  # in posterior sds
_POSTERIOR_SD = 0.8  # of the least telling row, as a share of the prior's
_ARTANH = (  # of a number up to a third, over that number, in powers of its square
    Chebyshev.interpolate(lambda square: np.arctanh(square**0.5) / square**0.5, 9, (0, 1 / 9))
    .convert(kind=Polynomial)
    .coef[::-1]
    .tolist()
)


class _Integrand(NamedTuple):
    """Over a standard normal z, where theta is `mean + sd z`."""

    function: Callable[[jax.Array], jax.Array]
    start: jax.Array
    log_factor: Any  # of the row's density, which z does not affect
    mean: Any
    sd: Any


def rule_of(points: int) -> Arrays:
    return Rule(1, points).arrays()


def rule_for(steepness: float, users: int, rows: int) -> Arrays:
    """Enough nodes that the error of all users together is a small part of a posterior sd.

    With n nodes, a row's error is about exp(-2 pi sqrt(n) / steepness). Columns that are equally
    steep make it up to some hundred times that, which shows in tall tables: there the density and
    its gradient must agree closely for any quick sampler to be accepted.
    """
    margin = np.clip((users / 3000) ** 2, 1, 300)
    needed = (
        np.log(margin * np.sqrt(users) / _MOST_SHIFT) * _POSTERIOR_SD * steepness / (2 * np.pi)
    ) ** 2
    points = int(np.clip(max(needed + 2, _FREE_NODES / rows), _FEWEST_POINTS, _MOST_POINTS))
    rule = rule_of(points)
    if points > _FEWEST_POINTS and rows < users:
        # The error jumps with the number of Newton steps, and a merged row's weight magnifies it.
        rule["near_peak"] = np.array([1e-3])
    return rule


def log_density(line: Line, row: Arrays, rule: Arrays, kinds: Kinds) -> jax.Array:
    """`line` has each row's own group picked. The factorials of counts are left out."""
    integrand = _integrand(line, row, kinds)
    return integrand.log_factor + log_integrals(integrand.function, integrand.start, rule)


def nodes(line: Line, row: Arrays, kinds: Kinds, points: int) -> tuple[jax.Array, jax.Array]:
    """Values of theta and their posterior chances, with the node on a new first axis."""
    integrand, rule = _integrand(line, row, kinds), jax.tree.map(jnp.asarray, rule_of(points))
    peak, log_shares, _ = conditional(integrand.function, integrand.start, rule)
    z = jax.vmap(peak.at)(rule["nodes"][:points])[:, 0]
    return integrand.mean + integrand.sd * z, jnp.exp(log_shares[:points])


def _integrand(line: Line, row: Arrays, kinds: Kinds) -> _Integrand:
    (mean, sd), log_factor = theta_prior(line, row), -0.5 * np.log(2 * np.pi)
    values, seen = row["values"], row.get("seen")
    if "normal" in kinds:
        normal = along_first_axis(np.array(kinds) == "normal", values)
        cells = row | {"seen": normal if seen is None else normal & seen}
        exact = integrate(*standard_form(line, cells, ()), False)
        mean, sd = mean + sd * exact.mean, sd * jnp.sqrt(exact.variance)
        log_factor += exact.log_density

    # A cell's log chance is `value * height - power * softplus(height + offset)`, and a constant.
    pull, terms = 0.0, []
    for column, kind in enumerate(kinds):
        if kind == "normal":
            continue
        value, there = values[column], 1.0 if seen is None else seen[column]
        height, slope = line.centre[column] + line.loading[column] * mean, line.loading[column] * sd
        if kind == "amount":
            rate = jnp.sqrt(LOGISTIC_VARIANCE / line.scatter_variance[column])
            height, slope, value = (height - value) * rate, slope * rate, (value > 0) * 1.0
            log_factor, there = log_factor + value * jnp.log(rate), there + value
        log_factor, pull = log_factor + value * height, pull + value * slope
        if kind != "count":
            terms.append((there, height, slope))
        else:
            assert line.dispersion is not None
            size = 1 / line.dispersion[kinds[:column].count("count")]
            offset = -jnp.log(size)
            log_factor += gammaln(value + size) - gammaln(size) + value * offset
            terms.append((there * (value + size), height + offset, slope))

    def function(vectors: jax.Array) -> jax.Array:
        (z,) = vectors
        return z * (pull - z / 2) - sum(power * _softplus(at + by * z) for power, at, by in terms)

    return _Integrand(function, jnp.zeros((1, *jnp.shape(log_factor))), log_factor, mean, sd)


@jax.custom_jvp
def _softplus(x: jax.Array) -> jax.Array:
    """With log(1 + t) as 2 artanh(t / (2 + t)), by a polynomial, which is faster than the log."""
    t = jnp.exp(-jnp.abs(x))
    ratio, total = t / (2 + t), 0.0
    for coefficient in _ARTANH:
        total = total * ratio**2 + coefficient
    return jnp.maximum(x, 0) + 2 * ratio * total


@_softplus.defjvp
def _softplus_change(at: tuple[jax.Array], by: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    return _softplus(*at), by[0] * jax.nn.sigmoid(*at)
