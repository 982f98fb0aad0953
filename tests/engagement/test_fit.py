import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from jaxbayes.engagement import fit, simulate
from tests.monte_carlo import assert_recovers, assert_share

SLOPE = np.array([1, 0.8, 0.5, 1.5])
ERRORS = {name: f"{name}_err" for name in ("spend", "logins", "features", "minutes")}


def test_groups_and_missing_cells(grouped):
    post = grouped[2].posterior
    assert_recovers(post["slope"], SLOPE)
    assert_recovers(post["intercept"], (0, 5, -2, 10))
    assert_recovers(post["noise_sd"], 0.5)
    assert_recovers(post["mu"], (3, 3.5))
    assert_recovers(post["sigma"], (1, 1.4))
    assert grouped[2].groups == ["control", "treatment"]
    assert post.to_datatree()["posterior"]["mu"].sel(group="treatment").shape == (4, 1000)


def test_comparison(grouped):
    users, _, result = grouped
    (row,) = result.compare().to_dict("records")
    assert (row["group"], row["baseline"], row["prob_greater"]) == ("treatment", "control", 1)
    assert row["low"] < 0.5 / np.sqrt((1 + 1.4**2) / 2 + 0.25**2) < row["high"] < row["low"] + 0.12
    means = users.groupby("group")["logins"].mean()
    assert row["logins_difference"] == pytest.approx(means["treatment"] - means["control"])
    assert result.compare(baseline="treatment")["difference"][0] == -row["difference"]
    with pytest.raises(jb.InputError, match="no group 'other'"):
        result.compare(baseline="other")


def test_the_largest_group_need_not_be_the_first_and_blanks_are_a_group():
    users = simulate(users=4000, mu={2: -1.0, 10: 1.0, 11: 1.0, 0: 0.0}, missing=0.05)
    users["group"] = users["group"].replace({11: 10, 0: np.nan})
    result = fit(users, group="group")
    assert result.groups == [2, 10, "(blank)"]
    assert_recovers(result.posterior["mu"], (-1, 1, 0))


def test_intervals_cover_across_data_sets(compilations):
    fit(simulate(users=200))
    compilations.clear()
    hits, wrong = [], []
    for seed in range(25):
        slopes = fit(simulate(users=200 + seed, seed=seed), draws=300).posterior["slope"][..., 1:]
        low, high = np.quantile(slopes, [0.1, 0.9], axis=(0, 1))
        hits += [(low < SLOPE[1:]) & (SLOPE[1:] < high)]
        wrong += [(low < 1.2 * SLOPE[1:]) & (1.2 * SLOPE[1:] < high)]
    assert_share(hits, 0.8)
    assert np.mean(wrong) < 0.3
    assert len(compilations) <= 1  # NUTS, for the first table that fixed steps do not suit


def test_known_errors_with_zeros_and_missing_cells():
    users = simulate(users=1500, errors=(0, 1), missing=0.05, truth=True)
    theta = users.pop("theta")
    users.loc[:99, "logins_err"] = 0.0
    users.loc[:99, "logins"] = 0.8 * theta[:100] + np.random.default_rng(0).normal(0, 0.5, 100)
    users.loc[users["spend"].isna(), "spend_err"] = np.nan
    result = fit(users, errors=ERRORS)
    assert result.columns == list(ERRORS)
    assert_recovers(result.posterior["slope"], SLOPE)
    assert_recovers(result.posterior["noise_sd"], 0.5)


@pytest.mark.thorough
def test_a_known_matrix():
    known = np.array([[0.5, 0.3], [0.3, 0.4]])
    users = simulate(users=5000, slope=(1, -2), noise_sd=0)
    users += np.random.default_rng(0).multivariate_normal([0, 0], known, 5000)
    result = fit(users, noise=known)
    assert_recovers(result.posterior["slope"], (1, -2))
    assert result.anchor == "spend"


def test_scatter_in_y_alone_is_least_squares():
    users = simulate(users=3000, slope=(1, 2), intercept=(0, 1), columns=["x", "y"])
    result = fit(users, noise=["y"])
    slope, intercept = np.polyfit(users["x"], users["y"], 1)
    assert_recovers(result.posterior["slope"], (1, slope), sds=0.15)
    assert_recovers(result.posterior["intercept"], (0, intercept), sds=0.15)
    assert np.corrcoef(result.score(users)["score"], users["x"])[0, 1] == pytest.approx(1)


def test_equal_noise_is_total_least_squares():
    users = simulate(users=3000, slope=(1, 5), noise_sd=0.7)
    result = fit(users, noise="equal")
    axis = np.linalg.eigh(users.cov())[1][:, -1]
    assert_recovers(result.posterior["slope"], axis / axis[0], sds=0.15)
    assert_recovers(result.posterior["noise_sd"], 0.7)


@pytest.mark.thorough
def test_two_columns_are_identified_by_groups_that_differ():
    users = simulate(users=5000, slope=(1, 2), noise_sd=(0.6, 1.2), mu={"a": 0, "b": 2})
    assert_recovers(fit(users, group="group").posterior["slope"], (1, 2))


@pytest.mark.parametrize(
    ("slope", "anchor", "note"),
    [
        ((-1, 0.8, 0.5, 1.5), "logins", "runs against"),
        ((0.03, 0.8, 0.8, 0.8), "logins", "barely follows"),
        ((1, 0.8, -0.5, -1.5), "spend", "Lower in engaged users: features, minutes"),
    ],
)
def test_more_activity_is_a_higher_score(slope, anchor, note):
    users = simulate(users=500, slope=slope, truth=True)
    theta = users.pop("theta")
    result = fit(users)
    assert result.anchor == anchor
    assert note in str(result.summary())
    assert np.corrcoef(result.score(users)["score"], theta)[0, 1] > 0.9


def test_a_named_anchor_sets_units_and_direction():
    users = simulate(slope=(1, 0.8, -0.5, 1.5))
    result = fit(users, anchor="features")
    assert_recovers(result.posterior["slope"], (-2, -1.6, 1, -3))
    assert np.corrcoef(result.score(users)["score"], users["features"])[0, 1] > 0.5


def test_units_change_nothing():
    users = simulate()
    rescaled = users * [1e-9, 1e12, 1, 1] + [0, 0, 1e9, 0]
    pd.testing.assert_frame_equal(fit(rescaled).score(rescaled), fit(users).score(users), atol=0.1)


@pytest.mark.parametrize(
    ("users", "noise_sd"), [(20, 0.31), (5000, 1e-5), (5000, (0, 0.5, 0.5, 0.5))]
)
def test_awkward_posteriors_converge(users, noise_sd):
    result = fit(simulate(users=users, slope=[1] * 4, noise_sd=noise_sd), seed=2**63 + 5)
    assert_recovers(result.posterior["slope"], 1)
    assert_recovers(result.posterior["noise_sd"], noise_sd)


@pytest.mark.thorough
def test_the_better_of_two_optima_is_found():
    """Two columns agree closely, while the first principal component follows the other four."""
    loose = simulate(users=3000, slope=[1] * 4, noise_sd=0.9, columns=[*"abcd"], seed=1)
    tight = simulate(users=3000, slope=[1] * 2, noise_sd=0.15, columns=[*"ef"], seed=2)
    result = fit(loose.join(tight), noise="diagonal")
    assert result.anchor == "e"


def test_unnamed_columns_are_set_aside_and_listed():
    users = simulate().assign(user_id=np.arange(1000) * 7, plan="free", one=1, gone=np.nan)
    users = users.assign(n=np.arange(1000), taxed=1.2 * users["spend"], later=users["spend"] > 0)
    users.insert(0, "total", users["spend"] + users["logins"] + users["minutes"])
    result = fit(users, outcome="later")
    assert result.columns == ["spend", "logins", "features", "minutes"]
    assert result.set_aside == {
        "user_id": "an id",
        "plan": "text",
        "one": "constant",
        "gone": "empty",
        "n": "a row number",
        "taxed": "a copy of spend",
        "total": "made up of spend, logins, minutes",
    }
    assert "plan (text)" in str(result)
    with pytest.raises(jb.InputError, match="no groups"):
        result.compare()


def test_an_array_is_scored_as_it_was_fitted():
    array = simulate().assign(copy=lambda users: 2 * users["spend"]).to_numpy()
    result = fit(array, columns=pd.Index([*"abcde"]))
    pd.testing.assert_frame_equal(result.score(array), result.score(array[:, :4]))


@pytest.mark.thorough
def test_priors_fix_the_anchor_but_not_the_direction():
    users = simulate(slope=(-1, 0.8, 0.5, 1.5), mu={"a": 0, "b": 1})
    result = fit(users, group="group", priors={"mu": "flat"})
    assert (result.anchor, result.compare()["prob_greater"][0]) == ("spend", 1)
    assert_recovers(result.posterior["mu"], (0, -1))
    assert np.corrcoef(result.score(users)["score"], users["minutes"])[0, 1] > 0.9
