"""Predicting, cross-validating, comparing and saving, on a model whose answers are known."""

import zipfile

import arviz_stats
import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from jax.scipy.stats import norm
from scipy import stats

import jaxbayes as jb
from jaxbayes.engine import mapping, model
from jaxbayes.engine.loo import Loo
from jaxbayes.engine.mapping import Terms
from tests.monte_carlo import assert_moments

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(60), RNG.normal(size=60)])
Y = X @ [1.0, 2.0] + RNG.normal(size=60)


def row_density(params, row):
    return norm.logpdf(row["y"], row["x"] @ params["beta"])


def simulate(key, params, row):
    return {"y": row["x"] @ params["beta"] + jax.random.normal(key)}


def regression(x=X, y=Y, **options):
    options = {"rows": {"x": x, "y": y}, "labels": {"beta": {"term": ["one", 2]}}} | options
    return jb.Model({"beta": np.zeros(2)}, log_likelihood=row_density, simulate=simulate, **options)


@pytest.fixture(scope="module")
def post():
    return jb.sample(regression())


def exactly_left_out(x, y):
    leverage = np.diagonal(hat := x @ np.linalg.solve(x.T @ x, x.T))
    return stats.norm.logpdf((y - hat @ y) / (1 - leverage), 0, (1 - leverage) ** -0.5)


def test_predictions_carry_the_uncertainty_of_the_parameters(post):
    new = np.array([[1.0, 0], [1, 20]])
    covariance = np.linalg.inv(X.T @ X)
    sd = np.sqrt(1 + np.diagonal(new @ covariance @ new.T))
    assert_moments(post.predict({"x": new})["y"], new @ covariance @ X.T @ Y, sd)
    first, again, other = (post.predict(draws=10, seed=seed)["y"] for seed in (0, 0, 1))
    assert first.shape == (4, 10, 60)
    assert (first == again).all()
    assert (first != other).all()
    assert [axes.get_title("left") for axes in post.plot_predictive().axes] == ["y"]


def test_loo_is_that_of_refitting_in_any_size_of_piece(post, monkeypatch):
    found = post.loo()
    np.testing.assert_allclose(found.pointwise, exactly_left_out(X, Y), atol=0.03)
    assert found.p_loo == pytest.approx(2, abs=0.7)
    assert "reliable" in str(found)
    monkeypatch.setattr(model, "_TERMS_AT_ONCE", 4000 * 7)
    np.testing.assert_allclose(post.loo().pointwise, found.pointwise)


def test_loo_without_rows_and_in_windows(monkeypatch):
    whole = jb.sample(regression(rows=None, data={"x": X, "y": Y}))
    monkeypatch.setattr(mapping, "_WINDOW_VALUES", 4000 * 25)
    np.testing.assert_allclose(whole.loo().pointwise, exactly_left_out(X, Y), atol=0.03)


def test_weighted_rows_count_as_their_copies():
    found = jb.sample(regression(weights=np.full(60, 2))).loo()
    assert found.elpd == pytest.approx(exactly_left_out(np.r_[X, X], np.r_[Y, Y]).sum(), abs=0.2)


def test_smoothing_is_that_of_arviz_even_for_heavy_tails():
    terms = -(RNG.normal(size=(900, 30)) ** 2) * np.geomspace(0.01, 1, 30)
    found = Loo.of([Terms("y", terms)], "rows")
    log_weights, k = array_stats.psislw(terms.T)
    np.testing.assert_allclose(found.pareto_k, k, atol=1e-8)
    np.testing.assert_allclose(found.pointwise, np.logaddexp.reduce(log_weights + terms.T, axis=1))
    assert 0 < found.unreliable < 30
    assert "may be too high" in str(found)


def test_the_true_model_is_ranked_first(post):
    worse = jb.sample(regression(np.column_stack([X[:, 0], RNG.normal(size=60)])))
    table = jb.compare({"noise": worse, "true": post})
    assert list(table.index) == ["true", "noise"]
    assert table.loc["noise", "difference"] < -3 * table.loc["noise", "difference_se"] < 0
    with pytest.raises(jb.InputError, match="same data"):
        jb.compare({"a": post, "b": jb.sample(regression(X[:50], Y[:50]))})


def test_arviz_finds_what_it_needs(post):
    tree = post.to_datatree()
    assert (
        tree["posterior_predictive"]["y"].shape
        == tree["log_likelihood"]["y"].shape
        == (4, 1000, 60)
    )
    np.testing.assert_array_equal(tree["observed_data"]["y"], Y)
    assert arviz_stats.loo(tree).elpd == pytest.approx(post.loo().elpd, abs=0.02)
    assert post.to_datatree(draws=20)["posterior"]["beta"].shape == (4, 20, 2)


def test_a_saved_posterior_comes_back_whole_and_works_again_with_its_model(post, tmp_path):
    post.save(path := tmp_path / "run.posterior")
    loaded = jb.load(path)
    assert (str(loaded), loaded.coords) == (str(post), post.coords)
    np.testing.assert_array_equal(loaded["beta"], post["beta"])
    assert set(loaded.to_datatree().children) == {"posterior", "sample_stats"}
    with pytest.raises(jb.InputError, match=r"jb\.load\(path, model=model\)"):
        loaded.loo()
    assert jb.load(path, model=regression()).loo().elpd == post.loo().elpd
    with pytest.raises(jb.InputError, match="another model"):
        jb.load(path, model=regression(bounds={"beta": (-9, None)}))
    assert {name.rpartition(".")[2] for name in zipfile.ZipFile(path).namelist()} == {"json", "npy"}
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(jb.InputError, match="damaged"):
        jb.load(path)


def test_a_bare_density_says_what_it_lacks():
    bare = jb.sample(lambda p: -0.5 * p["x"] ** 2, {"x": 1.0})
    with pytest.raises(jb.InputError, match="which part of its density is the likelihood"):
        bare.loo()
    with pytest.raises(jb.InputError, match="no simulate function"):
        bare.predict()


def test_a_model_that_a_global_has_changed_is_not_cross_validated():
    sd = [1.0]
    post = jb.sample(jb.Model({"m": 0.0}, log_likelihood=lambda p: norm.logpdf(Y, p["m"], sd[0])))
    sd[0] = 2.0
    with pytest.raises(jb.InputError, match="no longer computes"):
        post.loo()
