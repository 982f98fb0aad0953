import numpy as np
import pandas as pd
import pytest

import jaxbayes as jb
from jaxbayes.readers import activity
from tests.monte_carlo import assert_share

OPTIONS = {
    "user": "user",
    "time": "at",
    "session": "order",
    "sums": ["price"],
    "distinct": ["item"],
}
DAY_ONE = pd.Timestamp("2024-01-01")


def make_log(users=1500, joining=0, fading=0.0):
    """Orders of a few items, at each user's own rate, from the day that they join."""
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(users), rng.poisson(rng.lognormal(1.8, 0.9, users)))
    day, joined = rng.uniform(0, 182, len(who)), rng.uniform(0, joining, users)
    kept = (day > joined[who]) & (rng.random(len(who)) > fading * day / 182)
    who, day = np.append(np.arange(users), who[kept]), np.append(joined, day[kept])
    order = np.repeat(np.arange(len(who)), 1 + rng.poisson(1, len(who)))
    columns = {"user": np.char.zfill(who[order].astype(str), 5), "order": order}
    columns["at"] = DAY_ONE + pd.to_timedelta(day[order], "D").round("s")
    prices = rng.lognormal(2, 1, len(order)).round(2) * rng.choice(
        [1, -1], len(order), p=[0.98, 0.02]
    )
    return pd.DataFrame(columns | {"price": prices, "item": rng.integers(30, size=len(order))})


@pytest.fixture(scope="module")
def fitted():
    log = make_log()
    log.loc[5:9, "user"] = None
    return log, jb.engagement.fit_events(log, **OPTIONS, start="2024-02-01", end="2024-06-01")


def test_the_table_is_that_of_a_plain_group_by(fitted, monkeypatch):
    log, fit = fitted
    end = pd.Timestamp("2024-06-01")
    inside = log[(log["at"] >= "2024-02-01") & (log["at"] < end)]
    expected = inside.groupby("user").agg(
        sessions=("order", "nunique"),
        events=("order", "size"),
        active_days=("at", lambda times: times.dt.date.nunique()),
        total_price=("price", "sum"),
        distinct_item=("item", "nunique"),
        days_since_last=("at", lambda times: (end - times.max()) / pd.Timedelta("1D")),
    )
    expected = expected.reindex(sorted(log.loc[log["at"] < end, "user"].dropna().unique())).fillna(
        {"days_since_last": 121}
    )
    scores = fit.score(log)
    monkeypatch.setattr(activity, "_EVENTS_AT_ONCE", 15_000)
    shuffled = log.sample(frac=1, random_state=0)
    found = fit.activity(shuffled).set_index("user")
    np.testing.assert_allclose(found, expected.fillna(0), atol=1e-8)
    pd.testing.assert_frame_equal(fit.score(shuffled), scores)
    assert scores["user"].tolist() == expected.index.tolist()
    assert scores["sd"].min() > 0.05
    notes = " ".join(fit.notes)
    assert "5 with no user were left out" in notes
    assert f"{(log.dropna()['price'] < 0).sum()} with a negative price" in notes
    assert f"no event in their window: {expected['sessions'].isna().sum()} of" in notes


def halves_apart(fit, log, sessions):
    """Standardised differences between the scores of random halves."""
    number = log.groupby(sessions).ngroup()
    side = np.random.default_rng(1).random(number.max() + 1)[number] < 0.5
    first, second = (fit.score(log[half]).set_index(fit.design.id) for half in (side, ~side))
    return ((first["score"] - second["score"]) / np.hypot(first["sd"], second["sd"])).dropna()


def test_intervals_cover_the_differences_between_halves(fitted):
    z = halves_apart(fitted[1], fitted[0], ["order"])
    assert_share(z.abs() < 1.96, 0.95, slack=0.01)
    assert z.std() > 0.8


@pytest.mark.parametrize(
    ("name", "options", "sessions"),
    [
        (
            "retail_events.parquet",
            {
                "user": "CustomerID",
                "time": "InvoiceDate",
                "session": "InvoiceNo",
                "sums": ["Quantity*UnitPrice"],
            },
            ["InvoiceNo"],
        ),
        (
            "cdnow_events.txt",
            {"user": "customer_id", "time": "date", "sums": ["dollar_value"]},
            ["customer_id", "date"],
        ),
    ],
)
@pytest.mark.thorough
def test_real_logs_are_calibrated(name, options, sessions, reference):
    path = reference / "engagement" / name
    log = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep=r"\s+", dtype=str)
    z = halves_apart(jb.engagement.fit_events(path, **options), log, sessions)
    assert (z.abs() < 1.96).mean() > 0.88
    assert z.std() > 0.6


def test_a_saved_fit_scores_later_windows(fitted, tmp_path):
    log, fit = fitted
    fit.save(tmp_path / "events.fit")
    loaded, later = (
        jb.load(tmp_path / "events.fit"),
        log.assign(at=log["at"] + pd.Timedelta("364D")),
    )
    with pytest.raises(jb.InputError, match="Move the window"):
        loaded.score(later)
    moved = loaded.until(pd.Timestamp("2024-06-01") + pd.Timedelta("364D"))
    pd.testing.assert_frame_equal(moved.score(later), fit.score(log))


@pytest.mark.thorough
def test_cohorts_that_differ_only_in_age_are_alike_on_equal_windows():
    log = make_log(3000, joining=60)
    fair = jb.engagement.fit_events(log, **OPTIONS, cohort="month").compare(level=0.999)
    assert fair[["baseline", "group"]].to_numpy().tolist() == [["2024-01", "2024-02"]]
    assert fair["low"][0] < 0 < fair["high"][0]
    log["month"] = log["at"].dt.month
    assert jb.engagement.fit_events(log, **OPTIONS, group="month").compare()["high"][0] < 0


def steady_log(users=2500, months=6, fading=1.0):
    """Users who were all there before the log, and whose rates wander about a steady mean."""
    rng = np.random.default_rng(0)
    level, parts = rng.normal(size=users), []
    for index, month in enumerate(pd.date_range(DAY_ONE, periods=months, freq="MS")):
        user = np.repeat(np.arange(users), rng.poisson(np.exp(level - 0.3) * fading**index))
        day = month + pd.to_timedelta(rng.integers(month.days_in_month, size=len(user)), "D")
        parts.append(pd.DataFrame({"user": user, "at": day, "price": rng.gamma(2, 5, len(user))}))
        level = 0.8 * level + 0.6 * rng.normal(size=users)
    return pd.concat(parts)


STEADY = {"user": "user", "time": "at", "sums": ["price"], "draws": 500}


@pytest.mark.parametrize("fading", [1.0, pytest.param(0.85, marks=pytest.mark.thorough)])
def test_a_trend_is_found_only_if_activity_changes(fading):
    log = steady_log(fading=fading)
    fit = jb.engagement.fit_events(log, **STEADY, trend="month")
    last = fit.compare().iloc[-1]
    assert (last["baseline"], last["group"]) == ("2024-01", "2024-06")
    assert last["low"] < 0 < last["high"] if fading == 1 else last["high"] < -0.2
    assert (
        fit.users == log.loc[log["at"].dt.days_in_month - log["at"].dt.day < 28, "user"].nunique()
    )
    assert fit.notes[0].startswith(f"{fit.users:,} users in each of 6 months")


@pytest.mark.thorough
def test_a_real_trend_turns_round_with_time(reference):
    log = pd.read_parquet(reference / "engagement/retail_events.parquet")
    log = log[log["InvoiceDate"].between("2011-01-03", "2011-11-28")]
    mirror = pd.Timestamp("2011-01-03") + (pd.Timestamp("2011-11-28") - log["InvoiceDate"])
    options = {"user": "CustomerID", "time": "InvoiceDate", "session": "InvoiceNo", "trend": "week"}
    forwards, backwards = (
        jb.engagement.fit_events(events, **options, end="2011-11-28").compare()["difference"]
        for events in (log, log.assign(InvoiceDate=mirror))
    )
    assert forwards.iloc[-1] > 0.1
    assert backwards.iloc[-1] < -0.1


def test_users_who_predate_the_log_make_no_difference_between_cohorts(tmp_path):
    log = steady_log(5000)
    fit = jb.engagement.fit_events(log, **STEADY, cohort="month", window=30)
    found = fit.compare(level=0.99)
    assert len(found) >= 3
    assert ((found["low"] < 0) & (found["high"] > 0)).all()
    days = log.drop_duplicates(["user", "at"]).sort_values("at")
    before = days.groupby("user")["at"].shift().fillna(DAY_ONE - pd.Timedelta("1D"))
    arrivals = (days["at"] - before > pd.Timedelta("30D")) & (days["at"] <= "2024-06-01")
    fit.save(tmp_path / "cohorts.fit")
    assert len(jb.load(tmp_path / "cohorts.fit").score(log)) == arrivals.sum()


@pytest.mark.thorough
def test_distinct_ids_are_a_signal_and_groups_keep_their_stated_order():
    log = make_log(400).rename(columns={"item": "product_id"})
    plan = np.where(log["user"] < "00200", "old", "new")
    log["plan"] = pd.Categorical(plan, ["old", "new"], ordered=True)
    fit = jb.engagement.fit_events(log, **OPTIONS | {"distinct": ["product_id"]}, group="plan")
    assert fit.set_aside.get("distinct_product_id") != "an id"
    assert fit.groups == ["old", "new"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "2030-01-01"}, "runs from 2024-01-01"),
        ({"end": "soon"}, "end is 'soon'"),
        ({"window": 500}, "no user with a whole window"),
        ({"cohort": "year"}, "'week', 'month'"),
        ({"cohort": "week", "trend": "week"}, "only one of"),
        ({"sums": ["price*cost"]}, "no column 'cost'"),
        ({"errors": {"price": 1}}, "needs a table of users"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(jb.InputError, match=message):
        jb.engagement.fit_events(make_log(20), **OPTIONS | options)


def test_stray_dates_and_time_past_the_log_do_not_set_the_window(fitted):
    log = make_log(200)
    for row, when, remedy in ((3, "1970-01-01", "start"), (4, "2042-03-01", "end")):
        with pytest.raises(jb.InputError, match=f"Correct their dates, or give {remedy}"):
            jb.engagement.fit_events(
                log.assign(at=log["at"].mask(log.index == row, when)), **OPTIONS
            )
    with pytest.warns(UserWarning, match="covers only part of the window"):
        fitted[1].score(log[log["at"] < "2024-03-01"])


def test_words_for_a_missing_user_are_counted_as_blank(fitted):
    log, fit = fitted
    pd.testing.assert_frame_equal(fit.activity(log.fillna({"user": "NULL"})), fit.activity(log))


@pytest.mark.parametrize("column", ["order", "user"])
def test_intervals_do_not_depend_on_how_ids_are_spelled(fitted, column):
    log, fit = fitted
    log = log.dropna().assign(at=log["at"].dt.floor("D"))  # so that some sessions tie
    expected, numbers = fit.score(log), log[column].astype(int)
    for spelled in numbers * 1.0, numbers + 7, "x" + numbers.astype(str).str.zfill(6):
        found = fit.score(log.assign(**{column: spelled}))
        np.testing.assert_allclose(found["sd"], expected["sd"], rtol=1e-9)
