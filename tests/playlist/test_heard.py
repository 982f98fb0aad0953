import pickle

import numpy as np
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes.playlist import distinct_heard, heard_once, repeats
from jaxbayes.playlist.exact import heard
from tests.monte_carlo import LEAST_P, fit_p_value
from tests.playlist.twins import enumerated_plays


def test_the_worked_values():
    law = distinct_heard(songs=960, plays=800)
    assert (law.mean(), law.std()) == (pytest.approx(542.9668889), pytest.approx(9.21, abs=0.005))
    assert distinct_heard(960, 800, plays_per_day=40).mean() == pytest.approx(550.2, abs=0.05)
    assert heard_once(960, 800).mean() == pytest.approx(800 * (1 - 1 / 960) ** 799)
    assert repeats(960, 800).interval(0.9) == tuple(800 - end for end in law.interval(0.9)[::-1])
    assert distinct_heard(10**6, 10**6).mean() / 10**6 == pytest.approx(1 - 1 / np.e, abs=1e-6)


@pytest.mark.parametrize(
    ("songs", "per_day", "lengths"),
    [
        (4, None, [1] * 6),
        (5, 2, [2, 2, 2, 1]),
        (5, 3, [3, 2]),
        (3, 9, [3, 3, 1]),
        (1, None, [1] * 3),
        (4, 2, []),
    ],
)
def test_small_playlists_against_every_outcome(songs, per_day, lengths):
    values = np.arange(songs + 1)
    for ask, chances in zip(
        (distinct_heard, heard_once), enumerated_plays(songs, lengths), strict=True
    ):
        law, expected = (
            ask(songs, sum(lengths), plays_per_day=per_day),
            [chances[v] for v in values],
        )
        np.testing.assert_allclose(law.pmf(values), expected, atol=1e-12)
        assert law.mean() == pytest.approx(values @ expected)
        assert law.var() == pytest.approx(values**2 @ expected - law.mean() ** 2, abs=1e-12)


@pytest.mark.parametrize("ask", [distinct_heard, heard_once])
@pytest.mark.parametrize(
    ("songs", "plays", "per_day"), [(960, 800, None), (700, 900, 40), (500, 5500, 50)]
)
def test_the_series_matches_the_chain(ask, songs, plays, per_day, monkeypatch):
    monkeypatch.setattr(heard, "_QUICK", np.inf)
    values = np.arange(songs + 1)
    stepped = ask(songs, plays, plays_per_day=per_day).pmf(values)
    monkeypatch.setattr(heard, "_QUICK", 0)
    monkeypatch.setattr(heard, "run_days", None)
    np.testing.assert_allclose(
        ask(songs, plays, plays_per_day=per_day).pmf(values), stepped, atol=1e-11
    )


@pytest.mark.parametrize("ask", [distinct_heard, heard_once])
@pytest.mark.parametrize(
    ("plays", "per_day"),
    [(100, None), (10**6, None), (10**6, 40), (12 * 10**6, 5000), (10**12, None)],
)
def test_a_million_songs(ask, plays, per_day):
    law = ask(10**6, plays, plays_per_day=per_day)
    values, chances, method = law.law
    assert method == "exact"
    assert chances @ values == pytest.approx(law.mean(), rel=1e-9, abs=1e-9)
    assert chances @ (values - law.mean()) ** 2 == pytest.approx(law.var(), rel=1e-6, abs=1e-9)


@pytest.mark.thorough
def test_a_large_playlist_against_plain_draws():
    rng = np.random.default_rng(0)
    counts = [np.bincount(rng.integers(0, 20_000, 9000)) for _ in range(3000)]
    distinct, once = np.array([((c > 0).sum(), (c == 1).sum()) for c in counts]).T
    assert fit_p_value(distinct, distinct_heard(20_000, 9000)) > LEAST_P
    assert fit_p_value(once, heard_once(20_000, 9000)) > LEAST_P
    assert fit_p_value(distinct + 6, distinct_heard(20_000, 9000)) < LEAST_P


def test_an_approximate_law_says_so():
    law = heard_once(10**6, 20_000)
    assert (law.method, "approximation" in str(law)) == ("approximation", True)


def test_arguments_broadcast():
    laws = distinct_heard([[100], [960]], [0, 50, 800])
    np.testing.assert_allclose(
        laws.mean(), [[n * (1 - (1 - 1 / n) ** p) for p in (0, 50, 800)] for n in (100, 960)]
    )
    assert (
        laws.interval(0.95)[1][1, 2] == laws[1, 2].ppf(0.975) == distinct_heard(960, 800).ppf(0.975)
    )
    assert laws.cdf([0, 0, 960]).tolist() == [[1, 0, 1]] * 2


def test_methods_agree_with_scipy_and_survive_pickling():
    ours = pickle.loads(pickle.dumps(repeats(50, 35, plays_per_day=20)))
    theirs, values, levels = (
        stats.hypergeom(50, 20, 15),
        np.arange(-1, 18, 0.5),
        [0.01, 0.5, 0.99, 1],
    )
    np.testing.assert_allclose(ours.pmf(values), theirs.pmf(values), atol=1e-13)
    np.testing.assert_allclose(ours.cdf(values), theirs.cdf(values // 1), atol=1e-13)
    np.testing.assert_allclose(ours.sf(values), theirs.sf(values // 1), atol=1e-13)
    np.testing.assert_array_equal(ours.ppf(levels), theirs.ppf(levels))
    assert (ours.interval(0.9), ours.support()) == (theirs.interval(0.9), theirs.support())
    assert fit_p_value(ours.rvs(5000, seed=1), theirs) > LEAST_P


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 5), "songs is 0"),
        ((10, -1), "plays is -1"),
        ((10, [1, 2.5]), "plays is 2.5"),
        ((2 * 10**6, 1), "1,000,000"),
        (([1, 2], [1, 2, 3]), "do not broadcast"),
        (("ten", 1), "songs is 'ten'"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(jb.InputError, match=message):
        distinct_heard(*arguments)
