"""A fitted model applied to users: their scores, intervals, predictions and explanations."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from jaxbayes.engagement import discrete
from jaxbayes.engagement.conditional import (
    ENGAGEMENT,
    LOG_DENSITY,
    PREDICTION,
    additions,
    engagement,
    for_each_user,
    noise_covariance,
    one_draw,
    predictions_by_piece,
    summarise,
)
from jaxbayes.engagement.design import Design, EventPlan, Users, read_users
from jaxbayes.engagement.identification import needs_pivot
from jaxbayes.engagement.integral import IntegralRules
from jaxbayes.engagement.intervals import Resampling, resampled_sds
from jaxbayes.engagement.line import Arrays, Line, heights_at, mapped
from jaxbayes.readers.activity import Activity
from jaxbayes.readers.table import Table, loosely
from jaxbayes.threads import map_on_cores

_MANY_USERS = 20_000  # from which the parameters' uncertainty adds little to a score's
_HALVINGS = 12


class ChosenRow(NamedTuple):
    """One row, and where the fit places it. Arrays are by column, standardised but for `given`."""

    number: int
    score: float
    interval: np.ndarray
    outlier: float
    given: np.ndarray
    values: np.ndarray
    limited: np.ndarray
    on_curve: np.ndarray  # at its score
    noise: np.ndarray  # (column, column)

    @property
    def residuals(self) -> np.ndarray:
        """In sds of the noise. NaN for a blank, a limit or a cell without noise."""
        sd = np.sqrt(self.noise.diagonal())
        return (self.values - self.on_curve) / np.where((sd > 0) & ~self.limited, sd, np.nan)


@dataclass(frozen=True, eq=False)
class Scorer:
    """It takes one table of users, or one chunk of a file."""

    design: Design
    line: Line  # all draws, on the scale of scores
    counts: np.ndarray
    expected: np.ndarray  # with covariates, quantiles of the users' prior means
    resampling: Resampling | None

    @property
    def shares(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    @cached_property
    def draws(self) -> Line:
        wanted = 500 if self.counts.sum() < _MANY_USERS else 100
        wanted //= 10 if self.design.likelihoods else min(4, self.design.variant.pieces)
        return _representative_draws(self.line, wanted, self.shares)

    @cached_property
    def central(self) -> Line:
        """The mean of the draws, as one draw."""
        line = _with_population(self.line, self.shares)
        return mapped(lambda draws: draws.mean(axis=-1, keepdims=True), line)

    def read(self, table: Table, without: str | None = None) -> tuple[Users, bool]:
        """The users, and whether the integral needs a pivot for them."""
        users = read_users(table, self.design, without=without)
        return users, needs_pivot(table, users, self.line.scatter_variance.any(axis=1))

    def score(self, table: Table, level: float, device: str) -> pd.DataFrame:
        users, pivot = self.read(table)
        score, sd, outlier = score_users(users, self.draws, pivot, device)
        if self.resampling:
            sd = np.maximum(sd, resampled_sds(users, self.resampling, score))
        low, high = _interval_ends(users, self.central, pivot, level)
        columns = {
            "score": score,
            "sd": sd,
            "low": score + low * sd,
            "high": score + high * sd,
            "percentile": _percentiles(score, self.central, self.shares, self.expected),
        }
        return self._frame(table, columns | ({"outlier": outlier} if self.line.background else {}))

    def predict(self, table: Table, column: str, level: float) -> pd.DataFrame:
        users, pivot = self.read(table, without=column)
        index = self.design.columns.index(column)
        found = _predict_column(users, self.draws, self.central, pivot, index, level)
        return self._frame(table, dict(zip(("prediction", "low", "high"), found, strict=True)))

    def explain(self, table: Table) -> pd.DataFrame:
        users, pivot = self.read(table)
        added = _contributions(users, self.central, pivot)
        score = score_users(users, self.draws, pivot, "auto")[0]
        names = [f"{n}_added" if n in ("baseline", "score") else n for n in self.design.columns]
        by_column = dict(zip(names, added, strict=True))
        return self._frame(table, {"baseline": score - added.sum(0), **by_column, "score": score})

    def log_predictive(self, table: Table) -> np.ndarray:
        users, pivot = self.read(table)
        return _log_densities(users, self.draws, pivot)

    def roughly(self, table: Table, device: str = "auto") -> np.ndarray:
        """(score and sd, user), with the parameters at their means."""
        users, pivot = self.read(table)
        return score_users(users, self.central, pivot, device)[:2]

    def score_halves(self, plan: EventPlan, rows: Activity, device: str = "auto") -> np.ndarray:
        """(half, user), for the halves of the users' sessions."""

        def score(half: int) -> np.ndarray:
            signals = {name: halves[half] for name, halves in rows.halves.items()}
            return self.roughly(plan.table("", "", rows._replace(signals=signals)), device)[0]

        return np.array([score(half) for half in range(len(rows.halves["sessions"]))])

    def chosen_row(self, table: Table, index: int, number: int, scored: pd.Series) -> ChosenRow:
        arrays = self.read(table)[0].arrays()
        user = Users.from_arrays(self.design, {key: v[[index]] for key, v in arrays.items()})
        design, noise = self.design, noise_covariance(user, self.central)
        heights = heights_at(self.central, np.array([scored["score"]]))[:, 0, 0]
        on_curve, spreads = design.expected(heights), discrete.spreads(design, self.central)
        for name, likelihood in design.likelihoods.items():
            at = design.columns.index(name)
            noise[at, at] = likelihood.variance(heights[at], spreads[at])
        return ChosenRow(
            number,
            scored["score"],
            np.array([scored["low"], scored["high"]]),
            scored.get("outlier", 0.0),
            np.array([table.numbers(name)[index] for name in self.design.columns]),
            user.standardised(slice(None))[:, 0],
            np.array([np.any(user.limits.get(column, 0)) for column in range(len(user.values))]),
            on_curve,
            noise,
        )

    def _frame(self, table: Table, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        name = self.design.id
        if name is not None and table.has(name):
            columns = {
                "id" if loosely(name) in {*columns, "outlier"} else name: table.as_written(name),
                **columns,
            }
        elif table.skipped:
            warnings.warn(
                f"{table.source} has empty rows among the others ({table.skipped:,}), which get no "
                "score. Remove them or use an id before matching scores to rows by position.",
                stacklevel=2,
            )
        return pd.DataFrame(columns, index=table.index, copy=False)


def _representative_draws(line: Line, wanted: int, shares: np.ndarray) -> Line:
    """Evenly spaced draws. Those of a plain line are moved to have the mean and sd of all."""

    def thin(draws: np.ndarray) -> np.ndarray:
        return draws[..., :: max(1, draws.shape[-1] // wanted)]

    def matched(draws: np.ndarray) -> np.ndarray:
        kept = thin(draws)
        mean, sd = kept.mean(axis=1, keepdims=True), kept.std(axis=1, keepdims=True)
        stretch = draws.std(axis=1, keepdims=True) / np.where(sd > 0, sd, 1.0)
        return draws.mean(axis=1, keepdims=True) + (kept - mean) * stretch

    line = _with_population(line, shares)
    if not line.is_normal or line.shared is not None:
        return mapped(thin, line)
    dispersion = None if line.dispersion is None else np.exp(matched(np.log(line.dispersion)))
    moved = mapped(matched, line._replace(scatter_variance=np.sqrt(line.scatter_variance)))
    return moved._replace(scatter_variance=moved.scatter_variance**2, dispersion=dispersion)


def score_users(users: Users, line: Line, pivot: bool, device: str) -> np.ndarray:
    """The mean and sd of each user's engagement, and the chance of being an outlier."""
    found = for_each_user(ENGAGEMENT, line, users, pivot, device)
    np.sqrt(found[1], out=found[1])
    return found


def _interval_ends(users: Users, line: Line, pivot: bool, level: float) -> np.ndarray:
    """(low and high, user), in sds from the user's mean, under the one draw that `line` has."""
    shares = np.array([(1 - level) / 2, (1 + level) / 2])
    if users.design.likelihoods:
        return discrete.interval_ends(line, users, shares)
    if line.is_normal:
        return ndtri(shares)[:, None]
    ends, rules = np.empty((2, len(users))), IntegralRules(users.design.linked, pivot)

    def fill(chunk: slice | np.ndarray) -> None:
        with np.errstate(all="ignore"):
            ends[:, chunk] = _quantiles(line, users.rows(chunk), rules, shares[:, None])

    map_on_cores(fill, users.chunks(weight=users.design.variant.pieces))
    return ends


def _percentiles(
    scores: np.ndarray, line: Line, shares: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """The percentage of the fitted population whose engagement is below each score.

    `line` has one draw. With covariates, `expected` holds quantiles of the users' prior means.
    """
    shift, spread = (part[:-1].T for part in line.by_group)
    if len(expected):
        shift, spread = expected, np.sqrt(spread**2 @ shares) + 0 * expected
        shares = np.ones(len(expected))
    elif len(shares) == 1 and line.mixture is None:
        return 100 * ndtr(scores)
    log_weight, offset, width = line.mixture or np.array([0.0, 0.0, 1.0])[:, None, None]
    means, sds = (shift + spread * offset).ravel(), (spread * width).ravel()
    weights = (np.exp(log_weight) * shares).ravel()
    grid = np.linspace((means - 7 * sds).min(), (means + 7 * sds).max(), 4096)
    below = ndtr((grid[:, None] - means) / sds) @ weights / weights.sum()
    return 100 * np.interp(scores, grid, below)


def prior_means(users: Users, line: Line) -> np.ndarray:
    """From each user's group and covariates, under the one draw that `line` has."""
    means = line.by_group[0][np.zeros(len(users), int) if users.group is None else users.group, 0]
    if line.effect is None:
        return means
    return means + line.effect[:, 0] @ np.array(users.standardised_covariates(slice(None)))


def _bisect(
    below: Callable[[np.ndarray], np.ndarray], shares: np.ndarray, count: int
) -> np.ndarray:
    """Quantiles as (share, user), from a CDF of sds from the mean."""
    step = shares[0, 0] ** -0.5  # by Chebyshev's inequality, both lie within this many sds
    z = np.zeros((len(shares), count))
    for _ in range(_HALVINGS):
        step /= 2
        z -= step * np.sign(below(z) - shares)
    return z


def _with_population(line: Line, shares: np.ndarray) -> Line:
    """One more group stands for users whose own is not known."""
    shift, spread = line.by_group
    whole = np.sqrt(shares @ (spread**2 + shift**2))
    return line._replace(shift=np.vstack([shift, 0 * whole]), spread=np.vstack([spread, whole]))


def _quantiles(line: Line, rows: Arrays, rules: IntegralRules, shares: np.ndarray) -> np.ndarray:
    """By bisection. A segment's piece is a cut normal; one cut by a limit is taken as a normal."""
    pieces, shift, spread = one_draw(line, rows, rules)
    weights, outlier, _ = pieces.weights()
    mean, variance, _ = engagement(line, rows, rules)
    segments = pieces.bounds if line.curve else None
    middle, variances = (pieces.mean, pieces.variance) if segments else pieces.moments()
    middle, sds = pieces.shift + pieces.spread * middle, pieces.spread * np.sqrt(variances + 1e-24)
    low, high = segments[:2] if segments else (np.array(-np.inf), np.array(np.inf))
    side = np.where(low > 0, -1.0, 1.0)  # small probabilities are exact, and those near 1 are not
    start, mass = ndtr(side * low), ndtr(side * high) - ndtr(side * low)

    def below_score(z: np.ndarray) -> np.ndarray:
        theta = mean + z * np.sqrt(variance)
        own = (theta - middle) / sds
        below = np.where(mass == 0, own > low, (ndtr(side * own.clip(low, high)) - start) / mass)
        below = (1 - outlier) * (weights * below).sum(axis=0)
        return below + outlier * ndtr((theta - shift) / spread)

    return _bisect(below_score, shares, len(mean))


def _predict_column(
    users: Users, line: Line, central: Line, pivot: bool, column: int, level: float
) -> np.ndarray:
    """(prediction, low and high; user), in its own units. `users` must lack the column."""
    if users.design.likelihoods:
        return discrete.predictions(line, central, users, column, level)
    wanted = {"wanted": np.eye(len(users.values))[:, [column]]}
    rules = IntegralRules(users.design.linked, pivot)
    mean, variance = for_each_user(PREDICTION, line, users, pivot, extra=wanted)
    shares = np.array([[(1 - level) / 2], [(1 + level) / 2]])
    ends = np.vstack([0, ndtri(shares)]) * np.ones(len(users))

    def shape(chunk: slice | np.ndarray) -> None:
        with np.errstate(all="ignore"):
            weights, means, variances = predictions_by_piece(
                central, users.rows(chunk) | wanted, rules
            )
        gaps = means - (weights * means).sum(axis=0)
        sd, sds = np.sqrt((weights * (variances + gaps**2)).sum(axis=0)), np.sqrt(variances + 1e-24)
        ends[1:, chunk] = _bisect(
            lambda z: (weights * ndtr((z * sd - gaps) / sds)).sum(axis=0), shares, sd.size
        )

    if (pieces := users.design.variant.pieces) > 1:
        map_on_cores(shape, users.chunks(weight=pieces))
    return users.design.own_units(column, mean + ends * np.sqrt(variance))


def _contributions(users: Users, line: Line, pivot: bool) -> np.ndarray:
    """(column, user): the change in the score as each cell moves from its usual value to its own.

    On a line this is the column's weight times that distance. Otherwise it depends on the order
    in which cells move, so two opposite orders are averaged. `line` has one draw.
    """
    design, size = users.design, len(users.values)
    if line.is_normal and not (design.linked or users.limits or design.likelihoods):
        return summarise(additions, line, users, pivot)
    theta = prior_means(users, line)
    usual = design.expected(heights_at(line, theta)[:, 0])
    usual = design.origin[:, None] + design.unit[:, None] * usual
    usual = np.where(np.isnan(users.values), np.nan, usual)

    def score(moved: np.ndarray) -> np.ndarray:
        values = [users.values[i] if moved[i] else usual[i] for i in range(size)]
        limits = {i: side * moved[i] for i, side in users.limits.items()}
        changed = replace(users, values=values, limits=limits)
        if design.likelihoods:
            return discrete.moments(line, changed)[0]
        return summarise(engagement, line, changed, pivot)[0]

    order = np.arange(size)
    forward = np.diff([score(order < count) for count in range(size + 1)], axis=0)
    if design.compresses:
        return forward
    return (forward - np.diff([score(order >= count) for count in range(size + 1)], axis=0)) / 2


def _log_densities(users: Users, line: Line, pivot: bool) -> np.ndarray:
    """Of each row, averaged over the draws, in the units of the columns after any transform."""
    found = for_each_user(LOG_DENSITY, line, users, pivot)[0]
    for column, unit in enumerate(users.design.unit):
        found -= np.log(unit) * (
            ~np.isnan(users.values[column]) & (users.limits.get(column, 0) == 0)
        )
    return found
