import arviz_stats
import numpy as np
import pytest
from scipy import stats

import jaxbayes as jb
from tests.monte_carlo import assert_moments

pm = pytest.importorskip("pymc")
pytestmark = pytest.mark.thorough

SHOP, COUNTS = np.array([0, 0, 1, 1, 1]), np.array([3, 5, 20, 22, 30])


def shops(shop=SHOP, counts=COUNTS):
    with pm.Model(coords={"shop": ["north", "south"], "day": range(5)}) as model:
        rate = pm.Gamma("rate", 2, 1, dims="shop")
        pm.Deterministic("total", rate.sum())
        pm.Poisson("sold", rate[pm.Data("where", shop, dims="day")], observed=counts, dims="day")
    return model


def test_the_posterior_its_labels_and_the_whole_workflow(tmp_path):
    model = shops()
    post = jb.sample(jb.from_pymc(model))
    law = stats.gamma([10, 74], scale=1 / np.array([3, 4]))
    assert list(post.summary().index) == ["rate[north]", "rate[south]", "total"]
    assert_moments(post["rate"], law.mean(), law.std())
    new = post.predict(where=[1], coords={"day": [9]})["sold"]
    assert_moments(new * 1.0, law.mean()[1], np.sqrt(law.mean() + law.var())[1])
    np.testing.assert_array_equal(model["where"].get_value(), SHOP)
    tree = post.to_datatree()
    assert tree["posterior"]["rate"].dims == ("chain", "draw", "shop")
    assert tree["log_likelihood"]["sold"].dims == ("chain", "draw", "day")
    np.testing.assert_array_equal(tree["observed_data"]["sold"], COUNTS)
    assert arviz_stats.loo(tree).elpd == pytest.approx(post.loo().elpd, abs=0.05)
    post.save(tmp_path / "run")
    assert jb.load(tmp_path / "run", model=jb.from_pymc(shops())).loo().elpd == post.loo().elpd


def test_a_centred_hierarchy():
    with pm.Model():
        pm.Normal("x", 0, np.e ** (pm.Normal("v", 0, 3) / 2), shape=5)
        post = jb.sample(jb.from_pymc())
    assert_moments(post["v"], 0, 3)


def test_bad_models_are_named():
    with pytest.raises(jb.InputError, match="'sold' has no finite density in row 1"):
        jb.sample(jb.from_pymc(shops(counts=COUNTS * [1, -1, 1, 1, 1])))
    with pytest.raises(jb.InputError, match="index 2 .*out of range"):
        jb.sample(jb.from_pymc(shops(SHOP + 1)))
    with pm.Model(), pytest.raises(jb.InputError, match="'n' are discrete"):  # noqa: PT012
        pm.Poisson("n", 3)
        jb.from_pymc()
    with pytest.raises(jb.InputError, match="from_pymc"):
        jb.sample(shops())
