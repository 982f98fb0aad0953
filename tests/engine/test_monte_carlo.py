import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxbayes as jb
from jaxbayes.engine.runs import Tally
from tests.monte_carlo import LEAST_P, fit_p_value


def walk(key, data):
    path = jnp.cumsum(jax.random.bernoulli(key, data["chance"], (6,)), dtype="int32")
    return {"end": path[-1], "path": path}


def test_runs_follow_their_law_whatever_the_batch():
    runs = jb.monte_carlo(walk, runs=5000, data={"chance": 0.3})
    assert runs["path"].shape == (5000, 6)
    assert fit_p_value(runs["end"], stats.binom(6, 0.3)) > LEAST_P
    assert fit_p_value(runs["end"], stats.binom(6, 0.33)) < LEAST_P
    assert runs.summary().loc["path[5]", "se"] == pytest.approx(stats.sem(runs["end"]))
    fewer = jb.monte_carlo(walk, runs=777, data={"chance": 0.3}, batch=50)
    np.testing.assert_array_equal(fewer["path"], runs["path"][:777])


def test_settings_share_their_random_numbers(compilations):
    jb.monte_carlo(walk, runs=5, settings={"chance": [0.5]})
    compilations.clear()
    runs = jb.monte_carlo(walk, runs=1500, settings={"chance": [0.1, 0.3, 0.9]})
    assert not compilations
    np.testing.assert_array_equal(
        runs["end"][1], jb.monte_carlo(walk, runs=1500, data={"chance": 0.3})["end"]
    )
    assert runs.summary().loc[("end", 2), "mean"] == runs["end"][2].mean()


def test_a_tally_replaces_the_runs(monkeypatch):
    monkeypatch.setattr("jaxbayes.engine.runs._UNMERGED_CELLS", 10)
    kept = jb.monte_carlo(walk, runs=5000, data={"chance": 0.3})["path"]
    runs = jb.monte_carlo(walk, runs=5000, data={"chance": 0.3}, tally=["path"])
    assert list(runs) == ["end"]
    np.testing.assert_allclose(runs.tallies["path"].mean(), kept.mean(axis=0))


@given(
    st.integers(0, 10**6), st.sampled_from([2, 30, 2**30]), st.sampled_from([0.025, 0.5, 0.7, 1])
)
def test_tallies_match_numpy(seed, spread, level):
    values = np.random.default_rng(seed).integers(-spread, spread, (3, 40), dtype=np.int32)
    tally = Tally.merged([Tally.of(values[:, :7]), Tally.of(values[:, 7:])])
    np.testing.assert_allclose(tally.mean(), values.mean(axis=1))
    np.testing.assert_allclose(tally.se(), stats.sem(values, axis=1))
    np.testing.assert_array_equal(
        tally.quantile(level), np.sort(values)[:, max(0, round(40 * level) - 1)]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"simulator": lambda key, data: 1.0}, "did not return a dict"),
        ({"simulator": lambda keys, data: {"x": jnp.ones(3)}, "vectorised": True}, "last axis"),
        ({"tally": ["end"]}, "tally names 'end'"),
        ({"runs": 10**12}, "GiB"),
        ({"batch": 0}, "batch is 0"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(jb.InputError, match=message):
        jb.monte_carlo(**{"simulator": walk, "runs": 10, "data": {"chance": 0.5}} | options)
