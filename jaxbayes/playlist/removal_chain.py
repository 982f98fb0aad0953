"""The number of bad songs left as a Markov chain, stepped exactly."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxbayes.playlist.counting import binomial, log_hypergeometric, occupied, plausible_counts

_KERNEL_CELLS = 500_000


class Kernel(NamedTuple):
    """One day, from each of the counts of bad songs `low`, `low + 1`, ..."""

    low: int
    removed: np.ndarray  # the numbers that may be removed
    chances: np.ndarray  # (measure, count, number removed)


@dataclass(frozen=True)
class RemovalChain:
    good: int
    plays: int  # a day, at most the size of the playlist
    removal: float

    def kernel(self, low: int, high: int, with_unheard: bool = False) -> Kernel:
        """`with_unheard` adds five measures, each weighted by the chance that particular songs
        go unplayed: one good, two good, one bad, two bad, and one of each."""
        bad = np.arange(low, high + 1)[:, None]
        # Filler songs stand in for the plays that a playlist shorter than the day cannot supply.
        others = np.maximum(self.good, self.plays - bad)
        means = self.plays * bad / (bad + others)
        played = plausible_counts(means.min(), means.max(), min(high, self.plays))
        chances = np.exp(log_hypergeometric(played, bad, others, self.plays))
        weighted = [chances / chances.sum(axis=1, keepdims=True)]
        if with_unheard:
            good_1, good_2 = _unplayed(others, self.plays - played)
            bad_1, bad_2 = _unplayed(bad, played)
            weighted += [weighted[0] * w for w in (good_1, good_2, bad_1, bad_2, good_1 * bad_1)]
        if self.removal == 1:
            return Kernel(low, played, np.stack(weighted))
        removed = plausible_counts(self.removal * played[0], self.removal * played[-1], played[-1])
        return Kernel(
            low, removed, np.stack(weighted) @ binomial(removed, played[:, None], self.removal)
        )

    def days(self, bad: int, with_unheard: bool = False) -> Iterator[tuple[int, np.ndarray]]:
        """After 0, 1, ... days: the least count, and each measure of the counts from it up."""
        low, mass, kernel = bad, np.ones((6 if with_unheard else 1, 1)), None
        while True:
            yield low, mass
            width = mass.shape[1]
            if kernel is None or low < kernel.low:
                reach = min(20 * self.plays, self._rows_at_once())  # enough for some days
                kernel = self.kernel(max(0, low - reach), low + width - 1, with_unheard)
            chances = kernel.chances[:, low - kernel.low :][:, :width]
            target = (np.arange(width)[:, None] + (kernel.removed[-1] - kernel.removed)).ravel()
            flows = mass[..., None] * chances
            mass = np.stack([np.bincount(target, flow.ravel()) for flow in flows])
            kept = occupied(mass[0])
            low, mass = int(low - kernel.removed[-1] + kept.start), mass[:, kept]

    def days_to_clean_moments(self, bad: int) -> tuple[float, float]:
        """The mean and variance, by solving upwards from a clean playlist."""
        moments, step = np.zeros((bad + 1, 2)), self._rows_at_once()
        for low in range(1, bad + 1, step):
            kernel = self.kernel(low, min(bad, low + step - 1))
            leaving = kernel.removed > 0
            removed, chances = kernel.removed[leaving], kernel.chances[0][:, leaving]
            for count, (row, total) in enumerate(
                zip(chances, chances.sum(axis=1), strict=True), low
            ):
                mean, square = row @ moments.take(count - removed, axis=0, mode="clip")
                mean = (1 + mean) / total
                moments[count] = mean, (2 * mean - 1 + square) / total
        return moments[bad, 0], moments[bad, 1] - moments[bad, 0] ** 2

    def _rows_at_once(self) -> int:
        return int(_KERNEL_CELLS / min(self.plays + 1, 20 * self.plays**0.5))


def _unplayed(songs: np.ndarray, played: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chance that one particular song, and that two, are not among those played."""
    one = (songs - played) / np.maximum(songs, 1)
    return one, one * (songs - played - 1) / np.maximum(songs - 1, 1)
