"""A linear regression, whose posterior is known exactly."""

import numpy as np

import jaxbayes as jb
from tests.monte_carlo import assert_moments


def make_rows(count, seed=0):
    """Sorted, so that no part of them resembles the whole."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(count), np.sort(rng.normal(size=count))])
    return {"x": x, "y": x @ [1.0, -2.0] + 0.3 * x[:, 1] ** 2 + rng.normal(size=count)}


def in_chunks(rows, size):
    starts = range(0, len(rows["y"]), size)
    return lambda: ({name: v[start : start + size] for name, v in rows.items()} for start in starts)


def sample(rows, prior_precision=500.0, **options):
    """The prior is strong enough to show if it is counted twice."""
    return jb.sample_rows(
        lambda p, row: -0.5 * (row["y"] - row["x"] @ p["beta"]) ** 2,
        rows,
        {"beta": np.zeros(2)},
        log_prior=lambda p: -0.5 * prior_precision * (p["beta"] ** 2).sum(),
        **options,
    )


def assert_exact(draws, rows):
    covariance = np.linalg.inv(rows["x"].T @ rows["x"] + 500 * np.eye(2))
    assert_moments(draws, covariance @ rows["x"].T @ rows["y"], np.sqrt(covariance.diagonal()))
