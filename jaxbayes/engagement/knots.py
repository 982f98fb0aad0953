"""Placing many values among sorted knots, several times faster than a binary search of each."""

from collections.abc import Iterator

import numpy as np

_CELLS = 2**14
_CHUNK = 16_384


def interpolate(values: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """As `np.interp`."""
    if len(values) < _CELLS:
        return np.interp(values, knots, heights)
    result, slopes = np.empty(len(values)), np.append(np.diff(heights) / np.diff(knots), 0.0)
    for rows, beyond, index in _located(values, knots):
        beyond *= slopes.take(index, mode="clip")
        np.add(beyond, heights.take(index, mode="clip"), out=result[rows])
    return result


def mid_ranks(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """How many values lie below each knot, and half of those on it. The knots span the values."""
    counts = np.zeros(2 * len(knots))
    for _, beyond, index in _located(values[~np.isnan(values)], knots):
        counts += np.bincount(2 * index + (beyond > 0), minlength=len(counts))
    return (counts.cumsum() - counts / 2)[::2]


def _located(
    values: np.ndarray, knots: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """In chunks: the rows, how far each value is past the last knot it reaches, and which."""
    low, centre, high = knots[[len(knots) * 2 // 5, len(knots) // 2, len(knots) * 3 // 5]]
    scale = high - low or 1.0

    def cell_of(x: np.ndarray) -> np.ndarray:
        """Fine near the centre and coarse in the tails, where few values are."""
        offset = x - centre
        offset /= np.abs(offset) + scale
        offset += 1
        offset *= _CELLS / 2
        with np.errstate(invalid="ignore"):  # a missing value gets any knot, and stays missing
            return offset.astype(np.intp)

    inside = np.bincount(cell_of(knots), minlength=_CELLS + 1)
    crowded = -2
    before = np.where(inside > 1, crowded, inside.cumsum() - inside - 1)
    following = np.append(knots, [np.inf, np.inf])
    for start in range(0, len(values), _CHUNK):
        rows = slice(start, start + _CHUNK)
        x = values[rows].clip(knots[0], knots[-1])
        index = before.take(cell_of(x), mode="clip")
        (unsure,) = (index == crowded).nonzero()
        index += x >= following.take(index + 1, mode="clip")
        index[unsure] = np.searchsorted(knots, x[unsure], "right") - 1
        x -= knots.take(index, mode="clip")
        yield rows, x, index
