"""Does one score describe the data?

Each user is given an engagement drawn from their own posterior. If the model is right, what is then
left in their cells is standard normal noise, independent of everything else, under any variant.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from jaxbayes.engagement.inputs.users import Users
from jaxbayes.engagement.model.parameters import Line, heights_at
from jaxbayes.engagement.model.pieces import Pieces, Rules
from jaxbayes.engagement.scoring.check import Check
from jaxbayes.engagement.scoring.row_posterior import Rows, one_draw

CHECKED_USERS = 30_000  # enough to see a misfit far smaller than any that counts
_MOST_REPEATS = 100
_NOISELESS = 1e-12


def check_users(users: Users, line: Line, pivot: bool, fitted_to: int | None = None) -> Check:
    """`line` has one draw. Few users are each taken many times, to average the draws out.

    For users who were not fitted, `fitted_to` says how many were, as the line errs too.
    """
    design, rng = users.design, np.random.default_rng(0)
    repeats = int(np.clip(CHECKED_USERS // (2 * len(users)), 1, _MOST_REPEATS))
    everyone, rules = np.tile(np.arange(len(users)), repeats), Rules(design.linked, pivot)
    with np.errstate(all="ignore"):
        parts = [
            _leftovers(line, users.rows(chunk), rules, rng)
            for chunk in users.chunks(everyone, design.variant.pieces)
        ]
        theta, noise, signal = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        seen = ~np.isnan(noise) * 1.0
        noise, together = np.nan_to_num(noise), seen @ seen.T
        cells = together.diagonal()
        centred = noise - seen * (noise.sum(axis=1) / cells.clip(1))[:, None]
        products = centred @ centred.T / together
        worth = 1 / repeats / (1 + len(users) / (fitted_to or np.inf))  # of one cell, in users
        covariates = np.reshape(users.standardised_covariates(everyone), (-1, len(theta)))
        free = len(design.columns) + sum(len(b) * (len(b) - 1) // 2 for b in design.variant.blocks)
        group = np.zeros(len(theta), int) if users.group is None else users.group[everyone]
        by_group = _by_group(theta, noise, seen, group, len(design.groups))
        covariance = noise_covariance(users, line)
        loading, variance = line.loading[:, 0], signal.var(axis=1)
        weights = np.linalg.lstsq(covariance + np.outer(loading, loading), loading)[0] * loading
        return Check(
            names=design.columns,
            labels=design.groups,
            terms=tuple(design.covariates.terms),
            free=0 if fitted_to else free,
            floored=design.floor > 0,
            products=products,
            together=together * worth,
            curvature=_curvature(theta, noise, seen),
            reliability=variance / (variance + covariance.diagonal()),
            share=weights / weights.sum(),
            kurtosis=((centred**2) ** 2).sum(axis=1) / cells / products.diagonal() ** 2 - 3,
            by_group=by_group * np.array([worth, 1, 1])[:, None, None],
            direct=covariates @ centred.T / np.sqrt(covariates**2 @ seen.T * cells),
            binary=tuple(
                n for n, v in zip(design.columns, users.values, strict=True) if _is_binary(v)
            ),
        )


def _is_binary(values: np.ndarray) -> bool:
    seen = values[~np.isnan(values)]
    return len(seen) >= 20 and bool(np.all((seen == seen.min()) | (seen == seen.max())))


def _leftovers(
    line: Line, rows: Rows, rules: Rules, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Theta; and by (column, row), the standardised noise, NaN if there is none, and the curve."""
    pieces: Pieces = one_draw(line, rows, rules)[0]
    weights, outlier, _ = pieces.weights()
    count = weights.shape[-1]
    chosen = (weights.cumsum(axis=0)[:-1] < rng.random(count)).sum(axis=0)[0]

    def own(part: np.ndarray) -> np.ndarray:
        part = np.broadcast_to(part, (*part.shape[:-3], *weights.shape))
        return part[..., 0, 0, :] if len(weights) == 1 else part[..., chosen, 0, np.arange(count)]

    t, variance = own(pieces.mean), own(pieces.variance)
    if pieces.bounds is not None:
        low, high, covariance = map(own, pieces.bounds[:3])
        t, variance = t + covariance * _cut_draws(low, high, rng), variance - covariance**2
    t = t + np.sqrt(np.abs(variance)) * rng.standard_normal(count)
    residual, slope, variances = map(own, pieces.form)
    noise, usable = (residual - slope * t) / np.sqrt(variances), rows["seen"]
    if "limit" in rows:
        side = rows["limit"]
        drawn = side * _cut_draws(np.full(side.shape, -np.inf), side * noise, rng)
        noise, usable = np.where(side == 0, noise, drawn), usable | (side != 0)
    usable = usable & (variances > _NOISELESS) & (rng.random(count) >= outlier)
    theta = own(pieces.shift) + own(pieces.spread) * t
    return theta, np.where(usable, noise, np.nan), heights_at(line, theta)[:, 0]


def _cut_draws(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    side = np.where(low + high > 0, -1.0, 1.0)
    first, last = (log_ndtr(side * end) for end in (low, high))
    share = rng.random(np.shape(high))
    return side * ndtri_exp(np.logaddexp(first + np.log(share), last + np.log1p(-share)))


def _curvature(theta: np.ndarray, noise: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Each column's correlation with the best cubic in theta that has no linear part."""
    powers = np.vander(((theta - theta.mean()) / theta.std()).clip(-4, 4), 4, increasing=True).T
    bends = (np.linalg.pinv(np.linalg.cholesky(powers @ powers.T + 1e-9 * np.eye(4))) @ powers)[2:]
    return np.sqrt(((noise @ bends.T) ** 2 / (seen @ bends.T**2)).sum(axis=1) / seen.sum(axis=1))


def _by_group(
    theta: np.ndarray, noise: np.ndarray, seen: np.ndarray, group: np.ndarray, groups: int
) -> np.ndarray:
    """(cells, mean noise, and its slope on theta in the group's sds; group; column)"""
    if not groups:
        return np.zeros((3, 0, len(noise)))

    def sums(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values, groups + 1)

    sizes = sums(np.ones(len(theta)))
    gap = theta - (sums(theta) / sizes)[group]
    gap /= np.sqrt(sums(gap**2) / sizes)[group]
    cells, level, tilt = (
        np.array([*map(sums, part)]).T[:groups] for part in (seen, noise, noise * gap)
    )
    return np.nan_to_num([cells, level / cells, tilt / cells])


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
