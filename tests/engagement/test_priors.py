from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes.engagement.anchoring import to_reported
from jaxbayes.engagement.line import Line
from jaxbayes.engagement.model import FactorModel, starting_values
from jaxbayes.engagement.parts import largest_first
from jaxbayes.engagement.priors import choose_priors
from tests.engagement.populations import population
from tests.engagement.preparing import prepared
from tests.monte_carlo import assert_recovers

USERS = jb.engagement.simulate(users=100, slope=(1, 2, -3), intercept=4, mu={"a": 0, "b": 1})
NAMES = ("centre", "loading", "scatter", "shift", "log_spread")
SCALED = {"centre", "loading", "scatter", "bend"}


@pytest.mark.parametrize(
    ("real", "positive", "real_twin", "positive_twin"),
    [
        ("normal(1, 2)", "lognormal(0.5, 2)", stats.norm(1, 2), stats.lognorm(2, 0, np.exp(0.5))),
        ("student_t(4, 1, 2)", "halfcauchy(3)", stats.t(4, 1, 2), stats.halfcauchy(0, 3)),
        ("Cauchy(1,2)", "exponential(3)", stats.cauchy(1, 2), stats.expon(0, 3)),
        (lambda x: -abs(x), "halfnormal(3)", stats.laplace(), stats.halfnorm(0, 3)),
    ],
)
def test_replaced_priors_hold_in_reported_units(real, positive, real_twin, positive_twin, x64):
    """The prior as sampled is the stated one times a Jacobian, taken here by differences."""
    design = prepared(USERS, group="group").design
    given = dict.fromkeys(("slope", "intercept", "mu"), real)
    priors = choose_priors(given | {"noise_sd": positive, "sigma": positive}, design, 0, np.eye(3))
    data = {"origin": design.origin, "unit": design.unit, "scatter_map": np.eye(3), "floor": 0}
    data |= priors.data(design, np.eye(3))

    def unpack(point):
        return dict(zip(NAMES, np.split(point, [3, 6, 9, 10]), strict=True))

    def reported(point):
        p = unpack(point[:, None])
        line = Line(p["centre"], p["loading"], p["scatter"] ** 2, *largest_first(p))
        draws = to_reported(line, design, np.full(2, 0.5), 0, 0)
        draws = {name: value.ravel() for name, value in draws.items()}
        parts = draws["slope"][1:], draws["intercept"][1:], draws["mu"]
        return np.concatenate([*parts, draws["noise_sd"], draws["sigma"]])

    gaps = []
    for point in np.random.default_rng(0).uniform(0.3, 1.5, (4, 11)):
        steps = 1e-6 * np.eye(11)
        jacobian = [(reported(point + step) - reported(point - step)) / 2e-6 for step in steps]
        values = reported(point)
        stated = real_twin.logpdf(values[:6]).sum() + positive_twin.logpdf(values[6:]).sum()
        flipped = [
            unpack(point) | {"scatter": point[6:9] * (1 - 2 * np.array(s))}
            for s in np.ndindex(2, 2, 2)
        ]
        sampled = np.logaddexp.reduce([jax.jit(priors)(params, data) for params in flipped])
        gaps.append(sampled - stated - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(gaps) < 1e-6


def test_a_tight_prior_on_one_column_wins():
    priors = {"slope": {"logins": "normal(1.5, 0.001)"}}
    slope = jb.engagement.fit(USERS, priors=priors).posterior["slope"]
    assert_recovers(slope[..., 1], 1.5, sds=0.2)
    assert slope[..., 2].std() > 0.03


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ("normal", "not a dict"),
        ({"beta": "flat"}, "'slope', 'intercept'"),
        ({"slope": "halfnormal(1)"}, r"normal\(mean, sd\)"),
        ({"sigma": "normal(0, -1)"}, "positive scales"),
        ({"sigma": "normal(0)"}, "The prior for sigma"),
        ({"scale": (0, 0)}, "a mean and a positive sd"),
        ({"scale": {"age": (0, 1)}}, "'spend', 'logins'"),
        ({"slope": {"spend": "flat"}}, "'logins', 'features'"),
    ],
)
def test_bad_priors_are_named(priors, message):
    with pytest.raises(jb.InputError, match=message):
        jb.engagement.fit(USERS, priors=priors)


@pytest.mark.parametrize("variant", ["curve outliers covariates", "shared mixture groups"])
def test_with_a_stated_scale_no_prior_depends_on_the_data(variant, x64):
    """Two designs that standardise the columns differently give one prior to the same curve."""
    drawn = population(variant, 200)
    design = prepared(drawn.users, columns=list("abcd"), **drawn.options).design
    other = replace(design, origin=design.origin + 3, unit=design.unit * [2, 0.5, 1, 4])

    def densities(stated, own):
        model = FactorModel.of(own, choose_priors(stated, own, 0, np.eye(4)))
        data = model.data(own, np.eye(4), np.ones(max(1, len(own.groups))))
        rng, found = np.random.default_rng(0), []
        for _ in range(3):
            start = starting_values(np.eye(4), np.eye(4), model.parts)[0]
            params = {name: rng.uniform(0.5, 1, np.shape(value)) for name, value in start.items()}
            params["centre"] = params["centre"] - own.origin
            params |= {n: params[n] / own.unit for n in params.keys() & SCALED}
            wild = model.line(params, data).background
            places = [own.origin + own.unit * wild.centre, own.unit * wild.width] if wild else []
            found.append(np.hstack([model.log_prior(params, data), *places]))
        return np.diff(found, axis=0)

    stated = {"scale": {"a": (1, 2), "b": (0, 1), "c": (-5, 0.3), "d": [2, 2]}}
    np.testing.assert_allclose(densities(stated, design), densities(stated, other), rtol=1e-5)
    assert not np.allclose(densities({}, design), densities({}, other))


@pytest.mark.thorough
def test_a_prior_function_that_reads_a_global_is_traced_again():
    def prior(slope):
        return -(((slope - centre) / 0.001) ** 2)

    for centre in (1.5, 2.5):
        fit = jb.engagement.fit(USERS, priors={"slope": {"logins": prior}}, draws=500)
        assert fit.posterior["slope"][..., 1].mean() == pytest.approx(centre, abs=0.01)
