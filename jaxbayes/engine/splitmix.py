"""SplitMix64 (Steele, Lea and Flood, 2014) as a generator behind `jax.random`.

On a CPU, each use of JAX's default generator becomes a loop with kernels of its own, and those
loops are two fifths of the kernels in a NUTS program. This one fuses into its neighbours.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def key_from(words: Any) -> jax.Array:
    """A key from two random uint32 words. It needs 64-bit types to be enabled."""
    return jax.random.wrap_key_data(words, impl=_IMPLEMENTATION)


def output(state: Any, index: Any) -> Any:
    """Output number `index` of the stream that starts at `state`. Both are uint64."""
    z = state + (index + np.uint64(1)) * _GOLDEN_GAMMA
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _outputs(words: jax.Array, index: Any) -> jax.Array:
    state = jax.lax.bitcast_convert_type(words, np.uint64)
    return output(state, jnp.asarray(index, np.uint64))


def _first(words: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _outputs(words, jnp.arange(math.prod(shape), dtype=np.uint64).reshape(shape))


def _words(state: jax.Array) -> jax.Array:
    return jax.lax.bitcast_convert_type(state, np.uint32)


_IMPLEMENTATION = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _words(seed.astype(np.uint64)),
    split=lambda words, shape: _words(_first(words, shape)),
    fold_in=lambda words, index: _words(_outputs(words, index)),
    random_bits=lambda words, width, shape: _first(words, shape).astype(f"uint{width}"),
    name="splitmix64",
    tag="smx",
)
