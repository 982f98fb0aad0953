"""What each row says of its user, under many draws at once.

Rows are on the last axis, and draws before it. Users with the same group, missing cells and known
errors differ only in their values. Their posterior mean is linear in those, and their log density
quadratic, so the model is worked out at a few points and not for every user and draw.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxbayes.engagement import discrete
from jaxbayes.engagement.design import Users
from jaxbayes.engagement.integral import (
    IntegralRules,
    Pieces,
    pieces_of,
    solve,
    standard_form,
    theta_prior,
)
from jaxbayes.engagement.line import Array, Arrays, Line, at_rows
from jaxbayes.engagement.pseudo_rows import split_alike
from jaxbayes.threads import map_on_cores

if TYPE_CHECKING:
    from jaxbayes.engine.devices import Placement

RowSummary = Callable[..., tuple[Array, ...] | Array]  # of a line, rows and rules

_WORTH_COMPILING = 10_000_000  # rows x draws x columns x pieces
_WORTH_A_GPU = 30_000_000
_WORK_PER_CALL = 500_000

Formula = Callable[[Array], Sequence[Array]]  # from (signal or covariate, user) to (quantity, user)

_MOST_SQUARED = 24  # columns; the products of more would cost more than they save
_STEEPEST = 1e7  # a larger coefficient would lose a density's digits to cancellation
_CACHED_VALUES = 65_536


def engagement(line: Line, rows: Arrays, rules: IntegralRules) -> tuple[Array, Array, Array]:
    """The mean and variance of engagement, and the chance that the row is an outlier."""
    line, rows = at_rows(line, rows)
    pieces = pieces_of(line, rows, rules)
    mean, variance = pieces.moments()
    means, variances = pieces.shift + pieces.spread * mean, pieces.spread**2 * variance
    if line.is_normal:
        return *_over_draws(means[0], variances[0]), 0.0 * means[0, 0]
    weights, outlier, _ = pieces.weights()
    mean, variance = _mixed(weights, means, variances)
    shift, spread = theta_prior(line, rows)  # all that is known of an outlier
    variance = (1 - outlier) * (variance + outlier * (mean - shift) ** 2) + outlier * spread**2
    chance = (outlier + 0 * mean).mean(axis=0)
    return *_over_draws(mean + outlier * (shift - mean), variance), chance


def prediction(line: Line, rows: Arrays, rules: IntegralRules) -> tuple[Array, Array]:
    """The mean and variance of the cell that `rows["wanted"]` marks, if the row is no outlier."""
    return _over_draws(*_mixed(*predictions_by_piece(line, rows, rules)))


def predictions_by_piece(
    line: Line, rows: Arrays, rules: IntegralRules
) -> tuple[Array, Array, Array]:
    """Weights, means and variances."""
    line, rows = at_rows(line, rows)
    wanted, pieces = rows.pop("wanted")[:, None], pieces_of(line, rows, rules)
    residual, slope, noise = ((wanted * part).sum(axis=0) for part in pieces.form)
    mean, variance = pieces.moments()
    return pieces.weights()[0], slope * mean - residual, noise + slope**2 * variance


def log_predictive(line: Line, rows: Arrays, rules: IntegralRules) -> tuple[Array]:
    return (log_mean(pieces_of(*at_rows(line, rows), rules).weights()[2]),)


def log_mean(logs: Array) -> Array:
    """Over the draws."""
    xp, top = logs.__array_namespace__(), logs.max(axis=0)
    return top + xp.log(xp.exp(logs - top).mean(axis=0))


def additions(line: Line, rows: Arrays, rules: IntegralRules) -> Array:
    """What each cell adds to the score, on a plain line with independent noise."""
    line, rows = at_rows(line, rows)
    form = standard_form(line, rows, ())
    return (line.spread * solve(*form, rules.pivot).gain * form.residual).mean(axis=1)


def one_draw(
    line: Line, rows: Arrays, rules: IntegralRules
) -> tuple[Pieces, np.ndarray, np.ndarray]:
    """For a line with one draw: the pieces, and the prior mean and sd of each row's theta."""
    line, rows = at_rows(line, rows)
    return pieces_of(line, rows, rules), *theta_prior(line, rows)


def summarise(
    summary: RowSummary,
    line: Line,
    users: Users,
    pivot: bool,
    device: str = "auto",
    chosen: np.ndarray | None = None,
    extra: Arrays | None = None,
) -> np.ndarray:
    """(quantity, user), a few rows at a time, so that memory does not grow with the draws."""
    chosen = np.arange(len(users)) if chosen is None else chosen
    rules = IntegralRules(users.design.linked, pivot)
    work = line.loading.size * users.design.variant.pieces
    direct: RowSummary = partial(summary, rules=rules)
    per_call = _WORK_PER_CALL / 10
    if len(chosen) * work > _WORTH_COMPILING or device == "gpu":
        from jaxbayes.engine.devices import place  # which loads JAX

        placement = place(device, large=len(chosen) * work > _WORTH_A_GPU).local[0]
        direct = _compiled(summary, rules, placement)
        per_call = _WORK_PER_CALL * (200 if placement.accelerated else 1)
    step = 2 ** max(3, int(np.log2(per_call / work)))

    def of_chunk(start: int) -> np.ndarray:
        some = chosen[start : start + step]
        rows = users.rows(np.resize(some, step) if len(some) else some)  # one shape, one program
        with np.errstate(all="ignore"):  # in branches that are not taken
            return np.array(direct(line, rows | (extra or {})))[:, : len(some)]

    return np.hstack(map_on_cores(of_chunk, range(0, max(1, len(chosen)), step)))


def _mixed(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    mean = (weights * means).sum(axis=0)
    return mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)


def _over_draws(means: Array, variances: Array) -> tuple[Array, Array]:
    return means.mean(axis=0), abs(variances.mean(axis=0)) + means.var(axis=0)


@cache
def _compiled(summary: RowSummary, rules: IntegralRules, placement: "Placement") -> RowSummary:
    return placement.on_demand(partial(summary, rules=rules))


class Quantity(NamedTuple):
    size: int
    of_any_row: RowSummary
    formula: Callable[[Line, Arrays, IntegralRules], Formula | None]  # for users like the one row


def for_each_user(
    quantity: Quantity,
    line: Line,
    users: Users,
    pivot: bool,
    device: str = "auto",
    extra: Arrays | None = None,
) -> np.ndarray:
    """(quantity, user). Predictions from yes/no cells or counts are `discrete`'s."""
    if users.design.likelihoods and quantity is ENGAGEMENT:
        return np.vstack([discrete.moments(line, users, device), np.zeros(len(users))])
    if users.design.likelihoods and quantity is LOG_DENSITY:
        return discrete.log_densities(line, users)
    found, rules = np.zeros((quantity.size, len(users))), IntegralRules(users.design.linked, pivot)
    sets, rest = list[np.ndarray | None](), np.arange(len(users) * (not users.design.compresses))
    if users.design.compresses:
        sets, rest = split_alike(users.values, users.group, at_least=2 * len(users.values))

    def fill(rows: np.ndarray | None) -> np.ndarray:
        """Returns the rows that it leaves."""
        first = users.rows(np.array([0]) if rows is None else rows[:1]) | (extra or {})
        with np.errstate(all="ignore"):  # only in what is unused, or then refused
            formula = quantity.formula(line, first, rules)
        if formula is None:
            return np.arange(len(users)) if rows is None else rows
        for chunk in users.chunks(rows):
            values = np.nan_to_num(users.standardised(chunk), copy=False)
            covariates = users.standardised_covariates(chunk)
            result = formula(np.vstack([values, *covariates]) if covariates else values)
            found[: len(result), chunk] = result
        return rest[:0]

    rest = np.concatenate([rest, *map_on_cores(fill, sets)])
    if len(rest) or device == "gpu":
        found[:, rest] = summarise(quantity.of_any_row, line, users, pivot, device, rest, extra)
    return found


def _engagement(line: Line, row: Arrays, rules: IntegralRules) -> Formula:
    pieces = one_draw(line, _at(row, _axes(row)), rules)[0]
    means = pieces.shift + pieces.spread * pieces.mean
    return _linear(means[0], pieces.spread**2 * pieces.variance)


def _prediction(line: Line, row: Arrays, rules: IntegralRules) -> Formula:
    _, means, variances = predictions_by_piece(line, _at(row, _axes(row)), rules)
    return _linear(means[0], variances)


def _log_density(line: Line, row: Arrays, rules: IntegralRules) -> Formula | None:
    axes = _axes(row)
    if len(axes) > _MOST_SQUARED:
        return None
    first, second = np.triu_indices(len(axes) + 1)

    def products(values: np.ndarray) -> np.ndarray:
        padded = np.vstack([values, np.ones(values.shape[1])])
        return padded[first] * padded[second]

    points = axes[:, first] + axes[:, second]
    densities = one_draw(line, _at(row, points), rules)[0].log_density[0]
    coefficients = np.linalg.solve(products(points).T, densities.T).T
    step = max(16, _CACHED_VALUES // max(coefficients.shape))

    def formula(values: np.ndarray) -> list[np.ndarray]:
        parts = (values[:, start : start + step] for start in range(0, values.shape[1], step))
        return [np.hstack([log_mean(coefficients @ products(p)) for p in parts])]

    return formula if np.abs(coefficients).max() < _STEEPEST else None


def _linear(means: np.ndarray, variances: np.ndarray) -> Formula:
    """The mean and variance over the draws, from each draw's means at the axes."""
    means = np.hstack([means[:, :-1] - means[:, -1:], means[:, -1:]])
    weights, within = means.mean(axis=0), abs(variances.mean())
    root = np.linalg.qr((means - weights) / np.sqrt(len(means)), mode="r")

    def combine(coefficients: np.ndarray, values: np.ndarray) -> np.ndarray:
        # Not a matrix product, whose rounding depends on a row's place: equal rows score equally.
        total = np.full(values.shape[1], coefficients[-1])
        for column in np.flatnonzero(coefficients[:-1]):
            total += coefficients[column] * values[column]
        return total

    return lambda values: (
        combine(weights, values),
        within + sum(combine(axis, values) ** 2 for axis in root),
    )


def _axes(row: Arrays) -> np.ndarray:
    """(signal or covariate, point): a step along each, and then the origin."""
    size = len(row["values"]) + len(row.get("covariates", ()))
    return np.eye(size, size + 1)


def _at(row: Arrays, points: np.ndarray) -> Arrays:
    values, covariates = np.split(points, [len(row["values"])])
    return row | {"values": values, "covariates": covariates}


ENGAGEMENT = Quantity(3, engagement, _engagement)
PREDICTION = Quantity(2, prediction, _prediction)
LOG_DENSITY = Quantity(1, log_predictive, _log_density)


def noise_covariance(users: Users, line: Line) -> np.ndarray:
    """Of a typical row."""
    known = {name: np.median(v, axis=-1) for name, v in users.known_noise(slice(2000)).items()}
    covariance = np.zeros((len(line.loading),) * 2)
    linked = np.ix_(*[users.design.linked] * 2)
    covariance[linked] += known.get("covariance", 0) + (
        0 if line.shared is None else line.shared[..., 0]
    )
    np.fill_diagonal(covariance, known["variance"] + line.scatter_variance[:, 0])
    return covariance
