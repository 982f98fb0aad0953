"""Defaults on tables whose columns count the same events, and on clean ones that look alike."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbayes as jb
from tests.engagement.preparing import prepared
from tests.monte_carlo import assert_recovers

# The signals, the one that is copied, and the AUC of a mean of normal scores.
TABLES = {
    "retail_users": ("spend orders items products active_months returns days_since_last", 0.745),
    "cdnow_users": ("spend orders cds active_months days_since_last", 0.769),
    "forum_users": ("comments questions answers active_days chars", 0.651),
    "shoppers": (
        "Administrative_Duration Administrative Informational Informational_Duration "
        "ProductRelated ProductRelated_Duration BounceRates ExitRates",
        None,
    ),
}


def top_decile_kept(before, after):
    tops = (set(s["score"].nlargest(len(s) // 10).index) for s in (before, after))
    return len(set.intersection(*tops)) / (len(before) // 10)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.thorough
def test_real_tables(name, reference):
    columns, auc = TABLES[name][0].split(), TABLES[name][1]
    table = pd.read_csv(reference / f"engagement/{name}.csv", sep=None, engine="python")
    users = table[columns]
    fit = jb.engagement.fit(users)
    scores = fit.score(users)
    assert scores["sd"].min() > 0.2
    assert fit.check().caveats if auc else fit.check().second_trait == ("BounceRates", "ExitRates")
    assert fit.check().ok == bool(auc)
    if auc:
        later = table["later_active"] == 1
        wins = stats.mannwhitneyu(scores["score"][later], scores["score"][~later]).statistic
        assert wins / later.sum() / (~later).sum() > auc - 0.015

    tax = np.random.default_rng(0).normal(1.2, 0.05, len(users))
    copied = users.assign(with_tax=users[columns[0]] * tax)
    assert top_decile_kept(scores, jb.engagement.fit(copied).score(copied)) >= 0.9
    other_units = users * np.geomspace(1 / 60, 1000, len(columns))
    rescaled = jb.engagement.fit(other_units).score(other_units)
    np.testing.assert_allclose(rescaled["score"], scores["score"], atol=0.02)


def test_a_near_copy_takes_over_only_if_the_guard_is_off():
    users = jb.engagement.simulate(users=5000, noise_sd=0.7)
    before = jb.engagement.fit(users).score(users)
    users["copy"] = users["features"] + np.random.default_rng(1).normal(0, 0.02, len(users))
    guarded, plain = (jb.engagement.fit(users, noise=noise) for noise in ("auto", "diagonal"))
    assert guarded.set_aside == {"copy": "a near copy of features"}
    assert top_decile_kept(before, guarded.score(users)) > 0.98
    assert top_decile_kept(before, plain.score(users)) < 0.6
    assert "Almost no noise was found in features, copy" in str(plain)


def test_precise_data_are_left_alone():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        size, count = rng.integers(3, 9), rng.choice([20, 100, 3000])
        noise = 10 ** rng.uniform(-4, 0, size if seed % 2 else 1)
        users = jb.engagement.simulate(users=count, slope=np.ones(size), noise_sd=noise, seed=seed)
        ready = prepared(users)
        assert (ready.design.floor, ready.set_aside) == (0, {}), seed
    fit = jb.engagement.fit(jb.engagement.simulate(users=2000, noise_sd=0.01))
    assert_recovers(fit.posterior["noise_sd"], 0.01)
    assert "Almost no noise" not in str(fit)


@pytest.mark.thorough
def test_one_extreme_user_does_not_decide_a_comparison():
    users = jb.engagement.simulate(users=4000, mu={"a": 0, "b": 0}, intercept=10)
    before = jb.engagement.fit(users, group="group").compare()["difference"][0]
    users.loc[1, users.columns[:4]] = 1e6
    after = jb.engagement.fit(users, group="group").compare()
    assert abs(after["difference"][0] - before) < 0.02


def test_sparse_columns_neither_hide_a_copy_nor_displace_a_full_column():
    users = jb.engagement.simulate(users=3000)
    users["copy"] = users["features"] + np.random.default_rng(1).normal(0, 0.02, len(users))
    users["rare"] = (users["logins"] + users["minutes"] ** 3)[:12]
    users["spend"] = np.exp(users["spend"])
    users.insert(0, "euros", 1.17 * users["spend"][::20])
    users.insert(0, "CUSTOMERID", 17 * users.index + 10_000)
    assert prepared(users).set_aside == {
        "CUSTOMERID": "an id",
        "euros": "made up of spend",
        "copy": "a near copy of features",
    }
