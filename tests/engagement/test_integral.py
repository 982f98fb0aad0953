import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from jaxbayes.engagement.integral import solve, standard_form
from jaxbayes.engagement.line import Line
from jaxbayes.engagement.model import _integrate
from tests.engagement.twins import dense_row


@pytest.mark.parametrize("pivot", [False, True])
def test_the_worked_example_and_quadrature(pivot):
    values, intercept, slope = np.array([0.8, 2.9]), np.array([0.0, 1.0]), np.array([1.0, 2.0])
    noise = np.array([0.04, 0.25])
    line = Line(intercept, slope, noise, 0.4, 0.3)
    found = solve(*standard_form(line, {"values": values, "variance": 0.0}, ()), pivot)
    assert np.exp(found.log_density) == pytest.approx(0.2626867785)
    assert 0.4 + 0.3 * found.mean == pytest.approx(0.7607675906)
    assert 0.09 * found.variance == pytest.approx(0.01918976546)

    def joint(theta):
        row = stats.norm.pdf(values, intercept + slope * theta, np.sqrt(noise)).prod()
        return row * stats.norm.pdf(theta, 0.4, 0.3)

    assert np.exp(found.log_density) == pytest.approx(integrate.quad(joint, -3, 4)[0])


@given(st.integers(0, 2**32), st.integers(2, 16), st.booleans(), st.booleans(), st.booleans())
def test_any_row_matches_the_dense_normal(seed, size, correlated, noiseless, missing):
    rng = np.random.default_rng(seed)
    values, intercept = 3 * rng.normal(size=(2, size))
    slope = rng.uniform(0.3, 2, size) * rng.choice([-1, 1], size)
    sd, scatter = rng.uniform(0.1, 1, (2, size))
    if noiseless:
        exact = rng.integers(size)
        sd[exact] = scatter[exact] = 0
    linked = tuple(sorted(rng.permutation(size)[: rng.integers(2, size + 1)])) * correlated
    correlation = np.eye(size)
    if linked:
        correlation[np.ix_(linked, linked)] = np.corrcoef(rng.normal(size=(len(linked), 40)))
    known = correlation * np.outer(sd, sd)
    seen = rng.random(size) > 0.4 * missing
    row = {"values": values * seen, "seen": seen, "variance": sd**2}
    row["covariance"] = known[np.ix_(linked, linked)]
    found = solve(
        *standard_form(Line(intercept, slope, scatter**2, 0.5, 2.0), row, linked), noiseless
    )
    expected = dense_row(
        np.where(seen, values, np.nan), intercept, slope, known + np.diag(scatter**2), 0.5, 2.0
    )
    ours = found.log_density, 0.5 + 2 * found.mean, 4 * found.variance
    np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    ("first_noise", "pivot"), [(0.3, False), (0.3, True), (1e-18, True), (0, True)]
)
def test_the_derivative_rule_matches_the_dense_formulas(first_noise, pivot, x64):
    residual, slope = np.array([0.5, -40.0, 1.2]), np.array([0.9, -0.4, 1.5])
    noise = np.array([first_noise, 0.2, 0.7])
    inverse = np.linalg.inv(np.diag(noise) + np.outer(slope, slope))
    by_covariance = (np.outer(inverse @ residual, inverse @ residual) - inverse) / 2
    expected = -inverse @ residual, 2 * by_covariance @ slope, by_covariance.diagonal()
    gradient = jax.jit(jax.grad(lambda *form: _integrate(*form, pivot).log_density, (0, 1, 2)))
    np.testing.assert_allclose(gradient(residual, slope, noise), expected, rtol=1e-10)


def test_very_precise_rows_lose_no_digits():
    slope, noise = np.ones(2), np.full(2, 1e-20)
    found = solve(np.array([1.0 - 1e-10, 1.0 + 1e-10]), slope, noise, False)
    # The sum and the difference of the two columns are independent.
    expected = stats.norm.logpdf(2**0.5, 0, 2**0.5) + stats.norm.logpdf(2**0.5 * 1e-10, 0, 1e-10)
    assert found.log_density == pytest.approx(expected, abs=1e-4)
