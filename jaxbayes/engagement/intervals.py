"""How far a score could move if the same user were observed again.

Orders, items and spend all come from the same sessions, so they share the luck of how many there
were, and no comparison between columns shows that noise. For a table of totals it is simulated:
each user's rate is drawn given their count of sessions, the count is drawn again, and the score
follows the count. For an event log it is measured: the two halves of a random split of a user's
sessions are independent records, whose difference has the sum of a variance for each.
"""

import re
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from jaxbayes.engagement.conditional import ENGAGEMENT, for_each_user
from jaxbayes.engagement.design import Users
from jaxbayes.engagement.line import Line

_SESSIONS = re.compile(r"session|order|visit|purchase|transaction|invoice|login|trip|frequency")
_CAPPED = re.compile(r"month|week|year|since|tenure|recency|distinct|unique")
_FEWEST_USERS = 30
_FEWEST_ALIKE = 10  # users in a class of counts
_REDRAWS = 40_000
CLASSES = np.array([0, 1, 2, 3, 4, 6, 9, 14, 22, 35, 60, 100])  # the fewest sessions in each

_ENOUGH_HALVES = 60
_WEIGHT_OF_OTHERS = 4  # in splits of the user's own
_LEAST_VARIANCE = 0.03**2


@dataclass(frozen=True, eq=False)
class Resampling:
    """How far a score moves between two observations of a user, by their count of sessions."""

    column: str
    table: np.ndarray  # (count, mean score and sd; class)


def resampling_of(sample: Users, line: Line, pivot: bool) -> Resampling | None:
    """None unless the users' columns are totals over sessions. `line` has one draw."""
    if (found := session_column(sample, sample.design.strengths(line.loading[:, 0]))) is None:
        return None
    column, counts = found
    scores = for_each_user(ENGAGEMENT, line, sample, pivot, "cpu")[0]
    return _resampling(sample.design.columns[column], counts, scores)


def resampled_sds(users: Users, resampling: Resampling, scores: np.ndarray) -> np.ndarray:
    """A user whose count is missing is taken to have the one that goes with their score."""
    counts, means, sds = resampling.table
    own = users.own_units(users.design.columns.index(resampling.column))
    found = np.interp(own, counts, sds)
    blank, order = np.isnan(own), means.argsort()
    found[blank] = np.interp(scores[blank], means[order], sds[order])
    return found


def session_column(sample: Users, loading: np.ndarray) -> tuple[int, np.ndarray] | None:
    """The column that counts the sessions behind the others, and its counts, if there is one."""
    # Scores rise with the anchor, which may be the days since the last visit.
    loading = loading * (np.sign(np.sign(loading).sum()) or 1) / np.abs(loading).max()
    # Where nearly every count is 1 it loads weakly, and only its name tells it from a code.
    named = [bool(_SESSIONS.search(name.lower())) for name in sample.design.columns]
    counts, rising = {}, loading > np.where(named, 0.0, 0.2)
    for index in np.flatnonzero(rising).tolist():
        glance = sample.own_units(index, slice(None, None, 1 + len(sample) // 200))
        if np.mean(np.abs(glance - glance.round()) > 1e-6) > 0.5:
            continue
        values = sample.own_units(index)
        seen = values[~np.isnan(values)]
        whole = len(seen) >= _FEWEST_USERS and np.mean(np.abs(seen - seen.round()) < 1e-6) > 0.9
        if whole and -1e-6 < seen.min() < seen.max() - 1.5 and seen.max() < 1e9:
            counts[index] = values.round()

    def doubt(index: int) -> tuple[bool, bool, float]:
        name = sample.design.columns[index].lower()
        return bool(_CAPPED.search(name)), not _SESSIONS.search(name), np.nanmean(counts[index])

    # A count of returns or of answers is 0 for some users who had a session.
    zeros = {index: np.mean(n[~np.isnan(n)] == 0) for index, n in counts.items()}
    for index in sorted(counts, key=lambda i: (zeros[i] > min(zeros.values()) + 0.02, doubt(i))):
        if _drives_the_others(sample, index, counts[index], rising):
            return index, counts[index]
    return None


def _drives_the_others(sample: Users, column: int, counts: np.ndarray, rising: np.ndarray) -> bool:
    others = [sample.own_units(i) for i in np.flatnonzero(rising)[:20].tolist() if i != column]
    if not others:
        return False
    if np.count_nonzero(idle := counts == 0) >= _FEWEST_ALIKE:
        # No session, no spend. A column with noise of its own is not 0 just when this one is.
        def share_of_zeros(values: np.ndarray) -> float:
            return np.count_nonzero(np.abs(values) < 1e-9) / max(1, np.sum(~np.isnan(values)))

        once = counts == np.nanmin(counts[counts > 0])
        return any(share_of_zeros(v[idle]) > 0.97 and share_of_zeros(v[once]) < 0.5 for v in others)
    seen = counts[~np.isnan(counts)]
    others = [values for values in others if np.nanmin(values) > -1e-9 or np.nanmedian(values) > 0]
    if seen.min() == 1 and np.mean(seen == 1) > 0.1:
        # Only users with a session are listed. Unlike a rating, their count has a thin tail.
        return bool(others) and bool(np.mean(seen == seen.max()) < max(0.01, 2 / len(seen)))
    return sample.design.floor > 0 or any(_is_a_sum(values, counts) for values in others)


def _is_a_sum(values: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the amount per session steadies as sessions add up, and by more than it could if
    the count had Poisson noise of its own."""
    both, idle = (values > 0) & (counts > 0), counts == 0
    if np.count_nonzero(both) < _FEWEST_USERS or 2 * np.sum(values[idle] > 0) > idle.sum():
        return False
    order = np.argsort(counts[both], kind="stable")
    counts, each = counts[both][order], np.log(values[both] / counts[both])[order]
    few, _, many = np.array_split(each, 3)
    return bool(few.var() > 1.3 * many.var() and few.var() < 0.8 * np.mean(1 / counts[: len(few)]))


def _resampling(column: str, counts: np.ndarray, scores: np.ndarray) -> Resampling:
    """How far the scores of users with each count would move, were they observed again."""
    known = ~np.isnan(counts)
    order = np.lexsort([scores[known], counts[known]])
    counts, scores = counts[known][order], scores[known][order]
    classes = _count_classes(counts)

    def by_class(values: np.ndarray) -> np.ndarray:
        return np.bincount(classes, values) / np.bincount(classes)

    places = by_class(np.log1p(counts))

    def at(counts: np.ndarray, heights: np.ndarray) -> np.ndarray:
        return np.interp(np.log1p(counts), places, heights)

    means = by_class(scores)
    variances = by_class((scores - at(counts, means)) ** 2)
    rng, least = np.random.default_rng(0), min(counts[0], 1)
    shape, rate = _gamma_prior(counts - least)
    size = (1 + _REDRAWS // len(counts), len(counts))
    again = least + rng.poisson(rng.gamma(shape + counts - least, 1 / (rate + 1), size))
    gaps, within = at(again, means) - scores, at(again, variances)
    sds = np.sqrt(by_class((gaps**2 + within).mean(axis=0)) / 2)
    # The gaps are far from normal where sessions are few, so the sds are scaled until 95% intervals
    # hold 95% of them. Users who are idle both times are always covered, and count for less.
    gaps += np.sqrt(within) * rng.standard_normal(size)
    active = counts + again > 0
    ratios = np.abs(gaps) / np.hypot(at(counts, sds), at(again, sds)).clip(1e-9)
    missed = np.clip(0.016 / active.mean(), 0.05, 0.1)
    sds *= np.quantile(ratios[active], 1 - missed) / 1.96
    return Resampling(column, np.array([np.expm1(places), means, sds]))


def _count_classes(counts: np.ndarray) -> np.ndarray:
    """Of sorted counts: a class for each small one, and then for each rise by a quarter."""
    steps = np.floor(np.log1p(counts) / np.log(1.25))
    starts = [0]
    for start in (np.flatnonzero(np.diff(steps)) + 1).tolist():
        if min(start - starts[-1], len(counts) - start) >= _FEWEST_ALIKE:
            starts.append(start)
    return np.searchsorted(starts, np.arange(len(counts)), "right") - 1


def _gamma_prior(counts: np.ndarray) -> tuple[float, float]:
    """The shape and rate of users' rates, by the negative binomial's maximum likelihood."""
    values, users = np.unique(counts, return_counts=True)
    mean, shapes = counts.mean(), np.geomspace(0.01, 1000, 121)[:, None]
    terms = gammaln(values + shapes) - gammaln(shapes) + shapes * np.log(shapes)
    shape = float(shapes[((terms - (values + shapes) * np.log(shapes + mean)) @ users).argmax(), 0])
    return shape, shape / mean


def class_variances(scores: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """By maximum likelihood, from (half, user) as `Activity.halves` has them."""
    squares, classes = _pairs(scores, sessions)
    active = classes.any(axis=0)
    squares, classes = squares[active], classes[:, active]
    counts = np.bincount(classes.ravel(), minlength=len(CLASSES))
    # A class with few halves borrows from the nearest one below that has enough, or else above.
    (enough,) = (counts[1:] >= min(_ENOUGH_HALVES, int(counts[1:].max()))).nonzero()
    home = np.append(
        0, 1 + enough[(np.searchsorted(enough, np.arange(len(CLASSES) - 1), "right") - 1).clip(0)]
    )
    home[0] = 0 if counts[0] >= _ENOUGH_HALVES else home[1]
    classes, variances = home[classes], np.full(len(CLASSES), squares.mean() / 2 + _LEAST_VARIANCE)
    for _ in range(100):
        total = variances[classes].sum(axis=0)
        found, expected = (
            np.bincount(classes.ravel(), np.tile(terms, 2), len(CLASSES)) + 1e-12
            for terms in (squares / total**2, 1 / total)
        )
        variances = np.maximum(variances * found / expected, _LEAST_VARIANCE)
    return variances[home]


def user_sds(
    variances: np.ndarray, own_sessions: np.ndarray, scores: np.ndarray, sessions: np.ndarray
) -> np.ndarray:
    """That of users with as many sessions, moved by how far the user's own halves differ."""
    squares, classes = _pairs(scores, sessions)
    telling = classes.all(axis=0)
    splits = telling.sum(axis=0)
    ratio = (telling * squares / variances[classes].sum(axis=0)).sum(axis=0) / splits.clip(1)
    weight = np.minimum(splits, own_sessions - 1).clip(0)
    ratio = (weight * ratio + _WEIGHT_OF_OTHERS) / (weight + _WEIGHT_OF_OTHERS)
    return np.sqrt(ratio) * class_sds(variances, own_sessions)


def class_sds(variances: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    return np.sqrt(variances[_class_of(sessions)])


def _pairs(scores: np.ndarray, sessions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Squared differences as (split, user), and the classes as (side, split, user)."""
    first, second = np.split(scores, 2)
    return (first - second) ** 2, np.array(np.split(_class_of(sessions), 2))


def _class_of(sessions: np.ndarray) -> np.ndarray:
    return np.searchsorted(CLASSES, sessions, "right") - 1
