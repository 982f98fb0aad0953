import numpy as np
import pytest

import jaxbayes as jb
from jaxbayes.playlist import bad_share, clean_run_needed, running_share, should_stop


def test_six_bad_of_twenty_one():
    share = bad_share(played=21, bad=6)
    assert share.mean() == pytest.approx(7 / 23)
    np.testing.assert_allclose(share.interval(0.95), (0.139, 0.502), atol=5e-4)
    np.testing.assert_allclose(bad_share([21, 42], 6, prior=(1, 20)).mean(), [7 / 42, 7 / 63])


def test_the_running_mean():
    clean = np.arange(100)
    np.testing.assert_allclose(running_share(clean, prior=(1, 20)), 1 / (21 + clean))
    assert running_share(7, played=21, bad=6) == pytest.approx(7 / 30)


def test_the_clean_run_needed():
    assert clean_run_needed() == 279
    assert clean_run_needed().probability == pytest.approx(1 - 0.99**299)
    by_mean = clean_run_needed(by="mean")
    assert (by_mean, by_mean.probability) == (80, pytest.approx(0.634, abs=5e-4))
    assert "0.634" in repr(by_mean)
    assert clean_run_needed(songs=960, share=0) == 911
    assert clean_run_needed(prior=(1, 1000)) == 0


def test_a_finite_playlist_meets_its_reference(exact):
    for name, values in exact["process"]["finite_80_clean_one_shuffle"].items():
        prior = tuple(map(int, name.removeprefix("prior=").split(",")))
        found = {
            "p_zero": should_stop(960, [(80, 0)], prior=prior).probability,
            "p_share_lt_1pct": should_stop(960, [(80, 0)], prior=prior, share=0.01).probability,
            "needed_95_share": clean_run_needed(songs=960, prior=prior),
            "needed_95_zero": clean_run_needed(songs=960, prior=prior, share=0),
        }
        assert found == pytest.approx(values, rel=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bad_share(5, 6), "bad is 6, but only 5"),
        (lambda: bad_share(5.5, 1), "played is 5.5"),
        (lambda: bad_share(5, 1, prior=(0, 1)), "two positive numbers"),
        (lambda: clean_run_needed(share=0), "finite playlist"),
        (lambda: clean_run_needed(share=1e-15), "needs over"),
        (lambda: clean_run_needed(confidence=95), "not a percentage"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jb.InputError, match=message):
        call()
