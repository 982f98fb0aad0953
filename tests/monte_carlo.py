"""Comparisons whose tolerance is the Monte Carlo error."""

import numpy as np
from arviz_stats.base import array_stats

LIMIT = 4.5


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
