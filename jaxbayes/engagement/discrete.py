"""What a row with cells that are not normal says of its user, from the nodes of the quadrature."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import gammaln, ndtr, ndtri

from jaxbayes.engagement.design import Design, Users
from jaxbayes.engagement.likelihoods import Likelihood
from jaxbayes.engagement.line import Line, at_rows
from jaxbayes.engagement.pseudo_rows import distinct_rows
from jaxbayes.engagement.transforms import ColumnTransform
from jaxbayes.threads import map_on_cores

_POINTS, _FINE_POINTS = 13, 27  # the second for tails
_AMOUNT_STEP = 0.002  # in normal scores, between the ends that an interval can have
_CELLS_PER_CALL = 2**13  # draws x rows


def moments(line: Line, users: Users, device: str = "auto") -> np.ndarray:
    """(the mean and variance of engagement, user)"""
    return _over_users(partial(_moments, most=2), line, users, _POINTS, device)


def interval_ends(line: Line, users: Users, shares: np.ndarray) -> np.ndarray:
    """(share, user), in sds from the mean, by the Cornish-Fisher expansion."""
    _, variance, third, fourth = _over_users(partial(_moments, most=4), line, users, _POINTS)
    z, skew, excess = ndtri(shares)[:, None], third / variance**1.5, fourth / variance**2 - 3
    near = z.clip(-3, 3)  # further out, the expansion turns back on itself
    bend = (near**2 - 1) * skew / 6 + (near**3 - 3 * near) * excess / 24
    return z + bend - (2 * near**3 - 5 * near) * skew**2 / 36


def log_densities(line: Line, users: Users) -> np.ndarray:
    """(1, user), averaged over the draws."""

    def averaged(logs: np.ndarray) -> list[np.ndarray]:
        return [np.logaddexp.reduce(logs, axis=0) - np.log(len(logs))]

    counts = [
        v for v, kind in zip(users.values, users.design.kinds, strict=True) if kind == "count"
    ]
    factorials = sum(gammaln(np.nan_to_num(values) + 1) for values in counts)
    return _over_users(averaged, line, users, None) - factorials


def predictions(line: Line, central: Line, users: Users, column: int, level: float) -> np.ndarray:
    """(prediction, low and high; user), in its own units. `users` must lack the column."""
    design, shares = users.design, np.array([[(1 - level) / 2], [(1 + level) / 2]])
    likelihood = design.likelihoods.get(design.columns[column])

    def heights(line: Line, theta: np.ndarray) -> np.ndarray:
        return line.centre[column, :, None] + line.loading[column, :, None] * theta

    if likelihood is None:
        mean, variance = _over_users(
            lambda theta, chances: _moments(heights(line, theta), chances, 2), line, users, _POINTS
        )
        sd = np.sqrt(variance + line.scatter_variance[column].mean())
        return design.own_units(column, mean + np.vstack([0, ndtri(shares)]) * sd)

    spread = spreads(design, central)[column]
    mean_at: Callable[[np.ndarray], np.ndarray] = likelihood.expected
    if likelihood.kind == "amount":
        own = central.centre[column, 0], central.loading[column, 0], spread
        mean_at = _mean_amounts(design.transforms[design.columns[column]], *own)

    def expected(theta: np.ndarray, chances: np.ndarray) -> list[np.ndarray]:
        return _moments(mean_at(heights(line, theta)), chances, 1)

    def ends(theta: np.ndarray, chances: np.ndarray) -> np.ndarray:
        step, at_nodes = _AMOUNT_STEP if likelihood.kind == "amount" else 1, heights(central, theta)
        return step * _whole_quantiles(
            lambda at: (chances * likelihood.cdf(step * at, at_nodes, spread)).sum(axis=0),
            shares + np.zeros(theta.shape[-1]),
        )

    found = _over_users(expected, line, users, _POINTS)
    if likelihood.kind != "amount":
        found = design.own_units(column, found)
    interval = _over_users(ends, central, users, _FINE_POINTS)
    return np.vstack([found, design.own_units(column, interval)])


def _mean_amounts(
    transform: ColumnTransform, centre: float, loading: float, spread: float
) -> Callable[[np.ndarray], np.ndarray]:
    """From heights to means in the column's own units, which are the areas above its CDFs."""
    (values, scores), heights = transform.knots, np.linspace(-12, 12, 1200)
    steps = np.append(0, (scores[1:] + scores[:-1]) / 2)

    def above(heights: np.ndarray) -> np.ndarray:
        return 1 - Likelihood("amount").cdf(steps, heights[:, None], spread)

    # Logistic noise has a longer tail than normal scores do, so each step gets its true share.
    shares = above(centre + loading * ndtri((np.arange(2000) + 0.5) / 2000)).mean(axis=0)
    weights = ndtr(ndtri(shares[0]) - steps) / shares.clip(1e-300)
    capped = values.clip(max=2 * values[max(1, len(values) - 4)])  # no lone giant decides them
    means = above(heights) @ (weights * np.diff(capped, prepend=0))
    return lambda at: np.interp(at, heights, means)


def draw_engagement(
    line: Line, users: Users, who: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A node of the posterior for each of the users `who`. `line` has one draw."""
    both = _over_users(lambda *nodes: np.vstack(nodes)[:, 0], line, users, _FINE_POINTS)
    theta, chances = np.split(both, 2)
    return theta[(chances.cumsum(axis=0)[:-1, who] < rng.random(len(who))).sum(axis=0), who]


def spreads(design: Design, line: Line) -> np.ndarray:
    """By column, as its likelihood takes it, for a line with one draw."""
    found = line.scatter_variance[:, 0].copy()
    if line.dispersion is not None:
        found[np.array(design.kinds) == "count"] = line.dispersion[:, 0]
    return found


def _moments(values: np.ndarray, chances: np.ndarray, most: int) -> list[np.ndarray]:
    """The mean, and central moments up to the `most`th, over the nodes and the draws."""
    found = [(chances * values).sum(axis=0).mean(axis=0)]
    gaps = values - found[0]
    terms = chances * gaps
    for _ in range(1, most):
        terms *= gaps
        found.append(terms.sum(axis=0).mean(axis=0))
    return found


def _whole_quantiles(cdf: Callable[[np.ndarray], np.ndarray], shares: np.ndarray) -> np.ndarray:
    """The least whole numbers whose CDF reaches the shares, by doubling and then by halving."""
    low, high = np.full(shares.shape, -1.0), np.zeros(shares.shape)
    while (short := (cdf(high) < shares) & (high < 2**50)).any():
        low, high = np.where(short, high, low), np.where(short, 2 * high + 1, high)
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        short = (cdf(middle) < shares) & (middle < high)
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high


def _over_users(
    summary: Callable[..., Sequence[np.ndarray] | np.ndarray],
    line: Line,
    users: Users,
    points: int | None,
    device: str = "auto",
) -> np.ndarray:
    """`summary(theta, chances)` as (quantity, user), or without `points`, of the log densities.

    Equal rows are worked out once.
    """
    group = [] if users.group is None else [users.group]
    first, place = distinct_rows([*users.values, *users.covariates, *group])
    program = _compiled(users.design.kinds, points, device)
    step = 2 ** max(3, int(np.log2(_CELLS_PER_CALL / line.loading.shape[-1])))
    if not len(first):  # a blank row shows how many quantities there are
        blank = {key: np.zeros(1, values.dtype) for key, values in users.arrays().items()}
        users, first = Users.from_arrays(users.design, blank), np.zeros(1, int)

    def of_chunk(start: int) -> np.ndarray:
        some = first[start : start + step]
        found = program(*at_rows(line, users.rows(np.resize(some, step))))  # one shape, one program
        return np.array(summary(*(part[..., : len(some)] for part in found)))

    return np.hstack(map_on_cores(of_chunk, range(0, len(first), step)))[:, place]


@cache
def _compiled(kinds: tuple[str, ...], points: int | None, device: str) -> Callable[..., Any]:
    # These load JAX, which a fit of normal columns scores without.
    import jax

    from jaxbayes.engagement import latent
    from jaxbayes.engine.devices import place

    def density(line: Line, rows: dict[str, np.ndarray]) -> tuple[jax.Array]:
        rule = jax.tree.map(jax.numpy.asarray, latent.rule_of(_FINE_POINTS))
        return (latent.log_density(line, rows, rule, kinds),)

    function = partial(latent.nodes, kinds=kinds, points=points) if points else density
    return place(device, large=False).local[0].on_demand(function)
