import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from jaxbayes.engine.climbing import settle
from jaxbayes.engine.geometry import Whitening, fit_to_curvature, fit_to_draws

ROOT = np.diag([1e-5, 1, 1e4]) @ np.array([[1, 0, 0], [0.99, 0.1, 0], [0.5, -0.5, 1]])
UNIT = Whitening.unit(np.zeros(3), dense=True)


def normal(positions, mean=0.0, root=ROOT):
    z = np.linalg.solve(root, (positions - mean).mT)
    values = np.nan_to_num(-0.5 * (z**2).sum(axis=-2), nan=-np.inf)
    return values, np.nan_to_num(-np.linalg.solve(root.mT, z).mT)


def assert_whitens(whitening, tolerance, root=ROOT):
    widths = np.linalg.svdvals(np.linalg.solve(root, whitening.scale))
    np.testing.assert_allclose(widths, 1, atol=tolerance)


def test_differences_of_the_gradient_give_the_exact_hessian():
    assert_whitens(fit_to_curvature(normal, UNIT), 1e-8)


def test_draws_whiten_a_normal_even_when_they_are_too_narrow():
    z = 0.1 * np.random.default_rng(0).normal(size=(2000, 3)) @ ROOT.T
    whitening, moved = fit_to_draws(UNIT, z, normal(z)[1])
    assert_whitens(whitening, 0.01)
    np.testing.assert_allclose(whitening.position(moved), z, rtol=1e-6)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("size", [3, 140])
def test_the_mode_of_a_curved_valley(size):
    def density(points):
        values = np.nan_to_num([-1e4 * rosen(x) for x in points], nan=-np.inf)
        return values, np.nan_to_num([-1e4 * rosen_der(x) for x in points])

    mode = settle(density, Whitening.unit(np.linspace(0.5, 3, size), dense=size == 3))
    assert mode.reached
    np.testing.assert_allclose(mode.whitening.centre, 1, atol=1e-2)


def test_one_search_finds_the_normal_of_each_data_set():
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(5, 6, 6)) * np.logspace(-3, 2, 6)[:, None]
    means, starts = rng.normal(0, 10, (5, 1, 6)), Whitening.unit(rng.normal(size=(5, 6)), True)
    found = settle(lambda at: normal(at, means, roots), starts).whitening
    assert np.abs(np.linalg.solve(roots, (found.centre[:, None] - means).mT)).max() < 1e-3
    assert_whitens(found, 1e-3, roots)
