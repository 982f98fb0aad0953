"""Totals over each user's sessions: over all of them, and over random halves."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxbayes.readers.times import DAY

SPLITS = 4
_SIDES = 2**SPLITS  # a session has a bit for each split, set if it is in the first half
_ODD = np.uint64(0x9E3779B97F4A7C15)
_IN_FIRST = np.arange(_SIDES) >> np.arange(SPLITS)[:, None] & 1 > 0
_IN_HALF = np.vstack([_IN_FIRST, ~_IN_FIRST])  # (half, side)

Totals = tuple[np.ndarray, np.ndarray]  # by row, and as (half, row) for the rows that are halved


class Sessions:
    """Of `count` rows, each a user in a window. Every `step`-th is halved, or none if that is 0.

    The arguments have an entry for each event. The splits are seeded by what the user did and
    when, so that the spelling of ids cannot move them; unless `seeds` are given.
    """

    def __init__(
        self,
        count: int,
        step: int,
        row: np.ndarray,
        session: np.ndarray,
        age: np.ndarray,
        amounts: Sequence[tuple[np.ndarray, int]],  # each with the decimals that matter in a sum
        seeds: np.ndarray | None,
    ) -> None:
        self._count, self._step = count, step
        self._order, starts = _runs(session + row.astype(np.uint64) * _ODD)
        self._row, self.events = row[self._order[starts]], np.diff(starts, append=len(row))
        self.age = np.minimum.reduceat(age[self._order], starts)
        self.sums = [np.add.reduceat(each[self._order], starts) for each, _ in amounts]
        self._decimals = [decimals for _, decimals in amounts]
        self._seeds = None if seeds is None else seeds[self._order[starts]]
        self._halved_rows = -(-count // step) if step else 0

    def added(self, values: np.ndarray | None = None) -> Totals:
        """Of a value for each session. With none, the sessions are counted."""
        some = None if values is None else values[self._halved]
        by_side = np.bincount(self._cells, some, self._halved_rows * _SIDES).reshape(-1, _SIDES)
        halves = (_IN_HALF.astype(float) @ by_side.T).astype(by_side.dtype)
        return np.bincount(self._row, values, self._count), halves

    def least(self, values: np.ndarray, most: float) -> Totals:
        whole, by_side = np.full(self._count, most), np.full(self._halved_rows * _SIDES, most)
        np.minimum.at(whole, self._row, values)
        np.minimum.at(by_side, self._cells, values[self._halved])
        by_side = np.ascontiguousarray(by_side.reshape(-1, _SIDES).T)
        return whole, np.array([by_side[sides].min(axis=0) for sides in _IN_HALF])

    def distinct(self, codes: np.ndarray) -> Totals:
        """Of a 32-bit code for each event, or -1 for none."""
        marks = self._row.astype(np.int64) << 40
        marks[self._halved] |= np.packbits(_IN_HALF, 0, bitorder="little")[0, self._cells % _SIDES]
        marks = np.repeat(marks, self.events) | codes[self._order].astype(np.int64) << 8
        marks = np.sort(marks[marks >= 0])
        starts = np.flatnonzero(np.diff(marks >> 8, prepend=-1))
        row = marks[starts] >> 40
        halves = np.bitwise_or.reduceat(marks.astype(np.uint8), starts)
        own, halves = row[halves > 0] // max(1, self._step), halves[halves > 0]
        counts = [np.bincount(own, halves >> k & 1, self._halved_rows) for k in range(2 * SPLITS)]
        return np.bincount(row, minlength=self._count), np.array(counts, np.int64)

    @cached_property
    def _halved(self) -> np.ndarray | slice:
        if self._step < 2:
            return slice(None if self._step else 0)
        return np.flatnonzero(self._row % self._step == 0)

    @cached_property
    def _cells(self) -> np.ndarray:
        """For each session that is halved, its place in a table of (row, side)."""
        row = self._row[self._halved] // max(1, self._step)
        seeds = self._own_seeds(row) if self._seeds is None else self._seeds[self._halved]
        return row.astype(np.int64) * _SIDES + (seeds >> np.uint64(24)).astype(np.int64) % _SIDES

    def _own_seeds(self, row: np.ndarray) -> np.ndarray:
        age = self.age[self._halved]
        seeds = np.bincount(row, age // DAY).astype(np.uint64)[row]
        rounded = (
            s[self._halved].round(n) + 0.0 for s, n in zip(self.sums, self._decimals, strict=True)
        )
        for part in (age, self.events[self._halved], *rounded):
            seeds = _mixed(_mixed(seeds) + part.view(np.uint64))
        # Sessions that are alike in all of that are told apart by counting them.
        order, starts = _runs(seeds + row.astype(np.uint64) * _ODD)
        earlier = np.arange(len(row)) - np.repeat(starts, np.diff(starts, append=len(row)))
        seeds[order[earlier > 0]] += earlier[earlier > 0].astype(np.uint64)
        return _mixed(_mixed(seeds))


def _runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that brings equal keys together, and where each key starts in it."""
    order = np.argsort(keys)
    keys = keys[order]
    return order, np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))


def _mixed(words: np.ndarray) -> np.ndarray:
    words = (words ^ words >> np.uint64(32)) * _ODD
    return words ^ words >> np.uint64(29)
