"""Random picks for a batch of runs at once. The run is the last axis of every array.

Songs that a shuffle treats alike need no names, only counts. A pick is a position in the pool, and
each count that reaches past that position goes down by one. Three nested counts share one 64-bit
word, so that a pick is a few instructions for many runs, with no table and no branch.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxbayes.engine.splitmix import output

Array = jax.Array | np.ndarray
Carry = TypeVar("Carry")
Word = np.uint64
_FIELD = 21  # 20 bits for a count, and one to catch the carry of a comparison
ONES = Word(1 | 1 << _FIELD | 1 << 2 * _FIELD)
_LARGEST_COUNT = Word(2**20 - 1)
_PICKS_PER_STEP = 4
_GROUPS_PER_BLOCK = 128


def pack(first: ArrayLike, second: ArrayLike, third: ArrayLike) -> jax.Array:
    first, second, third = (jnp.asarray(count).astype(Word) for count in (first, second, third))
    return first | second << Word(_FIELD) | third << Word(2 * _FIELD)


def unpack(word: jax.Array) -> list[jax.Array]:
    return [(word >> Word(i * _FIELD) & _LARGEST_COUNT).astype(np.int32) for i in range(3)]


def substream(stream: jax.Array, index: ArrayLike) -> jax.Array:
    return output(stream, jnp.asarray(index).astype(Word))


def substreams(stream: jax.Array, count: int) -> jax.Array:
    return substream(stream, np.arange(count)[:, None])


def uniform(stream: jax.Array) -> jax.Array:
    """From 0 up to 1, in float64."""
    return (stream >> Word(11)).astype(np.int64) * 2.0**-53


def short_uniform(stream: jax.Array) -> jax.Array:
    """Strictly between 0 and 1, in float32."""
    return ((stream >> Word(41)).astype(np.int32).astype(np.float32) + 0.5) * 2.0**-23


def position(bits: jax.Array, pool: Array) -> tuple[jax.Array, jax.Array]:
    """A position below `pool` from 32 random bits, and 32 bits that are still uniform."""
    product = bits * (pool.astype(Word) & Word(2**32 - 1))  # the mask allows a quicker multiply
    return product >> Word(32), product & Word(2**32 - 1)


def reaching_past(word: jax.Array, place: jax.Array) -> jax.Array:
    """A word with 1 in each field whose count exceeds `place`."""
    return (word + (_LARGEST_COUNT - place) * ONES) >> Word(_FIELD - 1) & ONES


def threshold(chance: jax.Array) -> jax.Array:
    """32 random bits are below this with the given chance."""
    return (chance * 2.0**32).astype(Word)


def for_each_pick(
    stream: jax.Array,
    count: jax.Array,
    step: Callable[[Carry, jax.Array, jax.Array], Carry],
    state: Carry,
) -> Carry:
    """Apply `step(state, 32 random bits, number of the pick)` `count` times in each run."""

    def several(index: jax.Array, state: Carry) -> Carry:
        for bits, pick in bits_of_step(stream, index):
            after = step(state, bits, pick)
            state = jax.tree.map(lambda a, b, go=pick < count: jnp.where(go, a, b), after, state)
        return state

    count = count.astype(np.int64)  # as wide as the words, so that the loop converts nothing
    return jax.lax.fori_loop(np.int32(0), steps_for(count), several, state)


def steps_for(count: jax.Array) -> jax.Array:
    return (count.max().astype(np.int32) + _PICKS_PER_STEP - 1) // _PICKS_PER_STEP


def bits_of_step(stream: jax.Array, index: ArrayLike) -> Iterator[tuple[jax.Array, jax.Array]]:
    """32 random bits and a number for each of the picks that one turn of a loop makes."""
    index = jnp.asarray(index)
    for pair in range(_PICKS_PER_STEP // 2):
        bits = substream(stream, index * (_PICKS_PER_STEP // 2) + pair)
        for half, its_bits in enumerate((bits >> Word(32), bits & Word(2**32 - 1))):
            yield its_bits, index * _PICKS_PER_STEP + 2 * pair + half


def draw(stream: jax.Array, word: jax.Array, pool: jax.Array, count: jax.Array) -> jax.Array:
    """The counts in `word` that remain after `count` picks from `pool`, without replacement."""
    pool = pool.astype(np.int64)

    def step(word: jax.Array, bits: jax.Array, pick: jax.Array) -> jax.Array:
        return word - reaching_past(word, position(bits, pool - pick)[0])

    return for_each_pick(stream, count, step, jnp.broadcast_arrays(word, stream)[0])


def split(stream: jax.Array, sizes: jax.Array, count: jax.Array) -> jax.Array:
    """How `count` picks without replacement fall among groups of these sizes."""
    edges = sizes.cumsum(axis=0, dtype=np.int32)
    taken = edges - draw(stream, edges.astype(Word), edges[-1], count).astype(np.int32)
    return jnp.diff(taken, axis=0, prepend=np.int32(0))


def split_by_blocks(stream: jax.Array, sizes: jax.Array, count: jax.Array) -> jax.Array:
    """`split` for many groups: first among blocks of them, so that a pick touches only a few."""
    streams = substreams(substream(stream, 1), -(-len(sizes) // _GROUPS_PER_BLOCK))
    if len(streams) == 1:
        return split(streams[0], sizes, count)
    padded = jnp.pad(sizes, ((0, -len(sizes) % _GROUPS_PER_BLOCK), (0, 0)))
    blocks = padded.reshape(len(streams), _GROUPS_PER_BLOCK, -1)
    counts = split_by_blocks(substream(stream, 0), blocks.sum(axis=1, dtype=np.int32), count)
    taken = split(streams, blocks.swapaxes(0, 1), counts)
    return taken.swapaxes(0, 1).reshape(padded.shape)[: len(sizes)]


def binomial(stream: jax.Array, count: jax.Array, chance: jax.Array) -> jax.Array:
    limit = threshold(chance)
    hits = jnp.zeros(count.shape, np.int32)
    return for_each_pick(stream, count, lambda hits, bits, _: hits + (bits < limit), hits)


def take_first(
    count_by: Callable[[jax.Array], jax.Array], wanted: jax.Array, guess: jax.Array
) -> jax.Array:
    """How many of the `wanted` earliest arrivals each group has, without sorting them.

    `count_by(time)` is each group's arrivals so far, none at time 0. The time of the last one
    wanted is found by interpolation, with some bisection in case that is slow.
    """
    never = np.finfo(np.float32).max

    def bits(time: jax.Array) -> jax.Array:
        return jax.lax.bitcast_convert_type(time, np.int32)

    def open_runs(search: tuple[jax.Array, ...]) -> jax.Array:
        _, _, low, high, at_low, _ = search
        return (at_low < wanted) & (bits(high) - bits(low) > 1)

    def narrow(search: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        step, time, low, high, at_low, at_high = search
        total = count_by(time).sum(axis=0, dtype=np.float32)
        under, over = total <= wanted, total > wanted
        low, at_low = jnp.where(under, time, low), jnp.where(under, total, at_low)
        high, at_high = jnp.where(over, time, high), jnp.where(over, total, at_high)
        between = low + (high - low) * (wanted - at_low + 0.5) / (at_high - at_low + 1)
        time = jnp.where(high == never, low * (wanted + 1.5) / (at_low + 0.5), between)
        middle = jax.lax.bitcast_convert_type(bits(low) + (bits(high) - bits(low)) // 2, np.float32)
        trusted = (low < time) & (time < high) & ((step < 8) | (step % 2 == 0))
        return step + 1, jnp.where(trusted, time, middle), low, high, at_low, at_high

    wanted, zero = wanted.astype(np.float32), jnp.zeros(wanted.shape, np.float32)
    start: tuple[jax.Array, ...] = (
        jnp.int32(0),
        zero + guess.astype(np.float32).clip(1e-30),
        zero,
        zero + never,
        zero,
        zero,
    )
    _, _, low, high, at_low, _ = jax.lax.while_loop(lambda s: open_runs(s).any(), narrow, start)

    def with_ties() -> jax.Array:
        tied = count_by(high) - count_by(low)
        room = wanted - at_low - (tied.cumsum(axis=0) - tied)
        return count_by(low) + room.clip(0, tied)

    return jax.lax.cond((at_low < wanted).any(), with_ties, lambda: count_by(low)).astype(np.int32)
