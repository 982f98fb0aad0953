"""Columns that shift a user's expected engagement: numbers or their splines, and labels."""

from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from scipy.special import fdtrc, ndtri

from jaxbayes.checks import listed
from jaxbayes.engagement.groups import Label, indices_among, labels_of, ordered_groups
from jaxbayes.engagement.spec import Finite
from jaxbayes.engagement.transforms import (
    choose_knots,
    interpolate,
    mid_ranks,
    moments_of,
    why_not_normal,
)
from jaxbayes.errors import InputError
from jaxbayes.readers.table import Table

MOST_TERMS = 100

_HINGES = (-1.0, 0.0, 1.0, 2.0)  # in normal scores
_FEWEST_BEYOND = 20  # users on either side of a hinge
_CHANCE = 1e-3  # of bending a covariate whose effect is straight
_SAMPLE_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class Spline:
    """A covariate as normal scores, whose effect may change slope at each hinge."""

    knots: np.ndarray  # values above their normal scores
    hinges: tuple[Finite, ...]  # in its own units

    @classmethod
    def of(cls, sample: np.ndarray, most_hinges: int) -> Self:
        knots = choose_knots(sample, moments_of(sample))
        ranks = mid_ranks(sample, knots)
        scores = ndtri(ranks / len(sample))
        places = np.unique(np.abs(scores[:, None] - _HINGES).argmin(axis=0))
        hinges = [
            float(value)
            for value in knots[places]
            if min(np.sum(sample < value), np.sum(sample > value)) >= _FEWEST_BEYOND
        ]
        return cls(np.array([knots, scores]), tuple(hinges[::-1][:most_hinges][::-1]))

    def names(self, name: str) -> list[str]:
        return [name, *(f"{name}>{hinge:.6g}" for hinge in self.hinges)]

    def terms(self, values: np.ndarray) -> list[np.ndarray]:
        scores = interpolate(values, *self.knots)
        return [scores, *(np.maximum(scores - z, 0) for z in np.interp(self.hinges, *self.knots))]


@dataclass(frozen=True, eq=False)
class Covariates:
    levels: dict[str, list[Label]] = field(default_factory=dict)  # none for a column of numbers
    mean: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of each term
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    group_means: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # less `mean`
    splines: dict[str, Spline] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, names: tuple[str, ...], labels: dict[str, list[Label]]) -> Self:
        levels = {
            n: [*ordered_groups(table, n, labels[n])[0]] if n in labels else [] for n in names
        }
        if len((found := cls(levels)).terms) > MOST_TERMS:
            raise InputError(
                f"covariates has {len(found.terms):,} terms, counting each label, and the limit "
                f"is {MOST_TERMS}. Pass a column with many labels as group instead."
            )
        return found

    @property
    def terms(self) -> list[str]:
        """The first label of a column is the one that the others are compared with."""
        return [
            term
            for name, levels in self.levels.items()
            for term in (
                self.splines[name].names(name)
                if name in self.splines
                else [f"{name}={level}" for level in levels[1:]] or [name]
            )
        ]

    def bent(
        self,
        sample: dict[str, np.ndarray],
        activity: np.ndarray,
        group: np.ndarray | None,
        ranked: bool,
    ) -> Self:
        """With a spline for each column of numbers that a straight line would not adjust for.

        `activity` is a rough score of the users in `sample`, and `ranked` says whether it comes
        from transformed signals, which a skewed covariate cannot follow in its own units.
        """
        rows = np.flatnonzero(~np.isnan(sum(sample.values(), activity)))
        rows = rows[:: 1 + len(rows) // _SAMPLE_ROWS]
        group = np.zeros(len(rows), int) if group is None else group[rows]
        found, terms = self, {name: [values[rows]] for name, values in sample.items()}
        for name in sample:
            if len(np.unique(values := terms[name][0])) < 3:
                continue
            spline = Spline.of(values, MOST_TERMS - len(found.terms))
            skewed = ranked and why_not_normal(values, moments_of(values), None)
            trial = terms | {name: spline.terms(values)}
            wanted = skewed or _improves(
                activity[rows], [*chain(*terms.values())], trial[name], group
            )
            if wanted and _independent(np.vstack([*trial.values()]), group):
                found, terms = replace(found, splines=found.splines | {name: spline}), trial
        return found

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    def read(self, table: Table) -> list[np.ndarray]:
        terms = []
        for name, levels in self.levels.items():
            if levels:
                found, codes = labels_of(table, name)
                index = indices_among(found, tuple(levels))[codes]
                terms += [(index == level) * 1.0 for level in range(1, len(levels))]
                bad, problem = index == len(levels), f"is not one of {listed(levels)}"
            else:
                values = table.numbers(name)
                terms += self.splines[name].terms(values) if name in self.splines else [values]
                bad, problem = np.isnan(values), "is blank"
            if bad.any():
                raise InputError(
                    f"{table.place(name, int(bad.argmax()))}: the covariate {problem}. "
                    "Fill it in, or drop the row."
                )
        return terms

    def measured(
        self, terms: np.ndarray, group: np.ndarray, weights: np.ndarray, groups: int, pooled: bool
    ) -> Self:
        """With the moments of (term, user). Refuses a term whose effect the data cannot tell."""
        weights = weights / weights.sum()
        mean, shares = terms @ weights, np.bincount(group, weights, groups)
        centred = terms - mean[:, None]
        covariance = (centred * weights) @ centred.T
        sums = np.array([np.bincount(group, weights * term, groups) for term in centred]).T
        means = sums / np.maximum(shares, 1e-300)[:, None]
        free = covariance if pooled else covariance - sums.T @ means
        size = np.sqrt(covariance.diagonal() + 1e-20 * mean**2 + 1e-300)
        variances, axes = np.linalg.eigh(free / np.outer(size, size))
        if variances[0] < 1e-9:
            involved = np.array(self.terms)[np.abs(axes[:, 0]) > 1e-4].tolist()
            raise InputError(
                f"The effect of {listed(involved)} cannot be told: it is constant, or follows "
                "from the group or the other covariates. Leave one of them out."
            )
        return replace(self, mean=mean, covariance=covariance, group_means=means)


class Regression(NamedTuple):
    """Least squares on some terms, with an intercept for each group."""

    slopes: np.ndarray
    term_means: np.ndarray  # (term, group)
    adjusted: np.ndarray  # each group's mean, where the terms are 0
    sizes: np.ndarray
    inverse: np.ndarray  # of the terms' products within groups
    rank: int
    squares: float  # the sum of them that is left

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        terms: np.ndarray,
        group: np.ndarray,
        weights: np.ndarray,
        groups: int,
    ) -> Self:
        """Users whose value is missing are left out."""
        seen = ~np.isnan(values)
        both, group, weights = np.vstack([terms, values])[:, seen], group[seen], weights[seen]
        sizes = np.bincount(group, weights, groups).clip(1e-300)
        means = np.array([np.bincount(group, weights * row, groups) for row in both]) / sizes
        both -= means[:, group]
        products = (both * weights) @ both.T
        size = np.sqrt(products.diagonal()[:-1] + 1e-12 * (means[:-1] ** 2 @ sizes)) + 1e-150
        variances, axes = np.linalg.eigh(products[:-1, :-1] / size / size[:, None])
        told = variances > 1e-9  # a term that follows from the group or the others is left out
        roots = axes[:, told] / np.sqrt(variances[told]) / size[:, None]
        inverse, rank = roots @ roots.T, int(told.sum())
        slopes = inverse @ products[:-1, -1]
        left = float(products[-1, -1] - slopes @ products[:-1, -1])
        return cls(slopes, means[:-1], means[-1] - slopes @ means[:-1], sizes, inverse, rank, left)


def _independent(terms: np.ndarray, group: np.ndarray) -> bool:
    """Whether no term follows from the group and the others, as ranks do from those of logs."""
    sizes = np.bincount(group).clip(1)
    within = np.array(
        [(t - (np.bincount(group, t) / sizes)[group]) / (t.std() or 1) for t in terms]
    )
    return bool(np.linalg.eigvalsh(within @ within.T / len(group))[0] > 1e-7)


def _improves(
    values: np.ndarray, terms: list[np.ndarray], more: list[np.ndarray], group: np.ndarray
) -> bool:
    """The F test of adding `more` to a regression on `terms` and the group."""
    groups, weights = group.max() + 1, np.ones(len(group))
    before, after = (
        Regression.of(values, np.array(used), group, weights, groups).squares
        for used in (terms, terms + more)
    )
    left = len(values) - groups - len(terms) - len(more)
    ratio = (before / after - 1) * left / len(more) if left > 0 and after > 0 else 0.0
    return bool(ratio > 0 and fdtrc(len(more), left, ratio) < _CHANCE)
