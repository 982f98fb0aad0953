"""The curation process in Numba, a run at a time, with the runs shared among all cores."""

import heapq
from typing import Any

import numba
import numpy as np
from numpy.random import random

from benchmarks.playlist_peers import (
    ARTISTS,
    BAD,
    CLUSTERING,
    DAYS,
    ORDERS,
    PLAYS,
    RECENT_DAYS,
    SONGS,
    summarise,
)

jit = numba.njit(fastmath=True)
_REMOVED = DAYS + 1  # in place of the day that a song last played


def simulate(kernel: Any, arguments: tuple[Any, ...], runs: int, seed: int) -> np.ndarray:
    return summarise(
        _in_parallel(kernel, arguments, runs, seed, numba.get_num_threads()).sum(axis=0)
    )


@numba.njit(parallel=True)
def _in_parallel(kernel: Any, arguments: Any, runs: int, seed: int, threads: int) -> np.ndarray:
    tallies = np.zeros((threads, DAYS, 2, SONGS + 1), np.int64)
    for thread in numba.prange(threads):
        np.random.seed(seed * threads + thread)
        for _ in range(runs // threads):
            kernel(tallies[thread], *arguments)
    return tallies


@jit
def _record(tally: np.ndarray, day: int, bad: int, heard: int) -> None:
    tally[day, 0, bad] += 1
    tally[day, 1, heard] += 1


@jit
def counts(tally: np.ndarray) -> None:
    bad, unheard = BAD, SONGS
    for day in range(DAYS):
        size = SONGS - BAD + bad
        for play in range(PLAYS):
            place = int(random() * (size - play))
            bad, unheard = bad - (place < bad), unheard - (place < unheard)
        _record(tally, day, bad, SONGS - unheard)


@jit
def tuned_counts(tally: np.ndarray) -> None:
    word = np.uint64
    bad, unheard, state = BAD, SONGS, word(random() * 2.0**63)
    for day in range(DAYS):
        size = SONGS - BAD + bad
        for play in range(0, PLAYS, 2):
            z = state = state + word(0x9E3779B97F4A7C15)
            z = (z ^ z >> word(30)) * word(0xBF58476D1CE4E5B9)
            z = (z ^ z >> word(27)) * word(0x94D049BB133111EB)
            z ^= z >> word(31)
            for half, bits in enumerate((z >> word(32), z & word(2**32 - 1))):
                place = np.int64(bits) * (size - play - half) >> 32
                bad, unheard = bad - (place < bad), unheard - (place < unheard)
        _record(tally, day, bad, SONGS - unheard)


@jit
def _scatter(is_bad: np.ndarray, count: int) -> np.ndarray:
    while count:
        song = int(random() * SONGS)
        count -= not is_bad[song]
        is_bad[song] = True
    return is_bad


@jit
def weighted(tally: np.ndarray, keep: np.ndarray, other: np.ndarray) -> None:
    is_bad, last = _scatter(np.zeros(SONGS, np.bool_), BAD), np.full(SONGS, -1)
    bad, heard = BAD, 0
    for day in range(DAYS):
        played = 0
        while played < PLAYS:
            place = random() * SONGS
            song = int(place) if place - int(place) < keep[int(place)] else other[int(place)]
            if last[song] < day:
                played, heard, bad = played + 1, heard + (last[song] < 0), bad - is_bad[song]
                last[song] = _REMOVED if is_bad[song] else day
        _record(tally, day, bad, heard)


@jit
def artists(tally: np.ndarray) -> None:
    each, whole = SONGS // ARTISTS, round(CLUSTERING * BAD)
    is_bad = _scatter(np.arange(SONGS) < whole, BAD - whole)  # the artists are all alike
    songs, sizes = np.arange(SONGS).reshape(ARTISTS, each), np.full(ARTISTS, each)
    was_heard, bad, heard = np.zeros(SONGS, np.bool_), BAD, 0
    for day in range(DAYS):
        queue = [(random() / n, artist, n) for artist, n in enumerate(sizes) if n]
        heapq.heapify(queue)
        unplayed = sizes.copy()
        for _ in range(PLAYS):
            place, artist, size = queue[0]
            heapq.heapreplace(queue, (place + 1 / size, artist, size))
            theirs, pick = songs[artist], int(random() * unplayed[artist])
            song = theirs[pick]
            unplayed[artist] -= 1
            theirs[pick], theirs[unplayed[artist]] = theirs[unplayed[artist]], song
            heard, was_heard[song] = heard + (not was_heard[song]), True
            if is_bad[song]:
                sizes[artist] -= 1
                theirs[unplayed[artist]], bad = theirs[sizes[artist]], bad - 1
        _record(tally, day, bad, heard)


@jit
def fewer_repeats(tally: np.ndarray) -> None:
    playlist, last = np.arange(SONGS), np.full(SONGS, -SONGS)
    where, best, size, heard = np.arange(SONGS), np.arange(PLAYS), SONGS, 0
    for day in range(DAYS):
        fewest = SONGS
        for _ in range(ORDERS):
            recent = 0
            for play in range(PLAYS):
                pick = play + int(random() * (size - play))
                song, displaced = playlist[pick], playlist[play]
                playlist[play], playlist[pick], where[song], where[displaced] = (
                    song,
                    displaced,
                    play,
                    pick,
                )
                recent += last[song] >= day - RECENT_DAYS
            if recent < fewest:
                fewest = recent
                best[:] = playlist[:PLAYS]
        for song in best:
            heard, last[song] = heard + (last[song] < 0), day
            if song < BAD:
                size -= 1
                playlist[where[song]], where[playlist[size]] = playlist[size], where[song]
        _record(tally, day, size - (SONGS - BAD), heard)
