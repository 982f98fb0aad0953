import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes import threads
from jaxbayes.playlist import (
    FewerRepeats,
    SpreadArtists,
    Weighted,
    bad_left,
    distinct_heard,
    forecast,
    simulate,
    simulation,
    sweep,
)
from jaxbayes.playlist.process import batches
from tests.monte_carlo import LEAST_P, LIMIT, fit_p_value, same_law_p_value
from tests.playlist import twins

BIG = {"songs": 960, "bad": 274, "plays_per_day": 40, "days": 20}
SETTINGS = {
    "big": BIG,
    "no bad songs": BIG | {"bad": 0},
    "all bad": BIG | {"bad": 960},
    "all bad, then empty": BIG | {"bad": 960, "days": 30},
    "a day longer than the playlist": {"songs": 30, "bad": 12, "plays_per_day": 50, "days": 2},
    "shrinks below a day": {"songs": 50, "bad": 35, "plays_per_day": 21, "days": 3},
    "one song": {"songs": 1, "bad": 1, "plays_per_day": 1, "days": 2},
    "no days": BIG | {"days": 0},
    "a million songs": {"songs": 10**6, "bad": 50_000, "plays_per_day": 200, "days": 3},
}


@pytest.mark.parametrize("removal", [1.0, 0.7])
@pytest.mark.parametrize("name", SETTINGS)
def test_uniform_shuffles_follow_the_exact_law(name, removal):
    setting = SETTINGS[name] | {"removal": removal}
    runs, law = simulate(**setting, runs=40_000, seed=1), forecast(**setting)
    assert fit_p_value(runs.bad_left, law.bad_left) > LEAST_P
    assert abs(runs.heard.mean() - law.heard.mean()) <= LIMIT * law.heard.std() / 200 + 1e-6
    assert runs.heard.std() == pytest.approx(law.heard.std(), rel=0.03, abs=1e-4)
    if removal == 1 and name != "a million songs":
        assert law.heard.exact
        assert fit_p_value(runs.heard, law.heard) > LEAST_P


def test_the_fit_test_can_fail():
    assert (
        fit_p_value(simulate(**BIG, removal=0.99, runs=40_000).bad_left, forecast(**BIG).bad_left)
        < LEAST_P
    )


def test_the_joint_law_of_a_tiny_playlist():
    runs = simulate(songs=6, bad=2, plays_per_day=2, days=3, removal=0.7, runs=100_000)
    joint = {7 * b + h: float(p) for (b, h), p in sorted(twins.enumerated(6, 2, 2, 3, 0.7).items())}
    law = stats.rv_discrete(values=(list(joint), list(joint.values())))
    assert fit_p_value(7 * runs.bad_left + runs.heard, law) > LEAST_P


ARTISTS = [0] * 20 + [1] * 9 + [2] * 5 + [3, 3, 4, 5, 6, 7]
MANY_WEIGHTS = np.geomspace(1, 300, 100).tolist()
TWINS = {
    "replacement": (40, "replacement", twins.with_replacement, twins.scattered),
    "tiers": (40, Weighted((1, 2.5, 20)), twins.weighted((1, 2.5, 20)), twins.scattered),
    "songs": (100, Weighted(MANY_WEIGHTS), twins.weighted(MANY_WEIGHTS), twins.scattered),
    "artists": (
        40,
        SpreadArtists(ARTISTS, 0.75),
        twins.spread(ARTISTS),
        twins.clustered(ARTISTS, 0.75),
    ),
    "fewer repeats": (40, FewerRepeats(4, 2), twins.fewer_repeats(4, 2), twins.scattered),
}


@pytest.mark.parametrize(
    ("bad", "lengths", "removal"),
    [(16, [9, 14, 0, 9, 12], 0.6), pytest.param(36, [25, 101, 3], 0.4, marks=pytest.mark.thorough)],
)
@pytest.mark.parametrize("name", TWINS)
def test_each_shuffle_matches_its_song_by_song_twin(name, bad, lengths, removal):
    songs, shuffle, order, place = TWINS[name]
    ends = [
        list(twins.listen(songs, bad, lengths, removal, order, place, seed))[-1]
        for seed in range(1500)
    ]
    left, heard = np.array([(left, len({song for _, song, _ in log})) for log, left in ends]).T
    setting = {
        "songs": songs,
        "bad": bad,
        "plays_per_day": lengths,
        "days": len(lengths),
        "removal": removal,
    }
    ours = simulate(**setting, shuffle=shuffle, runs=20_000)
    assert same_law_p_value(ours.bad_left, left) > LEAST_P
    assert same_law_p_value(ours.heard, heard) > LEAST_P
    assert same_law_p_value(ours.heard + ours.bad_left, heard + left) > LEAST_P
    if bad == 16:
        other = "replacement" if name == "artists" else "uniform"
        assert same_law_p_value(simulate(**setting, shuffle=other).heard, heard) < LEAST_P


def test_clustering_shows_in_the_first_day():
    setting = {"songs": 40, "bad": 20, "plays_per_day": [9], "days": 1, "removal": 0.6}
    place = twins.clustered(ARTISTS, 1.0)
    left = [
        next(twins.listen(40, 20, [9], 0.6, twins.spread(ARTISTS), place, s))[1]
        for s in range(4000)
    ]
    for clustering, agrees in ((1.0, True), (0.0, False)):
        ours = simulate(**setting, shuffle=SpreadArtists(ARTISTS, clustering)).bad_left
        assert (same_law_p_value(ours, left) > LEAST_P) == agrees


def test_with_replacement_is_the_bagging_law():
    runs = simulate(**BIG | {"bad": 0}, shuffle="replacement")
    assert fit_p_value(runs.heard, distinct_heard(960, 800)) > LEAST_P


@pytest.mark.thorough
def test_equal_weights_with_certain_removal_are_a_uniform_shuffle():
    runs = simulate(**BIG, shuffle=Weighted(1 + 1e-9 * np.arange(960)), runs=3000)
    assert fit_p_value(runs.heard, forecast(**BIG).heard) > LEAST_P


def test_random_day_lengths_and_bad_songs():
    left = bad_left(960, [(21, 6)])
    runs = simulate(songs=954, bad=left, plays_per_day=19, plays_variance=302, days=1, removal=0)
    assert fit_p_value(runs.bad_left, left) > LEAST_P
    lengths = stats.nbinom(19**2 / (302 - 19), 19 / 302)
    assert same_law_p_value(runs.heard, lengths.rvs(20_000, random_state=0)) > LEAST_P


@pytest.mark.parametrize(
    ("mean", "variance", "law"),
    [(19, 302, stats.nbinom(19**2 / 283, 19 / 302)), (400, 400, stats.poisson(400))],
)
def test_uneven_days_are_scipys_distributions(mean, variance, law):
    by_variance = simulate(**BIG | {"plays_per_day": mean}, plays_variance=variance, runs=200)
    by_law = simulate(**BIG | {"plays_per_day": law}, runs=200)
    np.testing.assert_array_equal(by_variance.heard, by_law.heard)


def test_by_day_summarises_every_run():
    whole = simulate(**BIG, runs=9001, level=0.8).by_day.set_index("day")
    for days in (1, 7, 20):
        runs = simulate(**BIG | {"days": days}, runs=9001)
        for name in ("bad_left", "heard"):
            values = getattr(runs, name)
            quantiles = np.quantile(values, [0.1, 0.5, 0.9], method="inverted_cdf")
            expected = [values.mean(), stats.sem(values), *quantiles]
            np.testing.assert_allclose(whole.loc[days].filter(like=name), expected, atol=1e-10)
            assert runs.summary().loc[name, "se"] == pytest.approx(stats.sem(values))


@pytest.mark.parametrize(
    "shuffle", ["uniform", pytest.param("artists", marks=pytest.mark.thorough)]
)
def test_batch_size_and_cores_change_nothing(shuffle, monkeypatch):
    first = simulate(**BIG, runs=3000, shuffle=shuffle)
    monkeypatch.setattr(threads, "core_count", lambda: 1)
    second = simulate(**BIG, runs=3000, shuffle=shuffle, batch=37)
    np.testing.assert_array_equal(first.heard, second.heard)
    pd.testing.assert_frame_equal(first.by_day, second.by_day, check_exact=True)
    assert (first.heard != simulate(**BIG, runs=3000, shuffle=shuffle, seed=1).heard).any()


def test_a_sweep_is_its_simulations_and_compiles_once(compilations):
    sweep(songs=10, bad=1, plays_per_day=1, days=1, removal=[1, 0.5])
    simulate(**BIG), simulate(**BIG, removal=0.5)
    compilations.clear()
    grid = {
        "songs": [100, 960],
        "bad": np.array([0, 30]),
        "plays_per_day": (40, 7),
        "days": range(3, 9, 5),
    }
    frame = sweep(**grid, removal=[1, 0.6], runs=700, seed=3)
    assert len(frame) == 32
    for row in frame.to_dict("records"):
        runs = simulate(**{name: row[name] for name in [*grid, "removal", "runs"]}, seed=3)
        assert (row["bad_left_mean"], row["heard_mean"]) == (
            runs.bad_left.mean(),
            runs.heard.mean(),
        )
        assert row["clean"] == np.mean(runs.bad_left == 0)
    assert not compilations


@pytest.mark.thorough
def test_a_sweep_over_sizes_of_groups_compiles_once(compilations):
    setting = BIG | {"shuffle": "artists", "runs": 50}
    frame = sweep(**setting | {"songs": range(500, 1500, 100)})
    assert len(compilations) <= 1
    assert frame["heard_mean"][4] == simulate(**setting | {"songs": 900}).heard.mean()


def test_days_too_many_to_count_unasked_are_counted_on_demand(monkeypatch):
    eager = simulate(**BIG, runs=500)
    monkeypatch.setattr(simulation, "_FREE_TALLY_CELLS", 0)
    lazy = simulate(**BIG, runs=500)
    assert not lazy.runs.tallies
    np.testing.assert_array_equal(lazy.heard, eager.heard)
    pd.testing.assert_frame_equal(lazy.by_day, eager.by_day)


def test_a_few_long_runs_do_not_fill_a_large_batch(monkeypatch):
    sizes = []
    monkeypatch.setattr(batches, "monte_carlo", lambda *_, batch, **__: sizes.append(batch))
    simulate(songs=100_000, bad=28_000, plays_per_day=10_000, days=1000, runs=200)
    for runs in (200, 10_000):  # short runs share one compiled program
        simulate(**BIG, runs=runs)
    assert sizes == [32, 8192, 8192]


def test_a_sweep_over_shuffles_and_rules():
    frame = sweep(
        **BIG | {"days": 200},
        shuffle=["uniform", "fewer-repeats"],
        stop=[None, {"clean_run": 80}],
        runs=500,
    )
    assert frame["error_rate"].isna().tolist() == [True, False, True, False]
    assert frame["days"].tolist() == [200] * 4
    assert (frame["days_mean"].dropna() < 70).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bad": 961}, "bad is 961, but there are only 960"),
        ({"bad": stats.poisson(2000)}, "must be 0 to 960"),
        ({"bad": stats.beta(1, 1)}, "whole numbers"),
        ({"plays_per_day": [40, -1]}, "plays_per_day is -1"),
        ({"plays_variance": 3}, "at least as large"),
        ({"days": None}, "days is not given"),
        ({"runs": 0.5}, "runs is 0.5"),
        ({"runs": 10**8, "days": 30_000}, "too large to finish"),
        ({"shuffle": "smart"}, "'uniform', 'replacement'"),
        ({"shuffle": SpreadArtists([1, 2])}, "for 960 songs"),
        ({"stop": {"sure": 1}}, "StopRule"),
        ({"stop": {"share": 0.1, "at_most": 2}}, "Choose one goal"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(jb.InputError, match=message):
        simulate(**BIG | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"songs": range(1000, 10**6), "bad": range(1000)}, "999,000,000 settings"),
        ({"bad": range(900), "runs": 10**8}, "grid is too large to finish"),
        ({"songs": [960, 100]}, "bad is 274, but there are only 100"),
        ({"bad": []}, "0 settings"),
    ],
)
def test_bad_grids(change, message):
    with pytest.raises(jb.InputError, match=message):
        sweep(**BIG | change)
