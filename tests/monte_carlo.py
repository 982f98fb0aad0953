"""Comparisons whose tolerance is the Monte Carlo error."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

LIMIT = 4.5
LEAST_P = 1e-4


def errors_off(draws, mean, sd, reference_draws=np.inf):
    """How many standard errors the mean and sd of (chain, draw) lie from the given ones."""
    z = (np.asarray(draws) - mean) / sd
    slack = 1 / np.sqrt(reference_draws)
    return max(
        abs(z.mean()) / np.hypot(array_stats.mcse(z), slack),
        abs((z**2).mean() - 1) / np.hypot(array_stats.mcse(z**2), (z**2).std() * slack),
    )


def assert_moments(draws, mean, sd, reference_draws=np.inf):
    shape = draws.shape[2:]
    mean, sd = np.broadcast_to(mean, shape), np.broadcast_to(sd, shape)
    for index in np.ndindex(shape):
        off = errors_off(draws[:, :, *index], mean[index], sd[index], reference_draws)
        assert off < LIMIT, f"element {index} is {off:.1f} standard errors off"


def assert_recovers(draws, truth, sds=4.0):
    """The truth lies within a few posterior sds of the posterior mean."""
    gap = np.abs(draws.mean(axis=(0, 1)) - truth)
    assert (gap <= sds * draws.std(axis=(0, 1)) + 1e-12).all(), (draws.mean(axis=(0, 1)), truth)


def assert_share(hits, chance, slack=0.0):
    error = np.sqrt(chance * (1 - chance) / np.size(hits))
    assert abs(np.mean(hits) - chance) < LIMIT * error + slack


def _pooled(counts, weights):
    """Merge neighbouring cells until each weighs at least 10, as a chi-square test needs."""
    cell, cells, weight = 0, [], 0.0
    for each in weights:
        cell, weight = (cell + 1, each) if weight >= 10 else (cell, weight + each)
        cells.append(cell)
    cells = np.minimum(cells, max(0, cell - (weight < 10)))
    return [np.bincount(cells, column) for column in counts]


def fit_p_value(runs, law):
    """Of a chi-square test that `runs` come from `law`."""
    values = np.arange(min(runs.min(), law.support()[0]), max(runs.max(), law.support()[1]) + 1)
    expected = len(runs) * law.pmf(values)
    observed = np.bincount((runs - values[0]).astype(int), minlength=len(values))
    if observed[expected == 0].any():
        return 0.0
    observed, expected = _pooled([observed, expected], expected)
    return stats.chisquare(observed, expected).pvalue if len(observed) > 1 else 1.0


def same_law_p_value(first, second):
    """Of a chi-square test that two sets of runs come from one law."""
    index = np.unique(np.concatenate([first, second]), return_inverse=True)[1]
    counts = [
        np.bincount(part, minlength=index.max() + 1) for part in np.split(index, [len(first)])
    ]
    smaller_share = min(len(first), len(second)) / len(index)
    table = _pooled(counts, smaller_share * sum(counts))
    return stats.chi2_contingency(table).pvalue
