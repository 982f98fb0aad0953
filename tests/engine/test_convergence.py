import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from jaxbayes.engine.diagnostics import measure


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (2, 301), (3, 40)])
def test_measures_are_those_of_arviz(chains, length):
    noise = np.random.default_rng(length).normal(size=(chains, length))
    cases = [lfilter([1], [1, -memory], noise) for memory in (-0.6, 0, 0.5, 0.9)]
    cases += [noise.round(), np.exp(3 * noise), noise + np.arange(chains)[:, None] / 10, noise > 1]
    found = measure({"x": np.stack(cases, axis=-1)})["x"]
    halves = np.delete(cases, [length // 2] * (length % 2), axis=-1)  # a middle draw is in neither
    for row, values in zip(found, halves, strict=True):
        expected = [
            array_stats.mcse(values, method="mean"),
            array_stats.ess(values, method="bulk"),
            array_stats.ess(values, method="tail", prob=(0.05, 0.95)),
            array_stats.rhat(values),
        ]
        np.testing.assert_allclose(row, expected, rtol=1e-4 if length == 1000 else 0.01)
