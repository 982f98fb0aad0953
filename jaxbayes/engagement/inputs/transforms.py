"""Which columns are far from normal, and the mappings that bring them nearer."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from jaxbayes.engagement.inputs.knots import interpolate
from jaxbayes.engagement.inputs.shapes import Shape, shape_of
from jaxbayes.engine.subsample import Subsample

_KNOTS = 400
_SMALL_GROUP = 30
_BEYOND_A_CURVE = 15  # excess kurtosis
_ON_A_LINE = 400_000  # cells
_GLANCE = 2000  # values


@dataclass(frozen=True, eq=False)
class Transform:
    kind: str  # "rank" or "log1p"
    reason: str
    knots: np.ndarray  # for "rank": values above their normal scores

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.kind == "log1p":
            return np.log1p(values)
        return interpolate(values, *self.knots)

    def undo(self, values: np.ndarray) -> np.ndarray:
        if self.kind == "log1p":
            return np.expm1(values)
        return np.interp(values, self.knots[1], self.knots[0])


def why_not_normal(sample: np.ndarray, shape: Shape, group: np.ndarray | None) -> str | None:
    """The reason to transform a column, if there is one. `shape` is that of the whole column."""
    reason = _departure(sample, shape)
    if reason is None or group is None or not _departure(sample, shape_of(sample)):
        return reason
    # Groups that differ skew the whole, though each is normal and the model is right.
    part = np.where(np.bincount(group)[group] < _SMALL_GROUP, -1, group)
    parts = (sample[part == label] for label in np.unique(part))
    return reason if any(_departure(values, shape_of(values)) for values in parts) else None


def is_explained(sample: np.ndarray, shape: Shape, reason: str, *, bends: bool, wild: bool) -> bool:
    """Whether a curve or a mixture (`bends`), or outliers (`wild`), can account for the reason."""
    if reason == "mostly one value" or not (bends or wild):
        return False
    low, median, high = np.nanquantile(sample, [0.2, 0.5, 0.8])
    lopsided = abs(low + high - 2 * median) > (high - low) * (0.18 + 2 * shape.seen**-0.5)
    return bool((bends and shape.excess_kurtosis < _BEYOND_A_CURVE) or (wild and not lopsided))


def lie_along_a_line(columns: list[np.ndarray]) -> bool:
    """Whether the columns are a line and normal noise, however their users spread along it."""
    sample = np.array(
        [*Subsample.of(dict(enumerate(columns)), _ON_A_LINE // len(columns)).columns.values()]
    )
    ends = np.unique([*map(np.nanargmax, columns), *map(np.nanargmin, columns)])
    sample = np.hstack([sample, [column[ends] for column in columns]])
    sample = sample[:, ~np.isnan(sample).any(axis=0)]
    if sample.shape[1] < _SMALL_GROUP or not np.ptp(sample, axis=1).all():
        return False
    sample = (sample - sample.mean(axis=1, keepdims=True)) / sample.std(axis=1, keepdims=True)
    axis = np.linalg.eigh(sample @ sample.T)[1][:, -1]
    residuals = sample - np.outer(axis, axis @ sample)
    return not any(_departure(residual, shape_of(residual)) for residual in residuals)


def choose_knots(sample: np.ndarray, shape: Shape) -> np.ndarray:
    """A bounded number of quantiles, between which normal scores are close to linear."""
    ordered = np.sort(np.append(sample[~np.isnan(sample)], [shape.low, shape.high]))
    count = len(ordered)
    edge = ndtri(0.5 / count)
    knots = np.unique(ordered[(ndtr(np.linspace(edge, -edge, _KNOTS)) * count).astype(int)])
    # The score jumps on either side of a run of ties, so its neighbours are knots too.
    first, after = np.searchsorted(ordered, knots), np.searchsorted(ordered, knots, "right")
    neighbours = np.concatenate([first - 1, after])[np.tile(after - first > 1, 2)]
    return np.union1d(knots, ordered[np.clip(neighbours, 0, count - 1)])


def normal_scores(knots: np.ndarray, mid_ranks: np.ndarray, count: int, reason: str) -> Transform:
    return Transform("rank", reason, np.stack([knots, ndtri(mid_ranks / count)]))


def _departure(sample: np.ndarray, shape: Shape) -> str | None:
    """A departure must be both large and more than a normal sample of this size would show."""
    count = max(shape.seen, 1)
    glance = sample[np.random.default_rng(0).integers(len(sample), size=_GLANCE)]
    if count >= 10 and not _edge_share(glance, shape) < 0.2 and _edge_share(sample, shape) > 0.5:
        return "mostly one value"
    if abs(shape.skewness) > max(1.0, 3.2 * np.sqrt(6 / (count + 6))):
        return "skewed"
    if shape.excess_kurtosis > max(2.0, 7 * np.sqrt(24 / (count + 15))):
        return "heavy-tailed"
    return None


def _edge_share(values: np.ndarray, shape: Shape) -> float:
    """Of the values, at 0, the minimum or the maximum."""
    most = max(np.count_nonzero(values == edge) for edge in (0, shape.low, shape.high))
    return most / seen if (seen := np.count_nonzero(values == values)) else np.nan
