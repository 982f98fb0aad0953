"""Whose activity is falling: each user's trend against the typical user's, partially pooled.

A user's rate is their own level, times a calendar that all users share, times exp(slope * time).
Given how often they were active, the level drops out, and the sum of their dates is all that tells
of the slope. The slopes' prior is a mixture of normals with one centre, or of their halves, fitted
to all users as in adaptive shrinkage. If nobody changes it is narrow, and nobody is likely to be
falling.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from jaxbayes.readers.timing import Timing
from jaxbayes.threads import map_on_cores

FEWEST_USERS = 20
# Against any fall at all, users known to be steady would rank with those of whom nothing is known.
LEAST_FALL = 0.2

# Slopes are logs of the ratio between the rates at the end and at the start of the window. The
# ratio between its halves, which is reported, is the square root of that.
_PRIOR_SDS = np.array([0.02, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4])
_EDGES = 0.03 * np.sinh(np.linspace(-7.3, 7.3, 201))  # of the grid's cells
_GRID = (_EDGES[1:] + _EDGES[:-1]) / 2
_MOST_FITTED = 10_000  # users, for the prior
_CLEARLY_BETTER = 8.0  # in log likelihood
_USERS_AT_ONCE = 4096
_ROUNDS = 100  # of fitting the calendar and the levels in turn


def user_changes(found: Timing, level: float) -> dict[str, np.ndarray]:
    """The columns of `EventFit.changes`."""
    days = len(found.daily)
    times = (np.arange(days) + 0.5) / days
    totals = (found.day_sums + 0.5 * found.counts) / days
    if found.by_day:
        shares, counts, excess = _as_if_unlimited(found, times, totals)
    else:
        shares = found.daily / found.daily.sum()
        counts, excess = found.counts, totals - found.counts * (shares @ times)
    evidence = np.array([excess, -counts]).T / found.clumping
    centred = times - shares @ times

    def likelihood(centre: float, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(user, slope), with a largest value of 1, and the log of what each was divided by."""
        slopes = centre + _GRID
        logs = users @ [slopes, logsumexp(np.outer(slopes, centred), axis=1, b=shares)]
        peak = logs.max(axis=1)
        return np.exp(logs - peak[:, None]), peak

    # Sorted, so that the users who are picked do not depend on their ids.
    some = evidence[np.lexsort(evidence.T)[:: 1 + len(evidence) // _MOST_FITTED]]
    centre, prior = _fitted_prior(lambda centre: likelihood(centre, some))

    def summary(start: int) -> np.ndarray:
        weights = likelihood(centre, evidence[start : start + _USERS_AT_ONCE])[0] * prior
        return _quantiles(weights, [0.5, (1 - level) / 2, (1 + level) / 2])

    *slopes, falling = np.hstack(map_on_cores(summary, range(0, len(evidence), _USERS_AT_ONCE)))
    return dict(zip(("change", "low", "high"), np.expm1(np.array(slopes) / 2), strict=True)) | {
        "prob_falling": falling
    }


def _fitted_prior(
    likelihood: Callable[[float], tuple[np.ndarray, np.ndarray]],
) -> tuple[float, np.ndarray]:
    """The centre, and the mass of each cell of the grid about it."""
    normals = np.diff(_EDGES)[:, None] * np.exp(-((_GRID[:, None] / _PRIOR_SDS) ** 2) / 2)
    halves = np.hstack([normals * (side * _GRID[:, None] > 0) for side in (-1, 1)])
    even, lopsided = (_mixture(likelihood, each / each.sum(axis=0)) for each in (normals, halves))
    # Halves can make up for a centre that is out of place, so they must be clearly needed.
    return (lopsided if lopsided[0] > even[0] + _CLEARLY_BETTER else even)[1:]


def _mixture(
    likelihood: Callable[[float], tuple[np.ndarray, np.ndarray]], parts: np.ndarray
) -> tuple[float, float, np.ndarray]:
    """The best one of (cell, part): its log likelihood, its centre and its masses."""

    def fitted(centre: float) -> tuple[float, float, np.ndarray]:
        values, peak = likelihood(centre)
        each, weights = values @ parts, np.full(parts.shape[1], 1 / parts.shape[1])
        for _ in range(200):
            # A tenth of a user keeps each part alive, for the one user who does change.
            weights = weights * ((1 / (each @ weights)) @ each) + 0.1
            weights /= weights.sum()
        return float((np.log(each @ weights) + peak).sum()), centre, parts @ weights

    options = {"xatol": 0.005}
    return fitted(minimize_scalar(lambda c: -fitted(c)[0], bounds=(-4, 4), options=options).x)


def _quantiles(weights: np.ndarray, shares: list[float]) -> np.ndarray:
    """Of each row's distribution on the grid, and last its mass below the least fall."""
    below = weights.cumsum(axis=1)
    rows, total, found = np.arange(len(below)), below[:, -1], []
    for share in shares:
        cell = (below < share * total[:, None]).sum(axis=1)
        beyond = (below[rows, cell] - share * total) / weights[rows, cell]
        found.append(_EDGES[cell + 1] - beyond * np.diff(_EDGES)[cell])
    cell, part = divmod(np.interp(2 * np.log1p(-LEAST_FALL), _EDGES, range(len(_EDGES))), 1)
    falling = below[:, int(cell)] - (1 - part) * weights[:, int(cell)]
    return np.array([*found, (falling / total).clip(0, 1)])


def _as_if_unlimited(
    found: Timing, times: np.ndarray, totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The calendar, and the counts and excess times of Poisson users who would tell as much.

    A user is active on a day with chance 1 - exp(-rate). A busy one has little room to rise, and
    would otherwise seem to fall behind whenever the others grow.
    """
    counts, kind, users = np.unique(found.counts, return_inverse=True, return_counts=True)
    shares = found.daily / found.daily.sum()
    wanted, levels = np.minimum(counts, np.count_nonzero(shares) - 0.5), counts
    for _ in range(_ROUNDS):
        levels = levels * wanted / -np.expm1(-np.outer(levels, shares)).sum(axis=1)
        shares = shares * found.daily / (users @ -np.expm1(-np.outer(levels, shares))).clip(1e-300)
        levels, shares = levels * shares.sum(), shares / shares.sum()
    rates = np.outer(levels, shares)
    chances = -np.expm1(-rates)
    variances, responses = chances * (1 - chances), rates * (1 - chances)
    centred = times - (variances @ times / variances.sum(axis=1).clip(1e-300))[:, None]
    expected = chances @ times + (counts - chances.sum(axis=1)) * (times - centred)[:, 0]
    response = (responses * centred * (times - shares @ times)).sum(axis=1)
    gain = response / (variances * centred**2).sum(axis=1).clip(1e-12)
    spread = max(1e-12, shares @ (times - shares @ times) ** 2)
    return shares, (gain * response / spread)[kind], gain[kind] * (totals - expected[kind])
