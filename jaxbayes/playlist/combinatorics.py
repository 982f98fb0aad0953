"""Counting in logs, which stays accurate at a million songs.

Importing SciPy takes longer than a usual answer does, so only large playlists do it.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from jaxbayes.playlist.options import Counts, Prior

NEGLIGIBLE = 1e-22
_WORTH_SCIPY = 2**17  # values of the gamma function
_WORTH_INTERPOLATING = 5_000_000  # terms of a function, over all its range


def log_gamma(x: ArrayLike) -> np.ndarray:
    x = np.asarray(x, dtype=float)
    if x.size > _WORTH_SCIPY:
        from scipy.special import gammaln

        return gammaln(x)
    return np.fromiter(map(math.lgamma, x.ravel().tolist()), float, x.size).reshape(x.shape)


def log_factorial(n: np.ndarray) -> np.ndarray:
    return _log_factorials(int(n.max(initial=0)).bit_length())[n]


@cache
def _log_factorials(bits: int) -> np.ndarray:
    return log_gamma(np.arange(1, 2**bits + 1))


def log_power(base: ArrayLike, exponent: float | np.ndarray) -> np.ndarray:
    """Anything to the power 0 is 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(exponent == 0, 0.0, exponent * np.log(base))


def log_choose(n: Counts, k: Counts) -> np.ndarray:
    """-inf where there is no way to choose."""
    n, k = np.asarray(n), np.asarray(k)
    rest = n - k
    logs = log_factorial(n.clip(0)) - log_factorial(k.clip(0)) - log_factorial(rest.clip(0))
    return np.where((k >= 0) & (rest >= 0), logs, -np.inf)


def log_hypergeometric(drawn: Counts, marked: Counts, others: Counts, draws: Counts) -> np.ndarray:
    ways = log_choose(marked, drawn) + log_choose(others, draws - drawn)
    return ways - log_choose(marked + others, draws)


def binomial(successes: Counts, trials: Counts, chance: float) -> np.ndarray:
    failures = np.maximum(trials - successes, 0)
    logs = (
        log_choose(trials, successes)
        + log_power(chance, successes)
        + log_power(1 - chance, failures)
    )
    return np.exp(logs)


def log_beta_binomial(count: np.ndarray, trials: int, prior: Prior) -> np.ndarray:
    return log_choose(trials, count) + log_sequence_chance(count, trials - count, prior)


def log_sequence_chance(bad: Counts, good: Counts, prior: Prior) -> np.ndarray:
    """The chance that particular songs are bad and particular others good, under a Beta prior."""
    a, b = prior
    rising = log_gamma(a + bad) - log_gamma(a) + log_gamma(b + good) - log_gamma(b)
    return rising - log_gamma(a + b + (bad + good)) + log_gamma(a + b)


def plausible_counts(lowest_mean: float, highest_mean: float, most: int) -> np.ndarray:
    """The plausible values, up to `most`, of a binomial or hypergeometric with such a mean."""
    low = lowest_mean - 10 * np.sqrt(lowest_mean)
    high = highest_mean + 10 * np.sqrt(highest_mean) + 12
    return np.arange(max(0, int(low)), min(most, int(high)) + 1)


def occupied(mass: np.ndarray) -> slice:
    """The part of a vector of probabilities outside which they are negligible."""
    (index,) = (mass > NEGLIGIBLE).nonzero()
    return slice(index[0], index[-1] + 1) if len(index) else slice(0, 1)


def log_sum(terms: np.ndarray) -> np.ndarray:
    """Of the exponentials, over the last axis."""
    top = terms.max(axis=-1, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(terms - top).sum(axis=-1)) + top[..., 0]


def smooth_on_range(
    function: Callable[[np.ndarray], np.ndarray], numbers: np.ndarray, terms: int, nodes: int
) -> np.ndarray:
    """A smooth `function`, a sum of so many `terms`, at consecutive whole `numbers`.

    A costly range is interpolated between nodes that close up to every number at the two ends.
    """
    if len(numbers) <= nodes or len(numbers) * terms < _WORTH_INTERPOLATING:
        return function(numbers)
    from scipy.interpolate import make_interp_spline

    share = np.sin(np.pi / 2 * np.sin(np.linspace(0, np.pi / 2, nodes)) ** 2) ** 2
    at = np.unique(np.rint(numbers[0] + (len(numbers) - 1) * share).astype(np.int64))
    return make_interp_spline(at, function(at), k=5)(numbers)
