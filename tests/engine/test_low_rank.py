"""Many parameters, of which a diagonal whitening misses only a few directions."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbayes as jb
from tests.monte_carlo import LIMIT, assert_moments, errors_off

GROUPS, PRIOR_SD, NOISE = 200, 1.0, 0.2
Y = 3 + np.random.default_rng(0).standard_normal(GROUPS)


def logdensity(params):
    """The data fix each sum of the intercept and an effect, but not the intercept."""
    errors = (Y - params["a"] - params["u"]) / NOISE
    return -0.5 * ((errors**2).sum() + (params["u"] ** 2).sum() / PRIOR_SD**2)


def sample(**options):
    return jb.sample(logdensity, {"a": 0.0, "u": np.zeros(GROUPS)}, progress=False, **options)


def assert_is_exact(post):
    variance = PRIOR_SD**2 + NOISE**2
    sd, pull = (variance / GROUPS) ** 0.5, PRIOR_SD**2 / variance
    assert post.sampler == "hmc"
    assert post.diagnostics.min_ess_bulk > 2000
    assert_moments(post["a"], Y.mean(), sd)
    assert_moments(
        post["u"][..., :5], pull * (Y[:5] - Y.mean()), np.hypot(pull**0.5 * NOISE, pull * sd)
    )
    assert errors_off(post["a"], Y.mean(), 1.2 * sd) > LIMIT


def test_a_ridge_among_many_parameters_takes_a_few_fixed_steps():
    assert_is_exact(sample())


@pytest.mark.thorough
@pytest.mark.usefixtures("as_on_a_gpu")
def test_chains_side_by_side():
    assert_is_exact(sample())


@pytest.mark.thorough
def test_a_heavy_tail_among_many_parameters_keeps_its_mass():
    def with_a_tail(params):
        return logdensity(params) - 2 * jnp.log1p(params["t"] ** 2 / 3)

    post = jb.sample(with_a_tail, {"t": 0.0, "a": 0.0, "u": np.zeros(GROUPS)}, progress=False)
    assert_moments(1.0 * (np.abs(post["t"]) > stats.t(3).ppf(0.975)), 0.05, (0.05 * 0.95) ** 0.5)
