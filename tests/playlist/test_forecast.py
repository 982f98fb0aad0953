from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbayes as jb
from jaxbayes.playlist import forecast, forecasting
from jaxbayes.playlist.exact.chains import RemovalChain
from tests.playlist.twins import enumerated


def number(text):
    return pytest.approx(float(Fraction(text)), abs=1e-11)


def test_the_big_reference_playlist(exact):
    for name, values in exact["process"]["big"].items():
        values = dict(values)
        ahead = forecast(songs=960, bad=274, plays_per_day=40, days=20, removal=float(name[2:]))
        days = ahead.days_to_clean
        for day, chance in values.pop("days_cdf").items():
            assert days.cdf(int(day)) == pytest.approx(chance, rel=1e-9)
        found = {"days_median": days.median(), "days_q95": days.ppf(0.95)}
        for label, law in (("bad_left", ahead.bad_left), ("heard", ahead.heard), ("days", days)):
            found |= {f"{label}_mean": law.mean(), f"{label}_sd": law.std()}
        assert found == pytest.approx(values, rel=1e-9)


def test_the_tiny_reference_playlist(exact):
    for name, case in exact["process"]["tiny"].items():
        removal = Fraction(name[2:])
        for bad, expected in enumerate(case["kernel_P_removed_given_badleft"]):
            day = forecast(songs=4 + bad, bad=bad, plays_per_day=2, days=1, removal=removal)
            assert list(day.bad_left.pmf(np.arange(bad, -1, -1))) == list(map(number, expected))
        for day, values in case["after_day"].items():
            ahead = forecast(songs=6, bad=2, plays_per_day=2, days=int(day), removal=removal)
            for label, law in (("bad_left", ahead.bad_left), ("heard", ahead.heard)):
                assert law.mean() == number(values[f"{label}_mean"])
                assert law.var() == number(values[f"{label}_var"])
            assert list(ahead.bad_left.pmf([0, 1, 2])) == list(map(number, values["bad_left_pmf"]))
            # This ties the twin, which the other tests lean on, to the reference.
            joint = enumerated(6, 2, 2, int(day), removal)
            assert {f"{b},{h}": str(p) for (b, h), p in joint.items()} == values[
                "joint_badleft_heard"
            ]
        days = ahead.days_to_clean
        assert (days.mean(), days.var()) == (number(case["days_mean"]), number(case["days_var"]))
        assert (days.median(), days.ppf(0.95)) == (case["days_median"], case["days_q95"])


@given(st.integers(0, 5), st.integers(1, 7), st.integers(0, 3), st.sampled_from([1, 0.5, 0]))
def test_any_small_playlist_against_every_outcome(bad, plays, days, removal):
    ahead = forecast(songs=5, bad=bad, plays_per_day=plays, days=days, removal=removal)
    joint, values = np.zeros((6, 6)), np.arange(6)
    for cell, chance in enumerated(5, bad, plays, days, removal).items():
        joint[cell] = chance
    np.testing.assert_allclose(ahead.bad_left.pmf(values), joint.sum(axis=1), atol=1e-12)
    heard = joint.sum(axis=0)
    assert ahead.heard.mean() == pytest.approx(values @ heard, abs=1e-12)
    assert ahead.heard.var() == pytest.approx(values**2 @ heard - (values @ heard) ** 2, abs=1e-11)
    if removal != 0.5:
        np.testing.assert_allclose(ahead.heard.pmf(values), heard, atol=1e-12)
    if removal:
        assert ahead.days_to_clean.cdf(days) == pytest.approx(joint[0].sum(), abs=1e-12)


def test_laws_agree_with_their_moments_found_another_way():
    ahead = forecast(songs=2000, bad=1500, plays_per_day=300, days=4)
    for law in (ahead.heard, ahead.days_to_clean):
        values, chances, method = law.law
        assert method == "exact"
        assert chances @ values == pytest.approx(law.mean(), rel=1e-9)
        assert chances @ (values - law.mean()) ** 2 == pytest.approx(law.var(), rel=1e-7)


def test_imperfect_removal_gives_exact_moments_and_labelled_quantiles():
    heard = forecast(songs=960, bad=274, plays_per_day=40, days=20, removal=0.7).heard
    assert (heard.method, "by simulation" in str(heard)) == ("simulation", True)
    assert heard.mean() == pytest.approx(576.597776702)
    np.testing.assert_allclose(
        heard.interval(0.95), heard.mean() + np.array([-1.96, 1.96]) * heard.std(), atol=1
    )


@pytest.mark.parametrize(
    ("bad", "plays", "removal"),
    [
        (900, 10, 1.0),
        pytest.param(900, 10, 0.5, marks=pytest.mark.thorough),
        (900, 300, 0.7),
        (1990, 5, 1.0),
        (2000, 3, 1.0),
        (2000, 5, 0.8),
    ],
)
def test_leaping_days_matches_the_exact_law(bad, plays, removal, monkeypatch):
    setting = {"songs": 2000, "bad": bad, "plays_per_day": plays, "days": 0, "removal": removal}
    law = forecast(**setting).days_to_clean
    assert law.exact
    monkeypatch.setattr(forecasting, "_AFFORDABLE", 0)
    leapt, values = forecast(**setting).days_to_clean, np.arange(law.ppf(0.999))
    assert leapt.method == "simulation"
    # The Kolmogorov-Smirnov limit at 1e-4 for 40,000 runs.
    assert np.abs(leapt.cdf(values) - law.cdf(values)).max() < 0.011
    assert np.abs(leapt.cdf(1.04 * values) - law.cdf(values)).max() > 0.011


def test_striding_over_counts_changes_nothing(monkeypatch):
    setting = {"songs": 8000, "bad": 3000, "plays_per_day": 900, "days": 12, "removal": 0.8}
    strided, values = forecast(**setting), np.arange(3001)
    found = strided.bad_left.pmf(values), strided.heard.mean(), strided.heard.std()
    monkeypatch.setattr(RemovalChain, "_stride", lambda *_: 1)
    plain = forecast(**setting)
    assert not np.array_equal(found[0], plain.bad_left.pmf(values))
    np.testing.assert_allclose(found[0], plain.bad_left.pmf(values), atol=1e-12)
    assert found[1:] == pytest.approx((plain.heard.mean(), plain.heard.std()), rel=1e-7)


@pytest.mark.thorough
def test_a_million_songs():
    ahead = forecast(songs=10**6, bad=20_000, plays_per_day=40, days=365)
    assert ahead.bad_left.mean() == pytest.approx(20_000 * (1 - 40e-6) ** 365, abs=0.1)
    assert 14_400 < ahead.heard.mean() < 14_600
    days = ahead.days_to_clean
    assert days.law.chances @ days.law.values == pytest.approx(
        days.mean(), abs=4.5 * days.std() / 200
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bad": 11}, "bad is 11, but there are only 10"),
        ({"days": -1}, "days is -1"),
        ({"plays_per_day": 2.5}, "plays_per_day is 2.5"),
        ({"removal": 0}, "never becomes clean"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(jb.InputError, match=message):
        forecast(
            **{"songs": 10, "bad": 2, "plays_per_day": 2, "days": 1} | change
        ).days_to_clean.mean()
