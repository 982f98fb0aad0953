"""JAX clamps an index that is out of range. The engine refuses it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbayes as jb
from tests.monte_carlo import assert_moments

INIT = {"m": np.zeros(3)}
CODES = np.array([0, 1, 2, 1])


def summed(m, g):
    return jax.lax.fori_loop(0, len(g), lambda i, total: total + m[g[i]], 0.0)


LOOKUPS = {
    "index": lambda m, g: m[g],
    "take": lambda m, g: jnp.take(m, g),
    "vmap": lambda m, g: jax.vmap(lambda code: m[code])(g),
    "jit": lambda m, g: jax.jit(lambda m, g: m[g])(m, g),
    "scan": lambda m, g: jax.lax.scan(lambda _, code: (None, m[code]), None, g)[1],
    "loop": summed,
    "branch": lambda m, g: jax.lax.cond(m[0] > -9, lambda: m[g], lambda: jnp.ones(4)),
    "from floats": lambda m, g: m[(g * 1.0).astype(int)],
    "second axis": lambda m, g: jnp.stack([m, m])[g * 0, g],
    "totals": lambda m, g: m * jax.ops.segment_sum(jnp.ones(4), g, 3),
}


def density(lookup):
    return lambda p, d: -jnp.sum((lookup(p["m"], d["g"]) - 1) ** 2) - p["m"] @ p["m"]


@pytest.mark.parametrize("name", LOOKUPS)
def test_codes_from_one_are_refused_however_they_are_used(name):
    with pytest.raises(jb.InputError, match=r"index 3 from data\['g'\] .* array of 3"):
        jb.sample(density(LOOKUPS[name]), {"m": np.ones(3)}, data={"g": CODES + 1})


def test_codes_in_a_closure_and_the_code_of_a_missing_label_are_refused():
    with pytest.raises(jb.InputError, match="index 3 is out of range"):
        jb.sample(lambda p: -((p["m"][CODES + 1] - 1) ** 2).sum(), INIT)
    with pytest.raises(jb.InputError, match="index -1 .* missing label"):
        jb.sample(density(LOOKUPS["index"]), INIT, data={"g": CODES - 1})


def test_a_factor_that_starts_at_zero_hides_nothing():
    with pytest.raises(jb.InputError, match="index 3"):
        jb.sample(density(lambda m, g: m[g] * m[0]), INIT, data={"g": CODES + 1})


def test_masked_clipped_and_wrapped_indices_are_the_models_own_business():
    def lookups(m, g):
        masked = jnp.where(g < 3, m[g], 1), m[g - 2] * 0 + 1 + 1e-9 * m[np.array([0, 1, -1])]
        return jnp.r_[*masked, m.at[g[:1] + 7].get(mode="clip")]

    post = jb.sample(density(lookups), INIT, data={"g": np.array([0, 1, 9])})
    assert_moments(post["m"], 0.5, 0.5)


@pytest.mark.parametrize("streamed", [False, True])
def test_one_stray_row_among_many_is_found(streamed, small_memory):
    rows = {"g": np.arange(70_000) % 3, "y": np.ones(70_000)}
    rows["g"][69_998] = 5
    with pytest.raises(jb.InputError, match=r"index 5 from rows\['g'\], in row 69998,"):
        jb.sample_rows(
            lambda p, row: -((row["y"] - p["m"][row["g"]]) ** 2),
            (lambda: iter([rows])) if streamed else rows,
            INIT,
        )


def test_one_stray_data_set_among_many_is_found():
    with pytest.raises(jb.InputError, match=r"index 3 .* in datasets\[2\]"):
        jb.sample_many(density(LOOKUPS["index"]), INIT, [{"g": CODES + k // 2} for k in range(3)])
