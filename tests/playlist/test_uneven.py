"""Listeners whose shuffle is not uniform, or who let more bad songs pass than they say."""

from itertools import islice

import numpy as np
import pytest
from scipy import stats

from jaxbayes.playlist import bad_left, should_stop, simulate
from tests.monte_carlo import assert_share

SONGS, BAD, PLAYS = 300, 90, 20
EVEN, TIERS = np.ones(SONGS), np.resize([1, 2, 4], SONGS)
BAD_ONES_SELDOM = np.where(np.arange(SONGS) < BAD, 1, 4)


def listen(weights, seed, removal=1.0):
    """After each day: the log so far, and the bad songs left. The first songs are the bad ones."""
    rng, there, days = np.random.default_rng(seed), np.ones(SONGS, bool), []
    while True:
        songs = np.argsort(np.where(there, rng.exponential(1 / weights), np.inf))[:PLAYS]
        removed = (songs < BAD) & (rng.random(PLAYS) < removal)
        there[songs[removed]] = False
        days.append(np.column_stack([np.full(PLAYS, len(days)), songs, removed]))
        yield days, there[:BAD].sum()


def after(day, listener):
    days, left = next(islice(listener, day - 1, None))
    return dict(zip(("day", "song", "removed"), np.vstack(days).T, strict=True)), left


def test_a_uniform_shuffle_keeps_the_exact_posterior():
    for seed in range(15):
        log, _ = after(5 + 2 * seed, listen(EVEN, seed))
        left = bad_left(SONGS, log)
        exact = stats.betabinom(left.unheard, 1 + left.removed, 1 + left.songs_left - left.unheard)
        assert (left.uneven_plays, left.mean()) == (False, pytest.approx(exact.mean()))


def test_the_days_left_are_enough_under_a_weighted_shuffle():
    enough, if_uniform, days = [], [], []
    for seed in range(20):
        listener = listen(TIERS, seed)
        log, left = after(40, listener)
        needed = left and next(day for day, (_, left) in enumerate(listener, 1) if left <= 0)
        decision = should_stop(SONGS, log)
        assert "some songs play more often" in str(decision)
        counts = [(PLAYS, day.sum()) for day in log["removed"].reshape(-1, PLAYS)]
        enough.append(needed <= decision.days_left)
        if_uniform.append(needed <= should_stop(SONGS, counts).days_left)
        days.append((needed, decision.days_to_goal.median()))
    assert np.mean(enough) >= 0.85 > 0.6 > np.mean(if_uniform)
    needed, forecast = np.median(days, axis=0)
    assert 0.6 < forecast / needed < 1.6


def test_bad_songs_that_seldom_play_are_not_undercounted():
    covered, one_share = [], []
    for seed in range(25):
        log, truth = after(50, listen(BAD_ONES_SELDOM, seed))
        left = bad_left(SONGS, log)
        plain = stats.betabinom(left.unheard, 1 + left.removed, 1 + left.songs_left - left.unheard)
        covered.append(truth <= left.ppf(0.99))
        one_share.append(truth <= plain.ppf(0.99))
    assert np.mean(covered) >= 0.8
    assert not any(one_share)


def test_weights_that_ignore_taste_leave_the_intervals_right():
    covered = []
    for seed in range(40):
        log, truth = after(25, listen(TIERS, seed))
        low, high = bad_left(SONGS, log).interval(0.9)
        covered.append(low <= truth <= high)
    assert_share(covered, 0.92)


def test_a_stated_removal_gives_way_to_a_log_that_contradicts_it():
    log, truth = after(30, listen(EVEN, 0, removal=0.5))
    overstated, estimated = (bad_left(SONGS, log, removal=given) for given in (0.9, "estimate"))
    assert overstated.mean() == estimated.mean()
    assert overstated.ppf(0.01) <= truth <= overstated.ppf(0.99)
    assert [bad_left(SONGS, log, removal=given).removal for given in (0.3, 0.5)] == [0.3, 0.5]


@pytest.mark.parametrize(
    ("log", "removal", "words"),
    [
        ([(20, 0)] * 99, 1, ["afresh each day", "as likely to play", "every bad song", "Counts"]),
        ([(290, 0)], 0.7, ["290 plays were all of different songs", "on 70% of its plays"]),
        ([(1, "a", 0)], 1, ["as often as those heard", "every bad song"]),
    ],
)
def test_the_verdict_says_what_it_assumes(log, removal, words):
    verdict = str(should_stop(SONGS, log, removal=removal))
    assert [each for each in words if each not in verdict] == []


def test_a_simulated_rule_goes_on_from_the_log():
    log = [(40, 0)] * 70
    left = bad_left(960, log)
    first_sure = next(n for n in range(1, 99) if bad_left(960, log + [(40, 0)] * n).cdf(0) >= 0.95)
    runs = simulate(songs=960, bad=left, plays_per_day=40, stop="posterior", runs=500)
    assert np.median(runs.days) == first_sure < 10
