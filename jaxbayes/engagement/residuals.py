"""The measures behind a check, from a sample of users.

Each user is given an engagement drawn from their own posterior. If the model is right, what is then
left in their cells is standard normal noise, independent of everything else, under any variant.
"""

import numpy as np
from scipy.special import chdtrc, log_ndtr, ndtri, ndtri_exp

from jaxbayes.engagement import discrete
from jaxbayes.engagement.check import Check, IntervalSource
from jaxbayes.engagement.conditional import ENGAGEMENT, for_each_user, noise_covariance, one_draw
from jaxbayes.engagement.design import SAMPLED_USERS, Design, Users
from jaxbayes.engagement.integral import IntegralRules, Pieces
from jaxbayes.engagement.line import Arrays, Line, heights_at
from jaxbayes.engagement.pseudo_rows import pairwise_correlation
from jaxbayes.engagement.spec import MOST_KNOTS
from jaxbayes.engagement.transforms import centred_ranks

_MOST_REPEATS = 100
_NOISELESS = 1e-12
_RANKED_USERS = 4000
_SUSPECTS = 3  # pairs with the highest correlations, and as many with the highest residual ones
_SECOND_TRAIT = 1.2, 1 / 3  # its least variance, in columns and as a share of the first trait's


def check_users(
    users: Users, line: Line, pivot: bool, intervals: IntervalSource, fitted_to: int | None = None
) -> Check:
    """`line` has one draw. Few users are each taken many times, to average the draws out.

    For users who were not fitted, `fitted_to` says how many were, as the line errs too.
    """
    design, rng = users.design, np.random.default_rng(0)
    repeats = int(np.clip(SAMPLED_USERS // (2 * len(users)), 1, _MOST_REPEATS))
    everyone, rules = np.tile(np.arange(len(users)), repeats), IntegralRules(design.linked, pivot)
    with np.errstate(all="ignore"):
        covariance = noise_covariance(users, line)
        if design.likelihoods:
            theta = discrete.draw_engagement(line, users, everyone, rng)
            noise = _quantile_residuals(line, users, everyone, theta, rng)
        else:
            parts = [
                _leftovers(line, users.rows(chunk), rules, rng)
                for chunk in users.chunks(everyone, design.variant.pieces)
            ]
            theta, noise = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        heights = heights_at(line, theta)[:, 0]
        signal, noise_variance = design.expected(heights), covariance.diagonal().copy()
        for name, likelihood in design.likelihoods.items():
            at = design.columns.index(name)
            cells_at = heights[at], discrete.spreads(design, line)[at]
            noise_variance[at] = likelihood.variance(*cells_at).mean()
            covariance[at, at] = 1 / likelihood.information(*cells_at).mean()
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
        loading, variance = line.loading[:, 0], signal.var(axis=1)
        weights = np.linalg.lstsq(covariance + np.outer(loading, loading), loading)[0] * loading
        agreement, correlation = _plain_ranking(users, line, pivot)
        return Check(
            names=design.columns,
            labels=design.groups,
            terms=tuple(design.covariates.terms),
            free=0 if fitted_to else free,
            floored=design.floor > 0,
            products=products,
            together=together * worth,
            curvature=_curvature(theta, noise, seen),
            reliability=variance / (variance + noise_variance),
            share=weights / weights.sum(),
            kurtosis=((centred**2) ** 2).sum(axis=1) / cells / products.diagonal() ** 2 - 3,
            by_group=by_group * np.array([worth, 1, 1])[:, None, None],
            direct=covariates @ centred.T / np.sqrt(covariates**2 @ seen.T * cells),
            binary=tuple(
                n
                for n, v in zip(design.columns, users.values, strict=True)
                if n not in design.likelihoods and _is_binary(v)
            ),
            agreement=agreement,
            second_trait=tuple(design.columns[column] for column in _second_trait(correlation)),
            closest_pair=_closest_pair(correlation, products, design),
            intervals=intervals,
            open_options=_open_options(users, line),
            balanced=_is_balanced(users),
        )


def _is_balanced(users: Users) -> bool:
    """Whether there are groups, whose means of the covariates differ by no more than chance."""
    if users.group is None or not users.covariates:
        return False
    terms, sizes = np.array(users.standardised_covariates(slice(None))), np.bincount(users.group)
    terms -= terms.mean(axis=1, keepdims=True)
    sums = np.array([np.bincount(users.group, term) for term in terms])
    whitened = np.linalg.lstsq(terms @ terms.T / len(users), sums)[0]
    freedom = len(terms) * (np.count_nonzero(sizes) - 1)
    return bool(chdtrc(freedom, (sums * whitened / sizes.clip(1)).sum()) > 1e-3)


def _is_binary(values: np.ndarray) -> bool:
    seen = values[~np.isnan(values)]
    return len(seen) >= 20 and bool(np.all((seen == seen.min()) | (seen == seen.max())))


def _leftovers(
    line: Line, rows: Arrays, rules: IntegralRules, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Theta; and by (column, row), the standardised noise, NaN if there is none."""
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
        t, variance = t + covariance * _truncated_draws(low, high, rng), variance - covariance**2
    t = t + np.sqrt(np.abs(variance)) * rng.standard_normal(count)
    residual, slope, variances = map(own, pieces.form)
    noise, usable = (residual - slope * t) / np.sqrt(variances), rows["seen"]
    if "limit" in rows:
        side = rows["limit"]
        drawn = side * _truncated_draws(np.full(side.shape, -np.inf), side * noise, rng)
        noise, usable = np.where(side == 0, noise, drawn), usable | (side != 0)
    usable = usable & (variances > _NOISELESS) & (rng.random(count) >= outlier)
    theta = own(pieces.shift) + own(pieces.spread) * t
    return theta, np.where(usable, noise, np.nan)


def _quantile_residuals(
    line: Line, users: Users, who: np.ndarray, theta: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(column, row). A cell that is not normal gets a random place within its step of the CDF,
    as a normal score (Dunn and Smyth, 1996)."""
    design, values = users.design, users.standardised(who)
    heights, spreads = heights_at(line, theta)[:, 0], discrete.spreads(design, line)
    noise = (values - heights) / np.sqrt(line.scatter_variance)
    for name, likelihood in design.likelihoods.items():
        at = design.columns.index(name)
        cells = values[at], heights[at], spreads[at]
        low, high = likelihood.below(*cells), likelihood.cdf(*cells)
        noise[at] = ndtri(np.clip(low + (high - low) * rng.random(len(who)), 1e-12, 1 - 1e-12))
    return np.where(np.isnan(values), np.nan, noise)


def _truncated_draws(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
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


def _plain_ranking(users: Users, line: Line, pivot: bool) -> tuple[float, np.ndarray]:
    """How well the scores agree with a ranking that assumes nothing of the noise or the curve,
    the first principal component of the columns' normal scores. Also their correlations."""
    step = 1 + len(users) // _RANKED_USERS
    users = Users.from_arrays(users.design, {key: v[::step] for key, v in users.arrays().items()})
    shift, spread = line.by_group
    # What groups and covariates add to a score is no disagreement.
    alike = line._replace(shift=0 * shift, spread=1 + 0 * spread, effect=None)
    scores, blank = for_each_user(ENGAGEMENT, alike, users, pivot, "cpu")[0], np.isnan(users.values)
    values = ndtri(0.5 + np.array([*map(centred_ranks, users.values)]))
    values = np.nan_to_num(values / values.std(axis=1, keepdims=True))
    correlation = pairwise_correlation(np.where(blank, np.nan, values), np.ones(blank.shape[1]))[0]
    first = np.linalg.eigh(correlation)[1][:, -1]
    plain = np.nan_to_num(first @ values / (np.abs(first) @ ~blank))
    agreement = abs(
        np.corrcoef(centred_ranks(plain.round(9)), centred_ranks(scores.round(9)))[0, 1]
    )
    return float(np.nan_to_num(agreement)), correlation


def _second_trait(correlation: np.ndarray) -> np.ndarray:
    """The columns at one end of the second principal component, if that is large."""
    variances, axes = np.linalg.eigh(correlation)
    second = axes[:, -2] * np.sign(axes[:, -1])
    large = variances[-2] > max(_SECOND_TRAIT[0], _SECOND_TRAIT[1] * variances[-1])
    return np.flatnonzero(large & (second / second[np.abs(second).argmax()] > 0.4))


def _closest_pair(correlation: np.ndarray, products: np.ndarray, design: Design) -> tuple[str, str]:
    """The pair without whose correlation one factor best fits the rest.

    A fit that locks on to a pair leaves its largest residuals among the other columns.
    """
    counted = 1 - np.eye(len(correlation))
    counted[np.ix_(design.linked, design.linked)] = 0
    sizes = np.abs(np.triu(counted) * np.nan_to_num([correlation, products])).reshape(2, -1)
    suspects = [divmod(int(at), len(counted)) for at in np.argsort(-sizes)[:, :_SUSPECTS].ravel()]
    start = np.linalg.eigh(correlation)[1][:, -1]

    def misfit(pair: tuple[int, int]) -> float:
        weights, loading = counted.copy(), start
        weights[pair] = weights[pair[::-1]] = 0
        for _ in range(40):
            better = (weights * correlation) @ loading / (weights @ loading**2 + 1e-12)
            loading = (loading + better) / 2
        residuals = (correlation - np.outer(loading, loading)) * np.sign(np.outer(start, start))
        # Among four columns, too much in one pair looks like too little in another.
        doubt = (residuals[pair] <= 0) - 1e-6 * abs(correlation[pair])
        return float((weights * residuals**2).sum() + doubt)

    first, second = min(suspects, key=misfit)
    return design.columns[first], design.columns[second]


def _open_options(users: Users, line: Line) -> tuple[str, ...]:
    """The options of `fit` that this fit does not use, and could."""
    design, variant = users.design, users.design.variant
    scattered, stated = line.scatter_variance.all(), design.known.errors or design.known.matrix
    exact = not noise_covariance(users, line).diagonal().all()
    apart = len(design.columns) - sum(len(block) - 1 for block in variant.blocks)
    usable = {
        "shared_noise": scattered and apart > 3,
        "curve": not (variant.knots or variant.limits or exact),
        "knots": 0 < variant.knots < MOST_KNOTS,
        "outliers": not variant.outliers,
        "scatter": stated and not scattered and len(design.columns) > 2,
        "columns": len(design.columns) > 3,
    }
    # With any other of these, yes/no columns and counts would lose their likelihoods.
    allowed = ["columns"] if design.likelihoods else usable
    return tuple(option for option in allowed if usable[option])
