import numpy as np
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes.engagement.planning import UserSource
from tests.engagement.populations import NAMES, population
from tests.monte_carlo import LEAST_P, LIMIT


@pytest.mark.thorough
def test_bias_coverage_and_power_are_those_of_theory():
    table = jb.engagement.sweep(
        users=1000, noise=[1, 2], difference=[0, -0.15], fits=60, level=0.8, draws=500
    )
    precision = (np.array([1.0, 0.8, 0.5, 1.5]) ** 2).sum() / (0.5 * table["noise"]) ** 2
    error = np.sqrt((1 + 1 / precision) * 4 / 1000)
    assert (table["bias"].abs() < LIMIT * table["bias_se"]).all()
    assert abs(table["coverage"].mean() - 0.8) < LIMIT * np.sqrt(0.16 / 240)
    np.testing.assert_allclose(table["width"], 2 * 1.2816 * error, rtol=0.02)
    power = np.where(table["difference"] == 0, 0.2, stats.norm.cdf(0.15 / error - 1.2816))
    assert (np.abs(table["power"] - power) < LIMIT * np.sqrt(power * (1 - power) / 60)).all()
    needed = 1000 * ((1.2816 + 0.8416) * error / table["difference"]) ** 2
    np.testing.assert_allclose(table["users_needed"], needed.replace(np.inf, np.nan), rtol=0.04)


def test_a_fit_gives_the_line(grouped):
    users, _, fit = grouped
    planned = jb.engagement.sweep(fit, users=len(users), difference=0.4, fits=5)
    compared = fit.compare().iloc[0]
    assert planned["width"][0] == pytest.approx(compared["high"] - compared["low"], rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"users": 5}, "from 12 to"),
        ({"difference": 5}, "from -1.9 to 1.9"),
        ({"slope": (1, 2)}, "three columns"),
        ({"fits": 10**7}, "the limit is"),
    ],
)
def test_bad_grids_are_named(options, message):
    with pytest.raises(jb.InputError, match=message):
        jb.engagement.sweep(**{"users": 100, "difference": 0.1} | options)


def test_a_trial_has_the_moments_that_real_users_would():
    source, rng = UserSource.stated((1.0, -0.8, 0.5), 0.7), np.random.default_rng(0)

    def moments(values, group, weights):
        own = [(values[:, group == g], weights[group == g]) for g in (0, 1)]
        parts = [(np.average(v, 1, w), np.cov(v, aweights=w, bias=True).ravel()) for v, w in own]
        return np.hstack([*parts[0], *parts[1]])

    def drawn():
        users, weights = source.trial(13, 2.0, 1.0, rng)
        return moments(np.array(users.values), users.group, weights)

    def simulated(noise_sd):
        group = np.arange(13) % 2
        theta = group - 0.5 + 0.75**0.5 * rng.normal(size=13)
        values = np.outer((1.0, -0.8, 0.5), theta) + noise_sd * rng.normal(size=(3, 13))
        return moments(values, group, np.ones(13))

    fast = [drawn() for _ in range(1500)]
    right, wrong = (
        stats.ks_2samp(fast, [simulated(sd) for _ in range(1500)]).pvalue.min() for sd in (1.4, 1.2)
    )
    assert wrong < LEAST_P < right


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("shared errors groups", {}),
        ("groups", {"sparse": True}),
        ("groups", {"columns": ["a", "b"], "noise": "equal"}),
    ],
)
def test_a_fit_gives_its_kind_of_noise(variant, options):
    drawn = population(variant, 4000)
    if options.pop("sparse", False):
        drawn.users[NAMES] = drawn.users[NAMES].mask(
            np.random.default_rng(0).random((4000, 4)) < 0.6
        )
    fit = jb.engagement.fit(drawn.users, **drawn.options | options)
    planned, compared = jb.engagement.sweep(fit, users=4000, difference=0, fits=8), fit.compare()
    assert planned["width"][0] == pytest.approx((compared["high"] - compared["low"])[0], rel=0.05)
