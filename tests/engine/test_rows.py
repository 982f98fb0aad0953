import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats

import jaxbayes as jb
from jaxbayes.engine.blocks import Blocking
from jaxbayes.engine.devices import place
from jaxbayes.engine.rows import WEIGHT
from tests.monte_carlo import assert_moments


def sum_and_gradient(w, blocks):
    def of_block(w, columns, weights):
        return jax.vmap(lambda r: ((w @ r) ** 2).sum(), -1)(columns["r"]) @ weights

    return blocks.add_up(partial(jax.value_and_grad(of_block), w), (0.0, w))


blocked = place("auto", large=True).local[0].on_demand(sum_and_gradient)


def to_blocks(r, weights, accelerated=False):
    rows = {"r": r, WEIGHT: weights}
    filler = {name: column[0] for name, column in rows.items()}
    blocking = Blocking.for_rows(len(r), len(r), filler, accelerated, sum_and_gradient)
    return blocking.fold([rows], filler, has_prior=True)


# The last two sizes are where jax 0.10.2 went wrong.
@pytest.mark.parametrize("count", [1, 8, 90, 511, 512, 513, 16_385, 32_769, 400_001])
@pytest.mark.parametrize("accelerator", [False, True])
def test_blocked_sum_and_gradient_match_numpy(count, accelerator):
    rng = np.random.default_rng(count)
    r, w, weights = rng.normal(size=(count, 3)), rng.normal(size=(3, 3)), rng.random(count)
    value, gradient = blocked(w, to_blocks(r, weights, accelerator))
    np.testing.assert_allclose(value, weights @ ((r @ w.T) ** 2).sum(axis=1), rtol=1e-12)
    np.testing.assert_allclose(gradient, 2 * w @ (r.T * weights) @ r, rtol=1e-9, atol=1e-9)


def regression(params, row):
    return -0.5 * (row["y"] - row["x"] @ params["beta"]) ** 2


def fit_regression(count, seed=0, dtype=float, weights=None):
    """The posterior from the engine, and the exact mean and sd."""
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(count, 2)) + 2).astype(dtype)
    y = (x @ [1e3, -2.0] + rng.normal(size=count)).astype(dtype)
    post = jb.sample_rows(
        regression,
        {"x": x, "y": y},
        {"beta": jnp.zeros(2)},
        log_prior=lambda p: -0.5 * (p["beta"] ** 2).sum(),
        weights=weights,
    )
    weighted = x.T.astype(float) * (1 if weights is None else weights)
    covariance = np.linalg.inv(weighted @ x + np.eye(2))
    return post, covariance @ weighted @ y, np.sqrt(covariance.diagonal())


@pytest.mark.parametrize("options", [{}, {"dtype": np.float32}, {"weights": np.arange(3000) % 3}])
def test_conjugate_regression(options):
    post, mean, sd = fit_regression(3000, **options)
    assert_moments(post["beta"], mean, sd)


def test_similar_sizes_compile_nothing_even_across_a_power_of_two(compilations):
    fit_regression(16_000)
    compilations.clear()
    for count in (16_500, 19_000, 12_000):
        post, mean, sd = fit_regression(count, seed=count)
        assert_moments(post["beta"], mean, sd)
    assert not compilations


def test_kidiq_meets_its_reference(reference):
    case = json.loads((reference / "engine/kidiq.json").read_text())
    post = jb.sample_rows(
        lambda p, row: stats.norm.logpdf(
            row["kid_score"], p["beta"][0] + p["beta"][1] * row["mom_iq"], p["sigma"]
        ),
        pd.DataFrame({name: case["data"][name] for name in ("kid_score", "mom_iq")}),
        {"beta": [0, 0], "sigma": 1},
        log_prior=lambda p: stats.cauchy.logpdf(p["sigma"], 0, 2.5),
        bounds={"sigma": (0, None)},
    )
    found = post["beta"][..., 0], post["beta"][..., 1], post["sigma"]
    for draws, expected in zip(found, case["reference"].values(), strict=True):
        assert_moments(draws, **expected, reference_draws=10_000)


def test_blocks_are_used_in_place(x64):
    blocks = to_blocks(np.ones((5000, 3)), np.ones(5000))
    placed = jax.device_put(blocks.columns["r"], may_alias=True)
    on_host = jax.default_backend() == "cpu"
    assert (placed.unsafe_buffer_pointer() == blocks.columns["r"].ctypes.data) == on_host


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": np.ones(3)}, "rows is not a table"),
        ({"rows": {"y": [1, 2], "x": [1]}}, "lengths"),
        ({"rows": {"y": []}}, "lengths"),
        ({"rows": {"y": ["a", "b"]}}, "not numeric"),
        ({"rows": {"y": [1, np.nan]}}, r"rows\['y'\] holds nan at index 1"),
        ({"weights": [1, -1]}, "none negative"),
        ({"sampler": "gibbs"}, "'auto', 'exact', 'nuts'"),
    ],
)
def test_bad_rows_are_named(options, message):
    arguments = {"rows": {"y": [1.0, 2.0]}, "init": {"m": 0}} | options
    with pytest.raises(jb.InputError, match=message):
        jb.sample_rows(lambda p, row: -((row["y"] - p["m"]) ** 2), **arguments)
