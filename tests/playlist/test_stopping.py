import numpy as np
import pytest

import jaxbayes as jb
from jaxbayes.playlist import StopRule, bad_left, forecast, should_stop, simulate
from tests.monte_carlo import LEAST_P, LIMIT, assert_share, same_law_p_value
from tests.playlist import twins

LOG = [(40, 12), (40, 10), (35, 9), (40, 11), (25, 5)]
PLAYLIST = {"songs": 960, "plays_per_day": 40}


def test_the_three_goals():
    left = bad_left(1000, [(950, 0)])
    assert should_stop(1000, [(950, 0)]).probability == pytest.approx(951 / 1001)
    assert should_stop(1000, [(950, 0)], at_most=3).probability == left.cdf(3)
    # One bad song in 1,000 is not below a share of 0.001.
    assert should_stop(1000, [(950, 0)], share=0.001).probability == left.cdf(0)
    assert should_stop(1000, [(950, 0)], share=0.0011).probability == left.cdf(1)
    assert [should_stop(1000, [(n, 0)]).stop for n in (949, 950)] == [False, True]
    done = should_stop(1000, [(950, 0)])
    assert (done.days_left, done.advice, "You can stop" in str(done)) == (0, None, True)


def test_days_left_against_the_exact_forecast_of_each_playlist():
    log = [(10, 3), (10, 1)]
    decision, left = should_stop(60, log, removal=0.7), bad_left(60, log, removal=0.7)
    days = np.arange(150)
    laws = [
        forecast(songs=56, bad=b, plays_per_day=10, days=0, removal=0.7).days_to_clean
        for b in range(57)
    ]
    expected = left.pmf(np.arange(57)) @ [law.cdf(days) for law in laws]
    assert np.abs(decision.days_to_goal.cdf(days) - expected).max() < 0.022  # KS limit, 10,000 runs
    assert abs(decision.days_left - np.searchsorted(expected, 0.95)) <= 1


def test_playing_the_unheard_songs_is_suggested_when_quicker():
    counted = should_stop(960, LOG, plays_per_day=40)
    assert (counted.stop, counted.days_without_shuffling) == (False, 23)
    assert "all 913" in counted.advice
    named = should_stop(960, [(1 + song // 40, song, song % 4 == 0) for song in range(800)])
    assert "the 160 unheard songs, once each. That takes 4 days" in str(named)
    assert 23 < should_stop(960, LOG, removal=0.7).days_without_shuffling < counted.days_left * 1.5
    assert should_stop(960, LOG, plays_per_day=960).advice is None


@pytest.mark.parametrize(("most", "removal"), [(100, 1.0), (20, 0.7)])
def test_playing_in_order_counts_only_the_plays_needed(most, removal):
    decision = should_stop(960, LOG, at_most=most, removal=removal, plays_per_day=10)
    rng, needed = np.random.default_rng(0), []
    for bad in decision.bad_left.rvs(1500):
        playlist, plays = rng.permutation(np.arange(913) < bad), 0
        while playlist.sum() > most:
            removed = playlist & (rng.random(len(playlist)) < removal)
            plays += min(
                len(playlist), np.searchsorted(removed.cumsum(), playlist.sum() - most) + 1
            )
            playlist = playlist[~removed]
        needed.append(plays / 10)
    low, high = np.quantile(needed, [0.925, 0.975])  # 4.5 standard errors about 0.95
    assert low <= decision.days_without_shuffling <= high + 1 < decision.days_left


def test_a_rule_whose_belief_is_contradicted_still_stops():
    assert simulate(
        songs=100, bad=60, plays_per_day=70, removal=0.3, stop={"removal": 1}
    ).stopped.all()


@pytest.mark.parametrize(("plays", "removal"), [(390, 0.7), (400, 0.2)])
def test_the_simulated_rule_stops_a_clean_playlist_on_the_same_day(plays, removal):
    sure = (bad_left(400, [(plays, 0)] * n, removal=removal).cdf(0) >= 0.95 for n in range(99))
    runs = simulate(songs=400, bad=0, plays_per_day=plays, removal=removal, stop={}, runs=16)
    assert set(runs.days) == {next(day for day, stop in enumerate(sure) if stop)}


def test_a_clean_run_can_be_asked_for_and_shows_how_little_it_means():
    decision = should_stop(960, [*LOG, (40, 0), (40, 0)], clean_run=80)
    assert (decision.stop, decision.probability < 1e-20) == (True, True)
    assert not should_stop(960, [*LOG, (40, 0)], clean_run=80).stop


@pytest.mark.parametrize(("removal", "goal"), [(1.0, {"at_most": 1}), (0.6, {"share": 0.15})])
def test_the_simulated_rule_is_should_stop(removal, goal):
    rule, lengths, ends = StopRule(**goal, confidence=0.8, prior=(1, 3)), [6, 11] * 30, []
    for seed in range(400):
        for day, (log, left) in enumerate(twins.listen(24, 9, lengths, removal, seed=seed), 1):
            posterior = bad_left(24, twins.by_day(log), prior=(1, 3), removal=removal)
            if posterior.cdf(rule.goal.most_among(posterior.songs_left)) >= 0.8:
                ends.append((day, left))
                break
    assert should_stop(
        24, twins.by_day(log), **goal, confidence=0.8, prior=(1, 3), removal=removal
    ).stop
    days, left = np.array(ends).T
    runs = simulate(songs=24, bad=9, plays_per_day=lengths, removal=removal, stop=rule)
    assert same_law_p_value(runs.days, days) > LEAST_P
    assert same_law_p_value(runs.bad_left, left) > LEAST_P
    assert same_law_p_value(runs.days + 1, days) < LEAST_P
    assert runs.by_day["bad_left_mean"].iloc[-1] == runs.bad_left.mean()


def test_a_clean_run_under_another_shuffle_counts_whole_days():
    days = []
    for seed in range(1500):
        for day, (log, _) in enumerate(
            twins.listen(30, 10, [5] * 99, 1, twins.weighted((1, 2, 4)), seed=seed), 1
        ):
            if day > 1 and not any(removed for *_, removed in log[-10:]):
                days.append(day)
                break
    runs = simulate(songs=30, bad=10, plays_per_day=5, shuffle="weighted", stop={"clean_run": 8})
    assert same_law_p_value(runs.days, days) > LEAST_P


@pytest.mark.parametrize(
    ("setting", "rule", "error", "days"),
    [
        pytest.param({"bad": bad_left(960, [])}, {}, 0.043, None, marks=pytest.mark.thorough),
        ({"bad": 274}, {}, 0.048, 150),
        ({"bad": 274}, {"share": 0.01}, 0.045, None),
        ({"bad": 12}, {"share": 0.01}, 0.066, None),
        pytest.param(
            {"bad": 274, "removal": 0.7}, {"removal": 1.0}, 0.53, None, marks=pytest.mark.thorough
        ),
    ],
)
def test_published_error_rates_of_the_posterior_rule(setting, rule, error, days):
    runs = simulate(**PLAYLIST | setting, stop=rule, runs=4000)
    assert runs.stopped.all()
    assert_share(runs.wrong, error, slack=0.003)  # the published figures are simulated too
    assert runs.error_rate == runs.summary().loc["error_rate", "mean"]
    assert days is None or runs.days.mean() == pytest.approx(days, abs=1.5)


def test_published_figures_of_the_clean_run():
    runs = simulate(**PLAYLIST, bad=274, stop={"clean_run": 80, "share": 0.01}, runs=20_000)
    assert runs.bad_left.mean() == pytest.approx(23.6, abs=0.4)
    assert_share(~runs.wrong, 0.011)
    assert "It was wrong in 98." in str(runs) or "It was wrong in 99." in str(runs)
    assert_share(~simulate(**PLAYLIST, bad=274, stop={"clean_run": 279, "share": 0.01}).wrong, 0.85)


@pytest.mark.thorough
def test_every_reference_value_of_the_clean_run(exact):
    for name, values in exact["clean_run_rule"].items():
        given = (
            dict(part.split("=") for part in name.split(","))
            if "=" in name
            else {"B": 274, "d": 1} | values
        )
        bad, rule = int(given["B"]), {"clean_run": int(given["run"]), "share": 0.01}
        runs = simulate(**PLAYLIST, bad=bad, removal=float(given["d"]), stop=rule, runs=30_000)
        left, error = runs.bad_left, LIMIT / np.sqrt(30_000)
        assert_share(left == 0, values["p_clean"], slack=1e-4)
        assert_share(~runs.wrong, min(1, values["p_share_lt_1pct"]), slack=1e-4)
        for key, sample in (
            ("left_mean", left),
            ("share_mean", left / (960 - bad + left)),
            ("days_mean_plays_over_L", runs.days),
        ):
            assert sample.mean() == pytest.approx(values[key], abs=error * sample.std()), (
                name,
                key,
            )
        squares = (left - values["left_mean"]) ** 2
        assert squares.mean() == pytest.approx(values["left_sd"] ** 2, abs=error * squares.std())
        for level, quantile in zip((0.05, 0.5, 0.95), values["left_q05_50_95"], strict=True):
            slack = error * np.sqrt(level * (1 - level))
            assert np.mean(left < quantile) - slack < level <= np.mean(left <= quantile) + slack


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log": []}, "Give plays_per_day"),
        ({"confidence": 1}, "confidence is 1"),
        ({"at_most": -1}, "at_most is -1"),
        ({"log": [(5, 0)], "removal": 0}, "out of sight"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(jb.InputError, match=message):
        should_stop(**{"songs": 960, "log": LOG} | options)
