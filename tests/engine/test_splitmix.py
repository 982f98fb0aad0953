import jax
import numpy as np
from scipy import stats

from jaxbayes.engine.splitmix import key_from, output


def plain_splitmix(state, count):
    for _ in range(count):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31


def test_it_is_the_published_generator(x64):
    assert output(np.uint64(0), np.zeros(1, np.uint64))[0] == 0xE220A8397B1DCDAF
    bits = jax.random.bits(key_from(np.array([7, 1], np.uint32)), (5,), np.uint64)
    assert bits.tolist() == list(plain_splitmix(2**32 + 7, 5))


def test_derived_keys_give_independent_uniforms(x64):
    def pair(index):
        key = jax.random.fold_in(key_from(np.zeros(2, np.uint32)), index)
        return jax.vmap(jax.random.uniform)(jax.random.split(key))

    u = np.asarray(jax.jit(jax.vmap(pair))(np.arange(200_000)))
    for first, second in ((u[:, 0], u[:, 1]), (u[1:, 0], u[:-1, 0]), (u[1:, 0], u[:-1, 1])):
        counts = np.histogram2d(first, second, 20, [[0, 1], [0, 1]])[0]
        assert 1e-4 < stats.chisquare(counts.ravel()).pvalue < 1 - 1e-4
