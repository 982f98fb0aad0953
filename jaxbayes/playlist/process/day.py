"""One day of listening under each kind of shuffle, for a batch of runs.

Arrays are (group, run), or (run,).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.playlist.process import picks
from jaxbayes.playlist.process.picks import Array, Word


class SongCounts(NamedTuple):
    """By (group, run). Words add and subtract like the three counts in them."""

    word: jax.Array  # bad and heard; bad; bad, or good and unheard
    size: jax.Array

    @classmethod
    def unheard(cls, size: jax.Array, bad: jax.Array) -> "SongCounts":
        return cls(picks.pack(0, bad, size), size)

    def totals(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The songs in the playlist, the bad ones, and the unheard ones."""
        heard_bad, bad, wanting = picks.unpack(self.word.sum(axis=0))
        return self.size.sum(axis=0, dtype=np.int32), bad, wanting - heard_bad


def play_groups(
    stream: jax.Array, songs: SongCounts, plays: jax.Array, removal: jax.Array | None, kind: str
) -> SongCounts:
    """Play so many songs of each group. A `removal` of None is certain, which saves the coins."""
    streams = picks.substreams(stream, len(plays))
    unplayed = picks.draw(streams, songs.word, songs.size, plays)
    bad = picks.unpack(songs.word - unplayed)[1]
    removed = bad if removal is None else picks.binomial(~streams, bad, removal)
    played = SongCounts((bad - removed).astype(picks.Word) * picks.ONES, plays - removed)
    rest = SongCounts(unplayed, songs.size - plays)
    return SongCounts(*map(_a_day_older if kind == "recent" else jnp.add, played, rest))


def play_in_order(
    stream: jax.Array,
    songs: SongCounts,
    plays: jax.Array,
    removal: jax.Array,
    streak: jax.Array,
    enough: jax.Array,
    replace: bool,
) -> tuple[SongCounts, jax.Array, jax.Array]:
    """Play one group song by song, until `streak` plays in a row without a removal are `enough`.

    Returns the songs, the streak, and the plays made.
    """
    limit, size = picks.threshold(removal), songs.size[0]

    # The second word counts the bad songs kept, those removed, and the plays made.
    def play(
        state: tuple[jax.Array, ...], bits: jax.Array, number: jax.Array
    ) -> tuple[jax.Array, ...]:
        word, counts, streak = state
        pool = size - (picks.unpack(counts)[1] if replace else number)
        place, coin = picks.position(bits, pool)
        reached = picks.reaching_past(word, place)
        bad = picks.unpack(reached)[1] > 0
        removed, kept = bad & (coin < limit), bad & (coin >= limit)
        going = (streak < enough) & (pool > 0)
        returned = kept.astype(picks.Word) * picks.ONES if replace else picks.Word(0)
        return (
            jnp.where(going, word - reached + returned, word),
            jnp.where(going, counts + picks.pack(kept & (not replace), removed, 1), counts),
            jnp.where(going, jnp.where(removed, 0, streak + 1), streak),
        )

    start: tuple[jax.Array, ...] = songs.word[0], jnp.zeros_like(songs.word[0]), streak
    word, counts, streak = picks.for_each_pick(stream, plays, play, start)
    kept, removed, made = picks.unpack(counts)
    return (
        SongCounts((word + kept.astype(picks.Word) * picks.ONES)[None], (size - removed)[None]),
        streak,
        made,
    )


def _a_day_older(played: jax.Array, rest: jax.Array) -> jax.Array:
    """Today's songs become the youngest group, and the two oldest merge."""
    today = played.sum(axis=0, dtype=played.dtype)
    return jnp.vstack([today, rest[:-2], rest[-2] + rest[-1]])


# How each kind of shuffle shares a day's plays among its groups, and where bad songs fall.


def allocate(
    kind: str,
    orders: int,
    stream: jax.Array,
    sizes: jax.Array,
    weights: jax.Array,
    plays: jax.Array,
) -> jax.Array:
    if kind == "tiers":
        return _by_tier(stream, sizes, weights[:, None], plays)
    if kind == "artists":
        return _spread(stream, sizes, plays)
    if kind == "recent":
        return _fewest_recent(stream, sizes, orders, plays)
    return plays[None]


def place_bad(
    stream: jax.Array, sizes: jax.Array, bad: jax.Array, clustering: jax.Array
) -> jax.Array:
    """Some of the bad songs fill whole groups, in random order. The rest fall anywhere."""
    turn = picks.short_uniform(picks.substreams(picks.substream(stream, 0), len(sizes)))
    clustered = jnp.rint(clustering * bad).astype(np.int32)
    filling = picks.take_first(
        lambda time: jnp.where(turn <= time, sizes, 0).astype(np.float32),
        clustered,
        clustered / sizes.sum(axis=0),
    )
    rest = picks.split_by_blocks(picks.substream(stream, 1), sizes - filling, bad - clustered)
    return filling + rest


def _by_tier(
    stream: jax.Array, sizes: jax.Array, weights: jax.Array, plays: jax.Array
) -> jax.Array:
    """Weights fall from the first group, so the heaviest that reaches past a pick is its own."""

    def play(number: jax.Array, edges: jax.Array) -> jax.Array:
        place = jnp.minimum(
            picks.uniform(picks.substream(stream, number)) * edges[-1], edges[-1] - 1
        )
        past = (place < edges) & (number < plays)
        return edges - past * jnp.where(past, weights, 0).max(axis=0)

    before = (sizes * weights).cumsum(axis=0)
    taken = before - jax.lax.fori_loop(np.int32(0), plays.max(), play, before)
    return jnp.rint(jnp.diff(taken, axis=0, prepend=0) / weights).astype(np.int32)


def _spread(stream: jax.Array, sizes: jax.Array, plays: jax.Array) -> jax.Array:
    """Of an artist's n songs, the k-th comes at the fraction (k + offset) / n of the order."""
    offset, songs = (
        picks.short_uniform(picks.substreams(stream, len(sizes))),
        sizes.astype(np.float32),
    )
    return picks.take_first(
        lambda time: jnp.ceil(jnp.minimum(time, 2) * songs - offset).clip(0, songs),
        plays,
        plays / sizes.sum(axis=0).clip(1),
    )


def _fewest_recent(stream: jax.Array, sizes: jax.Array, orders: int, plays: jax.Array) -> jax.Array:
    """The last group holds the songs that are not recent."""
    recent = sizes[:-1].sum(axis=0, dtype=np.int32)
    candidates = picks.substreams(picks.substream(stream, 0), orders)
    unplayed = picks.draw(candidates, recent.astype(picks.Word), recent + sizes[-1], plays)
    repeats = recent - unplayed.max(axis=0).astype(np.int32)
    by_age = picks.split(picks.substream(stream, 1), sizes[:-1], repeats)
    return jnp.vstack([by_age, plays - repeats])


# A weighted shuffle in which songs are too unlike to be counted in groups. Each run holds sets of
# songs as bits, (word, run). Songs are proposed by weight from the whole playlist, and those that
# are gone or have played today are passed over.


Round = tuple[jax.Array, jax.Array, jax.Array]  # its number, the free songs, how many are wanted
Striking = tuple[jax.Array, list[jax.Array]]  # the free songs, and the next ones proposed
_MOST_ROUNDS = 30
_COIN_BITS = 24
_NO_SONG = Word(2**32)


class AliasTable(NamedTuple):
    """Walker's table for picking by weight in one step."""

    entries: Array  # for each song, the chance to keep it and the song to take otherwise
    songs: Array
    rates: Array


class SongSets(NamedTuple):
    present: jax.Array
    bad: jax.Array
    unheard: jax.Array

    @classmethod
    def unplayed(
        cls, stream: jax.Array, bad: jax.Array, sizes: Array, evenly: AliasTable
    ) -> "SongSets":
        there = sizes[:, None] > 0
        present = jnp.broadcast_to(_as_bits(there), (len(there) // 64, len(bad)))
        return cls(present, _any_of(stream, present, bad, evenly), present)

    def totals(self) -> tuple[jax.Array, ...]:
        return tuple(map(_size, self))


def alias_table(weights: np.ndarray, length: int) -> AliasTable:
    """Padded to `length`."""
    keep, other = (weights / weights.mean()).tolist(), np.arange(length, dtype=Word)
    small = [song for song, share in enumerate(keep) if share < 1]
    large = [song for song, share in enumerate(keep) if share >= 1]
    while small and large:
        song = small.pop()
        other[song] = large[-1]
        keep[large[-1]] -= 1 - keep[song]
        if keep[large[-1]] < 1:
            small.append(large.pop())
    spare = (0, length - len(weights))
    limits = np.pad(np.clip(np.array(keep) * 2**32, 0, 2**32 - 1), spare).astype(Word)
    rates = np.pad(weights, spare, "edge").astype(np.float32)
    return AliasTable(limits << Word(32) | other, np.array(len(weights)), rates)


def play_songs(
    stream: jax.Array,
    songs: SongSets,
    plays: jax.Array,
    removal: jax.Array | None,
    table: AliasTable,
) -> SongSets:
    played = _pick(picks.substream(stream, 0), songs.present, plays, table)
    removed = played & songs.bad
    if removal is not None:
        removed &= _coins(picks.substreams(picks.substream(stream, 1), len(played)), removal)
    return SongSets(songs.present & ~removed, songs.bad & ~removed, songs.unheard & ~played)


def _any_of(stream: jax.Array, pool: jax.Array, count: jax.Array, evenly: AliasTable) -> jax.Array:
    """`count` songs of the pool, all equally likely.

    A pick touches every word, so coins choose nearly enough. Should they choose too many, they are
    ignored. Neither way favours any song.
    """
    chance = (count - 4 * jnp.sqrt(count)).clip(0) / _size(pool)
    streams = picks.substreams(picks.substream(stream, 0), len(pool))
    most = pool & _coins(streams, chance, unroll=False)  # used once, so quick to compile is best
    most = jnp.where(_size(most) > count, Word(0), most)
    return most | _pick(picks.substream(stream, 1), pool & ~most, count - _size(most), evenly)


def _pick(stream: jax.Array, pool: jax.Array, count: jax.Array, table: AliasTable) -> jax.Array:
    """`count` songs of the pool, each picked by weight from those not picked yet."""
    first_song, to_leave = 64 * np.arange(len(pool), dtype=Word)[:, None], _size(pool) - count

    def proposals(stream: jax.Array, step: jax.Array, wanted: jax.Array) -> list[jax.Array]:
        songs = []
        for bits, pick in picks.bits_of_step(stream, step):
            song, coin = picks.position(bits, table.songs)
            entry = (
                jnp.asarray(table.entries)
                .at[song.astype(np.int32)]
                .get(mode="promise_in_bounds", wrap_negative_indices=False)
            )
            song = jnp.where(coin < entry >> Word(32), song, entry & Word(2**32 - 1))
            songs.append(jnp.where(pick < wanted, song, _NO_SONG))
        return songs

    def propose(stream: jax.Array, free: jax.Array, wanted: jax.Array) -> jax.Array:
        # Songs are drawn a step ahead, or XLA would draw each again for every word.
        def strike(step: jax.Array, state: Striking) -> Striking:
            free, songs = state
            for song in songs:
                free &= ~(Word(1) << song - first_song)  # a shift past the word gives 0
            return free, proposals(stream, step + 1, wanted)

        first = proposals(stream, jnp.int32(0), wanted := wanted.astype(np.int64))
        return jax.lax.fori_loop(np.int32(0), picks.steps_for(wanted), strike, (free, first))[0]

    # A round proposes only as many songs as are still wanted, so it cannot pick too many.
    def one_round(state: Round) -> Round:
        number, free, wanted = state
        free = propose(picks.substream(stream, number), free, wanted)
        return number + 1, free, _size(free) - to_leave

    _, free, wanted = jax.lax.while_loop(
        lambda state: (state[0] < _MOST_ROUNDS) & state[2].any(),
        one_round,
        (jnp.int32(0), pool, count.astype(np.int32)),
    )
    last = picks.substream(stream, _MOST_ROUNDS)
    free = jax.lax.cond(
        wanted.any(), lambda: free & ~_race(last, free, wanted, table.rates), lambda: free
    )
    return pool & ~free


def _race(stream: jax.Array, pool: jax.Array, count: jax.Array, rates: Array) -> jax.Array:
    """The same pick for a pool with too little of the weight to be hit by proposals.

    Exponential waits, at the songs' weights, end in the order of weighted picks.
    """
    bits = pool[:, None] >> np.arange(64, dtype=Word)[:, None] & Word(1)
    there, rates = bits.reshape(len(rates), -1) > 0, rates[:, None]
    waits = -jnp.log(picks.short_uniform(picks.substreams(stream, len(rates)))) / rates
    waits = jnp.where(there, waits, np.inf)
    guess = count / (rates * there).sum(axis=0).clip(1e-30)
    return _as_bits(picks.take_first(lambda time: (waits <= time).astype(np.float32), count, guess))


def _coins(streams: jax.Array, chance: jax.Array, unroll: bool = True) -> jax.Array:
    """Words in which each bit is set with the given chance, built from its binary digits."""
    digits = jnp.rint(chance * 2**_COIN_BITS).astype(np.int32)

    def with_digit(place: jax.Array, coins: jax.Array) -> jax.Array:
        fair = picks.substream(streams, place)
        return jnp.where(digits >> place & 1, coins | fair, coins & fair)

    coins = jax.lax.fori_loop(0, _COIN_BITS, with_digit, jnp.zeros_like(streams), unroll=unroll)
    return jnp.where(digits >> _COIN_BITS, ~Word(0), coins)


def _as_bits(members: Array) -> jax.Array:
    by_word = jnp.asarray(members).astype(Word).reshape(-1, 64, members.shape[1])
    return (by_word << np.arange(64, dtype=Word)[:, None]).sum(axis=1)


def _size(songs: jax.Array) -> jax.Array:
    return jax.lax.population_count(songs).sum(axis=0).astype(np.int32)
