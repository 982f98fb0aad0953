"""Which columns are far from normal, and the mappings that bring them nearer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

_KNOTS = 400
_CHUNK = 32_768
_SMALL_GROUP = 30


class Shape(NamedTuple):
    seen: int
    mean: float
    sd: float
    skewness: float
    excess_kurtosis: float
    share_at_edge: float  # of the values, at 0, the minimum or the maximum


@dataclass(frozen=True, eq=False)
class Transform:
    kind: str  # "rank" or "log1p"
    reason: str
    knots: np.ndarray  # for "rank": values above their normal scores

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.kind == "log1p":
            return np.log1p(values)
        return np.interp(values, *self.knots)


def shape_of(values: np.ndarray) -> Shape:
    low = values.min(initial=np.inf)
    if np.isnan(low):
        return shape_of(values[~np.isnan(values)])
    high, count = values.max(initial=-np.inf), len(values)
    if not low < high:
        return Shape(count, float(low), 0.0, 0.0, 0.0, 1.0)
    mean, sums = values.mean(), np.zeros(6)
    for start in range(0, count, _CHUNK):
        chunk = values[start : start + _CHUNK]
        x = (chunk - mean) / (high - low)
        square = x * x
        ties = [np.count_nonzero(chunk == edge) for edge in (0, low, high)]
        sums += [square.sum(), np.einsum("i,i", square, x), np.einsum("i,i", square, square), *ties]
    second, third, fourth, *shares = sums / count
    sd = np.sqrt(second) * (high - low)
    return Shape(count, mean, sd, third / second**1.5, fourth / second**2 - 3, max(shares))


def why_not_normal(values: np.ndarray, shape: Shape, group: np.ndarray | None) -> str | None:
    """The reason to transform a column, if there is one."""
    reason = _departure(shape)
    if reason is None or group is None:
        return reason
    # Groups that differ skew the whole, though each is normal and the model is right.
    part = np.where(np.bincount(group)[group] < _SMALL_GROUP, -1, group)
    return reason if any(_departure(shape_of(values[part == p])) for p in np.unique(part)) else None


def normal_scores(values: np.ndarray, reason: str) -> Transform:
    """Normal scores by mid-rank, kept at a bounded number of quantiles and linear in between."""
    ordered = np.sort(values)[: np.count_nonzero(~np.isnan(values))]
    count = len(ordered)
    edge = ndtri(0.5 / count)
    knots = np.unique(ordered[(ndtr(np.linspace(edge, -edge, _KNOTS)) * count).astype(int)])
    # The score jumps on either side of a run of ties, so its neighbours are knots too.
    first, after = np.searchsorted(ordered, knots), np.searchsorted(ordered, knots, "right")
    neighbours = np.concatenate([first - 1, after])[np.tile(after - first > 1, 2)]
    knots = np.union1d(knots, ordered[np.clip(neighbours, 0, count - 1)])
    ranks = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / 2
    return Transform("rank", reason, np.stack([knots, ndtri(ranks / count)]))


def _departure(shape: Shape) -> str | None:
    """A departure must be both large and more than a normal sample of this size would show."""
    count = max(shape.seen, 1)
    if shape.share_at_edge > 0.5 and count >= 10:
        return "mostly one value"
    if abs(shape.skewness) > max(1.0, 3.2 * np.sqrt(6 / (count + 6))):
        return "skewed"
    if shape.excess_kurtosis > max(2.0, 7 * np.sqrt(24 / (count + 15))):
        return "heavy-tailed"
    return None
