"""Each user's engagement given their row, averaged over the posterior of the parameters."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import ndtr

from jaxbayes.engagement.integral import Line, solve, standard_form
from jaxbayes.engagement.statistics import split_alike
from jaxbayes.engagement.users import Users
from jaxbayes.threads import map_on_cores

_WORTH_COMPILING = 10_000_000  # rows x draws x columns
_WORTH_A_GPU = 30_000_000
_WORK_PER_CALL = 500_000


def representative_draws(line: Line, users_fitted: int) -> Line:
    """Evenly spaced draws, moved to have the mean and sd of all of them.

    The more users were fitted, the less the parameters' uncertainty adds to a score's.
    """
    wanted = 500 if users_fitted < 20_000 else 100

    def thin(draws: np.ndarray) -> np.ndarray:
        kept = draws[:, :: max(1, draws.shape[1] // wanted)]
        mean, sd = kept.mean(axis=1, keepdims=True), kept.std(axis=1, keepdims=True)
        stretch = draws.std(axis=1, keepdims=True) / np.where(sd > 0, sd, 1.0)
        return draws.mean(axis=1, keepdims=True) + (kept - mean) * stretch

    thinned = Line(*map(thin, line._replace(scatter_variance=np.sqrt(line.scatter_variance))))
    # One more group stands for users whose own is not known: the whole population.
    zero = np.zeros((1, thinned.shift.shape[1]))
    return thinned._replace(
        scatter_variance=thinned.scatter_variance**2,
        shift=np.vstack([thinned.shift, zero]),
        spread=np.vstack([thinned.spread, zero + 1]),
    )


def score_users(
    users: Users, line: Line, pivot: bool, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of each user's engagement. `line` is (column or group, draw)."""
    mean, variance = np.empty((2, len(users)))
    size = len(users.values)
    linked = users.design.known.linked(users.design.columns)
    if users.stated:
        sets, rest = list[np.ndarray | None](), np.arange(len(users))
    else:
        sets, rest = split_alike(users.values, users.group, at_least=2 * size)

    def score_set(rows: np.ndarray | None) -> None:
        first = users.rows(np.array([0]) if rows is None else rows[:1])
        linear = _linear_scorer(line, first, linked, pivot)
        for chunk in users.chunks(rows):
            mean[chunk], variance[chunk] = linear(np.nan_to_num(users.standardised(chunk), False))

    map_on_cores(score_set, sets)

    work = line.loading.size
    direct: Callable[..., Any] = partial(_moments, linked=linked, pivot=pivot)
    per_call = _WORK_PER_CALL / 10
    if len(rest) * work > _WORTH_COMPILING or device == "gpu":
        from jaxbayes.engine.devices import place

        placement = place(device, large=len(rest) * work > _WORTH_A_GPU).local[0]
        direct = _compiled(linked, pivot, placement)
        per_call = _WORK_PER_CALL * (200 if placement.wide else 1)
    step = 2 ** max(3, int(np.log2(per_call / work)))

    def score_rows(start: int) -> None:
        chunk = np.resize(rest[start : start + step], step)  # one shape, so one program
        mean[chunk], variance[chunk] = direct(line, users.rows(chunk))

    map_on_cores(score_rows, range(0, len(rest), step))
    return mean, np.sqrt(variance, out=variance)


def percentiles(scores: np.ndarray, line: Line, shares: np.ndarray) -> np.ndarray:
    """The percentage of the fitted population whose engagement is below each score."""
    if len(shares) == 1:
        return 100 * ndtr(scores)
    shift, spread = line.shift.mean(axis=1), line.spread.mean(axis=1)
    grid = np.linspace((shift - 7 * spread).min(), (shift + 7 * spread).max(), 4096)
    return 100 * np.interp(scores, grid, ndtr((grid[:, None] - shift) / spread) @ shares)


def _given_draws(
    line: Line, rows: dict[str, Any], linked: tuple[int, ...], pivot: bool
) -> tuple[Any, Any]:
    """The mean and variance of engagement, as (draw, row)."""
    group = rows.get("group", np.zeros(1, int))
    shift, spread = line.shift[group].T, line.spread[group].T
    at_rows = Line(*(part[..., None] for part in line))._replace(shift=shift, spread=spread)
    cells = {name: part[..., None, :] for name, part in rows.items() if name != "group"}
    solution = solve(*standard_form(at_rows, cells, linked), pivot)
    return shift + spread * solution.mean, spread**2 * solution.variance


def _moments(
    line: Line, rows: dict[str, Any], *, linked: tuple[int, ...], pivot: bool
) -> tuple[Any, Any]:
    with np.errstate(divide="ignore", invalid="ignore"):  # only in the density, which is unused
        means, variances = _given_draws(line, rows, linked, pivot)
    return means.mean(axis=0), abs(variances.mean(axis=0)) + means.var(axis=0)


def _linear_scorer(
    line: Line, row: dict[str, np.ndarray], linked: tuple[int, ...], pivot: bool
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """For users who differ from `row` only in their values, of which each draw's mean is linear.

    So the draws can be averaged once, into weights and their covariance, instead of for each user.
    """
    size = len(row["values"])
    basis = row | {"values": np.hstack([np.eye(size), np.zeros((size, 1))])}
    means, variances = _given_draws(line, basis, linked, pivot)
    means[:, :size] -= means[:, size:]
    weights, within = means.mean(axis=0), abs(variances.mean())
    root = np.linalg.qr((means - weights) / np.sqrt(len(means)), mode="r")

    def combine(coefficients: np.ndarray, values: np.ndarray) -> np.ndarray:
        # Not a matrix product, whose rounding depends on a row's place: equal rows score equally.
        total = np.full(values.shape[1], coefficients[-1])
        for column in np.flatnonzero(coefficients[:-1]):
            total += coefficients[column] * values[column]
        return total

    def score(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return combine(weights, values), within + sum(combine(axis, values) ** 2 for axis in root)

    return score


@cache
def _compiled(linked: tuple[int, ...], pivot: bool, placement: Any) -> Any:
    return placement.on_demand(partial(_moments, linked=linked, pivot=pivot))
