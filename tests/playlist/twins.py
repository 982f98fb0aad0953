"""The process written the slow, obvious way: song by song, or by listing every outcome."""

import math
import random
from collections import Counter, defaultdict
from fractions import Fraction
from functools import cache
from itertools import combinations, product

from scipy.stats import betabinom

comb = cache(math.comb)


def one_day(playlist, bad, plays, removal):
    """Every (songs played, songs removed) of a day, with its chance."""
    days = list(combinations(sorted(playlist), min(plays, len(playlist))))
    for played in days:
        exposed = [song for song in played if song in bad]
        for coins in product((True, False), repeat=len(exposed)):
            chance = removal ** sum(coins) * (1 - removal) ** (len(coins) - sum(coins))
            removed = {song for song, coin in zip(exposed, coins, strict=True) if coin}
            if chance:
                yield set(played), removed, Fraction(chance) / len(days)


def enumerated(songs, bad, plays, days, removal):
    """The exact chance of each (bad left, songs heard)."""
    bad_songs, states = set(range(bad)), {(frozenset(range(songs)), frozenset()): Fraction(1)}
    for _ in range(days):
        after = defaultdict(Fraction)
        for (playlist, heard), chance in states.items():
            for played, removed, step in one_day(playlist, bad_songs, plays, removal):
                after[playlist - removed, heard | played] += chance * step
        states = after
    joint = defaultdict(Fraction)
    for (playlist, heard), chance in states.items():
        joint[len(playlist & bad_songs), len(heard)] += chance
    return dict(joint)


def enumerated_plays(songs, day_lengths):
    """The laws of the songs heard and of those heard once."""
    outcomes = list(product(*(combinations(range(songs), plays) for plays in day_lengths)))
    heard, once = Counter(), Counter()
    for days in outcomes:
        counts = Counter(song for day in days for song in day)
        heard[len(counts)] += 1 / len(outcomes)
        once[sum(count == 1 for count in counts.values())] += 1 / len(outcomes)
    return heard, once


@cache
def day_chance(size, bad, plays, removed, removal):
    return sum(
        comb(bad, x) * comb(size - bad, plays - x) / comb(size, plays)
        * comb(x, removed) * removal**removed * (1 - removal) ** (x - removed)
        for x in range(removed, plays + 1)
    )  # fmt: skip


@cache
def prior_chances(songs, prior):
    return betabinom.pmf(range(songs + 1), songs, *prior)


def joint_from_counts(songs, log, prior, removal):
    """The chance of the log together with 0, 1, ... bad songs left."""
    joint, total = [], sum(removed for _, removed in log)
    for start in range(total, songs + 1):
        chance, gone = prior_chances(songs, prior)[start], 0
        for plays, removed in log:
            chance *= day_chance(songs - gone, start - gone, plays, removed, removal)
            gone += removed
        joint.append(chance)
    return joint


def joint_from_songs(songs, log, prior, removal):
    """The same for plays of songs numbered from 0, by trying every set of bad songs."""
    total = sum(removed for *_, removed in log)
    joint = [0.0] * (songs - total + 1)
    by_count = [prior_chances(songs, prior)[n] / comb(songs, n) for n in range(songs + 1)]
    for is_bad in product((0, 1), repeat=songs):
        chance = by_count[sum(is_bad)]
        for _, song, removed in log:
            chance *= is_bad[song] * removal if removed else 1 - is_bad[song] * removal
        if sum(is_bad) >= total:
            joint[sum(is_bad) - total] += chance
    return joint


def uniform(playlist, plays, rng, history):
    return rng.sample(playlist, len(playlist))[:plays]


def with_replacement(playlist, plays, rng, history):
    return (rng.choice(playlist) for _ in range(plays) if playlist)  # sees removals at once


def weighted(weights):
    def order(playlist, plays, rng, history):
        pool = list(playlist)
        for _ in range(min(plays, len(pool))):
            (song,) = rng.choices(pool, [weights[song % len(weights)] for song in pool])
            pool.remove(song)
            yield song

    return order


def spread(artists):
    def order(playlist, plays, rng, history):
        places = {}
        for artist in sorted(set(artists)):
            theirs = [song for song in playlist if artists[song] == artist]
            rng.shuffle(theirs)
            offset = rng.random()
            places |= {song: (k + offset) / len(theirs) for k, song in enumerate(theirs)}
        return sorted(places, key=places.get)[:plays]

    return order


def fewer_repeats(orders, recent_days):
    def order(playlist, plays, rng, history):
        recent = {song for day in history[-recent_days:] for song in day}
        candidates = [uniform(playlist, plays, rng, history) for _ in range(orders)]
        return min(candidates, key=lambda day: len(recent & set(day)))

    return order


def scattered(songs, bad, rng):
    return set(rng.sample(range(songs), bad))


def clustered(artists, clustering):
    def place(songs, bad, rng):
        turn = {artist: rng.random() for artist in sorted(set(artists))}
        by_artist, whole = (
            sorted(range(songs), key=lambda s: turn[artists[s]]),
            round(clustering * bad),
        )
        return set(by_artist[:whole]) | set(rng.sample(by_artist[whole:], bad - whole))

    return place


def listen(songs, bad, lengths, removal, order=uniform, place=scattered, seed=0):
    """One listener. Yields the log so far, as (day, song, removed), and the bad songs left."""
    rng = random.Random(seed)
    playlist, bad_songs, history, log = list(range(songs)), place(songs, bad, rng), [], []
    for day, plays in enumerate(lengths, 1):
        today = []
        for song in order(playlist, plays, rng, history):
            removed = song in bad_songs and rng.random() < removal
            if removed:
                playlist.remove(song)
                bad_songs.remove(song)
            today.append(song)
            log.append((day, song, int(removed)))
        history.append(today)
        yield log, len(bad_songs)


def by_day(log):
    plays, removed = Counter(day for day, *_ in log), Counter(day for day, _, gone in log if gone)
    return [(plays[day], removed[day]) for day in plays]
