import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes.engagement import survey
from tests.monte_carlo import assert_share

compare_columns = jb.engagement.compare_columns


def experiment(rng, users=1000, share=0.5, lift=0.0):
    """The lift in spend is absolute, and that in retention a tenth of it."""
    treated, before = rng.random(users) < share, rng.lognormal(0, 0.7, users)
    return pd.DataFrame(
        {
            "arm": np.where(treated, "new", "control"),
            "before": before,
            "spend": before * rng.gamma(8, 1 / 8, users) + lift * treated,
            "retained": rng.random(users) < 0.2 + lift / 10 * treated,
        }
    )


def missed(found, truth=0.0):
    return ((found["low"] > truth) | (found["high"] < truth)).to_numpy()


def test_a_fit_gives_welchs_intervals_and_keeps_them(grouped, tmp_path):
    users, _, fit = grouped
    found = fit.compare_columns(level=0.9)
    assert found["column"].tolist() == fit.columns
    assert not found["extreme_users"].any()
    for row in found.itertuples():
        new, old = (users[users["group"] == g][row.column].dropna() for g in fit.groups[::-1])
        test = stats.ttest_ind(new, old, equal_var=False)
        np.testing.assert_allclose([row.low, row.high], test.confidence_interval(0.9), rtol=1e-4)
        assert row.relative == pytest.approx((new.mean() - old.mean()) / abs(old.mean()))
    alone = compare_columns(users, group="group", columns=fit.columns, level=0.9)
    pd.testing.assert_frame_equal(alone, found)
    fit.save(tmp_path / "users.fit")
    turned = jb.load(tmp_path / "users.fit").compare_columns(baseline="treatment", level=0.9)
    np.testing.assert_allclose(turned["low"], -found["high"])


def test_many_groups_get_their_plain_means():
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"shop": rng.integers(12, size=20_000), "y": rng.gamma(2, 1, 20_000)})
    means = users.groupby("shop")["y"].mean()
    found = compare_columns(users, group="shop", baseline=3)
    np.testing.assert_allclose(found["difference"], means.drop(3) - means[3])


def test_covariates_give_least_squares_with_robust_errors():
    rng = np.random.default_rng(0)
    x, treated = rng.normal(size=4000), rng.random(4000) < 0.3
    x += treated
    y = 2 * x + treated + rng.uniform(-1, 1, 4000) * (1 + np.abs(x))
    found = compare_columns({"arm": treated, "x": x, "y": y}, group="arm", covariates=["x"])
    terms = np.c_[treated, x, np.ones(4000)]
    weights = np.linalg.pinv(terms)
    error = np.sqrt(((weights[0] * (y - terms @ weights @ y)) ** 2).sum())
    assert found["difference"][0] == pytest.approx(weights[0] @ y)
    assert found["high"][0] - found["difference"][0] == pytest.approx(1.96 * error, rel=0.01)


@pytest.mark.parametrize("covariates", [None, ["before"]])
def test_chunks_give_what_the_whole_table_does(covariates, tmp_path, small_memory, monkeypatch):
    # A sample places a covariate's spline, so it must hold every row for the two to agree exactly.
    monkeypatch.setattr(survey, "_SAMPLE_CELLS", 40_000)
    users = experiment(np.random.default_rng(0), 9000).sort_values("arm", ascending=False)
    users.loc[users.index[::7], "spend"] = np.nan
    users.loc[users.index[1], "spend"] = 5000
    users.to_csv(tmp_path / "users.csv", index=False)
    found, expected = (
        compare_columns(data, group="arm", covariates=covariates, columns=["spend", "retained"])
        for data in (tmp_path / "users.csv", users)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.thorough
@pytest.mark.parametrize("share", [0.5, 0.1])
def test_intervals_are_calibrated_and_covariates_narrow_them(share):
    rng, options = np.random.default_rng(0), {"group": "arm", "columns": ["spend", "retained"]}
    tables = [experiment(rng, share=share, lift=0.3) for _ in range(300)]
    plain, adjusted = (
        pd.concat([compare_columns(t, covariates=given, **options) for t in tables])
        for given in (None, ["before"])
    )
    for found in plain, adjusted:
        assert_share(missed(found, np.tile([0.3, 0.03], 300)), 0.05)
        assert missed(found)[::2].mean() > 0.5
    assert (adjusted["high"] - adjusted["low"])[0].mean() < 0.6 * (plain.high - plain.low)[0].mean()


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["retail_users", "cdnow_users", "forum_users"])
def test_random_splits_of_real_tables_seldom_differ(name, reference):
    users = (
        pd.read_csv(reference / f"engagement/{name}.csv").iloc[:5000, 1:].select_dtypes("number")
    )
    rng = np.random.default_rng(0)
    splits = (users.assign(arm=rng.random(len(users)) < 0.1) for _ in range(200))
    assert 0.01 < np.mean([missed(compare_columns(t, group="arm")) for t in splits]) < 0.07


def test_a_few_extreme_users_are_said_to_decide():
    users = experiment(np.random.default_rng(1), 4000, lift=-0.2)
    assert not compare_columns(users, group="arm", columns="spend")["extreme_users"].any()
    users.loc[users.index[users["arm"] == "new"][:3], "spend"] = 900
    found = compare_columns(users, group="arm", columns=["spend", "retained"])
    assert found["difference"][0] > 0.5
    assert found["without_extremes"][0] == pytest.approx(-0.2, abs=0.1)
    assert (found["extreme_users"] > 0).tolist() == [True, False]
    assert "A few extreme users decide spend for new" in str(found)


def test_long_names_leave_the_main_columns_side_by_side():
    users = experiment(np.random.default_rng(0))
    users["arm"] += "_checkout_flow_with_one_page"
    users["total_Quantity*UnitPrice"] = users.pop("spend") * 1e5
    lines = str(compare_columns(users, group="arm")).splitlines()
    assert max(map(len, lines)) <= 80
    assert any("column difference low high prob_greater" in " ".join(x.split()) for x in lines)


def test_the_page_says_when_the_score_and_a_column_disagree(tmp_path):
    rng = np.random.default_rng(5)
    users = jb.engagement.simulate(users=4000, noise_sd=(0.15, 1, 1, 3), mu={"a": 0, "b": 0})
    users["retained"] = rng.random(4000) < np.where(users["group"] == "a", 0.3, 0.22)
    fit = jb.engagement.fit(users, group="group", outcome="retained", draws=500)
    fit.report(tmp_path / "page.html")
    top = (tmp_path / "page.html").read_text(encoding="utf-8").split("<h2>")[0]
    for text in (
        "<strong>The score does not tell the whole story",
        "not clearly apart",
        "retained is 0.0",
        "there is one in retained",
        "spend is nearly",
    ):
        assert text in top


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["arm"]}, "both in columns and the group"),
        ({"columns": ["visits"]}, "no column 'visits'"),
        ({"baseline": "old"}, "no group 'old'"),
        ({"covariates": ["treated"]}, "follows from the group"),
        ({"group": None}, "Name the column"),
        (
            {"covariates": ["before", "spend", "retained", "treated"]},
            "no column of numbers to compare",
        ),
    ],
)
def test_bad_options_are_named(options, message):
    users = experiment(np.random.default_rng(0)).assign(treated=lambda u: u["arm"] == "new")
    with pytest.raises(jb.InputError, match=message):
        compare_columns(users, **{"group": "arm"} | options)


@pytest.mark.thorough
@pytest.mark.parametrize("random", [True, False])
def test_a_covariate_that_moves_one_column_harms_only_groups_that_differ_in_it(random):
    rng = np.random.default_rng(5)
    users = jb.engagement.simulate(users=3000).assign(age=rng.normal(size=3000))
    users["logins"] += 0.15 * users["age"]
    users["arm"] = rng.normal(size=3000) > (0 if random else 0.2 * users["age"])
    check = jb.engagement.fit(users, group="arm", covariates=["age"]).check()
    assert "age moves logins" in check.verdict
    assert check.outputs.loc["comparison", "stands"] == random
