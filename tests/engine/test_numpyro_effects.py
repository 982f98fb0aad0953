"""Effects found in NumPyro models as they are commonly written, against brute force and NUTS."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpyro import deterministic, handlers, plate, sample
from numpyro import distributions as dist
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

import jaxbayes as jb
from tests.engine.hierarchies import A_SD, TAU_SD, Grid, outcomes
from tests.monte_carlo import LEAST_P, assert_moments

ROWS = outcomes([1, 3, 8] * 50, 1.2)[0]
GROUP, Y = ROWS["group"], ROWS["y"].astype(int)
RNG = np.random.default_rng(0)
X, Z, ITEM = RNG.normal(size=600), RNG.normal(size=150), RNG.integers(12, size=600)


def shared():
    return sample("a", dist.Normal(0, A_SD)), sample("tau", dist.HalfNormal(TAU_SD))


def observe(logits, y):
    with plate("rows", len(logits)):
        sample("y", dist.Bernoulli(logits=logits), obs=y)


def centred(group, count, y=None):
    a, tau = shared()
    with plate("groups", count):
        u = sample("u", dist.Normal(0, tau))
    observe(a + u[group], y)


def non_centred(group, y=None):
    a, tau = shared()
    with plate("groups", group.max() + 1):
        u = deterministic("u", tau * sample("z", dist.Normal()))
    deterministic("variance", tau**2)
    deterministic("highest", u.max())
    observe(a + u[group], y)


def counted(group, y):
    centred(group, len(np.unique(group)), y)


def in_pandas(group, y):
    centred(group.to_numpy(), group.nunique(), y)


def written_in(group, y):
    a, tau = shared()
    observe(a + sample("u", dist.Normal(0, tau).expand([150]))[group], y)


def with_a_predictor(group, z, y):
    a, tau = shared()
    observe(sample("u", dist.Normal(a + z, tau))[group], y)


def crossed(group, item, y):
    a, tau = shared()
    v = sample("v", dist.Normal(0, sample("sd", dist.HalfNormal())), sample_shape=(12,))
    with plate("groups", 150):
        u = sample("u", dist.Normal(0, tau))
    observe(a + u[group] + v[item], y)


def crossed_non_centred(group, item, y):
    a, tau = shared()
    v = sample("sd", dist.HalfNormal()) * sample("v_z", dist.Normal().expand([12]))
    u = tau * sample("u_z", dist.Normal().expand([150]))
    observe(a + deterministic("u", u)[group] + deterministic("v", v)[item], y)


def nested(group, school, y):
    a, tau = shared()
    with plate("schools", len(np.unique(school))):
        s = sample("s", dist.Normal(a, 1))
    with plate("groups", len(school)):
        u = sample("u", dist.Normal(s[school], tau))
    observe(u[group], y)


def slopes(group, x, count, y):
    sd, root = sample("sd", dist.HalfNormal(jnp.ones(2))), sample("L", dist.LKJCholesky(2, 2.0))
    u = deterministic("u", sd[:, None] * root @ sample("z", dist.Normal().expand([2, count])))
    observe(u[0, group] + u[1, group] * x, y)


def centred_slopes(group, x, y):
    sd, root = sample("sd", dist.HalfNormal(jnp.ones(2))), sample("L", dist.LKJCholesky(2, 2.0))
    with plate("groups", 150):
        u = sample("u", dist.MultivariateNormal(jnp.zeros(2), scale_tril=sd[:, None] * root))
    observe(u[group, 0] + u[group, 1] * x, y)


def one_for_each_row(x, y):
    a, tau = shared()
    with plate("rows", len(x)):
        sample("y", dist.Poisson(jnp.exp(sample("u", dist.Normal(a + x, tau)))), obs=y)


def summing_to_zero(group, y):
    a, tau = shared()
    u = sample("u", dist.Normal(0, tau).expand([150]))
    observe(a + (u - u.mean())[group], y)


def walking(group, y):
    a, tau = shared()
    observe(a + sample("u", dist.Normal(0, tau).expand([150])).cumsum()[group], y)


def smooth(group, y):
    a, tau = shared()
    observe(a + sample("u", dist.GaussianRandomWalk(tau, 150))[group], y)


FOUND = {
    "centred": (centred, GROUP, 150, Y),
    "numbered from 1": (centred, GROUP + 1, 151, Y),
    "looked up less 1": (lambda group, y: centred(group - 1, 150, y), GROUP + 1, Y),
    "non-centred": (non_centred, GROUP, Y),
    "reparameterised": (handlers.reparam(centred, {"u": LocScaleReparam(0)}), GROUP, 150, Y),
    "counted by NumPy": (counted, GROUP, Y),
    "counted by pandas": (in_pandas, pd.Series(GROUP), Y),
    "count written in": (written_in, GROUP, Y),
    "a predictor of groups": (with_a_predictor, GROUP, Z, Y),
    "crossed": (crossed, GROUP, ITEM, Y),
    "nested": (nested, GROUP, np.arange(150) // 10, Y),
    "slopes": (slopes, GROUP, X, 150, Y),
    "centred slopes": (centred_slopes, GROUP, X, Y),
    "one for each row": (one_for_each_row, X, RNG.poisson(np.exp(X + RNG.normal(size=600)))),
}


@pytest.mark.parametrize("case", FOUND)
def test_effects_are_found(case):
    model = jb.from_numpyro(*FOUND[case])
    assert "has effects" in repr(model)
    assert len(model.effects) == 1 + (case in ("crossed", "nested"))


@pytest.mark.parametrize("model", [summing_to_zero, walking, smooth])
def test_effects_that_depend_on_one_another_are_sampled_whole(model):
    found = jb.from_numpyro(model, GROUP, Y)
    assert not found.effects
    assert "'u' could not be taken group by group, because" in repr(found)


def test_a_non_centred_model_matches_brute_force(tmp_path):
    post = jb.sample(model := jb.from_numpyro(non_centred, GROUP, y=Y))
    grid = Grid(ROWS, post)
    exact = grid.effects()
    assert list(post) == ["a", "tau", "variance"]
    for name in ("a", "tau"):
        assert_moments(post[name], *grid.moments(name))
    assert (np.abs(post.effects("u") - exact) / exact[:, 1:2]).to_numpy().max() < 0.25
    assert_moments(post["u"][..., :3], exact[:3, 0], exact[:3, 1])
    np.testing.assert_allclose(post["highest"], post["u"].max(axis=-1))
    u = post.predict(np.array([2, 151]))["u"]
    assert_moments(u[..., 2], *exact[2, :2])
    assert stats.kstest((u[..., 151] / post["tau"]).ravel(), "norm").pvalue > LEAST_P
    post.save(tmp_path / "run")
    pd.testing.assert_frame_equal(jb.load(tmp_path / "run").effects("u"), post.effects("u"))
    with pytest.raises(jb.InputError, match="model=model"):
        jb.load(tmp_path / "run")["u"]
    assert post.plot("u").axes[0].get_title("left").startswith("u[")
    again = jb.load(tmp_path / "run", model=model)
    np.testing.assert_allclose(again.loo(draws=250).pointwise, grid.left_out(), atol=0.015)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "case", ["numbered from 1", "crossed", "nested", "slopes", "one for each row"]
)
def test_the_posterior_is_that_of_the_model_sampled_whole(case):
    model = jb.from_numpyro(*FOUND[case])
    twin = jb.from_numpyro(crossed_non_centred, GROUP, ITEM, Y) if case == "crossed" else model
    post, long_run = jb.sample(model), jb.sample(twin.whole, draws=2500)
    if case not in ("slopes", "one for each row"):  # where sampling the effects may be quicker
        assert "integrated out for" in str(post)
    for name in {*post} - {"L"}:
        draws, fewest = long_run[name], long_run.measures[name][:, 1].min()
        assert_moments(post[name], draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)), fewest)
    u = long_run["u"].mT if case == "slopes" else long_run["u"]
    mean, sd = u.mean(axis=(0, 1)).ravel(), u.std(axis=(0, 1)).ravel()
    assert np.abs((post.effects("u")["mean"] - mean) / sd).max() < 0.15
    np.testing.assert_allclose(post.effects("u")["sd"], sd, rtol=0.15)
    assert post.to_datatree(draws=5)["log_likelihood"]["y"].shape == (4, 5, 600)


@pytest.mark.thorough
def test_a_correlated_slope_is_integrated_out_along_either_axis():
    rng = np.random.default_rng(1)
    group, x = np.arange(1200) % 150, rng.normal(size=1200)
    u = rng.multivariate_normal([0, 0], [[0.8, 0.3], [0.3, 0.6]], 150)[group]
    y = (rng.logistic(size=1200) < u[:, 0] + u[:, 1] * x).astype(int)
    by_columns = jb.from_numpyro(slopes, group, x, 150, y)
    long_run = jb.sample(by_columns.whole, draws=2000)
    sd, fewest = long_run["sd"], long_run.measures["sd"][:, 1].min()
    u = long_run["u"].mT.reshape(-1, 300)
    for model in (by_columns, jb.from_numpyro(centred_slopes, group, x, y)):
        post = jb.sample(model, draws=500)
        assert "integrated out for" in str(post)
        assert_moments(post["sd"], sd.mean((0, 1)), sd.std((0, 1)), fewest)
        found = post.effects("u")
        assert np.abs((found["mean"] - u.mean(axis=0)) / u.std(axis=0)).max() < 0.15
        np.testing.assert_allclose(found["sd"], u.std(axis=0), rtol=0.1)


@pytest.mark.thorough
def test_a_positive_effect_matches_its_conjugate_posterior():
    def rates(group, count, y):
        rate = sample("rate", dist.Gamma(3.0, 2.0).expand([count]))
        sample("other", dist.Normal())
        sample("y", dist.Poisson(rate[group]), obs=y)

    found = jb.sample(jb.from_numpyro(rates, GROUP, 150, Y)).effects("rate")
    law = stats.gamma(3 + np.bincount(GROUP, Y), scale=1 / (2 + np.bincount(GROUP)))
    exact = np.transpose([law.mean(), law.std(), *law.interval(0.95)])
    assert (np.abs(found - exact) / exact[:, 1:2]).to_numpy().max() < 0.06


def test_indices_that_are_not_arguments_are_named():
    model = jb.from_numpyro(lambda: centred(GROUP, 150, Y))
    assert "no argument of the model is an array of indices" in model.notes[0]


@pytest.mark.thorough
def test_the_effective_parameters_include_the_integrated_ones():
    model = jb.from_numpyro(non_centred, GROUP, y=Y)
    integrated, sampled = (jb.sample(model, sampler=name).loo() for name in ("auto", "nuts"))
    assert sampled.p_loo > 30
    assert integrated.p_loo == pytest.approx(sampled.p_loo, rel=0.08)


def test_few_groups_have_estimates_too():
    post = jb.sample(jb.from_numpyro(centred, GROUP % 6, 6, Y), draws=200)
    found = post.effects("u")
    np.testing.assert_allclose(found["mean"], post["u"].mean(axis=(0, 1)))
    assert list(found.index) == [*range(6)]
    assert (found["low"] < found["high"]).all()


@pytest.mark.parametrize("events", [0, 1])
def test_a_group_does_not_work_through_a_length_that_is_written_in(events):
    def model(group, y):
        a, tau = shared()
        observe(a + sample("u", dist.Normal(0, tau).expand([150]).to_event(events))[group], y)

    found = jb.from_numpyro(model, GROUP, Y)
    params = found.init | {"u": 0.0}
    with jax.enable_x64(True):
        steps = jax.make_jaxpr(found.effects["u"].log_prior)(params, 0.0, found.data)
    assert "[150]" not in str(steps)
