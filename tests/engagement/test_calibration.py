"""A slice of `python -m benchmarks calibration`."""

import numpy as np
import pytest

from benchmarks.calibration import RANKS, calibrate, uniformity
from benchmarks.prior_draws import MIXED, WRONG
from tests.monte_carlo import LEAST_P, LIMIT


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("case", "sampler"),
    [
        ("equal noise", "nuts"),
        ("outliers", "hmc"),
        ("two columns", "corrected"),
        ("groups and gaps", "batched"),
    ],
)
def test_ranks_are_uniform_and_intervals_cover(case, sampler):
    found = calibrate(case, sampler, 60)
    assert found["replications"] == 60
    assert found["p"] > LEAST_P
    for kind in filter(found.get, ("parameters", "groups", "users")):
        assert abs(found[kind] - 0.95) < LIMIT * found[f"{kind} se"]


@pytest.mark.thorough
def test_yes_no_columns_and_counts_have_uniform_ranks():
    found = calibrate(MIXED, "nuts", 15)
    assert found["p"] > LEAST_P
    assert abs(found["users"] - 0.95) < LIMIT * found["users se"]


@pytest.mark.thorough
def test_a_wrong_likelihood_fails():
    assert calibrate(WRONG, "corrected", 30)["p"] < LEAST_P


def test_the_test_of_ranks_has_its_level_and_sees_narrow_posteriors():
    rng = np.random.default_rng(0)
    assert (uniformity(rng.integers(RANKS, size=(4000, 100))) < 0.05).mean() == pytest.approx(
        0.05, abs=LIMIT * np.sqrt(0.05 * 0.95 / 4000)
    )
    truth, draws = rng.normal(size=(5, 500, 1)), rng.normal(0, 0.75, size=(5, 500, RANKS - 1))
    assert (uniformity((draws < truth).sum(axis=2)) < LEAST_P).all()
