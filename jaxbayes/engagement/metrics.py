"""Groups' means in single columns, with their uncertainty. No model of engagement is involved.

One pass gives each group's power sums, and the few most extreme users. With covariates an earlier
pass fits an analysis of covariance, and the sums are of the values less what it accounts for.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtr, stdtrit

from jaxbayes.engagement.covariates import Regression
from jaxbayes.engagement.groups import FEWEST_FOR_A_MEAN, Label
from jaxbayes.threads import map_on_cores

_USERS_AT_ONCE = 8192  # whose powers fit the cache
_FEW_GROUPS = 6  # up to which a product of matrices is faster than counting
_MOST_EXTREMES = 100
_EXTREMES_A_GROUP = 5
_EXTREME = 4.5  # sds of the other users
_USERS_A_KURTOSIS = 3.0  # a group trusts its own variance by half with this many, per unit


class ColumnTally(NamedTuple):
    """Of one column, in a chunk or in several. Groups are indices into a list of labels."""

    powers: np.ndarray  # (power from 0 to 4, group): sums, less an origin
    ends: np.ndarray  # (value and group, user): the lowest and the highest
    spread: np.ndarray  # (term, term): the squared residuals times the terms' products
    lean: np.ndarray  # (term, group): the squared residuals times the terms

    @classmethod
    def of(cls, values: np.ndarray, group: np.ndarray, groups: int) -> Self:
        if np.isnan(values.sum()):
            seen = ~np.isnan(values)
            values, group = values[seen], group[seen]
        powers = np.zeros((5, groups))
        for start in range(0, len(values), _USERS_AT_ONCE):
            some, own = (array[start : start + _USERS_AT_ONCE] for array in (values, group))
            squares = some * some
            with np.errstate(over="ignore", invalid="ignore"):
                terms = [np.ones(len(some)), some, squares, squares * some, squares * squares]
                if groups <= _FEW_GROUPS:
                    members = (own == np.arange(groups, dtype=own.dtype)[:, None]).astype(float)
                    powers += [members @ term for term in terms]
                else:
                    powers += [np.bincount(own.astype(np.intp), term, groups) for term in terms]
        return cls(powers, _ends(values, group), np.zeros((0, 0)), np.zeros((0, groups)))

    @classmethod
    def adjusted(
        cls, values: np.ndarray, terms: np.ndarray, group: np.ndarray, regression: Regression
    ) -> Self:
        """`terms` are (term, user), less their means over all users."""
        if not (seen := ~np.isnan(values)).all():
            values, terms, group = values[seen], terms[:, seen], group[seen]
        groups = len(regression.sizes)
        own = values - regression.slopes @ terms
        within = terms - regression.term_means.take(group, axis=1)
        # A user who is extreme in a covariate pulls the line to them, and hides their residual.
        leverage = ((regression.inverse @ within) * within).sum(axis=0)
        residuals = (own - regression.adjusted[group]) / (1 - leverage).clip(0.05)
        weighted = within * residuals**2
        lean = np.array([np.bincount(group, term, groups) for term in weighted])
        return cls.of(own, group, groups)._replace(spread=weighted @ within.T, lean=lean)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        powers, ends, spread, lean = zip(*parts, strict=True)
        total = np.sum(powers, axis=0), np.sum(spread, axis=0), np.sum(lean, axis=0)
        return cls(total[0], _ends(*np.hstack(ends)), *total[1:])

    def regrouped(self, places: np.ndarray, groups: int) -> Self:
        """With group i at `places[i]`, among so many. It has no covariates."""
        powers = np.zeros((5, groups))
        powers[:, places] = self.powers
        ends = np.array([self.ends[0], places[self.ends[1].astype(int)]])
        return self._replace(powers=powers, ends=ends, lean=np.zeros((0, groups)))


def tallies(
    columns: dict[str, np.ndarray], origin: np.ndarray, group: np.ndarray, groups: int
) -> dict[str, ColumnTally]:
    pairs = zip(columns.values(), origin, strict=True)
    found = map_on_cores(lambda pair: ColumnTally.of(pair[0] - pair[1], group, groups), list(pairs))
    return dict(zip(columns, found, strict=True))


def _ends(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Users who tie with the last one to be kept are left out, so no order of rows can matter."""
    if len(values) > 4 * _MOST_EXTREMES:
        # A part of the users gives looser bounds, for a small part of the cost.
        for step in 1 + len(values) // 20_000, 1:
            if len(some := np.sort(values[::step])) > 4 * _MOST_EXTREMES:
                low, high = some[[_MOST_EXTREMES, -1 - _MOST_EXTREMES]]
                kept = np.flatnonzero((values < low) | (values > high))
                values, group = values[kept], group[kept]
    return np.array([values, group])


@dataclass(frozen=True, eq=False)
class Metrics:
    """Arrays end in (group, column), and hold NaN for a group with too few values."""

    columns: tuple[str, ...]
    groups: tuple[Label, ...]
    means: np.ndarray  # adjusted for any covariates
    variances: np.ndarray  # of those means
    freedom: np.ndarray  # degrees of it, in each variance
    links: np.ndarray  # (2, rank, ...): the means' covariance also has A'B + B'A
    extremes: tuple[int, ...]  # how many users are, in each column
    trimmed: np.ndarray  # (2, ...): how far each mean moves without them, and its variance then

    @classmethod
    def of(
        cls,
        tallied: dict[str, ColumnTally],
        origin: np.ndarray,
        groups: tuple[Label, ...],
        regressions: Sequence[Regression] = (),
    ) -> Self:
        found = [
            _summarised(tally, regressions[index] if regressions else None)
            for index, tally in enumerate(tallied.values())
        ]
        means, variances, freedom, links, extremes, trimmed = (
            np.stack(part, axis=-1) for part in zip(*found, strict=True)
        )
        counts = tuple(extremes.tolist())
        return cls(
            tuple(tallied), groups, origin + means, variances, freedom, links, counts, trimmed
        )

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those that its arrays must have."""
        cells = len(self.groups), len(self.extremes)
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("means", "variances", "freedom"), cells)
        rank = self.links.size // max(1, 2 * cells[0] * cells[1])
        return shapes | {"links": (2, rank, *cells), "trimmed": (2, *cells)}

    def is_of(self, groups: tuple[Label, ...], signals: tuple[str, ...]) -> bool:
        whole = len(self.columns) == len(self.extremes)
        return whole and self.groups == groups and self.columns[: len(signals)] == signals

    def differences(self, base: int, level: float) -> dict[str, np.ndarray]:
        """Each group less the one at `base`, as (group, column). It has Welch's t distribution."""
        first, second = self.links - self.links[:, :, [base]]
        shared, own = 2 * (first * second).sum(axis=0), self.variances + self.variances[base]
        with np.errstate(invalid="ignore", divide="ignore"):
            doubt = (self.variances / own) ** 2 / self.freedom
            doubt += (self.variances[base] / own) ** 2 / self.freedom[base]
            freedom = np.where(own > 0, 1 / doubt, 1.0)
            reach = stdtrit(freedom, (1 + level) / 2)
            difference, sd = self.means - self.means[base], np.sqrt((own + shared).clip(0))
            greater = stdtr(freedom, np.where(difference == 0, 0, difference / sd))
            moved = self.trimmed[0] - self.trimmed[0, base]
            calm = sd * np.sqrt((self.trimmed[1] + self.trimmed[1, base]) / own)

        def sign(estimate: np.ndarray, error: np.ndarray) -> np.ndarray:
            return np.sign(estimate) * (np.abs(estimate) > reach * error)

        weighty = (np.abs(moved) > calm) | (sd > 1.5 * calm)
        turned = sign(difference, sd) != sign(difference + moved, calm)
        decided = weighty & (turned | (np.abs(moved) > np.abs(difference) / 2))
        return {
            "difference": difference,
            "low": difference - reach * sd,
            "high": difference + reach * sd,
            "prob_greater": greater,
            "extreme_users": decided * np.array(self.extremes),
            "without_extremes": difference + moved,
        }


def _summarised(tally: ColumnTally, regression: Regression | None) -> list[np.ndarray]:
    """The fields of `Metrics` from `means` on, for one column."""
    sizes = tally.powers[0]
    spent = regression.rank / max(1, sizes.sum()) if regression else 0.0
    means, variances = _means(tally.powers, spent)
    far = tally.ends[:, _are_extreme(tally)]
    rest = tally.powers - ColumnTally.of(far[0], far[1], len(sizes)).powers
    calm_means, calm_variances = _means(rest, spent)
    # Rounded, or a saved fit would hold the exact value of a group's one extreme user.
    step = 10 ** np.floor(np.log10(calm_variances.clip(1e-200)) / 2 - 0.7)
    trimmed = np.array([((calm_means - means) / step).round() * step, calm_variances])
    links = np.zeros((2, 0, len(sizes)))
    if regression:
        inverse, gaps = regression.inverse, regression.term_means
        through_slopes = inverse @ tally.spread @ inverse @ gaps / 2
        links = np.array([gaps, through_slopes - inverse @ tally.lean / sizes.clip(1)])
    freedom = (sizes * (1 - spent) - 1).clip(1)
    return [means, variances, freedom, links + 0 * means, np.array(far.shape[1]), trimmed]


def _means(powers: np.ndarray, spent: float) -> tuple[np.ndarray, np.ndarray]:
    """And their variances. `spent` is the share of the degrees of freedom that covariates took.

    Where tails are heavy, a small group that has none of the large values would look precise. So
    its variance is raised towards that of all groups, the more the higher their kurtosis.
    """
    sizes = powers[0]
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        mean, second, third, fourth = powers[1:] / np.where(sizes > 0, sizes, np.nan)
        squares = sizes * (second - mean**2).clip(0)
        fourths = sizes * (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4)
        kurtosis = sizes.sum() * np.nansum(fourths) / np.nansum(squares) ** 2
        needed = _USERS_A_KURTOSIS * np.clip(np.nan_to_num(kurtosis - 3), 0, sizes.sum())
        freedom = (sizes * (1 - spent) - 1).clip(0.5)
        own, pooled = squares / freedom, np.nansum(squares) / freedom.sum()
        variance = own + (pooled - own).clip(0) * needed / (needed + sizes)
        enough = np.where(sizes >= FEWEST_FOR_A_MEAN, 1.0, np.nan)
        return mean * enough, variance / sizes * enough


def _are_extreme(tally: ColumnTally) -> np.ndarray:
    """Which of `ends`: up to five for each group and 1% of all, if far from all the others."""
    count, total, squares = tally.powers[:3].sum(axis=1)
    most = int(min(_EXTREMES_A_GROUP * tally.powers.shape[1], _MOST_EXTREMES, max(1, count // 100)))
    values = tally.ends[0]
    distances = np.abs(values - total / max(1, count))
    furthest = distances > np.append(np.sort(distances)[::-1], np.zeros(most + 1))[most]
    if (others := count - furthest.sum()) < 20:
        return np.zeros(len(values), bool)
    mean = (total - values[furthest].sum()) / others
    variance = (squares - (values[furthest] ** 2).sum()) / others - mean**2
    return furthest & ((values - mean) ** 2 > _EXTREME**2 * variance)
