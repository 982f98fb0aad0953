"""Compiled code is shared between densities that compute the same, and never between others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbayes as jb
from jaxbayes.engine.tracing import trace
from tests.monte_carlo import assert_moments

X = np.zeros(2000)


def test_a_jitted_function_is_traced_again_when_jax_would():
    centre = [0.0]
    density = jax.jit(lambda p: -0.5 * (p["x"] - centre[0]) ** 2)
    assert_moments(jb.sample(density, {"x": 1.0})["x"], 0, 1)
    centre[0] = 5.0
    density.clear_cache()
    assert_moments(jb.sample(density, {"x": 1.0})["x"], 5, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda k: lambda x: x + k,
        lambda k: lambda x: x[k:].sum(),
        lambda k: lambda x: x + np.eye(1, 2000, 1000 + k)[0],
        lambda k: lambda x: [x, 2 * x][k] - [x, 2 * x][1 - k],
        lambda k: lambda x: jax.lax.scan(lambda c, v: (c + k * v, c), 0.0, x),
        lambda k: lambda x: jax.lax.scan(lambda c, v: (c + v, c), 0.0, x, reverse=bool(k)),
        lambda k: lambda x: jax.jit(lambda y: jnp.logaddexp(y, k))(x),
    ],
)
def test_traces_are_equal_exactly_if_they_compute_the_same(make, x64):
    assert trace(make(0), X) == trace(make(0), X) != trace(make(1), X)


def test_callbacks_that_differ_are_told_apart(x64):
    def make(k):
        return lambda x: jax.pure_callback(lambda y: y + k, x, x)

    assert trace(make(0), X) != trace(make(1), X)


def test_a_lookup_costs_what_it_reads_and_not_the_table(x64):
    assert trace(lambda table, index: table[index], X, np.int64(3)).cost.work < 10
