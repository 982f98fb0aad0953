"""Each is fitted, checked, scored and reported with finite numbers, or refused with its cause."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jaxbayes as jb
from jaxbayes.engagement import fit, simulate
from tests.monte_carlo import assert_recovers

pytestmark = pytest.mark.thorough


def alone_in_a_group():
    users = simulate(mu={"a": 0, "b": 0})
    return users.assign(group=users["group"].mask(users.index == 0, "c"))


CASES = {
    "five rows": lambda: simulate(users=5),
    "fewer rows than columns": lambda: simulate(users=8, slope=np.ones(12)),
    "a group of one": alone_in_a_group,
    "no common factor": lambda: simulate(slope=np.zeros(4)),
    "mostly missing": lambda: simulate(users=1500, slope=np.ones(10), missing=0.9),
}


@pytest.mark.parametrize("case", CASES)
def test_awkward_tables(case, tmp_path):
    users = CASES[case]()
    with warnings.catch_warnings(action="ignore", category=jb.ConvergenceWarning):
        result = fit(users, group="group" if "group" in users else None, draws=300)
    assert result.check().ok, result.check()
    for frame in (result.score(users), result.explain(users), result.predict(users, result.anchor)):
        assert np.isfinite(frame).all(axis=None)
    result.report(tmp_path / "page.html")
    assert ">nan<" not in (tmp_path / "page.html").read_text()


def test_units_and_origins_change_no_score():
    users = simulate(users=3000)
    moved = users * [1e-9, 1, 1e12, 1] + [0, 0, 0, 1e9]
    result = fit(moved)
    assert_recovers(result.posterior["noise_sd"] / [1e-9, 1, 1e12, 1], 0.5)
    np.testing.assert_allclose(
        result.score(moved)["score"], fit(users).score(users)["score"], atol=0.005
    )


def test_fits_from_several_threads_are_those_from_one():
    def slopes(seed):
        return fit(simulate(seed=seed), seed=seed).posterior["slope"]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(slopes, range(4)))
    np.testing.assert_array_equal(together, list(map(slopes, range(4))))
