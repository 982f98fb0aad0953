"""One checked setting of the process, with its kind of shuffle and what it costs to simulate."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from jaxbayes.checks import fraction, one_of, whole_number
from jaxbayes.errors import InputError
from jaxbayes.playlist import options
from jaxbayes.playlist.exact.remaining import BadLeft
from jaxbayes.playlist.options import Stop, StopRule, as_rule

# Each kind of shuffle sorts the songs into groups whose members it treats alike.

_MOST_TIERS = 12  # with more distinct weights, it is quicker to follow single songs
_WIDEST_RATIO = 1e6
_SONGS_PER_ARTIST = 10


class Grouping(NamedTuple):
    kind: str  # how a day's plays are shared among the groups
    sizes: np.ndarray
    weights: np.ndarray
    clustering: float = 0.0  # the share of bad songs that fill whole groups
    orders: int = 1

    @property
    def width(self) -> int:
        """The words of state that one run needs."""
        return -(-len(self.sizes) // 64) if self.kind == "songs" else len(self.sizes)


@dataclass(frozen=True)
class PlainShuffle:
    kind: str  # "uniform" or "replacement"

    def __str__(self) -> str:
        return self.kind

    def grouping(self, songs: int) -> Grouping:
        return Grouping(self.kind, np.array([songs]), np.ones(1))


@dataclass(frozen=True, eq=False)
class Weighted:
    """Each next song is picked in proportion to its weight, from those not yet played that day.

    Give a weight for each song, or a few that are dealt out in turn. Bad songs fall at random.

    Example:
        simulate(songs=960, bad=274, plays_per_day=40, days=60, shuffle=Weighted((1, 10)))
    """

    weights: Sequence[float] = (1, 2, 4)

    def __post_init__(self) -> None:
        try:
            weights = np.array(self.weights, dtype=float)
        except (TypeError, ValueError):
            weights = np.zeros(1)
        usable = weights.ndim == 1 and len(weights) and np.isfinite(weights).all()
        if not (usable and 0 < weights.max() <= _WIDEST_RATIO * weights.min()):
            raise InputError(
                "weights must be a list of positive numbers, the largest at most a million times "
                "the smallest."
            )
        object.__setattr__(self, "weights", weights)

    def __str__(self) -> str:
        few = ", ".join(f"{weight:g}" for weight in self.weights[:8])
        return f"weighted({few}{', ...' if len(self.weights) > 8 else ''})"

    def grouping(self, songs: int) -> Grouping:
        if len(self.weights) > songs and tuple(self.weights) != Weighted.weights:
            raise InputError(f"There are {len(self.weights):,} weights for {songs:,} songs.")
        weights = np.resize(self.weights, songs) / np.max(self.weights)
        tiers, sizes = np.unique(weights, return_counts=True)
        if len(tiers) > _MOST_TIERS:
            return Grouping("songs", np.ones(songs, int), weights)
        # As whole numbers, weights add up and subtract without rounding.
        return Grouping("tiers", sizes[::-1], np.rint(tiers[::-1] * 2**32))


@dataclass(frozen=True, eq=False)
class SpreadArtists:
    """Each artist's songs, in random order, are spaced evenly along the day's order.

    Args:
        artists: how many artists share the songs equally, or each song's artist. By default each
            has ten songs.
        clustering: the share of the bad songs that come from artists whose songs are all bad.

    Example:
        simulate(songs=960, bad=274, plays_per_day=40, days=60, shuffle=SpreadArtists(50))
    """

    artists: int | Sequence[int] | Sequence[str] | None = None
    clustering: float = 0.5

    def __post_init__(self) -> None:
        fraction("clustering", self.clustering, ends=True)
        if self.artists is not None and np.ndim(self.artists) != 1:
            whole_number("artists", self.artists, least=1)

    def __str__(self) -> str:
        given: Any = self.artists
        number = len(self._songs_by_artist()) if np.ndim(given) else given
        count = "" if given is None else f"{int(number):,}, "
        return f"artists({count}clustering={self.clustering:g})"

    def grouping(self, songs: int) -> Grouping:
        sizes = self._sizes(songs)
        if sizes.sum() != songs:
            raise InputError(f"artists names {sizes.sum():,} songs' artists, for {songs:,} songs.")
        return Grouping("artists", sizes, np.ones(len(sizes)), self.clustering)

    def _songs_by_artist(self) -> np.ndarray:
        return np.unique(np.asarray(self.artists, dtype=str), return_counts=True)[1]

    def _sizes(self, songs: int) -> np.ndarray:
        given: Any = self.artists
        if np.ndim(given):
            return self._songs_by_artist()
        count = -(-songs // _SONGS_PER_ARTIST) if given is None else min(int(given), songs)
        return np.bincount(np.arange(songs) % count)


@dataclass(frozen=True)
class FewerRepeats:
    """Of several random orders, the one whose day has the fewest songs from the last few days.

    Example:
        simulate(songs=960, bad=274, plays_per_day=40, days=60, shuffle=FewerRepeats(orders=9))
    """

    orders: int = 5
    recent_days: int = 3

    def __post_init__(self) -> None:
        whole_number("orders", self.orders, least=1, most=1000)
        whole_number("recent_days", self.recent_days, least=1, most=100)

    def __str__(self) -> str:
        return f"fewer_repeats(orders={self.orders}, recent_days={self.recent_days})"

    def grouping(self, songs: int) -> Grouping:
        sizes = np.append(np.zeros(int(self.recent_days), int), songs)  # by days since last played
        return Grouping("recent", sizes, np.ones(len(sizes)), orders=int(self.orders))


Shuffle = PlainShuffle | Weighted | SpreadArtists | FewerRepeats

_BY_NAME: dict[str, Shuffle] = {
    "uniform": PlainShuffle("uniform"),
    "replacement": PlainShuffle("replacement"),
    "weighted": Weighted(),
    "artists": SpreadArtists(),
    "fewer_repeats": FewerRepeats(),
}


def as_shuffle(shuffle: Shuffle | str) -> Shuffle:
    if isinstance(shuffle, Shuffle):
        return shuffle
    name = shuffle.lower().replace("-", "_") if isinstance(shuffle, str) else shuffle
    return _BY_NAME[one_of("shuffle", name, _BY_NAME)]


# Scenarios


MOST_RUNS = 200_000_000
MOST_WORK = 2e13  # in plays of a uniform shuffle: a little over an hour on two cores
_TAIL = 1e-8


class RandomCount(NamedTuple):
    """A count drawn afresh each time: `low` plus the number of `cdf` entries below a uniform."""

    low: int
    cdf: np.ndarray
    mean: float


@runtime_checkable
class CountDistribution(Protocol):
    """A `Discrete`, or one of SciPy's."""

    def __hash__(self) -> int: ...
    def mean(self) -> float: ...
    def cdf(self, k: ArrayLike) -> np.ndarray: ...
    def ppf(self, q: ArrayLike) -> np.ndarray: ...


Count = int | RandomCount
DayLengths = float | Sequence[int] | np.ndarray | CountDistribution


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
        if isinstance(self.plays, RandomCount):
            spread += min(self.songs, largest(self.plays) * self.days**0.5)
        return self.days * min(runs, spread)


def largest(count: Count | np.ndarray) -> int:
    if isinstance(count, RandomCount):
        return count.low + len(count.cdf)
    return int(count.max()) if isinstance(count, np.ndarray) else count


def least(count: Count | np.ndarray) -> int:
    return count.low if isinstance(count, RandomCount) else count if isinstance(count, int) else 0


def typical(count: Count | np.ndarray) -> float:
    if isinstance(count, RandomCount):
        return count.mean
    return float(count.mean()) if isinstance(count, np.ndarray) else count


def check_scenario(
    songs: int,
    bad: int | CountDistribution,
    plays_per_day: DayLengths,
    days: int | None,
    removal: float,
    shuffle: Shuffle | str = "uniform",
    stop: Stop = None,
    plays_variance: float | None = None,
) -> Scenario:
    songs, removal = options.song_count(songs), fraction("removal", removal, ends=True)
    rule, plays = as_rule(stop), _day_lengths(plays_per_day, plays_variance)
    belief = None
    if isinstance(bad, BadLeft) and rule and (bad.songs_left, bad.prior) == (songs, rule.prior):
        belief = bad.log_joint - bad.log_evidence
    random = isinstance(bad, CountDistribution)
    count = _random("bad", bad, songs) if random else options.bad_count(bad, songs)
    if days is None:
        if rule is None or not removal * typical(plays):
            raise InputError(
                "days is not given. Give it, or a stopping rule that can end the runs."
            )
        # By then every song has had some twenty chances to be removed.
        plays_needed = 20 * songs / removal + (rule.clean_run or 0)
        days = min(options.MOST_DAYS, math.ceil(plays_needed / min(songs, typical(plays))) + 20)
    return Scenario(
        songs, count, plays, options.day_count(days), removal, as_shuffle(shuffle), rule, belief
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


def _day_lengths(plays: DayLengths, variance: float | None) -> Count | np.ndarray:
    if variance is not None:
        if not (isinstance(plays, Real) and isinstance(variance, Real)):
            raise InputError("plays_variance needs numbers for it and for plays_per_day, the mean.")
        return _overdispersed(float(plays), float(variance))
    if isinstance(plays, CountDistribution):
        return _random("plays_per_day", plays, options.MOST_SONGS)
    if isinstance(plays, Real) or getattr(plays, "ndim", 1) == 0:
        return options.day_length(plays, least=0)
    schedule = options.whole_numbers("plays_per_day", plays, most=options.MOST_SONGS)
    if schedule.ndim > 1 or not schedule.size:
        raise InputError("plays_per_day must be a number, a list of them, or a distribution.")
    return schedule.ravel()


@lru_cache(maxsize=256)
def _overdispersed(mean: float, variance: float) -> RandomCount:
    from scipy.special import betainc, pdtr  # scipy.stats is far slower to import

    if not 0 < mean <= variance < math.inf:
        raise InputError(
            f"plays_variance is {variance:g} and plays_per_day is {mean:g}. "
            "Give a positive mean, and a variance that is at least as large."
        )

    def cdf(plays: int | np.ndarray) -> np.ndarray:
        if mean == variance:
            return pdtr(plays, mean)
        return betainc(mean**2 / (variance - mean), plays + 1, mean / variance)

    low, high = (
        bisect_left(range(2**62), level, key=lambda n: float(cdf(n)))
        for level in (_TAIL, 1 - _TAIL)
    )
    return _tabled("plays_per_day", cdf, low, high, mean, options.MOST_SONGS)


@lru_cache(maxsize=256)  # so that the settings of a sweep share one
def _random(name: str, law: CountDistribution, most: int) -> RandomCount:
    if not hasattr(law, "pmf") or np.ndim(law.mean()):
        raise InputError(f"{name} must be one distribution of whole numbers, as bad_left gives.")
    return _tabled(
        name, law.cdf, float(law.ppf(_TAIL)), float(law.ppf(1 - _TAIL)), float(law.mean()), most
    )


def _tabled(
    name: str,
    cdf: Callable[[np.ndarray], np.ndarray],
    low: float,
    high: float,
    mean: float,
    most: int,
) -> RandomCount:
    if not 0 <= low <= high <= most:
        raise InputError(
            f"{name} can be from {low:,.0f} to {high:,.0f}, but must be 0 to {most:,}."
        )
    return RandomCount(int(low), cdf(np.arange(int(low), int(high))), mean)
