"""Every variant's density, gradient and scores against numerical integration."""

from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import special, stats

from jaxbayes.engagement.conditional import engagement, log_predictive
from jaxbayes.engagement.integral import FAR, IntegralRules, truncated_moments, truncated_normal
from jaxbayes.engagement.line import Background, Curve, Line, Mixture, mapped
from jaxbayes.engagement.model import row_logdensity
from jaxbayes.engagement.scores import _quantiles
from tests.engagement.twins import by_quadrature

ALONE = "curve", "mixture", "outliers", "limit", "shared effect"
VARIANTS = [
    "curve mixture outliers shared effect",
    "limit mixture outliers shared effect",
    *(pytest.param(variant, marks=pytest.mark.thorough) for variant in ALONE),
]


def random_line(variant, rng):
    line = Line(*rng.normal(size=(2, 4)), rng.uniform(0.1, 0.5, 4), np.array(0.3), np.array(1.2))
    knots = np.array([-2.0, -0.7, 0.1, 1.0, 2.0])
    sd = np.sqrt(line.scatter_variance[[0, 2, 3]])
    parts = {
        "curve": Curve(knots, np.outer(line.loading, knots) + rng.normal(0, 0.3, (4, 5))),
        "mixture": Mixture(np.log([0.7, 0.3]), np.array([-0.5, 1.2]), np.array([0.5, 0.8])),
        "outliers": Background(np.array(0.1), rng.normal(size=4), rng.uniform(1, 3, 4)),
        "shared": np.outer(sd, sd) * [[0, 0.5, -0.3], [0.5, 0, 0.2], [-0.3, 0.2, 0]],
        "effect": rng.normal(size=2),
    }
    used = {name: part for name, part in parts.items() if name in variant}
    return line._replace(background=used.pop("outliers", None), **used)


def random_row(variant, rng, size):
    row = {
        "values": rng.normal(0, size, 4),
        "variance": rng.choice([0.0, 0.1], 4),
        "seen": rng.random(4) < 0.8,
        "covariates": rng.normal(size=2),
    }
    if "limit" in variant:
        row["limit"] = np.eye(4)[rng.integers(4)] * rng.choice([-1.0, 0.0, 1.0])
        row["seen"] &= row["limit"] == 0
    return row


def as_arrays(line, row):
    """One draw, one group and one row."""
    line = mapped(lambda part: np.asarray(part)[..., None], line)
    rows = {name: cells[..., None] for name, cells in row.items()}
    return line._replace(shift=line.shift[None], spread=line.spread[None]), rows


@pytest.mark.parametrize("variant", VARIANTS)
def test_density_gradient_and_moments_far_tails_included(variant, x64):
    rng, linked = np.random.default_rng(len(variant)), (0, 2, 3) if "shared" in variant else ()
    density = partial(row_logdensity, data={"noise": {}}, linked=linked, pivot=True)
    value_and_gradient = jax.jit(jax.value_and_grad(lambda *given: density(*given)[0]))
    for size in (1, 1, 2, 3, 10, 25):
        line, row = random_line(variant, rng), random_row(variant, rng, size)
        expected, mean, variance = by_quadrature(line, row, linked)
        value, gradient = value_and_gradient(line, as_arrays(line, row)[1])
        np.testing.assert_allclose(value, expected, rtol=1e-6, atol=1e-6)
        arrays = *as_arrays(line, row), IntegralRules(linked, True)
        np.testing.assert_allclose(log_predictive(*arrays)[0], value, rtol=1e-10, atol=1e-12)
        found = np.ravel(engagement(*arrays)[:2])
        np.testing.assert_allclose(found, [mean, variance], rtol=1e-4, atol=1e-6)

        flat, unravel = ravel_pytree(line)
        step = mapped(np.asarray, unravel(1e-4 * rng.normal(size=flat.size)))
        if linked:
            step = step._replace(shared=step.shared + step.shared.T)
        above, below = (
            by_quadrature(jax.tree.map(move, line, step), row, linked)[0]
            for move in (np.add, np.subtract)
        )
        change = ravel_pytree(gradient)[0] @ ravel_pytree(step)[0]
        np.testing.assert_allclose(change, (above - below) / 2, rtol=2e-3, atol=2e-7)


def test_a_line_cut_into_segments_is_still_the_line():
    rng = np.random.default_rng(0)
    line, row, knots = random_line("", rng), random_row("", rng, 1), np.arange(-2.0, 3)
    cut = line._replace(curve=Curve(knots, line.centre[:, None] + np.outer(line.loading, knots)))
    found, expected = (
        log_predictive(*as_arrays(x, row), IntegralRules((), True)) for x in (cut, line)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    ends = _quantiles(*as_arrays(cut, row), IntegralRules((), True), np.array([[0.025], [0.975]]))
    np.testing.assert_allclose(ends.ravel(), [-1.96, 1.96], atol=3e-3)


def test_interval_ends_are_those_of_a_skewed_posterior():
    """One precise cell on the flat part of a curve says only that theta is above the knot."""
    curve = Curve(np.array([-1.0, 0.0, 1.0]), np.array([[-1.0, 0.0, 0.0]]))
    line = Line(
        np.zeros(1), np.ones(1), np.full(1, 1e-10), np.array(0.0), np.array(1.0), curve=curve
    )
    row, shares = {"values": np.zeros(1), "variance": np.zeros(1)}, np.array([[0.025], [0.975]])
    ends = _quantiles(*as_arrays(line, row), IntegralRules((), True), shares)
    expected = (stats.halfnorm.ppf(shares) - stats.halfnorm.mean()) / stats.halfnorm.std()
    np.testing.assert_allclose(ends, expected, atol=3e-3)


@pytest.mark.parametrize("low", [-FAR, -300, -40, -3, -0.2, 0, 0.7, 9, 45, 3000])
@pytest.mark.parametrize("width", [0.01, 1, 50, FAR + 2])
def test_a_cut_normal_matches_scipy(low, width):
    low, high = np.float64(low), np.float64(low + width)
    side = -1 if low + high > 0 else 1
    small, large = sorted(special.log_ndtr([side * low, side * high]))
    cut = truncated_normal(low, high)
    np.testing.assert_allclose(cut.log_mass, large + np.log1p(-np.exp(small - large)), 1e-9, 1e-12)
    if abs(low) < 50:
        expected = stats.truncnorm.stats(low, high)
        np.testing.assert_allclose(
            truncated_moments(low, high, cut), expected, rtol=1e-4, atol=1e-7
        )
