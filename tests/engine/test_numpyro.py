"""NumPyro models, unchanged, against exact posteriors and NumPyro's own density."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from scipy import stats

import jaxbayes as jb
from benchmarks import problems
from tests.monte_carlo import LIMIT, assert_moments, errors_off

RNG = np.random.default_rng(0)
X = RNG.normal(size=3000)
Y = 1 + 2 * X + RNG.normal(size=3000)


def line(x, y=None):
    a, b = sample("a", dist.Normal(0, 1)), sample("b", dist.Normal(0, 1))
    with plate("rows", len(x)):
        sample("y", dist.Normal(numpyro.deterministic("mean", a + b * x), 1), obs=y)


def assert_is_the_line(post, x, y):
    design = np.column_stack([np.ones(len(x)), x])
    covariance = np.linalg.inv(design.T @ design + np.eye(2))
    found = np.stack([post["a"], post["b"]], axis=-1)
    assert_moments(found, covariance @ design.T @ y, np.sqrt(covariance.diagonal()))


@pytest.mark.parametrize("count", [30, 3000])
def test_one_line_gives_the_exact_posterior_and_new_data_compile_nothing(count, compilations):
    x, y = X[:count], Y[:count]
    post = jb.sample(jb.from_numpyro(line, x, y=y))
    assert list(post) == ["a", "b", "mean"]
    assert_is_the_line(post, x, y)
    np.testing.assert_allclose(post["mean"][..., 7], post["a"] + post["b"] * x[7])
    assert ("sum over 3,000 rows of x, y" in str(post)) == (count == 3000)
    compilations.clear()
    assert_is_the_line(jb.sample(jb.from_numpyro(line, pd.Series(y), y=list(x))), y, x)
    assert not compilations


def fixed_plate(x, y):
    a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
    with plate("rows", 3000), handlers.scale(scale=2.0):
        sample("y", dist.Normal(a + b * x, 2**0.5), obs=y)


def nested(data, count):
    a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
    with handlers.mask(mask=jnp.ones(count, bool)):
        numpyro.factor("y", -0.5 * (data["y"] - a - b * data["x"]) ** 2)


def centring(x, y):
    line(x - x.mean(), y)


def lagged(x, y):
    line(jnp.roll(x, 1), y)


def with_numpy(x, y):
    line(np.asarray(x), y)


@pytest.mark.parametrize(
    ("model", "arguments", "note"),
    [
        (fixed_plate, (X, Y), "sum over 3,000 rows"),
        (nested, ({"x": X, "y": Y}, 3000), "sum over 3,000 rows"),
        (centring, (X, Y), "not a sum over rows"),
        (lagged, (X, Y), "not a sum over rows"),
        (with_numpy, (X, Y), "reads 'x' with NumPy"),
        (lambda: line(X, Y), (), "not among its arguments"),
    ],
)
def test_rows_are_used_only_if_proved_and_the_density_is_numpyros(model, arguments, note, x64):
    found, point = jb.from_numpyro(model, *arguments), {"a": np.array(0.3), "b": np.array(-1.1)}
    assert note in str(found)
    ours = found.log_prior(point, found.data)
    if found.rows:
        shared = found.precompute(point, found.data)
        ours += jax.vmap(lambda row: found.log_likelihood(shared, row, found.data))(
            found.rows
        ).sum()
    np.testing.assert_allclose(ours, log_density(model, arguments, {}, point)[0], rtol=1e-12)


def assorted():
    top = sample("top", dist.Uniform(1, 2))
    sample("under", dist.Uniform(0, top))
    sample("shares", dist.Dirichlet(jnp.arange(1.0, 4)))
    sample("root", dist.LKJCholesky(2, 2.0))
    with handlers.reparam(config={"moved": LocScaleReparam(0)}):
        sample("moved", dist.Normal(5, numpyro.param("width", 2.0)))
    scan(lambda last, _: (sample("walk", dist.Normal(last, 1)), None), 0.0, None, length=3)
    with handlers.mask(mask=False):
        sample("ignored", dist.Normal(top, 0.01), obs=100.0)


def test_constraints_scans_and_handlers():
    post = jb.sample(jb.from_numpyro(assorted))
    assert_moments(post["top"], 1.5, 12**-0.5)
    assert_moments(post["under"] / post["top"], 0.5, 12**-0.5)
    assert_moments(post["shares"], np.arange(1, 4) / 6, stats.beta.std([1, 2, 3], [5, 4, 3]))
    assert_moments(post["root"][..., 1, 0], 0, 0.2**0.5)
    assert_moments(post["moved"], 5, 2)
    assert_moments(post["walk"], 0, np.sqrt([1, 2, 3]))


def test_a_support_that_the_start_violates_is_searched_for():
    def model(y):
        sample("y", dist.Uniform(0, sample("top", dist.Pareto(1.0, 1.0))), obs=y)

    start = jb.from_numpyro(model, np.array([3.0, 900.0])).init["top"]
    assert 1 + np.exp(start) > 900


@pytest.mark.thorough
def test_discrete_sites_are_summed_out():
    def model(y):
        share = sample("share", dist.Uniform())
        with plate("rows", len(y)):
            part = sample("part", dist.Bernoulli(share))
            sample("y", dist.Normal(numpyro.deterministic("centre", 20.0 * part), 1), obs=y)

    y = 20.0 * (np.arange(40) < 10)
    post = jb.sample(jb.from_numpyro(model, y))
    assert list(post) == ["share"]
    assert "part were summed out" in str(post)
    assert_moments(post["share"], stats.beta.mean(11, 31), stats.beta.std(11, 31))
    left_out = np.log(np.where(y > 0, 10, 30) / 41) + stats.norm.logpdf(0)
    np.testing.assert_allclose(post.loo().pointwise, left_out, atol=0.02)
    assert post.predict()["y"].shape == (4, 1000, 40)


def test_predictions_for_fitted_and_new_rows_and_a_large_site_on_demand():
    x, y = np.tile(X, 2), np.tile(Y, 2)
    post = jb.sample(jb.from_numpyro(line, x, y=y))
    assert list(post) == ["a", "b"]
    assert "mean" in post
    new = post.predict(np.array([0.0, 10.0]))["y"]
    assert_moments(new, post["a"].mean() + post["b"].mean() * np.array([0, 10]), 1.005)
    fitted = post.predict(draws=5)["y"]
    assert fitted.shape == (4, 5, 6000)
    assert np.std(fitted - y) == pytest.approx(2**0.5, rel=0.03)  # drawn afresh, and not the data
    np.testing.assert_allclose(post["mean"][0, 0], post["a"][0, 0] + post["b"][0, 0] * x)


def grouped(group, y):
    sample("y", dist.Poisson(sample("rate", dist.Gamma(1, 1).expand([3]))[group]), obs=y)


GROUP, COUNTS = np.array([0, 1, 2, 1]), np.array([1.0, 0, 3, 2])


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (line, (), "missing a required argument: 'x'"),
        (line, (X,), "site 'y' is not observed.* 'y' was not given"),
        (line, (X[:4], [1, 2, np.nan, 4]), "site 'y' is observed as NaN in row 2"),
        (line, ([1, np.nan], Y[:2]), "site 'y' .* in row 1: x holds nan at index 1"),
        (grouped, (GROUP + 1, COUNTS), "index 3 from group, in row 2 of the site 'y'"),
        (grouped, (GROUP, COUNTS - 1), "site 'y' is observed outside .* support in row 1"),
        (grouped, (GROUP, COUNTS / 2), "support in row 0 and 1 more"),
        (lambda: sample("n", dist.Poisson(3.0)), (), "site 'n' is discrete with no upper limit"),
        (lambda: plate("rows", 100, subsample_size=5), (), "plate 'rows' takes a subsample"),
    ],
)
def test_bad_input_names_the_site_and_the_row(model, arguments, message):
    with pytest.raises(jb.InputError, match=message):
        jb.from_numpyro(model, *arguments)


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((X,), {"y": Y}), (({"a": 0.0},), {})])
def test_a_model_function_is_pointed_to_the_front_end(args, kwargs):
    with pytest.raises(jb.InputError, match=r"jb\.from_numpyro\(line, "):
        jb.sample(line, *args, **kwargs)


def test_a_plain_density_keeps_its_own_error():
    def density(params):
        return dist.Normal().log_prob(params["x"].sample)

    with pytest.raises(AttributeError, match="sample"):
        jb.sample(density, {"x": 0.0})


def test_neals_funnel_has_the_right_tails():
    post = jb.sample(jb.from_numpyro(problems.funnel))
    assert_moments(post["v"], 0, 3)
    assert_moments((post["v"] < stats.norm.ppf(0.02, 0, 3)) * 1.0, 0.02, 0.14)
    assert_moments(post["x"] / np.exp(post["v"][..., None] / 2), 0, 1)
    assert errors_off(post["v"], 0, 2.6) > LIMIT


@pytest.mark.thorough
@pytest.mark.parametrize("model", problems.REFERENCE)
def test_published_posteriors(model, reference):
    arguments, expected = problems.case_of(model)
    post = jb.sample(jb.from_numpyro(model, **arguments))
    for name, moments in expected.items():
        assert_moments(problems.scalar(post, name), **moments, reference_draws=10_000)


def test_a_dict_keeps_its_order_and_masked_observations_are_imputed():
    def model(columns, y, seen):
        mean = jnp.column_stack([*columns.values()]) @ sample("b", dist.Normal().expand([2]))
        with plate("rows", len(y)):
            sample("y", dist.Normal(mean, 1), obs=y, obs_mask=seen)

    seen = np.arange(12) > 0
    post = jb.sample(
        jb.from_numpyro(model, {"z": np.ones(12), "a": np.zeros(12)}, np.full(12, 3.0), seen)
    )
    assert_moments(post["b"], (33 / 12, 0), (12**-0.5, 1))
    assert_moments(post["y"][..., 0], 33 / 12, (13 / 12) ** 0.5)


def test_a_prior_that_depends_on_the_rows_is_not_hidden_by_a_huge_likelihood():
    def model(x, y):
        sample("y", dist.Poisson(jnp.exp(sample("b", dist.Normal(0, 1 / len(y))) * x)), obs=y)

    assert "not a sum over rows" in str(jb.from_numpyro(model, 50 + X, np.ones(3000)))


def test_discrete_sites_need_plates():
    def model(y):
        sample(
            "y", dist.Normal(sample("a", dist.Normal()) * sample("k", dist.Bernoulli(0.5))), obs=y
        )

    with pytest.raises(jb.InputError, match="site 'y' has an axis that is in no plate"):
        jb.from_numpyro(model, Y[:5])


def test_a_global_that_changes_after_the_fit_gives_no_wrong_answer():
    power = [1]
    post = jb.sample(jb.from_numpyro(lambda x, y: line(x ** power[0], y), X[:30], Y[:30]))
    before, power[0] = post.loo().elpd, 2
    assert post.loo().elpd == before
    with pytest.raises(jb.InputError, match="no longer computes what was fitted"):
        post.predict()


@pytest.mark.thorough
@pytest.mark.parametrize("members", [2, 3])
def test_correlated_effects_in_a_funnel(members):
    def model():
        root = jnp.exp(sample("v", dist.Normal(0, 3)) / 2) * np.tri(members)
        sample("x", dist.MultivariateNormal(np.ones(members), scale_tril=root).expand([3]))

    post = jb.sample(jb.from_numpyro(model))
    assert "funnel" in str(post)
    assert_moments(post["v"], 0, 3)
    scaled = (post["x"] - 1) / np.exp(post["v"] / 2)[..., None, None]
    assert_moments(scaled, 0, np.sqrt(1 + np.arange(members)))
