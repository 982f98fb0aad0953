"""The process as Markov chains, stepped exactly: on the bad songs left, and on a pair of counts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxbayes.playlist.combinatorics import binomial, log_hypergeometric, occupied, plausible_counts
from jaxbayes.playlist.distribution import Law
from jaxbayes.playlist.options import Counts

_KERNEL_CELLS = 500_000


class DayKernel(NamedTuple):
    """One day, from each of some evenly spaced counts of bad songs."""

    bad: range
    removed: np.ndarray  # the numbers that may be removed
    chances: np.ndarray  # (measure, count, number removed)


@dataclass(frozen=True)
class RemovalChain:
    good: int
    plays: int  # a day, at most the size of the playlist
    removal: float

    def kernel(self, counts: range, with_unheard: bool = False) -> DayKernel:
        """`with_unheard` adds five measures, each weighted by the chance that particular songs
        go unplayed: one good, two good, one bad, two bad, and one of each."""
        bad = np.array(counts)[:, None]
        # Filler songs stand in for the plays that a playlist shorter than the day cannot supply.
        others = np.maximum(self.good, self.plays - bad)
        means = self.plays * bad / (bad + others)
        played = plausible_counts(means.min(), means.max(), min(counts[-1], self.plays))
        chances = np.exp(log_hypergeometric(played, bad, others, self.plays))
        weighted = [chances / chances.sum(axis=1, keepdims=True)]
        if with_unheard:
            good_1, good_2 = _unplayed(others, self.plays - played)
            bad_1, bad_2 = _unplayed(bad, played)
            weighted += [weighted[0] * w for w in (good_1, good_2, bad_1, bad_2, good_1 * bad_1)]
        if self.removal == 1:
            return DayKernel(counts, played, np.stack(weighted))
        removed = plausible_counts(self.removal * played[0], self.removal * played[-1], played[-1])
        return DayKernel(
            counts, removed, np.stack(weighted) @ binomial(removed, played[:, None], self.removal)
        )

    def days(self, bad: int, with_unheard: bool = False) -> Iterator[tuple[int, np.ndarray]]:
        """After 0, 1, ... days: the least count, and each measure of the counts from it up."""
        low, mass, kernel = bad, np.ones((6 if with_unheard else 1, 1)), None
        while True:
            yield low, mass
            high, stride = low + mass.shape[1] - 1, self._stride(low, mass[0])
            first = low + -low % stride
            if kernel is None or stride != kernel.bad.step or first < kernel.bad.start:
                ahead = min(20 * self.plays // stride, self._rows_at_once(), first // stride)
                kernel = self.kernel(range(first - ahead * stride, high + 1, stride), with_unheard)
            sources = mass[:, first - low :: stride] * stride
            chances = kernel.chances[:, kernel.bad.index(first) :][:, : sources.shape[1]]
            target = stride * np.arange(sources.shape[1])[:, None] + (
                kernel.removed[-1] - kernel.removed
            )
            mass = np.stack(
                [np.bincount(target.ravel(), flow.ravel()) for flow in sources[..., None] * chances]
            )
            kept = occupied(mass[0])
            low, mass = int(first - kernel.removed[-1] + kept.start), mass[:, kept]

    def after(
        self, bad: int, days: Iterable[int], with_unheard: bool = False
    ) -> Iterator[tuple[int, np.ndarray]]:
        """As `days`, but only after these numbers of days, which ascend."""
        states = self.days(bad, with_unheard)
        day, (low, mass) = 0, next(states)
        for wanted in days:
            # A clean playlist stays clean, though its unheard songs go on changing.
            while day < wanted and (with_unheard or low + mass.shape[1] > 1):
                day, (low, mass) = day + 1, next(states)
            yield low, mass

    def heard_moments(self, bad: int, mass: np.ndarray) -> tuple[float, float]:
        """The mean and variance of the songs heard, from measures `with_unheard`."""
        good_1, good_2, bad_1, bad_2, both = mass[1:].sum(axis=1)
        good = self.good
        unheard = good * good_1 + bad * bad_1
        pairs = good * (good - 1) * good_2 + bad * (bad - 1) * bad_2 + 2 * good * bad * both
        return good + bad - unheard, max(0.0, pairs + unheard - unheard**2)

    def days_to_clean_moments(self, bad: int) -> tuple[float, float]:
        """The mean and variance, by solving upwards from a clean playlist."""
        moments, step = np.zeros((bad + 1, 2)), self._rows_at_once()
        for low in range(1, bad + 1, step):
            kernel = self.kernel(range(low, min(bad + 1, low + step)))
            leaving = kernel.removed > 0
            removed, chances = kernel.removed[leaving], kernel.chances[0][:, leaving]
            for count, (row, total) in enumerate(
                zip(chances, chances.sum(axis=1), strict=True), low
            ):
                mean, square = row @ moments.take(count - removed, axis=0, mode="clip")
                mean = (1 + mean) / total
                moments[count] = mean, (2 * mean - 1 + square) / total
        return moments[bad, 0], moments[bad, 1] - moments[bad, 0] ** 2

    def _stride(self, low: int, mass: np.ndarray) -> int:
        """Where both the law and a day's step are wide and smooth, a sum over every few counts
        equals the full sum to rounding: its error falls as exp(-2 (pi sd / stride)^2)."""
        size = max(self.good + low, self.plays)
        share = self.removal * low / size
        step_variance = self.plays * share * (1 - share) * (1 - self.plays / size)
        sd = min(step_variance**0.5, 0.4 / mass.max())  # a normal's peak is 0.4 over its sd
        return max(1, int(sd / 3))

    def _rows_at_once(self) -> int:
        return int(_KERNEL_CELLS / min(self.plays + 1, 20 * self.plays**0.5))


def _unplayed(songs: np.ndarray, played: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chance that one particular song, and that two, are not among those played."""
    one = (songs - played) / np.maximum(songs, 1)
    return one, one * (songs - played - 1) / np.maximum(songs - 1, 1)


# The exact joint law of two counts that each day's plays run down. Each day draws songs without
# replacement from a first class and from the others. Those of the first class leave it, and so do
# any special ones among the others. For a forecast the two are bad songs and unheard good songs;
# for songs heard once, they are unheard songs and songs heard once.


class JointLaw(NamedTuple):
    """`mass[i, j]` is the chance that the counts are `first + i` and `second + j`."""

    first: int
    second: int
    mass: np.ndarray

    def law_of(self, combine: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Law:
        rows, columns = np.indices(self.mass.shape)
        values = combine(np.add(self.first, rows), np.add(self.second, columns))
        low = values.min()
        chances = np.bincount((values - low).ravel(), self.mass.ravel())
        kept = occupied(chances)
        return Law.starting_at(low + kept.start, chances[kept])


def run_days(
    start: tuple[int, int],
    days: Iterable[int],
    others: Callable[[np.ndarray], Counts],
    special: Callable[[np.ndarray, np.ndarray], Counts],
) -> JointLaw:
    """`days` are numbers of plays. The functions give class sizes from the first count, or both."""
    joint = JointLaw(*start, np.ones((1, 1)))
    for plays in days:
        if joint.mass.shape == (1, 1) and joint.first == joint.second == 0:
            break
        joint = _play(joint, plays, others, special)
    return joint


def _play(
    joint: JointLaw,
    plays: int,
    others: Callable[[np.ndarray], Counts],
    special: Callable[[np.ndarray, np.ndarray], Counts],
) -> JointLaw:
    """Draw from the others one at a time, setting aside at each step the days that stop there."""
    height, width = joint.mass.shape
    first = joint.first + np.arange(height)[:, None]
    # Filler songs stand in for the plays that a playlist shorter than the day cannot supply.
    pool = np.maximum(others(first), plays - first) + 0 * first
    from_first = np.arange(min(plays, int(first.max())) + 1)
    chances = np.exp(log_hypergeometric(from_first, first, pool, plays))
    likely = occupied(chances.max(axis=0))
    fewest, most = likely.start, likely.stop - 1

    margin = min(plays - fewest, joint.second)
    mass = np.hstack([np.zeros((height, margin)), joint.mass])
    eligible = special(first, joint.second - margin + np.arange(margin + width))
    after = np.zeros((height + most - fewest, margin + width))
    for drawn in (
        range(plays - fewest + 1) if mass.shape[1] > 1 else range(plays - most, plays - fewest + 1)
    ):
        if (taken := plays - drawn) <= most:
            after[most - taken : most - taken + height] += chances[:, [taken]] * mass
        if mass.shape[1] > 1 and taken > fewest:
            # Past the end of the pool a row has no weight any more; the clip keeps it finite.
            leaving = mass * (eligible / np.maximum(pool - drawn, 1)).clip(0, 1)
            mass -= leaving
            mass[:, :-1] += leaving[:, 1:]
    rows, columns = occupied(after.max(axis=1)), occupied(after.max(axis=0))
    return JointLaw(
        joint.first - most + rows.start, joint.second - margin + columns.start, after[rows, columns]
    )
