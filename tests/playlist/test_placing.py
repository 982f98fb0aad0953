import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbayes.playlist.process import day, picks
from tests.monte_carlo import LEAST_P, fit_p_value

pytestmark = pytest.mark.thorough

RUNS = 3000
STREAMS = np.random.default_rng(0).integers(2**64, size=RUNS, dtype=np.uint64)


@pytest.fixture(autouse=True)
def wide_words():
    with jax.enable_x64(True):
        yield


def split(sizes, count):
    by_run = np.tile(sizes.astype(np.int32)[:, None], RUNS)
    return np.asarray(jax.jit(picks.split_by_blocks)(STREAMS, by_run, np.full(RUNS, count, "i4")))


def test_picks_split_by_blocks_are_hypergeometric():
    sizes = np.arange(280) % 7
    taken = split(sizes, 400)
    assert (taken.sum(axis=0) == 400).all()
    for groups in (np.s_[6:7], np.s_[100:200], np.s_[::128], np.s_[256:]):
        law = stats.hypergeom(sizes.sum(), sizes[groups].sum(), 400)
        assert fit_p_value(taken[groups].sum(axis=0), law) > LEAST_P
    assert fit_p_value(taken[100:200].sum(axis=0), stats.binom(400, 302 / 840)) < LEAST_P


def test_empty_groups_at_the_end_change_no_split():
    sizes = np.arange(70) % 7
    np.testing.assert_array_equal(split(np.pad(sizes, (0, 200)), 90)[:70], split(sizes, 90))


@pytest.mark.parametrize("bad", [120, 300])
def test_bad_songs_fall_evenly_among_single_songs(bad):
    data = np.arange(320) < 300, day.alias_table(np.ones(300), 320)
    songs = jax.jit(day.SongSets.unplayed)(STREAMS, jnp.full(RUNS, bad, "int32"), *data)
    by_word = np.bitwise_count(np.asarray(songs.bad)).astype(int)
    assert (by_word.sum(axis=0) == bad).all()
    assert not (songs.bad & ~songs.present).any()
    if bad < 300:
        assert fit_p_value(by_word[0], stats.hypergeom(300, 64, bad)) > LEAST_P
        assert fit_p_value(by_word[4], stats.hypergeom(300, 44, bad)) > LEAST_P
