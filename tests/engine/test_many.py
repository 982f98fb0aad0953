import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm
from scipy import stats

import jaxbayes as jb
from jaxbayes.engine.samplers.hmc import Point, leapfrog
from tests.monte_carlo import LIMIT, assert_moments, errors_off


def counts(params, data):
    return data["events"] * jnp.log(params["rate"]) - data["time"] * params["rate"]


def sample(datasets, **options):
    return jb.sample_many(counts, {"rate": 1.0}, datasets, bounds={"rate": (0, None)}, **options)


def test_each_data_set_gets_its_own_exact_posterior_and_nothing_compiles_again(compilations):
    datasets = [{"events": n, "time": t} for n in (30.0, -0.7, 4.0, 5000.0) for t in (0.01, 70.0)]
    found = sample(datasets)
    assert {post.sampler for post in found} == {"hmc", "nuts"}
    for data, post in zip(datasets, found, strict=True):
        law = stats.gamma(data["events"] + 1, scale=1 / data["time"])
        assert_moments(post["rate"], law.mean(), law.std())
    assert errors_off(found[0]["rate"], 3000, 100 * 30**0.5) > LIMIT  # the mode is not the mean
    compilations.clear()
    means = sample(iter(datasets), keep=lambda post: post["rate"].mean())
    assert means == [post["rate"].mean() for post in found]
    assert not compilations


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ([], "not a list of data sets"),
        ({"events": 1.0}, "not a list of data sets"),
        (
            [{"events": 9.0, "time": 1.0}, {"events": [1.0], "time": 1.0}],
            r"\[1\]\['events'\] is .*\(1,\)",
        ),
        (
            [{"events": 9.0, "time": 1.0}, {"events": np.nan, "time": 1.0}],
            r"init for datasets\[1\]",
        ),
    ],
)
def test_bad_data_sets_are_named(datasets, message):
    with pytest.raises(jb.InputError, match=message):
        sample(datasets)


def root(params, data):
    """One mode if the value seen is negative, and two of one height if it is positive."""
    return -0.5 * ((params["x"] ** 2 - data) / 0.5) ** 2


@pytest.mark.thorough
def test_a_second_mode_in_a_later_data_set_is_found():
    single, double = jb.sample_many(root, {"x": 1.0}, [-4.0, 9.0])
    assert (single.sampler, double.sampler) == ("hmc", "nuts")
    assert errors_off(np.sign(double["x"]) + 1e-3 * double["x"], 0, 1.003) < LIMIT


def test_draws_do_not_depend_on_the_rest_of_the_batch():
    first, second = ({"events": n, "time": 1.0} for n in (30.0, 5000.0))
    np.testing.assert_allclose(sample([first])[0]["rate"], sample([first, second])[0]["rate"])
    assert not np.allclose(*(post["rate"] for post in sample([first, first])))


def test_a_leapfrog_is_exact_for_a_normal_and_reversible_for_any_density(x64):
    z, momentum = np.random.default_rng(0).normal(size=(2, 50))
    point, final = leapfrog(lambda z: (0.0, -z), Point(z, 0.0, -z), momentum, 1.0)
    np.testing.assert_allclose(point.z + 1j * final, (z + 1j * momentum) * np.exp(-1j))
    there = leapfrog(lambda z: (0.0, -(z**3)), Point(z, 0.0, -(z**3)), momentum, 0.7)
    point, final = leapfrog(lambda z: (0.0, -(z**3)), *there, -0.7)
    np.testing.assert_allclose((point.z, final), (z, momentum))


@pytest.mark.parametrize(
    ("derived", "expected"),
    [
        (lambda draws: {"twice": 2 * draws["rate"]}, 31),
        (lambda draws, data: {"twice": 2 * draws["rate"] * data["time"]}, 62),
    ],
)
def test_derived_may_take_the_data_or_not(derived, expected):
    [post] = sample([{"events": 30.0, "time": 2.0}], derived=derived)
    assert_moments(post["twice"], expected, expected / 31**0.5)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("weight", "means", "sds"), [(0.9, (0, 0), (1, 30)), (0.5, (50, -100), (1, 1))]
)
def test_mass_far_from_the_nearest_mode_is_not_missed(weight, means, sds):
    def mixture(params, data):
        each = norm.logpdf(params["x"], data["means"], data["sds"])
        return logsumexp(each + np.log([weight, 1 - weight]))

    found = jb.sample_many(mixture, {"x": 0.5}, [{"means": [*means], "sds": [*sds]}] * 2)
    mean, square = np.array([means, np.square(means) + np.square(sds)]) @ [weight, 1 - weight]
    for post in found:
        assert post.sampler == "nuts"
        assert_moments(post["x"], mean, np.sqrt(square - mean**2))


@pytest.mark.thorough
def test_the_most_skewed_posterior_that_is_batched_keeps_its_tails():
    found = sample([{"events": 3.2, "time": 1.0}] * 128)
    assert np.mean([post.sampler == "hmc" for post in found]) > 0.9
    below = [(post["rate"] < stats.gamma(4.2).ppf(0.005)).mean() for post in found]
    assert abs(np.mean(below) - 0.005) < LIMIT * stats.sem(below) < 0.0008


@pytest.mark.thorough
def test_a_flat_data_set_fails_alone():
    datasets = [{"weight": 1.0}, {"weight": 0.0}]
    with pytest.warns(jb.ConvergenceWarning, match="1 of 2"):
        found = jb.sample_many(
            lambda p, d: -d["weight"] * p["x"] ** 2, {"x": 1.0}, datasets, draws=300
        )
    assert [post.diagnostics.ok for post in found] == [True, False]


@pytest.mark.thorough
def test_a_refilled_array_in_the_shape_of_a_gpu(as_on_a_gpu):
    def refilled(events):
        for count in (30.0, 5000.0):
            events[...] = count
            yield {"events": events, "time": 1.0}

    for post, count in zip(sample(refilled(np.zeros(()))), (31, 5001), strict=True):
        assert_moments(post["rate"], count, count**0.5)


def test_steep_walls_do_not_send_data_sets_to_nuts():
    """A climb from far up an `exp` can stall, and then looks like a rival mode."""
    rng = np.random.default_rng(0)
    sets = [
        {"x": x, "y": rng.poisson(np.exp(x @ [0.3, -0.2]))} for x in rng.normal(size=(8, 99, 2))
    ]

    def poisson(params, data):
        return (data["y"] * (linear := data["x"] @ params["beta"]) - jnp.exp(linear)).sum()

    posts = jb.sample_many(poisson, {"beta": np.zeros(2)}, sets)
    assert {post.sampler for post in posts} == {"hmc"}
