"""Yes/no columns and counts: their recognition, their density, and what is said of users."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import jaxbayes as jb
from jaxbayes.engagement import latent
from jaxbayes.engagement.design import Users
from jaxbayes.engagement.line import Line
from tests.engagement.discrete_users import TABLES, discrete_users
from tests.engagement.preparing import prepared
from tests.monte_carlo import assert_recovers

GRID = np.linspace(-9, 9, 3601)


@pytest.fixture(scope="module")
def mixed():
    users, theta = discrete_users("mixed", 2000, difference=0.3)
    signals = list("abcde")
    users[signals] = users[signals].mask(np.random.default_rng(1).random((2000, 5)) < 0.1)
    return users, theta, jb.engagement.fit(users, group="group", draws=500)


def on_grid(row, columns, mean=0.0, sd=1.0):
    """The slow twin: a row's joint density with each engagement on the grid, times its step."""
    density = stats.norm.pdf(GRID, mean, sd) * (GRID[1] - GRID[0])
    for value, (kind, centre, loading, noise) in zip(row, columns, strict=True):
        height = centre + loading * GRID
        if np.isnan(value):
            continue
        if kind == "binary":
            density *= stats.bernoulli.pmf(value, expit(height))
        elif kind == "count":
            density *= stats.nbinom.pmf(value, 1 / noise, 1 / (1 + noise * np.exp(height)))
        elif kind == "amount":
            noisy = stats.logistic(height, noise / stats.logistic.std())
            density *= noisy.pdf(value) if value else noisy.cdf(0)
        else:
            density *= stats.norm.pdf(value, height, noise)
    return density


def kinds_of(users, **options):
    return {n: its.kind for n, its in prepared(users, **options).design.likelihoods.items()}


@pytest.mark.parametrize("table", TABLES)
def test_columns_are_recognised_and_their_ties_are_not_taken_for_shared_noise(table):
    expected = {n: c[0] for n, c in zip("abcde", TABLES[table], strict=False) if c[0] != "normal"}
    for seed, users in enumerate([300, 2000, 20_000]):
        ready = prepared(discrete_users(table, users, seed)[0], group="group")
        assert {n: its.kind for n, its in ready.design.likelihoods.items()} == expected
        assert (ready.design.floor, ready.set_aside) == (0, {})


def test_counts_of_different_sizes_are_not_taken_for_totals_of_one_another():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        counts = rng.poisson([9, 30, 5, 7] * np.exp(0.4 * rng.normal(size=(2000, 1))))
        assert len(kinds_of(pd.DataFrame(counts))) >= 3


def test_other_whole_numbers_and_totals_over_sessions_are_not_counts():
    users, rng = jb.engagement.simulate(users=5000), np.random.default_rng(0)
    assert kinds_of((3 + users).round().clip(1, 5)) == {}  # ratings
    assert kinds_of((40 + 10 * users).round().clip(0)) == {}  # ages
    orders = rng.poisson(np.exp(rng.normal(0, 1, 5000)))
    totals = {"orders": orders, "items": orders + rng.poisson(2 * orders)}
    totals["spend"] = rng.gamma(2 * orders + 1e-9, 10) * (orders > 0)
    assert kinds_of(totals) == {}
    assert kinds_of(totals | {"member": rng.random(5000) < expit(orders - 2)}) == {
        "member": "binary"
    }


def test_the_user_can_overrule_it():
    users = discrete_users("mixed", 500)[0]
    for option in {"likelihoods": "normal"}, {"transform": "rank"}, {"outliers": True}:
        assert kinds_of(users, **option) == {}
    users["e"] = np.random.default_rng(0).integers(1, 6, 500)
    assert kinds_of(users, likelihoods={"B": "normal", "e": "count"}) == dict.fromkeys(
        "ce", "count"
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"likelihoods": {"a": "count"}}, "'a' cannot be 'count': it holds"),
        ({"likelihoods": {"c": "binary"}}, "'c' cannot be 'binary': it holds"),
        ({"likelihoods": {"c": "poisson"}}, "count"),
        ({"upper_limits": {"a": 100}}, "'a' holds only limits"),
        ({"likelihoods": "count"}, "likelihoods is not a dict"),
        ({"likelihoods": {"c": "count"}, "columns": list("abd")}, "Add it to columns"),
        ({"likelihoods": {"c": "count"}, "outliers": True}, "cannot be combined with outliers"),
    ],
)
def test_what_cannot_be_done_is_refused(options, words):
    with pytest.raises(jb.InputError, match=words):
        prepared(discrete_users("mixed", 200)[0], **options)


def test_a_near_copy_is_set_aside_and_an_extreme_count_is_capped():
    rng = np.random.default_rng(1)
    counts, answers = (discrete_users(table, 3000)[0] for table in ("poisson", "binary"))
    counts.loc[0, list("abcd")] = 10**6
    ready = prepared(counts.assign(copy=counts["a"] + (rng.random(3000) < 0.03)), group="group")
    assert ready.set_aside == {"copy": "a near copy of a"}
    assert ready.design.kinds == ("count",) * 4
    assert np.max(ready.sample.values) < 200
    ready = prepared(answers.assign(copy=answers["b"] ^ (rng.random(3000) < 0.03)), group="group")
    assert ready.set_aside == {"copy": "a near copy of b"}


def test_scores_intervals_and_densities_match_the_grid(mixed):
    users, _, fit = mixed
    design, line, users = fit.design, fit.scorer.central, users[:40]
    centre = design.origin + design.unit * line.centre[:, 0]
    noise = design.unit * line.scatter_variance[:, 0] ** 0.5 + [0, 0, line.dispersion[0, 0], 0, 0]
    columns = [*zip(design.kinds, centre, design.unit * line.loading[:, 0], noise, strict=True)]
    scores, logs = fit.score(users), fit.log_predictive(users)
    for row, values in enumerate(users[fit.columns].to_numpy()):
        density = on_grid(values, columns, line.shift[row % 2, 0], line.spread[row % 2, 0])
        chances = density / density.sum()
        expected = [chances @ GRID, *np.interp([0.025, 0.975], chances.cumsum(), GRID)]
        np.testing.assert_allclose(scores.loc[row, ["score", "low", "high"]], expected, atol=0.03)
        assert logs[row] == pytest.approx(np.log(density.sum()), abs=0.03)


def test_mixed_columns_are_recovered_and_covered(mixed):
    users, theta, fit = mixed
    assert fit.diagnostics.ok
    assert fit.check().ok
    assert_recovers(fit.posterior["loading"], [column[2] for column in TABLES["mixed"]])
    assert_recovers(fit.posterior["dispersion"], [0.4])
    scores = fit.score(users)
    assert np.mean((scores["low"] < theta) & (theta < scores["high"])) == pytest.approx(
        0.95, abs=0.02
    )
    np.testing.assert_allclose(fit.check().columns["noise_ratio"], 1, atol=0.05)
    shuffled = users.assign(c=users["c"].to_numpy()[::-1], e=users["b"])
    assert not fit.check(shuffled).ok


def test_predictions_are_chances_and_mean_counts(mixed):
    users, _, fit = mixed
    for name in "abc":
        predicted, seen = fit.predict(users, name), users[name].notna()
        error = (predicted["prediction"] - users[name])[seen]
        assert abs(error.mean()) < 3 * error.sem()
        assert users[name].between(predicted["low"], predicted["high"])[seen].mean() > 0.935
    assert (predicted[["low", "high"]] % 1 == 0).all(axis=None)
    assert (users["c"] > predicted["high"] - 1).sum() > 0.02 * seen.sum()  # and no wider
    middle = fit.curve([0]).set_index("column")["value"]
    np.testing.assert_allclose(middle[["b", "c"]], [expit(-1.8), np.exp(0.5)], rtol=0.2)


def test_a_fit_is_saved_explained_and_drawn(mixed, tmp_path):
    users, _, fit = mixed
    fit.save(tmp_path / "users.fit")
    saved = jb.load(tmp_path / "users.fit")
    assert saved.likelihoods == {"b": "binary", "c": "count", "e": "binary"}
    pd.testing.assert_frame_equal(saved.score(users), fit.score(users), check_exact=True)
    assert saved.score(users[:0]).empty
    added = saved.explain(users[:200])
    assert added["b"][users["b"] == 1].min() > 0 > added["b"][users["b"] == 0].max()
    assert added["baseline"].abs().max() < 0.4
    saved.report(tmp_path / "page.html", users, row=3)
    assert "Counts, by log mean: c." in (tmp_path / "page.html").read_text(encoding="utf-8")
    with pytest.raises(jb.InputError, match=r"'b'.*2 is not yes or no"):
        saved.score(users.assign(b=2))
    with pytest.raises(jb.InputError, match="-1 is not a count"):
        saved.score(users.assign(c=-1))


@pytest.mark.thorough
def test_a_sweep_foresees_the_width_of_the_comparison(mixed):
    compared = mixed[2].compare().iloc[0]
    planned = jb.engagement.sweep(mixed[2], users=2000, difference=0.3, fits=10, draws=500)
    assert planned["width"][0] == pytest.approx(compared["high"] - compared["low"], rel=0.06)


@pytest.mark.thorough
def test_merged_rows_move_no_parameter():
    users = discrete_users("mixed", 30_000)[0].drop(columns="group")
    ready = prepared(users)
    design, columns = ready.design, np.array([column[1:] for column in TABLES["mixed"]])
    truth = ((columns - np.outer(design.origin, [1, 0, 0])) / design.unit[:, None]).T

    def slopes(users, weights):
        def total(centre, loading, noise):
            line = Line(centre, loading, noise**2, dispersion=noise[2:3])
            rule = jax.tree.map(jax.numpy.asarray, latent.rule_of(9))
            return latent.log_density(line, users.rows(slice(None)), rule, design.kinds) @ weights

        with jax.enable_x64(True):
            return np.array(jax.jit(jax.grad(total, (0, 1, 2)))(*truth[..., None]))

    merged = Users.from_pseudo_rows(design, ready.alike)
    assert len(merged) < len(users) / 10
    exact = slopes(ready.sample, np.ones(len(users)))
    # Chance alone gives a slope an sd of about the root of the number of users.
    np.testing.assert_allclose(slopes(merged, ready.alike.weights), exact, atol=0.02 * 30_000**0.5)


@pytest.mark.thorough
@pytest.mark.parametrize("table", ["binary", "rare", "poisson", "zeros"])
def test_intervals_cover_where_normal_columns_would_not(table):
    users, theta = discrete_users(table, 4000, difference=0.3)

    def coverage(fit):
        scores = fit.score(users)
        return np.mean((scores["low"] < theta) & (theta < scores["high"]))

    fit = jb.engagement.fit(users, group="group")
    assert fit.diagnostics.ok
    assert fit.check().ok
    assert coverage(fit) == pytest.approx(0.95, abs=0.015)
    if table == "rare":
        assert coverage(jb.engagement.fit(users, group="group", likelihoods="normal")) < 0.9


def test_any_two_values_are_yes_and_no(mixed, tmp_path):
    users, _, fit = mixed
    coded = users.assign(b=users["b"] + 1, e=7.5 * users["e"] - 2)
    jb.engagement.fit(coded, group="group", draws=500).save(tmp_path / "coded.fit")
    saved = jb.load(tmp_path / "coded.fit")
    assert (saved.likelihoods, saved.transforms) == (fit.likelihoods, {})
    pd.testing.assert_frame_equal(saved.score(coded[:50]), fit.score(users[:50]))
    np.testing.assert_allclose(saved.predict(coded[:50], "b"), 1 + fit.predict(users[:50], "b"))
    with pytest.raises(jb.InputError, match="0 is not yes or no. Give 2 or 1"):
        saved.score(users)


def amounts(users, rng, clipped):
    """Four columns that are mostly 0: the top of a normal, or what those who pay do pay."""
    theta = rng.normal(size=(users, 1))
    if clipped:
        return pd.DataFrame(rng.normal(theta - 1, 0.6, (users, 4)).clip(0)), theta[:, 0]
    paid = rng.random((users, 4)) < expit(1.5 * theta - 1.5)
    return pd.DataFrame(paid * rng.lognormal(2 + theta / 2, 0.8, (users, 4))), theta[:, 0]


def test_amounts_that_are_often_zero_are_recognised_despite_a_few_refunds():
    users = amounts(1000, np.random.default_rng(0), clipped=False)[0]
    users.loc[:3, 0] = -20
    assert kinds_of(users) == dict.fromkeys("0123", "amount")
    assert kinds_of(users + 1) == {}
    assert prepared(users, outliers=True).passed_over == list("0123")


def test_the_density_of_amounts_matches_the_grid():
    columns = [("amount", -1, 0.9, 0.3), ("amount", 0.2, -0.5, 0.8), ("normal", 0, 1, 0.7)]
    rows = np.array([[0, 0, 0.3], [1.4, 0, 1], [0.1, 2.5, np.nan], [np.nan, 0.6, -2]])
    kinds, *parameters = zip(*columns, strict=True)
    centre, loading, noise = np.array(parameters)[..., None]
    cells = {"values": np.nan_to_num(rows.T), "seen": ~np.isnan(rows.T), "variance": 0 * noise}
    with jax.enable_x64(True):
        rule = jax.tree.map(jax.numpy.asarray, latent.rule_of(57))
        found = jax.jit(latent.log_density, static_argnums=3)(
            Line(centre, loading, noise**2), cells, rule, kinds
        )
    np.testing.assert_allclose(found, np.log([on_grid(r, columns).sum() for r in rows]), atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("clipped", [False, True])
def test_amounts_are_covered_predicted_and_saved(clipped, tmp_path):
    users, theta = amounts(3000, np.random.default_rng(0), clipped)
    users.loc[users[0].idxmax(), 0] = 1e9
    jb.engagement.fit(users, draws=500).save(tmp_path / "users.fit")
    fit, plain = jb.load(tmp_path / "users.fit"), jb.engagement.fit(users, likelihoods="normal")
    scores, narrow = fit.score(users), plain.score(users)
    assert pd.Series(theta).between(scores.low, scores.high).mean() == pytest.approx(
        0.95, abs=0.015
    )
    assert pd.Series(theta).between(narrow.low, narrow.high).mean() < (0.8 if clipped else 0.93)
    assert fit.check().ok
    predicted = fit.predict(users, "0")
    capped = users[0].clip(upper=2 * users[0].nlargest(4).min())
    assert predicted["prediction"].mean() == pytest.approx(capped.mean(), abs=capped.sem())
    assert np.mean(users[0] > predicted["high"]) == pytest.approx(0.025, abs=0.01)
    assert fit.explain(users[:100])["0"][users[0] > 0].min() > 0
    fit.report(tmp_path / "page.html", users, row=3)


@pytest.mark.thorough
def test_many_users_with_amounts_need_only_a_surrogate():
    users = amounts(200_000, np.random.default_rng(0), clipped=False)[0]
    (note,) = jb.engagement.fit(users, draws=500).posterior.notes
    assert note.startswith("The draws (corrected) are from a surrogate")


@pytest.mark.thorough
def test_a_covariate_and_pooled_groups_combine_with_them():
    users, theta = discrete_users("binary", 3000)
    rng = np.random.default_rng(1)
    plan = theta + rng.normal(size=3000) > 0
    users = users.assign(group=rng.integers(10, size=3000), plan=np.where(plan, "paid", "free"))
    fit = jb.engagement.fit(users, group="group", covariates=["plan"], draws=500)
    assert_recovers(fit.posterior["effect"], [theta[plan].mean() - theta[~plan].mean()])
    scores = fit.score(users)
    assert np.mean((scores["low"] < theta) & (theta < scores["high"])) > 0.93


def test_equal_rows_are_merged_exactly_under_a_curve():
    users = amounts(2000, np.random.default_rng(0), clipped=True)[0]
    ready = prepared(users, curve="piecewise")
    values, _, weights = ready.alike
    assert len(weights) == len(users.drop_duplicates()) < 1000
    whole = np.repeat(values + ready.design.origin[:, None], weights.astype(int), axis=1)
    np.testing.assert_allclose(np.sort(whole), np.sort(ready.sample.values), atol=1e-12)
    np.testing.assert_allclose(np.cov(whole), np.cov(ready.sample.values))


def test_a_file_read_in_chunks_is_merged_like_a_frame(tmp_path, request):
    users = discrete_users("mixed", 25_000)[0].drop(columns="group")
    users.to_csv(tmp_path / "users.csv", index=False)
    whole = prepared(users)
    request.getfixturevalue("small_memory")
    chunked = prepared(tmp_path / "users.csv")
    assert chunked.design.kinds == whole.design.kinds
    for ready in whole, chunked:
        values, _, weights = ready.alike
        assert len(weights) < 5000
        np.testing.assert_allclose(np.cov(values, aweights=weights, ddof=0), users.cov(), rtol=0.01)
