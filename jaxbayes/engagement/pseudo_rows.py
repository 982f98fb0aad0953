"""Sufficient statistics, in the form of a few weighted pseudo-rows.

Where all rows have one noise covariance, the likelihood sees only the count, mean and scatter of
the users that have the same group and missing cells. For k columns, k + 1 weighted points can
match all three, so the likelihood of a row is the only one that has to be written. Chunks merge by
being compressed again together, and a column can be dropped afterwards.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxbayes.threads import map_on_cores

Columns = Sequence[np.ndarray] | np.ndarray

_CHUNK_VALUES = 65_536
_CHUNKS_A_TASK = 16
_MOST_PSEUDO_CELLS = 2**23
_BAND = 0.5  # in sds of engagement


class PseudoRows(NamedTuple):
    values: np.ndarray  # (column, point), less an origin; NaN where missing
    group: np.ndarray
    weights: np.ndarray

    @classmethod
    def merged(cls, parts: list["PseudoRows"]) -> "PseudoRows":
        values, group, weights = (
            np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)
        )
        return compress(values, group, np.zeros(len(values)), weights)

    def counts(self, groups: int, signals: int) -> np.ndarray:
        """Users with at least one value, by group."""
        weights = self.weights * ~np.isnan(self.values[:signals]).all(axis=0)
        return np.bincount(self.group, weights, groups).round().astype(np.int64)

    def totals(self, groups: int) -> np.ndarray:
        """(the cells seen and their sum, group, column)"""
        terms = ~np.isnan(self.values), np.nan_to_num(self.values)
        by_group = [[np.bincount(self.group, self.weights * v, groups) for v in t] for t in terms]
        return np.swapaxes(by_group, 1, 2)


def merged_pseudo_rows(
    parts: list[PseudoRows | None],
    merge: Callable[[list[PseudoRows]], PseudoRows] = PseudoRows.merged,
) -> PseudoRows | None:
    """None if they would be too many."""
    found = [part for part in parts if part is not None]
    merged = merge(found) if len(found) == len(parts) else None
    return merged if merged and merged.values.size <= _MOST_PSEUDO_CELLS else None


def split_alike(
    columns: Columns, group: np.ndarray | None, at_least: int
) -> tuple[list[np.ndarray | None], np.ndarray]:
    """Sets of `at_least` users with one group and one pattern of missing cells, and the rest.

    A set of None stands for all users.
    """
    key = np.zeros(1, np.int64) if group is None else group.astype(np.int64)
    for column in columns:
        if np.isnan(column.min(initial=0.0)):
            if key.max() >= 2**61:
                key = np.unique(key, return_inverse=True)[1]
            key = 2 * key + np.isnan(column)
    if len(columns[0]) < at_least:
        return [], np.arange(len(columns[0]))
    if key.min() == key.max():
        return [None], np.arange(0)
    # NumPy sorts 16-bit keys by radix, in linear time.
    order = np.argsort(key.astype(np.uint16) if key.max() < 2**16 else key, kind="stable")
    ordered = key[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    sizes = np.diff(starts)
    large = np.flatnonzero(sizes >= at_least)
    rest = order[np.repeat(sizes < at_least, sizes)]
    return [order[starts[i] : starts[i + 1]] for i in large], rest


def compress(
    columns: Columns,
    group: np.ndarray | None,
    origin: np.ndarray,
    weights: np.ndarray | None = None,
    corners: np.ndarray | None = None,
) -> PseudoRows:
    """`corners` are (column, point), with mean 0 and covariance I; by default, the fewest."""
    size, count = len(columns), len(columns[0])
    corners = simplex(size) if corners is None else corners
    each = corners.shape[1]
    sets, rest = split_alike(columns, group, at_least=each + 1)
    firsts = np.array([0 if rows is None else rows[0] for rows in sets], dtype=int)
    # Centring on one of its own rows keeps a set's squares exact.
    pivots = np.array([column[firsts] for column in columns]).T
    step = max(256, _CHUNK_VALUES // size)
    tasks: list[tuple[int, Sequence[int] | np.ndarray]] = []
    for index, rows in enumerate(sets):
        members = range(count) if rows is None else rows
        starts = range(0, len(members), step * _CHUNKS_A_TASK)
        tasks += [(index, members[start : start + step * _CHUNKS_A_TASK]) for start in starts]

    def sums_of(task: tuple[int, Sequence[int] | np.ndarray]) -> np.ndarray:
        """Products of the columns and a column of ones."""
        (index, members), sums = task, np.zeros((size + 1, size + 1))
        block = np.ones((size + 1, min(step, len(members))))
        for start in range(0, len(members), step):
            some = members[start : start + step]
            rows = slice(some.start, some.stop) if isinstance(some, range) else some
            filled = block[:, : len(some)]
            for line, column, pivot in zip(filled, columns, pivots[index], strict=False):
                np.subtract(column[rows], pivot, out=line)
            weighted = filled if weights is None else filled * weights[rows]
            # Leaving out the last row keeps BLAS off its symmetric routine, four times slower here.
            sums[:-1] += filled[:-1] @ weighted.T
            sums[-1, -1] += len(some) if weights is None else weighted[-1].sum()
        return sums

    sums = np.zeros((len(sets), size + 1, size + 1))
    found = map_on_cores(sums_of, tasks) if count > 4 * step else map(sums_of, tasks)
    for (index, _), part in zip(tasks, found, strict=True):
        sums[index] += part
    points = (pivots - origin)[..., None] + _matching_points(sums, corners)
    like = np.concatenate([rest, np.repeat(firsts, each)])
    return PseudoRows(
        np.hstack([np.array([column[rest] for column in columns]) - origin[:, None], *points]),
        np.zeros(len(like), np.int32) if group is None else group[like],
        np.concatenate(
            [
                np.ones(len(rest)) if weights is None else weights[rest],
                np.repeat(sums[:, -1, -1], each) / each,
            ]
        ),
    )


def distinct_rows(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """One row of each set of equal ones, and each row's set."""
    place, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        if len(levels) == len(place):
            return codes, codes
        if size * len(levels) >= 2**62:
            place, size = pd.factorize(place)[0], len(place)
        place, size = place * len(levels) + codes, size * len(levels)
    place, sets = pd.factorize(place)
    first = np.empty(len(sets), np.int64)
    first[place] = np.arange(len(place))
    return first, place


def merge_alike(parts: list[PseudoRows], normal: np.ndarray, gains: np.ndarray) -> PseudoRows:
    """Pseudo-rows where only the columns marked `normal` may be replaced by their moments.

    The other cells' chances depend on those through one weighted sum, which `gains` roughly gives.
    So only rows with the same other cells, and nearly the same sum, are merged.
    """
    values, group, weights = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
    band = np.floor(gains @ np.nan_to_num(values[normal]) / _BAND)
    first, place = distinct_rows([*values[~normal], group, band])
    if not normal.any():
        return PseudoRows(values[:, first], group[first], np.bincount(place, weights))
    axes = np.sqrt(len(gains)) * np.eye(len(gains))  # opposite pairs, as a simplex is skewed
    points = compress(values[normal], place, 0 * gains, weights, np.hstack([axes, -axes]))
    like = first[points.group]
    merged = values[:, like]
    merged[normal] = points.values
    return PseudoRows(merged, group[like], points.weights)


def pairwise_correlation(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (column, row) with NaN: each pair's correlation where both are seen, and that count."""
    seen = ~np.isnan(values)
    filled = np.where(seen, values, 0.0)
    weighted = (seen * weights).T
    count = seen @ weighted
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = filled @ weighted / count
        variance = filled**2 @ weighted / count - mean**2
        covariance = (filled * weights) @ filled.T / count - mean * mean.T
        correlation = covariance / np.sqrt(variance * variance.T)
    defined = (variance > 1e-12 * mean**2) & (variance.T > 1e-12 * mean.T**2)
    return np.where(defined, correlation, 0.0), count


def _matching_points(sums: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(set, column, point), with the mean and covariance of each set."""
    moments = sums / sums[:, -1:, -1:]
    mean = moments[:, :-1, -1:]
    covariance = np.nan_to_num(moments[:, :-1, :-1] - mean * mean.mT)
    sd = np.sqrt(np.abs(np.diagonal(covariance, axis1=1, axis2=2)))[..., None]
    unit = np.where(sd > 0, sd, 1.0)
    variances, axes = np.linalg.eigh(covariance / unit / unit.mT)
    return mean + sd * (axes * np.sqrt(np.maximum(variances, 0))[:, None]) @ corners


def simplex(size: int) -> np.ndarray:
    """(column, point): the corners of a regular one, with mean 0 and covariance I."""
    corners = np.hstack([np.eye(size) * np.sqrt(size + 1), np.zeros((size, 1))])
    corners[:, :size] += (1 - np.sqrt(size + 1)) / size
    corners[:, size] = -1.0
    return corners
