"""Tables as users really have them give the right answer with no option set."""

import uuid

import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from tests.engagement.preparing import prepared


def totals(rate, rng):
    orders = rng.poisson(rate)
    items = orders + rng.poisson(2 * orders)
    return pd.DataFrame({"orders": orders, "items": items, "spend": rng.gamma(4 * items, 3)})


def coverage(fit, first, second):
    a, b = fit.score(first), fit.score(second)
    return np.mean(((a["score"] - b["score"]) / np.hypot(a["sd"], b["sd"])).dropna().abs() < 1.96)


@pytest.mark.parametrize("log_rate", [-2, 0.5, 4])
def test_intervals_on_totals_cover_a_second_observation(log_rate, tmp_path):
    rng = np.random.default_rng(0)
    rate = rng.lognormal(log_rate, 1, 4000)
    first, second = totals(rate, rng), totals(rate, rng)
    jb.engagement.fit(first).save(tmp_path / "totals.fit")
    fit = jb.load(tmp_path / "totals.fit")
    assert 0.92 < coverage(fit, first, second) < 0.99
    assert 0.92 < coverage(fit, first.assign(orders=np.nan), second) < 0.99


def test_intervals_cover_if_only_active_users_are_listed_and_most_have_one_order():
    rng = np.random.default_rng(0)
    rate, basket = rng.lognormal([-2, 2], [0.8, 1], (30_000, 2)).T

    def observed():
        orders = rng.poisson(rate)
        items = np.ceil(basket * rng.gamma(2 * orders))
        table = {"orders": orders, "items": items, "spend": items * rng.gamma(9, 1, len(rate))}
        return pd.DataFrame(table)[orders > 0]

    first, second = observed(), observed()
    assert coverage(jb.engagement.fit(first), first, second) > 0.9


@pytest.mark.parametrize("log_rate", [0.5, 4])
def test_counts_with_noise_of_their_own_keep_the_intervals_of_the_model(log_rate):
    rng = np.random.default_rng(0)
    rate = rng.lognormal(log_rate, 1, (4000, 1)) * [1, 2, 8]
    first, second = (pd.DataFrame(rng.poisson(rate), columns=["orders", "a", "b"]) for _ in "12")
    fit = jb.engagement.fit(first)
    assert "luck" not in str(fit)
    assert 0.93 < coverage(fit, first, second) < 0.97


@pytest.mark.thorough
@pytest.mark.parametrize("start", ["1997-01-01", "1998-04-01"])
@pytest.mark.parametrize("with_idle", [True, False])
def test_intervals_on_real_totals_cover_split_halves(start, with_idle, reference):
    log = pd.read_csv(reference / "engagement/cdnow_events.txt", sep=r"\s+")
    users, log = log["customer_id"].unique(), log[log["date"] >= int(start.replace("-", ""))]
    side = np.random.default_rng(0).random(len(log)) < 0.5
    sums = {"cds": ("number_of_cds", "sum"), "spend": ("dollar_value", "sum")}
    halves = [log[h].groupby("customer_id").agg(n=("date", "size"), **sums) for h in (side, ~side)]
    halves = [half.reindex(users, fill_value=0) if with_idle else half for half in halves]
    assert 0.9 < coverage(jb.engagement.fit(halves[0]), *halves) < 0.99


@pytest.mark.parametrize("lift", [1.0, pytest.param(1.3, marks=pytest.mark.thorough)])
def test_a_skewed_covariate_is_adjusted_for(lift, tmp_path):
    rng = np.random.default_rng(0)
    rate = rng.lognormal(1.5, 1.2, 4000)
    before = rng.poisson(4 * rate)
    mailed = rng.random(4000) < 1 / (1 + 18 / (before + 1))
    orders = rng.poisson(rate * lift**mailed)
    table = {"orders": orders, "spend": rng.gamma(orders, 10), "items": rng.poisson(2 * orders)}
    table = pd.DataFrame(table | {"before": before, "mailed": mailed})
    fit = jb.engagement.fit(table, group="mailed", covariates=["before"])
    fit.save(tmp_path / "mail.fit")
    loaded = jb.load(tmp_path / "mail.fit")
    pd.testing.assert_frame_equal(loaded.score(table), fit.score(table))
    row = loaded.compare(level=0.99).iloc[0]
    assert np.diff(fit.means[:, 0]) > 8
    if lift == 1:
        assert row["low"] < 0 < row["high"]
        assert abs(row["orders_difference"]) < 0.4
    else:
        assert row["low"] > 0.1
        assert row["orders_difference"] > 0.8
    assert "are in its normal scores" in fit.notes[1]


def test_a_covariate_is_bent_only_if_its_effect_is():
    tenure = np.random.default_rng(1).lognormal(0, 1, 3000)
    for effect, bent in (0.3 * tenure, False), (np.log(tenure), True):
        users = jb.engagement.simulate(users=3000) + np.outer(effect, [1, 0.8, 0.5, 1.5])
        design = prepared(users.assign(tenure=tenure), covariates=["tenure"]).design
        assert (len(design.covariates.terms) > 1) == bent


def test_a_covariate_given_with_its_square_is_accepted():
    tenure = np.random.default_rng(1).lognormal(0, 1, 1000)
    users = np.exp(jb.engagement.simulate()).assign(tenure=tenure, squared=tenure**2)
    terms = prepared(users, covariates=["tenure", "squared"]).design.covariates.terms
    assert [term for term in terms if "squared" in term] == ["squared"]


@pytest.fixture(scope="module")
def users():
    return jb.engagement.simulate(users=3000)


@pytest.mark.parametrize("name", ["user", "CustomerID", "id", "learner_id"])
@pytest.mark.parametrize("form", [int, "u{}".format])
def test_a_repeated_id_is_refused(users, name, form):
    table = users.assign(**{name: [form(7 * row + 3) for row in users.index]})
    with pytest.raises(jb.InputError, match=f"{name}': '?u?38'? is in .*row 6 .*row 3001.*Drop"):
        jb.engagement.fit(pd.concat([table, table[5:6]]))


@pytest.mark.parametrize("form", [lambda n: uuid.UUID(int=n), lambda n: b"\xff" * n, float])
def test_ids_of_any_type_are_told_apart(users, form):
    table = users[:100].assign(user_id=[*map(form, range(100))])
    assert prepared(table).rows == 100
    with pytest.raises(jb.InputError, match="row 100 and in the data, row 101"):
        prepared(pd.concat([table, table[99:]]))


def test_a_named_id_that_repeats_far_apart_in_a_large_file(users, small_memory, tmp_path):
    table = users.assign(who=[f"u{row}" for row in users.index])
    table.loc[2990, "who"] = "u2 "
    table.to_csv(tmp_path / "users.csv", index=False)
    with pytest.raises(jb.InputError, match="'who': 'u2' is in .*row 3 .*row 2991"):
        jb.engagement.fit(tmp_path / "users.csv", id="who")


def test_equal_rows_blank_ids_and_shared_labels_are_no_repeats(users):
    table = pd.concat([users, users], ignore_index=True)
    labels = {"store_id": table.index % 70, "customer": ["new", "old"] * 3000}
    labels["device"] = [f"phone {row % 50}" for row in table.index]
    assert prepared(table.assign(**labels)).counts.sum() == 6000
    ids = {"customer_id": table.index // 3, "user_id": [None] * 10 + [*range(5990)]}
    assert prepared(table.assign(**ids)).counts.sum() == 6000


def test_times_and_addresses_are_not_signals(users):
    rng = np.random.default_rng(0)
    when = pd.to_datetime(rng.integers(1.6e9, 1.7e9, len(users)), unit="s")
    seconds = when.as_unit("s").astype(int).to_numpy()
    times = {"a": seconds, "b": seconds * 1000, "c": np.where(users.index % 3, seconds * 1e6, 0)}
    times |= {"d": when.strftime("%Y%m%d").astype(int), "signupYear": when.year}
    times |= {"paid_at": seconds + 0.5, "renewal_date": seconds // 86_400 + 25_569}
    amounts = {"bytes": rng.lognormal(21, 1, 3000).round(), "time": rng.normal(2000, 300, 3000)}
    amounts["distinct_product_id"] = rng.poisson(5, 3000)
    found = prepared(users.assign(**times, **amounts, zip_code=rng.integers(9999, size=3000)))
    assert found.set_aside.keys() == {*times, "zip_code"}
    assert "a" in prepared(users.assign(a=seconds), columns=["spend", "logins", "a"]).design.columns


def test_an_ordered_categorical_gives_the_baseline(users, tmp_path):
    order = ["old", "control", "new"]
    table = users.assign(arm=pd.Categorical(order[::-1] * 1000, order, ordered=True))
    table.to_parquet(tmp_path / "users.parquet")
    for data in table, tmp_path / "users.parquet":
        assert list(prepared(data, group="arm").design.groups) == order


def test_a_comparison_prints_its_difference_in_a_narrow_terminal(grouped):
    comparison = grouped[2].compare()
    with pd.option_context("display.width", 80, "display.max_columns", 4):
        for frame in comparison, comparison.sort_values("low").copy():
            lines = str(frame).splitlines()
            assert lines[0].split()[:5] == ["group", "baseline", "difference", "low", "high"]
            assert max(map(len, lines)) <= 80


def test_binary_columns_are_named_as_the_cause_of_a_poor_fit(users):
    verdict = jb.engagement.fit((users > 0.5) * 1, likelihoods="normal").check().verdict
    assert "binary columns (spend, logins, features, minutes)" in verdict
