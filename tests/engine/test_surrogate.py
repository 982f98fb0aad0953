"""The surrogate against exact answers, on data built to fool it."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import jaxbayes as jb
from jaxbayes.engine.samplers import surrogate
from tests.monte_carlo import LEAST_P, LIMIT, assert_moments, errors_off

COUNT = 80_000
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=COUNT), RNG.logistic(size=COUNT)


def logistic(params, row):
    logit = params["a"] + params["b"] * row["x"]
    return row["y"] * logit - jnp.logaddexp(0, logit)


def fit(x, y, **options):
    def log_prior(params):
        return -(params["a"] ** 2 + params["b"] ** 2) / 200

    rows = {"x": x * 1.0, "y": y * 1.0}
    return jb.sample_rows(logistic, rows, {"a": 0.0, "b": 0.0}, log_prior=log_prior, **options)


def assert_is_on_the_grid(post, density):
    """The slow twin: the exact density on a grid, for each margin's moments and both its tails."""
    axes = []
    for name in post:
        low, high = post[name].min(), post[name].max()
        axes.append(
            np.linspace(
                1.3 * low - 0.3 * high, 1.3 * high - 0.3 * low, 41 if len(post) > 1 else 401
            )
        )
    values = np.vectorize(density)(*np.meshgrid(*axes, indexing="ij"))
    mass = np.exp(values - values.max())
    for k, (name, axis) in enumerate(zip(post, axes, strict=True)):
        margin = np.moveaxis(mass, k, 0).reshape(len(axis), -1).sum(axis=1) / mass.sum()
        mean = margin @ axis
        sd = np.sqrt(margin @ (axis - mean) ** 2)
        assert_moments(post[name], mean, sd)
        assert errors_off(post[name], mean + 0.2 * sd, sd) > LIMIT
        for side in (1, -1):  # a smooth step into the tail, which a coarse grid can integrate
            drawn, step = (
                stats.norm.cdf(side * 4 * (v - mean) / sd - 7) for v in (post[name], axis)
            )
            assert_moments(drawn, margin @ step, np.sqrt(margin @ (step - margin @ step) ** 2))


RARE = np.isin(np.arange(COUNT), [7, 40_001, 79_000])
HEAVY, ORDER = RNG.standard_t(1.5, COUNT), np.lexsort((X, X > NOISE))
CASES = {
    "plain": (X, X > NOISE, None),
    "a feature in 3 rows": (RARE, (NOISE > 0) | RARE, None),
    "heavy tails": (HEAVY, 0.002 * HEAVY > NOISE, None),
    "nearly separated": (X, 60 * X > NOISE, None),
    "sorted": (X[ORDER], (X > NOISE)[ORDER], None),
    "weighted": (X, X > NOISE, RNG.poisson(0.3, COUNT) * RNG.lognormal(0, 1.5, COUNT)),
}


@pytest.mark.parametrize(
    "name",
    [n if k < 2 else pytest.param(n, marks=pytest.mark.thorough) for k, n in enumerate(CASES)],
)
def test_awkward_regressions_have_their_exact_posterior(name):
    x, y, weights = CASES[name]
    post = fit(x, y, weights=weights)
    assert post.sampler == "surrogate"
    assert "Against the exact density its error is" in str(post)
    # Rows with equal values are merged, so that the grid takes moments.
    (x, y), index = np.unique([np.round(x * 1.0, 12), y], axis=1, return_inverse=True)
    weights = np.bincount(index.ravel(), weights)

    def density(a, b):
        logit = a + b * x
        softplus = np.maximum(logit, 0) + np.log1p(np.exp(-np.abs(logit)))
        return weights @ (y * logit - softplus) - (a * a + b * b) / 200

    assert_is_on_the_grid(post, density)


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.thorough
@pytest.mark.parametrize("name", ["a feature in 3 rows", "sorted", "weighted"])
def test_an_accelerator_picks_rows_as_well(name):
    test_awkward_regressions_have_their_exact_posterior(name)


def one_parameter(row_density, start, **options):
    post = jb.sample_rows(
        lambda p, row: row_density(jnp, p["m"], row["x"]), {"x": X}, {"m": start}, **options
    )
    assert_is_on_the_grid(post, lambda m: row_density(np, m, X).sum())
    return post


@pytest.mark.thorough
def test_a_variance_at_its_bound_is_expanded_as_a_variance(monkeypatch):
    """In the log of the sd, no quadratic can stand for the rows that are left out."""

    def density(xp, variance, x):
        return -0.5 * (xp.log(1 + variance) + x**2 / (1 + variance))

    def run():
        return jb.sample_rows(
            lambda variance, row: density(jnp, variance, row["x"]),
            {"x": (x := X / X.std())},
            {"variance": 0.1},
            precompute=lambda params: params["variance"],
            bounds={"variance": (0, None)},
        ), x

    post, x = run()
    assert post.sampler == "surrogate"
    grid = np.linspace(0, 0.04, 801)[1::2]
    mass = softmax([density(np, variance, x).sum() for variance in grid])
    assert_moments(post["variance"], mass @ grid, np.sqrt(mass @ (grid - mass @ grid) ** 2))
    monkeypatch.setattr(surrogate, "_MOST_ROW_INPUTS", 0)
    assert run()[0].sampler != "surrogate"


@pytest.mark.thorough
def test_kinks():
    assert one_parameter(lambda xp, m, x: -xp.abs(x - m), 0.5).sampler == "surrogate"


@pytest.mark.thorough
def test_a_support_that_depends_on_the_parameter():
    def above(xp, m, x):
        return xp.where(
            m > X.mean() - 5e-3 - 1e3 * xp.abs(x - X[123]), -0.5 * (x - m) ** 2, -np.inf
        )

    post = jb.sample_rows(lambda p, row: above(jnp, p["m"], row["x"]), {"x": X}, {"m": 1.0})
    edge = stats.truncnorm(-5e-3 * COUNT**0.5, np.inf, X.mean(), COUNT**-0.5)
    assert_moments(post["m"], edge.mean(), edge.std())


@pytest.mark.thorough
def test_rival_modes_are_left_to_the_exact_samplers():
    post = jb.sample_rows(
        lambda p, row: -0.5 * (row["x"] + 4 - p["m"] ** 2) ** 2, {"x": X}, {"m": 1.0}, draws=400
    )
    assert post.sampler == "nuts"
    assert "rival modes" in str(post)
    assert_moments(post["m"], 0, np.sqrt(4 + X.mean()))


def test_exact_never_uses_it():
    assert fit(X[:30_000], X[:30_000] > NOISE[:30_000], sampler="exact").sampler == "corrected"


@pytest.mark.parametrize("fault", ["shifted", "no rare rows"])
def test_a_poor_surrogate_is_caught(fault, monkeypatch):
    sound, weighted = surrogate._Expansion.on, surrogate.weighted

    def shifted(self, count):
        found = sound(self, count)
        slope = found.correction.slope + 0.02 / np.linalg.norm(self.probed.scale, axis=1)
        return replace(found, correction=found.correction._replace(slope=slope))

    def without_rare_rows(picked, count):
        rows = weighted(picked, count)
        return {name: values[rows["x"] == 0] for name, values in rows.items()}

    if fault == "shifted":
        monkeypatch.setattr(surrogate._Expansion, "on", shifted)
    else:
        monkeypatch.setattr(surrogate, "weighted", without_rare_rows)
    x, y, _ = CASES["plain" if fault == "shifted" else "a feature in 3 rows"]
    post = fit(x[:20_000], y[:20_000])
    assert post.sampler != "surrogate"
    assert "A surrogate was not used" in str(post)


@pytest.mark.thorough
def test_ranks_of_the_truth_are_uniform():
    rng, ranks = np.random.default_rng(1), []

    def log_prior(params):
        return -(params["a"] ** 2 + params["b"] ** 2) / 2

    for seed in range(100):
        truth, x = rng.normal(size=2), X[:20_000]
        rows = {"x": x, "y": (truth[0] + truth[1] * x > rng.logistic(size=len(x))) * 1.0}
        post = jb.sample_rows(
            logistic, rows, {"a": 0, "b": 0}, log_prior=log_prior, draws=400, seed=seed
        )
        assert post.sampler == "surrogate"
        ranks += [(post[name] < value).mean() for name, value in zip("ab", truth, strict=True)]
    assert stats.kstest(ranks, "uniform").pvalue > LEAST_P
    too_narrow = stats.norm.cdf(2 * stats.norm.ppf(ranks))
    assert stats.kstest(too_narrow, "uniform").pvalue < 100 * LEAST_P


@pytest.mark.parametrize("shared", [0, 0.1, 7])
def test_probes_reach_both_tails_of_every_margin_however_correlated(shared):
    draws = RNG.normal(size=(4000, 40)) + shared * RNG.normal(size=(4000, 1))
    probes = surrogate._tail_probes(draws, np.cov(draws.T), np.random.default_rng(0))
    z = (probes - draws.mean(axis=0)) / draws.std(axis=0)
    assert min(z.max(axis=0).min(), -z.min(axis=0).max()) >= 4.5
