from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxbayes as jb
from jaxbayes.playlist import bad_left, combinatorics, heard_so_far
from jaxbayes.playlist.exact import likelihood
from tests.monte_carlo import LEAST_P, assert_share, same_law_p_value
from tests.playlist import twins

SEEDS, REMOVALS = st.integers(0, 10**6), st.sampled_from([1.0, 0.7, 0.2])


def assert_is(left, joint, rtol=1e-9):
    np.testing.assert_allclose(left.pmf(np.arange(len(joint))), joint / np.sum(joint), rtol, 1e-14)
    assert left.log_evidence == pytest.approx(np.log(np.sum(joint)), abs=rtol)


def statistics(left):
    quantiles = {"q025": 0.025, "median": 0.5, "q95": 0.95, "q975": 0.975}
    found = {"mean": left.mean(), "sd": left.std(), "mode": left.mode(), "p_zero": left.pmf(0)}
    return found | {"cdf_200": left.cdf(200)} | {n: left.ppf(q) for n, q in quantiles.items()}


def test_reference_posteriors(exact):
    for name, case in exact["process"]["posterior_tiny"].items():
        left = bad_left(case["N"], case["log"], prior=case["prior"], removal=float(name[2:]))
        assert_is(
            left, [float(Fraction(p) * Fraction(case["evidence"])) for p in case["bad_left_pmf"]]
        )
    worked = dict(exact["process"]["posterior_worked"])
    songs, log = worked.pop("N"), worked.pop("log")
    for name, values in worked.items():
        prior, removal = (part.split("=")[1] for part in name.split(";"))
        left = bad_left(songs, log, prior=prior.split(","), removal=float(removal))
        found = statistics(left) | {"log_evidence": left.log_evidence}
        assert found == pytest.approx(values, rel=1e-8, abs=0)
    found, values = statistics(bad_left(960, [(21, 6)])), exact["process"]["posterior_6_of_21"]
    assert found == pytest.approx({name: values[name] for name in found}, rel=1e-8, abs=0)


@given(SEEDS, st.integers(0, 25), st.integers(1, 30), REMOVALS)
def test_daily_counts_against_the_plain_sum(seed, bad, plays, removal):
    *_, (log, _) = twins.listen(25, bad, [plays, 0, plays // 2, plays], removal, seed=seed)
    days = twins.by_day(log)
    assert_is(
        bad_left(25, days, prior=(0.5, 3), removal=removal),
        twins.joint_from_counts(25, days, (0.5, 3), removal),
    )


def test_long_days_against_the_plain_sum():
    log = [(350, 8), (60, 3)]  # the first is long enough for its sum to be cut to a window
    assert_is(bad_left(400, log, removal=0.6), twins.joint_from_counts(400, log, (1, 1), 0.6))


@given(SEEDS, st.integers(0, 8), REMOVALS)
def test_named_songs_against_every_set_of_bad_ones(seed, bad, removal):
    *_, (log, _) = twins.listen(8, bad, [3, 2, 3], removal, seed=seed)
    assert_is(
        bad_left(8, log, prior=(2, 3), removal=removal),
        twins.joint_from_songs(8, log, (2, 3), removal),
    )


def test_an_estimated_removal_against_a_fine_grid():
    log = [(1, 0, 0), (1, 1, 1), (1, 2, 0), (2, 0, 1), (2, 2, 0), (2, 3, 0)]
    grid = (np.arange(400) + 0.5) / 400
    joints = (
        np.array([twins.joint_from_songs(6, log, (1, 1), d) for d in grid])
        * 2
        * grid[:, None]
        / 400
    )
    left = bad_left(6, log)
    assert_is(left, joints.sum(axis=0), rtol=1e-4)
    assert left.removal == pytest.approx(grid @ joints.sum(axis=1) / joints.sum(), abs=1e-4)


def test_a_later_removal_starts_an_estimate_that_covers_the_truth():
    covered, careless = [], []
    for seed in range(40):
        *_, (log, truth) = twins.listen(300, 90, [30] * 25, 0.7, seed=seed)
        left = bad_left(300, log)
        low, high = left.removal_interval
        covered += [low < 0.7 < high, left.ppf(0.025) <= truth <= left.ppf(0.975)]
        careless.append(truth <= bad_left(300, twins.by_day(log)).ppf(0.975))
    assert_share(covered, 0.95)
    assert np.mean(careless) < 0.6
    assert "From the log, a bad song is removed" in str(left)


@pytest.mark.parametrize("removal", [1.0, 0.8])
def test_interpolating_a_large_playlist_changes_nothing(removal, monkeypatch):
    log = [(40, 12), (40, 0), (300, 70)]
    monkeypatch.setattr(combinatorics, "_WORTH_INTERPOLATING", 0)
    quick = bad_left(9000, log, removal=removal).law.chances
    monkeypatch.setattr(combinatorics, "_WORTH_INTERPOLATING", np.inf)
    np.testing.assert_allclose(
        quick, bad_left(9000, log, removal=removal).law.chances, 1e-7, 1e-200
    )


@pytest.mark.parametrize(("days", "removal"), [(8, 0.2), (30, 0.7), (30, "estimate")])
def test_leaving_out_implausibly_many_missed_songs_changes_nothing(days, removal, monkeypatch):
    *_, (log, _) = twins.listen(900, 400, [100] * days, 0.6, seed=1)
    monkeypatch.setattr(likelihood, "_FIRST_TRY", 2)
    quick = bad_left(900, log, removal=removal)
    monkeypatch.setattr(likelihood, "_FIRST_TRY", 900)
    full = bad_left(900, log, removal=removal)
    np.testing.assert_allclose(quick.log_joint, full.log_joint, 1e-12)
    assert quick.removal == pytest.approx(full.removal, rel=1e-12)


def test_one_sample_of_a_million_songs():
    expected, values = stats.betabinom(10**6 - 2000, 4, 1998), np.arange(0, 9000, 500)
    named = [(1, song, int(song < 3)) for song in range(2000)]
    for log in ([(2000, 3)], named):
        np.testing.assert_allclose(
            bad_left(10**6, log).pmf(values), expected.pmf(values), rtol=1e-6
        )


@pytest.mark.parametrize("removal", [1.0, 0.5])
def test_songs_heard_given_counts_against_listeners_with_the_same_counts(removal):
    target, matching = [(3, 1), (3, 0), (3, 1)], []
    for seed in range(30_000):
        *_, (log, _) = twins.listen(8, seed % 9, [3] * 3, removal, seed=seed)
        if twins.by_day(log) == target:
            matching.append(len({song for _, song, _ in log}))
            named = log
    ours = heard_so_far(8, target, removal=removal).rvs(20_000)
    assert same_law_p_value(ours, matching) > LEAST_P
    assert same_law_p_value(ours + 1, matching) < LEAST_P
    assert heard_so_far(8, named, removal=removal).support() == (matching[-1],) * 2


@pytest.mark.parametrize(("songs", "removal"), [(960, 0), (5000, 0), (960, 1e-9)])
def test_without_removal_a_log_says_nothing(songs, removal):
    assert bad_left(songs, [(500, 0)], removal=removal).mean() == pytest.approx(songs / 2, rel=1e-6)


@pytest.mark.parametrize(
    ("label", "newest_first"),
    [
        ("%Y-%m-%d %H:%M", False),
        ("%Y-%m-%dT%H:%M", True),
        ("%a", False),
        ("%d.%m", False),
        ("%d", False),
        ("%d/%m/%Y", True),
        ("%m/%d/%Y %H:%M", True),
        ("%d %b %Y", True),
        ("%j", True),
    ],
)
def test_days_labelled_in_any_way(label, newest_first):
    *_, (plays, _) = twins.listen(50, 20, [10] * 12, 0.6)
    start = pd.Timestamp("2026-01-27 10:00")
    rows = [
        ((start + pd.Timedelta(days=day, minutes=row)).strftime(label), song, removed)
        for row, (day, song, removed) in enumerate(plays)
    ]
    log = bad_left(50, rows[::-1] if newest_first else rows).log
    assert list(zip(log.plays, log.removed, strict=True)) == twins.by_day(plays)


def test_a_log_sorted_by_song_and_one_title_by_two_artists():
    *_, (plays, _) = twins.listen(50, 20, [10] * 12, 0.6)
    log = bad_left(50, sorted(plays, key=lambda play: play[1])).log
    assert list(zip(log.plays, log.removed, strict=True)) == twins.by_day(plays)
    left = bad_left(10, {"song": ["Intro"] * 2, "artist": ["A", "B"], "removed": [0, 1]})
    assert (left.removal, left.unheard) == (1, 8)


def test_every_form_of_log_gives_one_answer(tmp_path):
    *_, (plays, _) = twins.listen(50, 20, [10] * 12, 0.6)
    counts = pd.DataFrame(twins.by_day(plays), columns=["Plays", "Removed"])
    counts.insert(0, "Day", pd.date_range("2026-01-25", periods=12).strftime("%Y-%m-%d"))
    counts[::-1].to_csv(tmp_path / "counts.csv", sep=";", index=False)
    forms = counts, counts[["Plays", "Removed"]].to_numpy(), tmp_path / "counts.csv"
    expected = bad_left(50, twins.by_day(plays), removal=0.6).mean()
    assert [bad_left(50, form, removal=0.6).mean() for form in forms] == [expected] * 3
    other_words = counts.rename(columns={"Plays": "Played", "Removed": "Bad"})
    assert bad_left(50, other_words, removal=0.6).mean() == expected

    named = pd.DataFrame(plays, columns=["day", "song", "removed"])
    named["song"] = [
        f"Song {s}" if row % 2 else f" song {s}" for row, s in enumerate(named["song"])
    ]
    named["removed"] = named["removed"].map({0: "", 1: "TRUE"})
    named[::-1].to_csv(tmp_path / "songs.csv", index=False)
    assert bad_left(50, tmp_path / "songs.csv").mean() == pytest.approx(bad_left(50, plays).mean())


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        ([(5, 1), (4, 5)], {}, "Day 2 .*5 songs were removed, but only 4"),
        ([(8, 6), (6, 6)], {}, "Day 2 .*only 4 were left"),
        ([(5, 1), (-1, 0)], {}, "Day 2 .*plays is -1"),
        ([(5, 0.5)], {}, "Day 1 .*removed is 0.5"),
        ([(10, 2), (3, 0), (3, 1)], {}, "Day 3 of the log is impossible"),
        ([(5, 1)], {"removal": 0}, "Day 1 .*removal is 0"),
        ([(5, 1)], {"removal": 70}, "not a percentage"),
        ([(5, 1)], {"removal": "estimate"}, "Name the songs"),
        ((5, 1), {}, "not understood"),
        (None, {}, "not understood"),
        ({"day": [1], "plays": [2]}, {}, "day, plays and removed"),
        ({"day": ["Mon"], "plays": [2], "removed": [None]}, {}, "Day Mon .*removed is blank"),
        ([(1, "a", 1), (2, "A", 0)], {}, r"row 2 \(day 2\): 'A' is played after"),
        ([(1, "a", 2)], {}, "neither 0 nor 1"),
        ([(1, None, 0)], {}, "song is blank"),
        ([(1, song, 0) for song in range(11)], {}, "11 different songs"),
    ],
)
def test_impossible_logs_name_the_day(log, options, message):
    with pytest.raises(jb.InputError, match=message):
        bad_left(10, log, **options)
