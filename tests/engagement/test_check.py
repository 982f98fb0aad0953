import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from tests.engagement.populations import NAMES, SLOPE, population
from tests.engagement.twins import dense_row
from tests.monte_carlo import assert_recovers


@pytest.mark.parametrize(("users", "seeds"), [(300, 4), (1_000_000, 1)])
def test_data_from_the_model_pass(users, seeds):
    for seed in range(seeds):
        fit = jb.engagement.fit(jb.engagement.simulate(users=users, seed=seed), seed=seed)
        assert fit.check().ok, fit.check()
        assert fit.check(jb.engagement.simulate(users=10_000, seed=99)).ok
    assert fit.check().verdict in str(fit.summary())
    signal = np.array([1.0, 0.8, 0.5, 1.5]) ** 2
    columns, error = fit.check().columns, 0.01 + 2 / users**0.5
    np.testing.assert_allclose(columns["reliability"], signal / (signal + 0.25), atol=error)
    np.testing.assert_allclose(columns["share"], signal / signal.sum(), atol=2 * error)


@pytest.mark.thorough
def test_the_nine_holzinger_swineford_items_fail(reference):
    fit = jb.engagement.fit(
        reference / "engagement/holzinger_swineford.csv", columns=[f"x{i}" for i in range(1, 10)]
    )
    check = fit.check()
    assert not check.ok
    assert "POOR FIT" in str(fit)
    assert check.degrees_of_freedom == 27
    assert check.chi_square == pytest.approx(312.26, rel=0.2)  # a score test, not the ratio
    assert "x7 and x8" in check.verdict
    assert not check.outputs["stands"].any()
    assert {"x7", "x8", "x9"} <= {*check.second_trait}


def test_the_verdict_goes_by_size_and_not_only_by_significance():
    users = jb.engagement.simulate(users=200_000)
    common = np.random.default_rng(1).standard_normal(len(users))[:, None] * [0, 1, 1, 0]
    slight, strong = (jb.engagement.fit(users + size * common).check() for size in (0.13, 0.5))
    assert slight.p_value < 1e-6
    assert slight.ok
    assert "logins and features" in strong.verdict


@pytest.mark.thorough
def test_groups_off_the_common_line_and_wrong_errors_are_named():
    users = jb.engagement.simulate(users=4000, mu={"a": 0, "b": 0.3})
    users.loc[users["group"] == "b", "features"] += 0.4
    assert (
        "share one line (see features in" in jb.engagement.fit(users, group="group").check().verdict
    )
    too_small = jb.engagement.fit(population("", 1000).users, noise=0.1 * np.eye(4))
    assert "not of the size stated" in too_small.check().verdict


def test_new_data_can_be_checked(grouped):
    users, _, fit = grouped
    assert fit.check(users).ok
    assert not fit.check(users.assign(logins=users["logins"].to_numpy()[::-1])).ok


def test_explanations_predictions_and_densities_match_the_dense_twin():
    users = population("missing", 5000).users
    fit, users = jb.engagement.fit(users), users[:20]
    mean = {name: draws.mean(axis=(0, 1)) for name, draws in fit.posterior.items()}
    model = (
        mean["intercept"],
        mean["slope"],
        np.diag(mean["noise_sd"] ** 2),
        mean["mu"],
        mean["sigma"],
    )
    usual = mean["intercept"] + mean["slope"] * mean["mu"]
    added, predicted = fit.explain(users), fit.predict(users, "d")["prediction"]
    for row, values in enumerate(users.to_numpy()):
        assert fit.log_predictive(values)[0] == pytest.approx(
            dense_row(values, *model)[0], abs=0.02
        )
        theta = dense_row(values * [1, 1, 1, np.nan], *model)[1]
        assert predicted[row] == pytest.approx(model[0][3] + model[1][3] * theta, abs=0.005)
        for column, name in enumerate(NAMES):
            only = np.where(np.arange(4) == column, values, usual + 0 * values)
            expected = (dense_row(only, *model)[1] - mean["mu"]) / mean["sigma"]
            assert added[name][row] == pytest.approx(expected, abs=0.005)


def test_curves_and_predictions_are_in_a_transformed_columns_own_units():
    users = jb.engagement.simulate(users=20_000)
    users["spend"] = np.exp(users["spend"])
    fit = jb.engagement.fit(users)
    curve = fit.curve([-1, 0, 1]).set_index("column").loc["spend"]
    np.testing.assert_allclose(curve["value"], np.exp([-1, 0, 1]), rtol=0.05)
    predicted = fit.predict(users, "spend", level=0.5)
    assert users["spend"].between(predicted["low"], predicted["high"]).mean() == pytest.approx(
        0.5, abs=0.02
    )
    pd.testing.assert_frame_equal(
        predicted, fit.predict(users.drop(columns="spend"), "spend", level=0.5)
    )


@pytest.mark.thorough
def test_wild_rows_direct_effects_and_empty_data_are_named():
    made = population("outliers", 3000)
    assert "outliers=True" in jb.engagement.fit(made.users, transform="none").check().verdict
    made = population("covariates", 3000)
    made.users["c"] += made.users["plan"] == "paid"
    fit = jb.engagement.fit(made.users, **made.options)
    assert "plan=paid moves c" in fit.check().verdict
    with pytest.raises(jb.InputError, match="rows with values"):
        fit.check(made.users.assign(**dict.fromkeys(NAMES, np.nan)))


@pytest.mark.thorough
def test_a_skewed_covariate_is_no_reason_to_transform():
    made, rng = population("covariates", 3000, seed=5), np.random.default_rng(3)
    users, tenure = population("", 3000).users, rng.lognormal(size=3000)
    users = (users + np.outer(0.6 * tenure, SLOPE)).assign(tenure=tenure, plan=made.users["plan"])
    fit = jb.engagement.fit(users, **made.options)
    theta = population("", 3000).theta + 0.6 * tenure
    assert not fit.transforms
    assert_recovers(fit.posterior["effect"], [0.6 / theta.std(), 0])
    scores = fit.score(users)
    below = np.searchsorted(np.sort((theta - theta.mean()) / theta.std()), scores["score"])
    np.testing.assert_allclose(scores["percentile"], below / 30, atol=3)


def harmed(check):
    return [*check.outputs.index[~check.outputs["stands"]]]


def with_shared_noise(size, noise_sd=0.5):
    users = jb.engagement.simulate(
        users=20_000, slope=np.ones(6), noise_sd=noise_sd, mu={"a": 0, "b": 0.2}, truth=True
    )
    theta, common = users.pop("theta"), np.random.default_rng(1).standard_normal(len(users))
    users[["x1", "x2"]] += size * common[:, None]
    return users, (theta - theta.mean()) / theta.std()


def test_the_outputs_called_harmed_are_those_that_are_wrong_and_the_remedy_mends_them():
    users, theta = with_shared_noise(0.55, noise_sd=[0.3, 0.3, 0.7, 0.7, 0.7, 0.7])
    fit = jb.engagement.fit(users, group="group", noise="diagonal")
    scores, (comparison,) = fit.score(users), fit.compare().itertuples()
    assert harmed(fit.check()) == ["intervals"]
    assert theta.between(scores["low"], scores["high"]).mean() < 0.85
    assert scores["score"].corr(theta) > 0.85
    assert comparison.low < 0.2 < comparison.high
    assert fit.check().remedies == ["Add ('x1', 'x2') to shared_noise."]

    mended = jb.engagement.fit(users, group="group", shared_noise=[("x1", "x2")])
    scores = mended.score(users)
    assert mended.check().ok
    assert theta.between(scores["low"], scores["high"]).mean() == pytest.approx(0.95, abs=0.01)


def test_a_ranking_that_two_columns_have_taken_over_is_called_harmed():
    users, theta = with_shared_noise(1.0, noise_sd=[0.05, 0.05, 0.7, 0.7, 0.7, 0.7])
    fit = jb.engagement.fit(users, group="group", noise="diagonal")
    assert "ranking" in harmed(fit.check())
    assert fit.score(users)["score"].corr(theta) < 0.75


def test_a_column_that_one_group_moves_harms_only_the_comparison(tmp_path):
    users = with_shared_noise(0)[0]
    users.loc[users["group"] == "b", "x3"] += 0.25
    fit = jb.engagement.fit(users, group="group")
    assert harmed(fit.check()) == ["comparison"]
    fit.save(tmp_path / "users.fit")
    assert jb.load(tmp_path / "users.fit").check().verdict == fit.check().verdict
    assert "Do not rely on the comparison of groups. You can use the rank" in fit._repr_html_()


@pytest.mark.thorough
def test_no_remedy_is_advised_that_would_be_refused():
    users = jb.engagement.simulate(users=3000, truth=True)
    users["logins"] -= 0.9 * np.maximum(users.pop("theta"), 0)
    free, limited = (
        jb.engagement.fit(users, transform="none", upper_limits=limits).check()
        for limits in (None, {"spend": -2.0})
    )
    assert "Fit again with curve='piecewise'." in free.remedies
    assert "bend in logins" in limited.verdict
    assert "piecewise" not in limited.verdict
