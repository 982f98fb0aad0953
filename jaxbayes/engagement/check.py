"""Does one score describe the data?

Each user is given an engagement drawn from their own posterior. If the model is right, what is then
left in their cells is standard normal noise, independent of everything else, under any variant.
A departure counts only if it is both large and beyond chance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd
from msgspec import Meta
from scipy.special import chdtrc, log_ndtr, ndtri_exp

from jaxbayes.engagement.conditional import noise_covariance, one_draw
from jaxbayes.engagement.design import SAMPLED_USERS, Users
from jaxbayes.engagement.groups import Label
from jaxbayes.engagement.identification import MOST_MISFIT
from jaxbayes.engagement.integral import IntegralRules, Pieces
from jaxbayes.engagement.line import Arrays, Line, heights_at

MOST_CORRELATION = 0.1  # of the noise with a bend or a covariate
MOST_KURTOSIS = 3.0
MOST_GROUP_GAP = 0.15  # in sds of the noise
MOST_EXCESS_NOISE = 1.2  # as a ratio of sds, either way

_CHANCE = 1e-3  # of each kind of false alarm
_MOST_REPEATS = 100
_NOISELESS = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The result of `Fit.check`: `ok`, the `verdict` in words, and the measures behind them.

    Example:
        >>> fit.check().residual_correlations
    """

    names: tuple[str, ...]
    labels: tuple[Label, ...]  # of the groups
    terms: tuple[str, ...]  # of the covariates
    free: Annotated[int, Meta(ge=0, le=2**31)]  # parameters that take up correlations
    floored: bool  # whether the noise is overstated on purpose
    products: np.ndarray  # (column, column): the mean product of their standardised noises
    together: np.ndarray  # the users behind each of those
    curvature: np.ndarray
    reliability: np.ndarray
    share: np.ndarray
    kurtosis: np.ndarray
    by_group: np.ndarray  # (users, offset and tilt; group; column)
    direct: np.ndarray  # (term, column): the noise's correlation with it
    binary: tuple[str, ...] = ()  # the columns that have only two values

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        if self.problems:
            return f"POOR FIT: one score does not describe these data. {' '.join(self.problems)}"
        if self.degrees_of_freedom < 1:
            return "Fit: nothing is amiss, but with so few columns shared noise would not show."
        if self.misfit > MOST_MISFIT:
            return f"Fit: a misfit of {self.misfit:.3f} could be chance; more users would tell."
        return f"Fit: one score describes these data (misfit {self.misfit:.3f})."

    @cached_property
    def problems(self) -> list[str]:
        found = [self._shared_noise(), self._wrong_noise()]
        found += [self._two_values() or self._wild_rows() or self._bends()]
        found += [self._groups_apart(), self._direct_effects()]
        return [problem for problem in found if problem]

    @property
    def residual_correlations(self) -> pd.DataFrame:
        """Between the columns' noises, beyond any that the model allows for."""
        return pd.DataFrame(self._correlations + np.eye(len(self.names)), self.names, self.names)

    @property
    def chi_square(self) -> float:
        return float((self.together * self._correlations**2).sum() / 2)

    @property
    def degrees_of_freedom(self) -> int:
        return int(np.count_nonzero(np.triu(self.together, 1))) - self.free

    @property
    def p_value(self) -> float:
        return float(chdtrc(df, self.chi_square)) if (df := self.degrees_of_freedom) > 0 else np.nan

    @property
    def misfit(self) -> float:
        """The RMSEA: the size of the residual correlations, less what chance would give."""
        if (df := self.degrees_of_freedom) < 1:
            return np.nan
        pairs = self.together[np.triu(self.together, 1) > 0]
        return float(np.sqrt(max(self.chi_square / df - 1, 0) / pairs.mean()))

    @property
    def columns(self) -> pd.DataFrame:
        table = {"reliability": self.reliability, "share": self.share, "curvature": self.curvature}
        table |= {"noise_ratio": np.sqrt(self.products.diagonal()), "kurtosis": self.kurtosis}
        return pd.DataFrame(table, self.names)

    @property
    def groups(self) -> pd.DataFrame:
        """How far each group lies off the common line, and tilts from it, in sds of the noise."""
        index = pd.MultiIndex.from_product([self.labels, self.names], names=["group", "column"])
        return pd.DataFrame(self.by_group[1:].reshape(2, -1).T, index, ["offset", "tilt"])

    def __repr__(self) -> str:
        parts = [self.verdict, self.columns.round(3).to_string()]
        if self.degrees_of_freedom > 0:
            parts.append(
                f"Residual correlations (chi-square {self.chi_square:,.1f} on "
                f"{self.degrees_of_freedom:,} degrees of freedom):\n"
                f"{self.residual_correlations.round(2).to_string(max_rows=20, max_cols=20)}"
            )
        if self.labels:
            parts.append(f"Groups:\n{self.groups.round(2).to_string(max_rows=40)}")
        return "\n\n".join(parts)

    @cached_property
    def _correlations(self) -> np.ndarray:
        sd = np.sqrt(self.products.diagonal())
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.nan_to_num(self.products / np.outer(sd, sd)) * (1 - np.eye(len(sd)))

    def _shared_noise(self) -> str | None:
        if not self.degrees_of_freedom > 0:
            return None
        sizes, pairs = np.abs(self._correlations), len(self.names) ** 2 / 2
        # Among many columns, one bad pair barely moves the misfit.
        glaring = (sizes > 0.3) & (chdtrc(1, self.together * sizes**2) < _CHANCE / pairs)
        if not (glaring.any() or (self.misfit > MOST_MISFIT and self.p_value < _CHANCE)):
            return None
        first, second = np.unravel_index((self.together * sizes**2).argmax(), sizes.shape)
        return (
            f"Columns share more than engagement (misfit {self.misfit:.2f}), most of all "
            f"{self.names[first]} and {self.names[second]} (residual correlation "
            f"{self._correlations[first, second]:+.2f}), so the score leans on what "
            "those two share: see shared_noise."
        )

    def _wrong_noise(self) -> str | None:
        ratio, users = self.products.diagonal(), self.together.diagonal()
        with np.errstate(invalid="ignore", divide="ignore"):
            excess = np.log(ratio) if self.floored else np.abs(np.log(ratio))
            large = excess > 2 * np.log(MOST_EXCESS_NOISE)
            names = self._flagged(large, users * (ratio - 1 - np.log(ratio)), 1)
        return names and f"The noise in {names} is not of the size stated: see noise and outliers."

    def _two_values(self) -> str | None:
        if self.share[np.isin(self.names, self.binary)].sum() <= 0.5:
            return None
        return (
            f"Most of the score comes from binary columns ({', '.join(self.binary[:8])}). Their "
            "noise cannot be normal, so users' intervals are too narrow: give the counts or "
            "amounts behind them."
        )

    def _wild_rows(self) -> str | None:
        # Halved, since the kurtosis of a small sample has a long tail.
        chi_square = (self.together.diagonal() + 15) * (self.kurtosis / 2) ** 2 / 24
        names = self._flagged(self.kurtosis > MOST_KURTOSIS, chi_square, 1)
        return names and f"Some rows lie far from the curve in {names}: see outliers and curve."

    def _direct_effects(self) -> str | None:
        sizes = np.abs(self.direct)
        sure = chdtrc(1, self.together.diagonal() * sizes**2) < _CHANCE / max(1, sizes.size)
        if not (found := sure & (sizes > MOST_CORRELATION)).any():
            return None
        term, column = np.unravel_index(np.where(found, sizes, 0).argmax(), sizes.shape)
        return (
            f"{self.terms[term]} moves {self.names[column]} other than through engagement, so its "
            "effect depends on which columns are used."
        )

    def _bends(self) -> str | None:
        chi_square = self.together.diagonal() * self.curvature**2
        names = self._flagged(self.curvature > MOST_CORRELATION, chi_square, 2)
        return names and f"The fitted curve misses a bend in {names}: see curve and components."

    def _groups_apart(self) -> str | None:
        if not self.labels:
            return None
        users, squares = self.by_group[0], (self.by_group[1:] ** 2).sum(axis=0)
        chi_square, limit = users * squares, MOST_GROUP_GAP**2
        if (one := (squares > limit) & (chdtrc(2, chi_square) < _CHANCE / users.size)).any():
            group, column = np.unravel_index((squares * one).argmax(), one.shape)
            where = f"{self.names[column]} in {self.labels[group]}"
        else:  # many small groups can differ though none stands out
            total, df = chi_square.sum(axis=0), 2 * len(self.labels)
            where = self._flagged(total - df > limit * users.sum(axis=0), total, df)
        return where and (
            f"The groups do not share one line (see {where}), so their comparison depends on "
            "which columns are used."
        )

    def _flagged(self, large: np.ndarray, chi_square: np.ndarray, df: int) -> str:
        sure = chdtrc(df, chi_square) < _CHANCE / len(self.names)
        return ", ".join(np.array(self.names)[large & sure][:8])


def check_users(users: Users, line: Line, pivot: bool, fitted_to: int | None = None) -> Check:
    """`line` has one draw. Few users are each taken many times, to average the draws out.

    For users who were not fitted, `fitted_to` says how many were, as the line errs too.
    """
    design, rng = users.design, np.random.default_rng(0)
    repeats = int(np.clip(SAMPLED_USERS // (2 * len(users)), 1, _MOST_REPEATS))
    everyone, rules = np.tile(np.arange(len(users)), repeats), IntegralRules(design.linked, pivot)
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
    line: Line, rows: Arrays, rules: IntegralRules, rng: np.random.Generator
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
    return theta, np.where(usable, noise, np.nan), heights_at(line, theta)[:, 0]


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
