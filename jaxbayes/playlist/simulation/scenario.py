"""One checked setting of the process, and what it will cost to simulate."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.checks import fraction
from jaxbayes.errors import InputError
from jaxbayes.playlist import limits
from jaxbayes.playlist.exact.remaining import BadLeft
from jaxbayes.playlist.rules import StopRule, as_rule
from jaxbayes.playlist.simulation.shuffles import Grouping, Shuffle, as_shuffle

MOST_RUNS = 200_000_000
MOST_WORK = 2e13  # in plays of a uniform shuffle: a little over an hour on two cores
_TAIL = 1e-8


class Random(NamedTuple):
    """A count drawn afresh each time: `low` plus the number of `cdf` entries below a uniform."""

    low: int
    cdf: np.ndarray
    mean: float


Count = int | Random


@dataclass(frozen=True, eq=False)
class Scenario:
    songs: int
    bad: Count
    plays: Count | np.ndarray  # an array is a schedule, repeated as needed
    days: int
    removal: float
    shuffle: Shuffle
    stop: StopRule | None
    belief: np.ndarray | None = None  # log weights of 0, 1, ... bad songs, where a log came first

    @property
    def grouping(self) -> Grouping:
        return _grouping(self.shuffle, self.songs)

    @property
    def follows_posterior(self) -> bool:
        return self.stop is not None and self.stop.clean_run is None

    @property
    def believed_removal(self) -> float:
        return self.removal if self.stop is None or self.stop.removal is None else self.stop.removal

    def work(self) -> float:
        """For one run, in plays of a uniform shuffle. A stopping rule usually ends it early."""
        grouping, plays = self.grouping, largest(self.plays)
        groups = grouping.width
        if grouping.kind != "replacement":
            plays = min(plays, self.songs)
        day = 10 * groups + plays * {
            "tiers": groups,
            "songs": groups + 20,
            "recent": groups + grouping.orders,
        }.get(grouping.kind, 1)
        day += 5 * self.songs * self.follows_posterior
        return (self.days / (1 if self.stop is None else 3) + 1) * day

    def tally_cells(self, runs: int) -> float:
        """Days, times the different values that one day can have."""
        spread = largest(self.bad) - least(self.bad) + 4 * self.songs**0.5
        if isinstance(self.plays, Random):
            spread += min(self.songs, largest(self.plays) * self.days**0.5)
        return self.days * min(runs, spread)


def largest(count: Count | np.ndarray) -> int:
    if isinstance(count, Random):
        return count.low + len(count.cdf)
    return int(count.max()) if isinstance(count, np.ndarray) else count


def least(count: Count | np.ndarray) -> int:
    return count.low if isinstance(count, Random) else count if isinstance(count, int) else 0


def typical(count: Count | np.ndarray) -> float:
    if isinstance(count, Random):
        return count.mean
    return float(count.mean()) if isinstance(count, np.ndarray) else count


def check_scenario(
    songs: Any,
    bad: Any,
    plays_per_day: Any,
    days: Any,
    removal: Any,
    shuffle: Any = "uniform",
    stop: Any = None,
    plays_variance: Any = None,
) -> Scenario:
    songs, removal = limits.song_count(songs), fraction("removal", removal, ends=True)
    rule, plays = as_rule(stop), _day_lengths(plays_per_day, plays_variance)
    goes_on = (
        isinstance(bad, BadLeft) and rule and (bad.songs_left, bad.prior) == (songs, rule.prior)
    )
    belief = bad.log_joint - bad.log_evidence if goes_on else None
    bad = _random("bad", bad, songs) if hasattr(bad, "ppf") else limits.bad_count(bad, songs)
    if days is None:
        if rule is None or not removal * typical(plays):
            raise InputError(
                "days is not given. Give it, or a stopping rule that can end the runs."
            )
        # By then every song has had some twenty chances to be removed.
        plays_needed = 20 * songs / removal + (rule.clean_run or 0)
        days = min(limits.MOST_DAYS, math.ceil(plays_needed / min(songs, typical(plays))) + 20)
    return Scenario(
        songs, bad, plays, limits.day_count(days), removal, as_shuffle(shuffle), rule, belief
    )


def require_finishable(work: float, what: str) -> None:
    if work > MOST_WORK:
        raise InputError(
            f"{what} is too large to finish: {work / MOST_WORK:,.1f} times the limit, which is "
            "about an hour on two cores. Take fewer runs, days or settings, or split it up."
        )


@lru_cache(maxsize=64)
def _grouping(shuffle: Shuffle, songs: int) -> Grouping:
    return shuffle.grouping(songs)


def _day_lengths(plays: Any, variance: Any) -> Count | np.ndarray:
    if variance is not None:
        if not (isinstance(plays, Real) and isinstance(variance, Real)):
            raise InputError("plays_variance needs numbers for it and for plays_per_day, the mean.")
        return _overdispersed(float(plays), float(variance))
    if hasattr(plays, "ppf"):
        return _random("plays_per_day", plays, limits.MOST_SONGS)
    if isinstance(plays, Real) or getattr(plays, "ndim", 1) == 0:
        return limits.day_length(plays, least=0)
    schedule = limits.whole_numbers("plays_per_day", plays, most=limits.MOST_SONGS)
    if schedule.ndim > 1 or not schedule.size:
        raise InputError("plays_per_day must be a number, a list of them, or a distribution.")
    return schedule.ravel()


@lru_cache(maxsize=256)
def _overdispersed(mean: float, variance: float) -> Random:
    from scipy.special import betainc, pdtr  # scipy.stats is far slower to import

    if not 0 < mean <= variance < math.inf:
        raise InputError(
            f"plays_variance is {variance:g} and plays_per_day is {mean:g}. "
            "Give a positive mean, and a variance that is at least as large."
        )

    def cdf(plays: Any) -> Any:
        if mean == variance:
            return pdtr(plays, mean)
        return betainc(mean**2 / (variance - mean), plays + 1, mean / variance)

    low, high = (bisect_left(range(2**62), level, key=cdf) for level in (_TAIL, 1 - _TAIL))
    return _tabled("plays_per_day", cdf, low, high, mean, limits.MOST_SONGS)


@lru_cache(maxsize=256)  # so that the settings of a sweep share one
def _random(name: str, law: Any, most: int) -> Random:
    if not hasattr(law, "pmf") or np.ndim(law.mean()):
        raise InputError(f"{name} must be one distribution of whole numbers, as bad_left gives.")
    return _tabled(name, law.cdf, law.ppf(_TAIL), law.ppf(1 - _TAIL), float(law.mean()), most)


def _tabled(name: str, cdf: Any, low: float, high: float, mean: float, most: int) -> Random:
    if not 0 <= low <= high <= most:
        raise InputError(
            f"{name} can be from {low:,.0f} to {high:,.0f}, but must be 0 to {most:,}."
        )
    return Random(int(low), cdf(np.arange(int(low), int(high))), mean)
