"""Sufficient statistics, in the form of a few weighted users.

Under shared noise the likelihood sees only the count, mean and scatter of the users that have the
same group and the same missing cells. For k columns, k + 1 weighted points can match all three, so
the likelihood of a row is the only one that has to be written.
"""

from dataclasses import replace

import numpy as np

from jaxbayes.engagement.users import Users


def split_alike(users: Users, at_least: int) -> tuple[list[np.ndarray | None], np.ndarray]:
    """Sets of `at_least` users with one group and one pattern of missing cells, and the rest.

    A set of None stands for all users.
    """
    key = np.zeros(1, np.int64) if users.group is None else users.group.astype(np.int64)
    for column in users.values:
        if np.isnan(column.min(initial=0.0)):
            if key.max() >= 2**61:
                key = np.unique(key, return_inverse=True)[1]
            key = 2 * key + np.isnan(column)
    if len(users) < at_least:
        return [], np.arange(len(users))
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


def compress(users: Users) -> tuple[Users, np.ndarray]:
    """Stand-ins, already standardised, and their weights. Errors stated per row are left out."""
    size = len(users.values)
    sets, rest = split_alike(users, at_least=size + 2)
    points = [users.standardised(rest), *(_stand_ins(users, rows) for rows in sets)]
    counts = [len(users) if rows is None else len(rows) for rows in sets]
    weights = np.concatenate([np.ones(len(rest)), np.repeat(counts, size + 1) / (size + 1)])
    firsts = np.array([0 if rows is None else rows[0] for rows in sets], dtype=int)
    like = np.concatenate([rest, np.repeat(firsts, size + 1)])
    return (
        replace(
            users,
            design=replace(users.design, origin=np.zeros(size)),
            values=list(np.hstack(points) * users.design.unit[:, None]),
            group=None if users.group is None else users.group[like],
            stated={},
        ),
        weights,
    )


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


def _stand_ins(users: Users, rows: np.ndarray | None) -> np.ndarray:
    size = len(users.values)
    count, total, squares = 0, np.zeros(size), np.zeros((size, size))
    # Centring on a rough mean first keeps the squares exact.
    pilot = users.standardised(slice(64) if rows is None else rows[:64]).mean(axis=1)[:, None]
    for chunk in users.chunks(rows):
        values = users.standardised(chunk)
        values -= pilot
        count, total = count + values.shape[1], total + values.sum(axis=1)
        squares += values @ values.T
    mean = total / count
    variances, axes = np.linalg.eigh(np.nan_to_num(squares / count - np.outer(mean, mean)))
    # The corners of a regular simplex, with mean 0 and covariance I.
    corners = np.hstack([np.eye(size) * np.sqrt(size + 1), np.zeros((size, 1))])
    corners[:, :size] += (1 - np.sqrt(size + 1)) / size
    corners[:, size] = -1.0
    return pilot + mean[:, None] + (axes * np.sqrt(np.maximum(variances, 0))) @ corners
