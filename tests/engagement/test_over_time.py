"""Changes within users, experiments on a log, and windows that were seen in part."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbayes as jb
from tests.monte_carlo import assert_share

DAY_ONE, DAYS, LAUNCH = pd.Timestamp("2024-01-01"), 182, "2024-04-01"
OPTIONS = {"user": "user", "time": "at", "sums": ["paid"], "draws": 500}


def make_log(users=1500, seed=0, slopes=0.0, lift=1.0, rate=2.3, head_start=1.0):
    """Poisson events. Odd users are in the arm "new", whose rate is lifted from April on."""
    rng, days = np.random.default_rng(seed), np.arange(DAYS)
    new = np.arange(users) % 2 == 1
    rates = rng.lognormal(rate, 0.9, users) * np.where(new, head_start, 1) / DAYS
    daily = rates[:, None] * np.exp(np.multiply.outer(slopes, (days + 0.5) / DAYS - 0.5))
    counts = rng.poisson(daily * np.where(new[:, None] & (days >= 91), lift, 1))
    user, day = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), DAYS)
    columns = {"user": user, "at": DAY_ONE + pd.to_timedelta(day, "D")}
    paid = rng.lognormal(0, 0.4, users)[user] * rng.gamma(2, 5, len(user))
    return pd.DataFrame(columns | {"paid": paid, "arm": np.where(new[user], "new", "control")})


@pytest.fixture(scope="module")
def trend():
    log = make_log(lift=1.3, head_start=0.7)
    return log, jb.engagement.fit_events(log, **OPTIONS, trend="month", group="arm", before=LAUNCH)


@pytest.fixture(scope="module")
def whole():
    log = make_log()
    return log, jb.engagement.fit_events(log, **OPTIONS)


def auc(evidence, truth):
    return stats.mannwhitneyu(evidence[truth], evidence[~truth])[0] / truth.sum() / (~truth).sum()


def test_planted_declines_are_ranked_as_well_as_by_a_test_of_dates(trend):
    planted = np.arange(3000) % 10 == 0
    log = make_log(3000, slopes=np.where(planted, -2.0, 0.0))
    found = trend[1].changes(log).set_index("user")
    days = (log["at"] - DAY_ONE).dt.days.groupby(log["user"])
    plain = (((DAYS - 1) / 2 - days.mean()) * np.sqrt(days.size()))[found.index]
    truth = planted[found.index]
    assert auc(found["prob_falling"], truth) > auc(plain, truth) > 0.8
    flagged = found["prob_falling"] > 0.9
    assert flagged.sum() > 10
    assert truth[flagged].mean() > 0.85
    assert max(map(len, str(found.reset_index()).splitlines())) <= 80


def test_changes_are_calibrated(trend):
    slopes = np.random.default_rng(1).normal(0, 1, 3000)
    found = trend[1].changes(make_log(3000, slopes=slopes + 0.5), level=0.9)
    truth = np.expm1(slopes[found["user"]] / 2)
    assert_share((found["low"] < truth) & (truth < found["high"]), 0.9, slack=0.01)
    likely = found["prob_falling"] > 0.7
    assert_share(truth[likely] < -0.2, found["prob_falling"][likely].mean(), slack=0.01)


@pytest.mark.parametrize(("copies", "rate"), [(1, 2.3), (4, 2.3), (4, 4.5)])
def test_a_change_that_all_share_flags_nobody(trend, copies, rate):
    """Events come one by one or in clumps, and the busiest users are active every day."""
    log = make_log(1000, slopes=np.full(1000, -1.5), rate=rate)
    found = trend[1].changes(pd.concat([log] * copies))
    assert (found["prob_falling"] > 0.9).mean() < 0.005


def test_changes_need_a_trend_and_other_users(trend, whole):
    log, fit = trend
    with pytest.raises(jb.InputError, match="needs a trend"):
        whole[1].changes(log)
    with pytest.raises(jb.InputError, match="Give the whole log"):
        fit.changes(log[log["user"] < 5])


def test_differences_in_differences_are_those_of_each_users_changes(trend):
    log, fit = trend
    table = fit.activity(log).pivot(index=["arm", "user"], columns="period", values="sessions")
    steps = table.iloc[:, 3:].mean(axis=1) - table.iloc[:, :3].mean(axis=1)
    expected = stats.ttest_ind(steps["new"], steps["control"], equal_var=False)
    row = fit.compare_columns().set_index(["period", "column"]).loc["after", "sessions"]
    np.testing.assert_allclose([row["low"], row["high"]], expected.confidence_interval(), rtol=0.01)
    assert row["relative"] == pytest.approx(0.3, abs=0.1)
    scores = fit.compare()
    assert scores["period"].tolist() == ["2024-04", "2024-05", "2024-06", "after"]
    assert scores["low"].iloc[-1] > 0.1  # although the arm is no more active than the other
    assert scores["sessions_difference"].iloc[-1] == row["difference"]
    lines = str(scores).splitlines()
    assert "prob_greater" in lines[0]
    assert max(map(len, lines)) <= 80


def test_a_saved_trend_has_it_all(trend, tmp_path):
    log, fit = trend
    fit.save(tmp_path / "trend.fit")
    loaded = jb.load(tmp_path / "trend.fit")
    pd.testing.assert_frame_equal(loaded.changes(log[["user", "at"]]), fit.changes(log))
    pd.testing.assert_frame_equal(loaded.compare_columns(), fit.compare_columns())
    np.testing.assert_allclose(loaded.compare(baseline="new")["low"], -fit.compare()["high"])
    loaded.report(tmp_path / "page.html", log)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("after the launch", "Who is falling", "Probably falling"))


def test_the_periods_of_a_trend_are_compared_in_pairs(trend):
    log, fit = trend
    table = fit.activity(log).pivot(index="user", columns="period", values="sessions")
    expected = stats.ttest_rel(table["2024-02"], table["2024-01"]).confidence_interval()
    found = replace(fit, plan=replace(fit.plan, experiment=None)).compare_columns().iloc[0]
    np.testing.assert_allclose([found["low"], found["high"]], expected, atol=0.01)


@pytest.mark.thorough
def test_earlier_activity_narrows_an_experiment(tmp_path):
    log = make_log(2000, lift=1.2)
    fit = jb.engagement.fit_events(log, **OPTIONS, group="arm", before=LAUNCH)
    plain = jb.engagement.fit_events(log, **OPTIONS, group="arm", start=LAUNCH)
    earlier = log[log["at"] < LAUNCH].groupby("user")["at"].nunique()
    table = fit.activity(log).set_index("user")
    assert (table["sessions_before"] == earlier.reindex(table.index, fill_value=0)).all()
    assert table["sessions"].tolist() == plain.activity(log)["sessions"].tolist()
    for method in "compare", "compare_columns":
        found, wide = (getattr(each, method)().iloc[0] for each in (fit, plain))
        assert 0 < found["high"] - found["low"] < 0.75 * (wide["high"] - wide["low"])
        assert found["low"] > 0
    fit.save(tmp_path / "launch.fit")
    later = log.assign(at=log["at"] + pd.Timedelta("182D"))
    moved = jb.load(tmp_path / "launch.fit").until("2024-12-30")
    pd.testing.assert_frame_equal(moved.score(later), fit.score(log))
    with pytest.raises(jb.InputError, match="goes back so far"):
        fit.score(log[log["at"] >= LAUNCH])


@pytest.mark.parametrize("month", [1, 6])
def test_one_month_alone_is_scored_for_that_month(whole, month):
    log, fit = whole
    part = log[log["at"].dt.month == month]
    with pytest.warns(UserWarning, match="scored for those 3. days"):
        found, explained = fit.score(part).set_index("user"), fit.explain(part)
    expected = fit.score(log).set_index("user").loc[found.index]
    assert found["percentile"].mean() == pytest.approx(expected["percentile"].mean(), abs=4)
    assert found["sd"].mean() > 1.3 * expected["sd"].mean()
    assert 0.92 < expected["score"].between(found["low"], found["high"]).mean() < 0.999
    np.testing.assert_allclose(explained["score"], found["score"])


def test_one_users_silence_is_no_gap_in_the_log(whole):
    log, fit = whole
    left = log[(log["user"] == log["user"].mode()[0]) & (log["at"] < "2024-02-01")]
    with pytest.warns(UserWarning, match="count as inactive"):
        found = fit.score(left)["score"][0]
    among = fit.score(pd.concat([left, log[log["user"] != left["user"].iloc[0]]]))
    assert found == pytest.approx(among.set_index("user")["score"][left["user"].iloc[0]])


def test_busy_newcomers_are_recognised_without_being_named(whole):
    log, fit = whole
    busy = log["user"].value_counts().index[20:100]
    cut = log[~log["user"].isin(busy) | (log["at"] >= "2024-05-01")]
    found, expected = (fit.score(events).set_index("user") for events in (cut, log))
    pd.testing.assert_frame_equal(found.drop(busy), expected.drop(busy))
    found, expected = found.loc[busy], expected.loc[busy]
    own = fit.activity(cut).set_index("user").loc[busy, "sessions"]
    idle = fit.score(log)["score"].groupby(fit.activity(log)["sessions"]).mean().reindex(own)
    assert (expected["score"] - found["score"]).median() < 0.4 * (
        expected["score"].median() - idle.median()
    )
    assert (found["sd"] > expected["sd"]).mean() > 0.9
    assert expected["score"].between(found["low"], found["high"]).mean() > 0.9


@pytest.mark.thorough
def test_users_who_join_late_are_scored_for_their_own_time(whole):
    log, plain = whole
    since = DAY_ONE + pd.to_timedelta(np.where(log["user"] % 3, -50, log["user"] % 160), "D")
    cut = log.assign(since=since)[log["at"] >= since]
    fit = jb.engagement.fit_events(cut, **OPTIONS, joined="since")
    found, ignored, expected = (
        each.score(events).set_index("user")
        for each, events in ((fit, cut), (plain, cut), (plain, log))
    )
    late = found.index[(found.index % 3 == 0) & (found.index % 160 > 60)]
    usual = expected["percentile"][late].mean()
    assert found["percentile"][late].mean() == pytest.approx(usual, abs=4)
    assert ignored["percentile"][late].mean() < usual - 5
    assert (found["sd"][late] > expected["sd"][late]).mean() > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"before": "2025-01-01"}, "Give a time between"),
        ({"before": LAUNCH, "window": 30}, "nothing comes before"),
        ({"before": LAUNCH, "trend": "month"}, "needs a group"),
        ({"before": "2024-01-15", "trend": "month", "group": "arm"}, "no whole month before"),
        ({"joined": "at", "trend": "week"}, "joined cannot be combined"),
        ({"trend": "week", "curve": "piecewise"}, "user-weeks have no event"),
        ({"cohort": "week", "group": "arm"}, "only one of"),
    ],
)
def test_what_cannot_be_combined_says_why(options, message):
    with pytest.raises(jb.InputError, match=message):
        jb.engagement.fit_events(make_log(50), **OPTIONS | options)


@pytest.mark.thorough
def test_on_a_real_log_nothing_is_found_by_chance_and_a_month_stands_for_the_year(reference):
    log = pd.read_parquet(reference / "engagement/retail_events.parquet").dropna()
    options = {"user": "CustomerID", "time": "InvoiceDate", "session": "InvoiceNo", "draws": 500}
    options["sums"], rng = ["Quantity*UnitPrice"], np.random.default_rng(0)
    trend = jb.engagement.fit_events(log, **options, trend="month")
    shuffled = log.assign(InvoiceDate=rng.permutation(log["InvoiceDate"].to_numpy()))
    flagged = [(trend.changes(each)["prob_falling"] > 0.9).sum() for each in (shuffled, log)]
    assert flagged[0] <= 1
    assert flagged[1] > 5
    year = jb.engagement.fit_events(log, **options)
    with pytest.warns(UserWarning, match="scored for those"):
        found = year.score(log[log["InvoiceDate"] >= "2011-12-01"]).set_index("CustomerID")
    expected = year.score(log).set_index("CustomerID").loc[found.index]
    assert found["percentile"].mean() == pytest.approx(expected["percentile"].mean(), abs=5)
