"""Mass that a search from one start would miss, and posteriors that have no finite mass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

import jaxbayes as jb
from tests.monte_carlo import assert_moments

SLOTS = 6


def mixture(params, data):
    each = norm.logpdf(params["x"], data["means"], data["sds"][:, None]).sum(axis=1)
    return jax.nn.logsumexp(each + jnp.log(data["weights"]))


def parts(weights, means, sds, size=3):
    """Padded with parts of no weight, so that one compiled program serves every case."""
    centres = np.resize(np.array(means, float), SLOTS)[:, None] * np.eye(1, size)
    shares = np.r_[weights, np.zeros(SLOTS - len(weights))] / np.sum(weights)
    return {"weights": shares, "means": centres, "sds": np.resize(np.array(sds, float), SLOTS)}


def assert_is_the_mixture(post, data):
    mean = data["weights"] @ data["means"]
    square = data["weights"] @ (data["means"] ** 2 + data["sds"][:, None] ** 2)
    assert_moments(post["x"], mean, np.sqrt(square - mean**2))


@pytest.mark.parametrize(
    "data",
    [
        parts([1, 1], [0, 20], [1]),
        parts([1, 1], [0, -300], [1]),
        parts([1, 4], [-9, 9], [0.3, 1]),
        parts([1] * 6, np.arange(6) * 10, [0.5]),
        parts([1, 1], [0, 0], [0.01, 1]),
    ],
    ids=["far", "very far", "unequal", "six", "spike and slab"],
)
def test_every_part_gets_its_true_weight_from_one_start(data):
    post = jb.sample(mixture, {"x": np.full(3, 0.001)}, data=data)
    assert_is_the_mixture(post, data)
    assert f"between {np.count_nonzero(data['weights'])} modes" in str(post)


def test_modes_that_overlap_do_not_count_twice():
    data = parts([1, 1, 1], [-1.5, 1.5, 30], [1])
    assert_is_the_mixture(jb.sample(mixture, {"x": np.full(3, 0.001)}, data=data), data)


@pytest.mark.thorough
@pytest.mark.parametrize("start", [0.0, 0.5])
def test_a_slab_under_a_spike_in_ten_dimensions(start):
    data = parts([1, 1], [0, 0], [0.1, 1], size=10)
    assert_is_the_mixture(jb.sample(mixture, {"x": np.full(10, start)}, data=data), data)
    assert_is_the_mixture(jb.sample_many(mixture, {"x": np.full(10, start)}, [data])[0], data)


@pytest.mark.thorough
def test_a_search_that_keeps_finding_modes_is_not_ok():
    with pytest.warns(jb.ConvergenceWarning, match="still finding more"):
        post = jb.sample(
            lambda p: 20 * jnp.cos(p["x"]) - (p["x"] / 1e4) ** 2, {"x": 0.0}, draws=100
        )
    assert not post.diagnostics.ok


def logistic(params, row, prior_precision):
    logit = params["a"] + params["b"] * row["x"] + params["c"] * row["flag"]
    return row["y"] * logit - jnp.logaddexp(0, logit)


def fit_logistic(y, x, flag, precisions):
    def log_prior(params, precisions):
        return -precisions @ jnp.array([params[name] for name in "abc"]) ** 2

    rows, init = {"x": x, "y": y, "flag": flag}, dict.fromkeys("abc", 0.0)
    return jb.sample_rows(
        logistic, rows, init, log_prior=log_prior, data=np.array(precisions, float)
    )


X, NOISE = np.random.default_rng(0).normal(size=(2, 50))
FLAG = np.arange(50) < 4


@pytest.mark.parametrize(
    ("y", "flag", "precisions", "names"),
    [
        (X > 0, FLAG, [0, 0, 1], "'b':"),
        (X > 1, FLAG, [0, 0, 1], "'a', 'b':"),
        ((X > NOISE) | FLAG, FLAG, [0, 0, 0], "'c':"),
        (X > NOISE, FLAG & False, [0, 0, 0], "'c':"),
        (X > NOISE, FLAG | True, [0, 0, 0], "'a', 'c':"),
    ],
    ids=["separated", "off centre", "one group separated", "no data", "collinear"],
)
def test_an_unbounded_posterior_names_its_parameters_and_gives_no_numbers(
    y, flag, precisions, names
):
    with pytest.warns(jb.ConvergenceWarning, match=f"unbounded in {names} .* needs a proper prior"):
        post = fit_logistic(y, X, flag, precisions)
    assert np.isnan(post["b"]).all()
    assert "unbounded" in str(post)


@pytest.mark.thorough
def test_a_prior_mends_separation():
    assert fit_logistic(X > 0, X, FLAG, [0.01, 0.01, 1]).diagnostics.ok
