"""Which columns are far from normal, and the mappings that bring them nearer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from jaxbayes.engine.subsample import Subsample

_CHUNK = 32_768
_KNOTS = 400
_SMALL_GROUP = 30
_BEYOND_A_CURVE = 15  # excess kurtosis
_ON_A_LINE = 400_000  # cells
_GLANCE = 2000  # values
_CELLS = 2**14
_SEARCH_CHUNK = 65_536


class Moments(NamedTuple):
    """The size, range and moments of a column, in a form that chunks can be merged in."""

    seen: int
    low: float
    high: float
    mean: float
    sd: float
    skewness: float
    excess_kurtosis: float


def moments_of(values: np.ndarray) -> Moments:
    low = values.min(initial=np.inf)
    if np.isnan(low):
        return moments_of(values[~np.isnan(values)])
    high, count = values.max(initial=-np.inf), len(values)
    if not low < high:
        return Moments(count, float(low), float(high), float(low), 0.0, 0.0, 0.0)
    mean, sums = values.mean(), np.zeros(3)
    scale = 1.0 if 1e-30 < high - low < 1e30 else high - low  # so that fourth powers stay finite
    for start in range(0, count, _CHUNK):
        x = values[start : start + _CHUNK] - mean
        x = x if scale == 1 else x / scale
        x = x.reshape(8 if len(x) == _CHUNK else 1, -1)  # on long rows, BLAS would start threads
        square = x * x
        sums += np.sum([np.vecdot(x, x), np.vecdot(square, x), np.vecdot(square, square)], axis=1)
    return _from_moments(count, low, high, mean, scale, *sums / count)


def merged_moments(parts: list[Moments]) -> Moments:
    parts = [part for part in parts if part.seen] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    seen, lows, highs, means, sds, skewness, excess = np.array(parts).T
    count, low, high, shares = int(seen.sum()), lows.min(), highs.max(), seen / seen.sum()
    if low == high:
        return parts[0]._replace(seen=count)
    mean = low + shares @ (means - low)
    gap, sd = (means - mean) / (high - low), sds / (high - low)
    third = skewness * sd**3
    central = (
        sd**2 + gap**2,
        third + 3 * gap * sd**2 + gap**3,
        (excess + 3) * sd**4 + 4 * gap * third + 6 * (gap * sd) ** 2 + gap**4,
    )
    return _from_moments(count, low, high, mean, high - low, *(central @ shares))


def _from_moments(
    count: int, low: float, high: float, mean: float, scale: float, *m: float
) -> Moments:
    """`m` holds the second to fourth central moments, in units of `scale`."""
    return Moments(
        count, low, high, mean, m[0] ** 0.5 * scale, m[1] / m[0] ** 1.5, m[2] / m[0] ** 2 - 3
    )


@dataclass(frozen=True, eq=False)
class ColumnTransform:
    kind: Literal["rank", "log1p", "codes"]
    reason: str
    knots: np.ndarray  # values above their normal scores, or two codes above 0 and 1

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.kind == "log1p":
            return np.log1p(values)
        return interpolate(values, *self.knots)

    def undo(self, values: np.ndarray) -> np.ndarray:
        if self.kind == "log1p":
            return np.expm1(values)
        return np.interp(values, self.knots[1], self.knots[0])


def why_not_normal(sample: np.ndarray, moments: Moments, group: np.ndarray | None) -> str | None:
    """The reason to transform a column, if any. `moments` are those of the whole column."""
    reason = _departure(sample, moments)
    if reason is None or group is None or not _departure(sample, moments_of(sample)):
        return reason
    # Groups that differ skew the whole, though each is normal and the model is right.
    part = np.where(np.bincount(group)[group] < _SMALL_GROUP, -1, group)
    parts = (sample[part == label] for label in np.unique(part))
    return reason if any(_departure(values, moments_of(values)) for values in parts) else None


def is_explained(
    sample: np.ndarray, moments: Moments, reason: str, *, bends: bool, wild: bool
) -> bool:
    """Whether a curve or a mixture (`bends`), or outliers (`wild`), can account for the reason."""
    if reason == "mostly one value" or not (bends or wild):
        return False
    low, median, high = np.nanquantile(sample, [0.2, 0.5, 0.8])
    lopsided = abs(low + high - 2 * median) > (high - low) * (0.18 + 2 * moments.seen**-0.5)
    return bool((bends and moments.excess_kurtosis < _BEYOND_A_CURVE) or (wild and not lopsided))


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
    return not any(_departure(residual, moments_of(residual)) for residual in residuals)


def choose_knots(sample: np.ndarray, moments: Moments) -> np.ndarray:
    """A bounded number of quantiles, between which normal scores are close to linear."""
    ordered = np.sort(np.append(sample[~np.isnan(sample)], [moments.low, moments.high]))
    count = len(ordered)
    edge = ndtri(0.5 / count)
    knots = np.unique(ordered[(ndtr(np.linspace(edge, -edge, _KNOTS)) * count).astype(int)])
    # The score jumps on either side of a run of ties, so its neighbours are knots too.
    first, after = np.searchsorted(ordered, knots), np.searchsorted(ordered, knots, "right")
    neighbours = np.concatenate([first - 1, after])[np.tile(after - first > 1, 2)]
    return np.union1d(knots, ordered[np.clip(neighbours, 0, count - 1)])


def normal_scores(
    knots: np.ndarray, mid_ranks: np.ndarray, count: int, reason: str
) -> ColumnTransform:
    return ColumnTransform("rank", reason, np.stack([knots, ndtri(mid_ranks / count)]))


def scores_above_zero(sample: np.ndarray, moments: Moments) -> ColumnTransform:
    """Normal scores, counted from where the zeros end. A negative amount is taken for 0."""
    positive = np.append(sample[sample > 0], moments.high)
    knots = choose_knots(positive, moments_of(positive))
    others = np.count_nonzero(sample <= 0) or 0.5
    scores = ndtri((others + np.append(0, mid_ranks(positive, knots))) / (others + len(positive)))
    return ColumnTransform(
        "rank", "often zero", np.stack([np.append(0, knots), scores - scores[0]])
    )


def _departure(sample: np.ndarray, moments: Moments) -> str | None:
    """A departure must be both large and more than a normal sample of this size would show."""
    count = max(moments.seen, 1)
    glance = sample[np.random.default_rng(0).integers(len(sample), size=_GLANCE)]
    if (
        count >= 10
        and not _edge_share(glance, moments) < 0.2
        and _edge_share(sample, moments) > 0.5
    ):
        return "mostly one value"
    if abs(moments.skewness) > max(1.0, 3.2 * np.sqrt(6 / (count + 6))):
        return "skewed"
    if moments.excess_kurtosis > max(2.0, 7 * np.sqrt(24 / (count + 15))):
        return "heavy-tailed"
    return None


def _edge_share(values: np.ndarray, moments: Moments) -> float:
    """Of the values, at 0, the minimum or the maximum."""
    most = max(np.count_nonzero(values == edge) for edge in (0, moments.low, moments.high))
    return most / seen if (seen := np.count_nonzero(values == values)) else np.nan


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Mid-ranks from -0.5 to 0.5. A missing value is in the middle."""
    ranks, seen = np.zeros(len(values)), ~np.isnan(values)
    _, index, counts = np.unique(values[seen], return_inverse=True, return_counts=True)
    ranks[seen] = ((counts.cumsum() - counts / 2) / max(1, seen.sum()) - 0.5)[index]
    return ranks


def nearest_seen(transform: ColumnTransform | None, values: np.ndarray) -> np.ndarray:
    """Values that users really have. Only a rank transform remembers any."""
    if transform is None or transform.kind != "rank":
        return values.clip(min=0) if transform and transform.kind == "log1p" else values
    seen = transform.knots[0]
    return seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, values)]


def interpolate(values: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """As `np.interp`, and several times faster than its binary search of each value."""
    if len(values) < _CELLS:
        return np.interp(values, knots, heights)
    # Segment i ends at knot i, and the first and last are flat.
    slopes = np.pad(np.diff(heights) / np.diff(knots), 1)
    result, heights = np.empty(len(values)), np.append(heights[0], heights)
    starts = np.append(knots[0], knots)
    for rows, index in _located(values, knots):
        beyond = values[rows] - starts.take(index, mode="clip")
        beyond *= slopes.take(index, mode="clip")
        np.add(beyond, heights.take(index, mode="clip"), out=result[rows])
    return result


def mid_ranks(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """How many values lie below each knot, and half of those on it."""
    values = values[~np.isnan(values)] if np.isnan(values.min(initial=0.0)) else values
    reached, on = np.zeros((2, len(knots) + 1))
    for rows, index in _located(values, knots):
        reached += np.bincount(index, minlength=len(reached))
        tied = values[rows] == np.append(np.nan, knots).take(index, mode="clip")
        on += np.bincount(index[tied], minlength=len(on))
    return reached.cumsum()[:-1] + on[1:] / 2


def _located(values: np.ndarray, knots: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """In chunks: the rows, and how many knots each value has reached."""
    low, centre, high = knots[[len(knots) * 2 // 5, len(knots) // 2, len(knots) * 3 // 5]]
    scale = high - low or 1.0

    def cell_of(x: np.ndarray) -> np.ndarray:
        """Fine near the centre and coarse in the tails, where few values are."""
        offset = x - centre
        divisor = np.abs(offset)
        divisor += scale
        offset /= divisor
        offset += 1
        with np.errstate(invalid="ignore"):  # a missing value gets any knot, and stays missing
            return np.multiply(offset, _CELLS / 2, out=offset).astype(np.intp)

    inside = np.bincount(cell_of(knots), minlength=_CELLS + 1)
    before = np.where(inside > 1, -1, inside.cumsum() - inside)
    following = np.append(knots, np.inf)
    for start in range(0, len(values), _SEARCH_CHUNK):
        x = values[start : start + _SEARCH_CHUNK]
        index = before.take(cell_of(x), mode="clip")
        (crowded,) = (index < 0).nonzero()
        index += x >= following.take(index, mode="clip")
        index[crowded] = np.searchsorted(knots, x[crowded], "right")
        yield slice(start, start + _SEARCH_CHUNK), index
