"""MCSE, bulk and tail ESS, and rank-normalised split R-hat (Vehtari and others, 2021).

ArviZ gives the same numbers one scalar at a time, which takes longer than sampling them does.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.special import ndtri

from jaxbayes.threads import map_on_cores

MEASURES = ("mcse", "ess_bulk", "ess_tail", "rhat")
_FAILED = (math.inf, 0.0, 0.0, math.inf)
_FEWEST_DRAWS = 8
_VALUES_AT_ONCE = 32_768


def measure(draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """MEASURES for each scalar of (chain, draw, ...), as (scalar, measure). NaN for a constant."""
    parts = [np.moveaxis(v.reshape(*v.shape[:2], -1), -1, 0) for v in draws.values()]
    scalars = np.concatenate(parts, dtype=float)
    table = np.full((len(scalars), len(MEASURES)), np.nan)
    with np.errstate(all="ignore"):
        spread = np.ptp(scalars, axis=(1, 2))
    broken = ~np.isfinite(spread) | (scalars.shape[2] < _FEWEST_DRAWS)
    table[broken] = _FAILED

    def fill(rows: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            found = _measures((scalars[rows] - scalars[rows, :1, :1]) / spread[rows, None, None])
        found[:, 0] *= spread[rows]
        table[rows] = np.where(np.isnan(found), _FAILED, found)

    (moving,), step = np.nonzero(~broken & (spread > 0)), 1 + _VALUES_AT_ONCE // scalars[0].size
    map_on_cores(fill, (moving[start : start + step] for start in range(0, len(moving), step)))
    return dict(zip(draws, np.split(table, np.cumsum([*map(len, parts)])[:-1]), strict=True))


def _measures(draws: np.ndarray) -> np.ndarray:
    """From (scalar, chain, draw)."""
    half, flat = draws.shape[2] // 2, draws.reshape(len(draws), -1)
    halves = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    low, median, high = np.quantile(flat, [0.05, 0.5, 0.95], axis=1)[..., None, None]
    scores = _normal_scores(halves)
    mean, bulk, *tails = _ess(np.stack([halves, scores, halves <= low, halves <= high]))
    rhat = np.fmax(_rhat(scores), _rhat(_normal_scores(np.abs(halves - median))))
    return np.column_stack(
        [flat.std(axis=1, ddof=1) / np.sqrt(mean), bulk, np.minimum(*tails), rhat]
    )


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    flat = draws.reshape(len(draws), -1)
    scores, count = np.empty(flat.shape), flat.shape[1]
    for out, values, order in zip(scores, flat, flat.argsort(axis=1), strict=True):
        edges = np.flatnonzero(np.diff(values[order], prepend=-np.inf, append=np.inf))
        out[order] = np.repeat(_by_twice_the_rank(count)[edges[:-1] + edges[1:]], np.diff(edges))
    return scores.reshape(draws.shape)


@lru_cache(maxsize=4)
def _by_twice_the_rank(count: int) -> np.ndarray:
    return ndtri(((np.arange(2 * count) + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _rhat(draws: np.ndarray) -> np.ndarray:
    between, within = draws.mean(axis=-1).var(axis=-1, ddof=1), draws.var(axis=-1, ddof=1)
    return np.sqrt(between / within.mean(axis=-1) + 1 - 1 / draws.shape[-1])


def _ess(draws: np.ndarray) -> np.ndarray:
    """Autocorrelations are added in pairs, made non-increasing, until a pair is not positive."""
    chains, length = draws.shape[-2:]
    means, size = draws.mean(axis=-1, keepdims=True), fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(draws - means, size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=-2)
    covariance = fft.irfft(power, size)[..., : (length - 1) // 2 * 2] / length
    total = covariance[..., :1] + means.var(axis=-2, ddof=1)
    correlation = 1 - (covariance[..., :1] * length / (length - 1) - covariance) / total
    correlation[..., 0] = 1.0
    pairs = correlation[..., ::2] + correlation[..., 1::2]
    counted = np.logical_and.accumulate(pairs > 0, axis=-1)
    counted[..., -1] = False
    following = np.take_along_axis(correlation, 2 * counted.sum(axis=-1, keepdims=True), axis=-1)
    time = 2 * (np.minimum.accumulate(pairs, axis=-1) * counted).sum(axis=-1) - 1
    time = np.maximum(time + np.maximum(following[..., 0], 0), 1 / math.log10(chains * length))
    return chains * length / np.where(total[..., 0] > 0, time, 1.0)
