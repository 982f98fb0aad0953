"""Corrected draws against known posteriors, and against ones built to fool them."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes.engine import progress
from jaxbayes.engine.geometry import Whitening, margin_probes
from jaxbayes.engine.samplers import corrected
from tests.monte_carlo import LIMIT, assert_moments, errors_off

ROWS = {"y": np.random.default_rng(0).normal(3, 1, 2000)}
GRID = np.linspace(-60, 60, 240_001)


def mean_of_rows(params, row, data):
    return -0.5 * (row["y"] - params["mean"]) ** 2


def shaped(params, data):
    """The rows say nothing of `x`, so its posterior is this table of log densities."""
    return jnp.interp(params["x"], GRID, data["log_density"], left=-jnp.inf, right=-jnp.inf)


def sample(log_density, **options):
    init, data = {"mean": 0, "x": 0.1}, {"log_density": log_density}
    return jb.sample_rows(mean_of_rows, ROWS, init, log_prior=shaped, data=data, **options)


def assert_follows(draws, log_density):
    """In the middle and in both tails."""
    below = np.exp(log_density - log_density.max()).cumsum()
    for share in (0.01, 0.1, 0.4, 0.9, 0.99):
        under = draws < GRID[np.searchsorted(below, share * below[-1])]
        assert_moments(under * 1.0, share, np.sqrt(share * (1 - share)))


def test_a_skewed_posterior_is_corrected_and_not_approximated():
    log_density = stats.gamma.logpdf(GRID, 250, -249 / 249**0.5, 249**-0.5).clip(-1e4)
    post = sample(log_density, draws=10_000)
    assert post.sampler == "corrected"
    assert "corrected draws" in str(post)
    assert_follows(post["x"], log_density)
    assert_moments(post["mean"], ROWS["y"].mean(), 2000**-0.5)
    assert errors_off(post["x"], 0, 1) > LIMIT  # the normal at the mode is not the answer


FOOLS = {
    "skewed": stats.skewnorm.logpdf(GRID, 8).clip(-1e4),
    "heavy tails": stats.t.logpdf(GRID, 4),
    "normal until 3 sds, then heavy": np.where(abs(GRID) < 3, -(GRID**2) / 2, -1.5 - abs(GRID)),
    "a small wide part": np.logaddexp(
        stats.norm.logpdf(GRID), np.log(0.03) + stats.norm.logpdf(GRID, 0, 4)
    ),
    "a rival mode": np.logaddexp(stats.norm.logpdf(GRID), stats.norm.logpdf(GRID, 14) - 1),
}


@pytest.mark.parametrize("name", FOOLS)
def test_a_poor_proposal_is_noticed(name):
    post = sample(FOOLS[name])
    assert post.sampler != "corrected"
    assert_follows(post["x"], FOOLS[name])


def test_nuts_can_be_asked_for_and_the_seed_fixes_the_draws():
    normal = stats.norm.logpdf(GRID)
    assert sample(normal, sampler="nuts").sampler == "nuts"
    np.testing.assert_array_equal(sample(normal, seed=5)["x"], sample(normal, seed=5)["x"])


def test_ctrl_c_keeps_the_draws_so_far(monkeypatch):
    def advance(self, count):
        self._done += count
        if self._done > 1000:
            raise KeyboardInterrupt

    whole = sample(stats.norm.logpdf(GRID))["x"]
    monkeypatch.setattr(progress.Progress, "advance", advance)
    with pytest.warns(jb.ConvergenceWarning, match="interrupted"):
        kept = sample(stats.norm.logpdf(GRID))["x"]
    assert 200 < kept.shape[1] < 250
    np.testing.assert_array_equal(kept, whole[:, : kept.shape[1]])


def test_the_proposal_has_the_density_that_is_claimed():
    z = corrected._propose(np.random.default_rng(0), 400_000, 3)
    wide = stats.multivariate_t(np.zeros(3), df=4)
    expected = 0.97 * stats.multivariate_normal(np.zeros(3)).pdf(z[:100]) + 0.03 * wide.pdf(z[:100])
    np.testing.assert_allclose(np.exp(corrected._log_proposal(z[:100])), expected)
    weights = wide.pdf(z) / np.exp(corrected._log_proposal(z))
    assert abs(weights.mean() - 1) < LIMIT * stats.sem(weights)


def test_probes_lie_along_each_margin():
    whitening = Whitening(np.zeros(2), np.array([[1.0, 0.0], [3.0, 4.0]]))
    probes = whitening.position(margin_probes(whitening, (3,)))
    np.testing.assert_allclose(probes[:2].diagonal(), [3, 15])


def test_similar_data_compile_nothing_whichever_sampler_they_take(compilations):
    def sampler(users, seed):
        frame = jb.engagement.simulate(users=users, slope=(1, 2), errors=(0.1, 0.6), seed=seed)
        errors = {name: f"{name}_err" for name in frame.columns[:2]}
        return jb.engagement.fit(frame, errors=errors).posterior.sampler

    first = sampler(950, 0)
    compilations.clear()
    assert {first} | {sampler(1150, seed) for seed in range(4)} == {"hmc", "corrected"}
    assert not compilations


def test_known_errors_agree_with_nuts():
    users = jb.engagement.simulate(users=5000, errors=(0.1, 0.6))
    errors = {name: f"{name}_err" for name in users.columns[:4]}
    quick = jb.engagement.fit(users, errors=errors).posterior
    slow = jb.engagement.fit(users, errors=errors, sampler="nuts", draws=2500).posterior
    assert (quick.sampler, slow.sampler) == ("corrected", "nuts")
    for name in ("noise_sd", "mu", "sigma", "loading"):
        assert_moments(quick[name], slow[name].mean((0, 1)), slow[name].std((0, 1)), 5000)
