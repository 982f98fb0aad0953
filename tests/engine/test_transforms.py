import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from scipy.stats import beta

import jaxbayes as jb
from jaxbayes.engine.transforms import Layout
from tests.monte_carlo import assert_moments

BELOW = np.tril_indices(4, -1)
# The start, the constraint, and the entries whose density the user writes.
CASES = [
    ([1.0, 1, 1, 1], ([0, -np.inf, -np.inf, -1], [np.inf, np.inf, 2, 3]), np.s_[:]),
    ([[0.2, 0.3, 0.5]] * 2, "simplex", np.s_[:, :-1]),
    ([-1.0, 0, 5], "ordered", np.s_[:]),
    ([[1.0, 2, 5]], "positive_ordered", np.s_[:]),
    (np.linalg.cholesky(0.7 * np.eye(4) + 0.3), "cholesky_corr", BELOW),
]


@pytest.mark.parametrize(("start", "bound", "entries"), CASES)
def test_each_jacobian_is_that_of_automatic_differentiation(start, bound, entries, x64):
    layout = Layout.of({"x": start}, {"x": bound})
    np.testing.assert_allclose(layout.unpack(layout.pack({"x": start}))[0]["x"], start, atol=1e-12)
    points = np.random.default_rng(0).normal(size=(4, layout.size))
    jacobian = jax.jacfwd(lambda free: layout.unpack(free)[0]["x"][entries].ravel())
    expected = np.linalg.slogdet(jax.jit(jax.vmap(jacobian))(points))[1]
    assert np.ptp(layout.unpack(points)[1] - expected) < 1e-9 < np.ptp(expected)


def test_every_kind_of_constraint_in_one_posterior():
    def logdensity(p):
        edge = -p["rate"].sum() + (p["below"] - 2)  # modes on their boundaries
        shares = stats.beta.logpdf((p["share"] + 1) / 4, 0.7, 3) + jnp.log(p["w"]) @ np.arange(3)
        lkj = 2 * jnp.log(p["L"][1, 1])
        return (
            edge + shares + lkj - (p["half"][0] + p["half"][1] ** 2 / 2) - p["cuts"] @ p["cuts"] / 2
        )

    init = {"rate": [1, 6], "below": 0, "share": 0, "half": [1, 1]}
    init |= {"w": [1 / 3] * 3, "cuts": [0, 1], "L": np.eye(2)}
    bounds = {"rate": ([0, 5], None), "below": (None, 2), "share": (-1, 3)}
    bounds |= {
        "half": ([0, -np.inf], np.inf),
        "w": "simplex",
        "cuts": "ordered",
        "L": "cholesky_corr",
    }
    post = jb.sample(logdensity, init, bounds=bounds)
    assert_moments(post["rate"], (1, 6), 1)
    assert_moments(post["below"], 1, 1)
    assert_moments(post["share"], 4 * beta.mean(0.7, 3) - 1, 4 * beta.std(0.7, 3))
    assert_moments(post["half"], (1, 0), 1)
    assert_moments(post["w"], np.arange(1, 4) / 6, beta.std([1, 2, 3], [5, 4, 3]))
    assert_moments(post["cuts"], np.array([-1, 1]) / np.pi**0.5, (1 - 1 / np.pi) ** 0.5)
    assert_moments(post["L"][..., 1, 0], 0, 0.2**0.5)


@pytest.mark.parametrize(
    ("start", "bound", "message"),
    [
        ([1.0, 1.0], "simplex", "not a simplex"),
        ([0.0, 0.0], "ordered", "not in order"),
        ([[1, 0.5], [0.5, 1]], "cholesky_corr", "not the lower Cholesky"),
        (1.0, "simplex", "too few axes"),
        (1.0, "positive", "or one of 'simplex'"),
    ],
)
def test_a_start_outside_its_constraint_is_named(start, bound, message):
    with pytest.raises(jb.InputError, match=message):
        jb.Model({"x": start}, log_prior=lambda p: 0.0, bounds={"x": bound})
