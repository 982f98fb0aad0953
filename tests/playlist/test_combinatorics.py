import numpy as np
from scipy import special

from jaxbayes.playlist import combinatorics


def test_logs_match_scipy():
    x = np.geomspace(1e-9, 1e9, 200)
    np.testing.assert_allclose(combinatorics.log_gamma(x), special.gammaln(x), 1e-14, 1e-14)
    n, k = np.ogrid[-2:70, -2:70]
    np.testing.assert_allclose(np.exp(combinatorics.log_choose(n, k)), special.comb(n, k), 1e-12)
    base, exponent = np.array([[0.0], [0.3], [1.0]]), np.arange(3)
    np.testing.assert_allclose(
        combinatorics.log_power(base, exponent), special.xlogy(exponent, base)
    )
