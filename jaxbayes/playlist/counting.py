"""Counting in logs, which stays accurate at a million songs."""

from typing import Any

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

NEGLIGIBLE = 1e-22


def log_choose(n: Any, k: Any) -> np.ndarray:
    """-inf where there is no way to choose."""
    n, k = np.asarray(n), np.asarray(k)
    possible = (k >= 0) & (k <= n)
    n, k = n * possible, k * possible
    largest = int(n.max(initial=0))
    if n.size > largest:  # a table is quicker than three evaluations for each entry
        table = gammaln(np.arange(1.0, largest + 2))
        return np.where(possible, table[n] - table[k] - table[n - k], -np.inf)
    return np.where(possible, gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1), -np.inf)


def log_hypergeometric(drawn: Any, marked: Any, others: Any, draws: Any) -> np.ndarray:
    ways = log_choose(marked, drawn) + log_choose(others, draws - drawn)
    return ways - log_choose(marked + others, draws)


def binomial(successes: Any, trials: Any, chance: float) -> np.ndarray:
    failures = np.maximum(trials - successes, 0)
    logs = log_choose(trials, successes) + xlogy(successes, chance) + xlog1py(failures, -chance)
    return np.exp(logs)


def log_beta_binomial(count: np.ndarray, trials: int, prior: tuple[float, float]) -> np.ndarray:
    return log_choose(trials, count) + log_sequence_chance(count, trials - count, prior)


def log_sequence_chance(bad: Any, good: Any, prior: tuple[float, float]) -> np.ndarray:
    """The chance that particular songs are bad and particular others good, under a Beta prior."""
    a, b = prior
    rising = gammaln(a + bad) - gammaln(a) + gammaln(b + good) - gammaln(b)
    return rising - gammaln(a + b + bad + good) + gammaln(a + b)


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


def smooth_on_range(function: Any, low: int, high: int, nodes: int = 2000) -> np.ndarray:
    """A smooth, costly `function` at each whole number from `low` to `high`.

    A long range is interpolated between nodes that close up to every number at the two ends.
    """
    if high - low < nodes:
        return function(np.arange(low, high + 1))
    from scipy.interpolate import make_interp_spline

    share = np.sin(np.pi / 2 * np.sin(np.linspace(0, np.pi / 2, nodes)) ** 2) ** 2
    at = np.unique(np.rint(low + (high - low) * share).astype(np.int64))
    return make_interp_spline(at, function(at), k=5)(np.arange(low, high + 1))
