import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from jaxbayes.digits import to_precision
from jaxbayes.engine.diagnostics import measure
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.samplers.nuts import gather
from jaxbayes.engine.samplers.nuts_kernel import STATS

NOISE = np.random.default_rng(0).normal(size=(4, 1000, 2))


def posterior_of(draws, diverging=0):
    stats = {"lp": np.zeros((4, 1000)), "diverging": np.arange(4000).reshape(4, -1) < diverging}
    return Posterior({"x": draws}, stats, {"x": measure({"x": draws})["x"]})


@pytest.mark.parametrize("scale", [1, 1e-20])
def test_independent_draws_pass_at_any_scale(scale):
    post = posterior_of(NOISE * scale)
    assert post.diagnostics.ok
    assert 3000 < post.diagnostics.min_ess_bulk < 5000
    np.testing.assert_allclose(post.summary()["mcse"], scale / np.sqrt(4000), rtol=0.15)


@pytest.mark.parametrize(
    ("draws", "diverging", "words"),
    [
        (NOISE + np.arange(4)[:, None, None] * [0, 1], 0, "disagree about x[1]"),
        (lfilter([1], [1, -0.95], NOISE, axis=1), 0, "effective draws"),
        (NOISE, 3, "3 draws diverged"),
        (NOISE * 0, 0, "only 0 effective"),
        (np.where(NOISE > 3, np.nan, NOISE), 0, "only 0 effective"),
    ],
)
def test_each_failure_is_put_in_words(draws, diverging, words):
    diagnostics = posterior_of(draws, diverging).diagnostics
    assert not diagnostics.ok
    assert words in diagnostics.verdict


def test_summary_is_a_frame_that_prints_to_its_precision():
    summary = posterior_of(NOISE * [1e-5, 300] + [0.123456789, 5000]).summary()
    assert isinstance(summary, pd.DataFrame)
    assert summary.loc["x[0]", "mean"] == pytest.approx(0.123456789, abs=1e-6)
    assert "0.123457" in str(summary)
    assert "Converged" in str(summary)


@pytest.mark.parametrize(
    ("value", "sd", "text"),
    [
        (1.23456, 0.012, "1.235"),
        (1000000000.0 + 0.26, 1, "1000000000.3"),
        (-0.001, 1, "0.0"),
        (1.23456e-09, 2e-12, "1.2346e-09"),
        (5432100000000.0, 30000000000.0, "5.432e+12"),
        (1, 0, "1"),
    ],
)
def test_digits(value, sd, text):
    assert to_precision(value, sd) == text


def test_arviz_reads_the_tree():
    post = posterior_of(NOISE)
    tree = post.to_datatree()
    assert tree["posterior"]["x"].dims == ("chain", "draw", "x_dim_0")
    assert tree["sample_stats"]["diverging"].dtype == bool
    theirs = arviz_stats.summary(tree, round_to="none")
    np.testing.assert_allclose(theirs["r_hat"], post.summary()["rhat"], atol=1e-4)
    np.testing.assert_allclose(theirs["ess_bulk"], post.summary()["ess_bulk"])


def test_thinning_loses_no_divergence():
    stats = np.zeros((1, 6, len(STATS)))
    stats[0, 4, STATS.index("diverging")] = 1
    positions, kept = gather([(np.arange(6.0).reshape(1, 6, 1), stats)], 3)
    assert positions.ravel().tolist() == [0, 3]
    assert kept["diverging"].tolist() == [[False, True]]
