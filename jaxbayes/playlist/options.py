"""The options that the playlist calls share, checked: sizes, priors, goals and stopping rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxbayes.checks import fraction, listed, whole_number
from jaxbayes.digits import percent
from jaxbayes.errors import InputError

MOST_SONGS = 1_000_000  # the simulator packs counts into 20 bits
MOST_DAYS = 36_500
MOST_PLAYS = 10**12

Counts = int | np.ndarray
Prior = tuple[float, float]  # the bad and good songs of a Beta prior


def song_count(songs: object) -> int:
    return whole_number("songs", songs, least=1, most=MOST_SONGS)


def bad_count(bad: object, songs: int) -> int:
    count = whole_number("bad", bad, least=0)
    if count > songs:
        raise InputError(f"bad is {count:,}, but there are only {songs:,} songs. Check both.")
    return count


def day_count(days: object) -> int:
    return whole_number("days", days, least=0, most=MOST_DAYS)


def day_length(plays_per_day: object, least: int = 1) -> int:
    return whole_number("plays_per_day", plays_per_day, least=least, most=MOST_SONGS)


def whole_numbers(
    name: str, values: ArrayLike, *, least: int = 0, most: int = MOST_PLAYS
) -> np.ndarray:
    """An array of any shape. The error names the first value that is wrong."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} is ragged. Give a number or an array of numbers.") from None
    if array.dtype.kind in "iuf":
        wrong = ~((array == np.floor(array)) & (array >= least) & (array <= most))
    else:
        wrong = np.ones(array.shape, bool)
    for value in array[wrong].tolist():
        whole_number(name, value, least=least, most=most)
    return array.astype(np.int64)


def broadcast(**arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    try:
        return np.broadcast_arrays(*arrays.values())
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"The shapes do not broadcast: {shapes}.") from None


def beta_prior(prior: Sequence[float]) -> tuple[float, float]:
    try:
        bad, good = map(float, prior)
    except (TypeError, ValueError):
        bad = good = np.nan
    if isinstance(prior, str) or not (0 < bad <= 1e9 and 0 < good <= 1e9):
        raise InputError(
            f"prior is {prior!r}. Give two positive numbers, the bad and good songs of a "
            "Beta prior, such as (1, 20)."
        )
    return bad, good


@dataclass(frozen=True)
class Goal:
    """When a playlist is clean enough."""

    at_most: int
    share: float | None

    @classmethod
    def checked(cls, at_most: int, share: float | None) -> "Goal":
        at_most = whole_number("at_most", at_most, least=0, most=MOST_SONGS)
        if share is not None and at_most:
            raise InputError("Both at_most and share are given. Choose one goal.")
        return cls(at_most, None if share is None else fraction("share", share))

    def __str__(self) -> str:
        if self.share is not None:
            return f"under {percent(self.share)} of the songs are bad"
        if self.at_most > 1:
            return f"at most {self.at_most:,} bad songs are left"
        return "at most 1 bad song is left" if self.at_most else "no bad song is left"

    def most_among(self, songs: Counts) -> np.ndarray:
        """The most bad songs that a playlist of this size may hold."""
        return self._most(songs, 1.0)

    def most_beside(self, good: Counts) -> np.ndarray:
        """The most bad songs that may be left beside this many good ones."""
        return self._most(good, 1 / (1 - (self.share or 0)))

    def _most(self, count: Counts, factor: float) -> np.ndarray:
        if self.share is None:
            return np.full(np.shape(count), self.at_most)[()]
        # The share must be strictly below, whichever way the product was rounded.
        limit = np.asarray(count) * (self.share * factor * (1 - 1e-12))
        return np.floor(limit).astype(np.int64)


@dataclass(frozen=True, kw_only=True)
class StopRule:
    """A rule for `simulate`, with the options of `should_stop`.

    `removal` is what the listener believes; by default, the truth.

    Example:
        simulate(songs=960, bad=274, plays_per_day=40, stop=StopRule(share=0.01))
    """

    at_most: int = 0
    share: float | None = None
    confidence: float = 0.95
    prior: Prior = (1, 1)
    removal: float | None = None
    clean_run: int | None = None

    def __post_init__(self) -> None:
        Goal.checked(self.at_most, self.share)
        fraction("confidence", self.confidence)
        object.__setattr__(self, "prior", beta_prior(self.prior))
        if self.removal is not None:
            fraction("removal", self.removal, ends=True)
        if self.clean_run is not None:
            plays = whole_number("clean_run", self.clean_run, least=1, most=10**9)
            object.__setattr__(self, "clean_run", plays)

    def __str__(self) -> str:
        if self.clean_run is not None:
            return f"stop after {self.clean_run:,} clean plays, hoping that {self.goal}"
        text = f"stop when {percent(self.confidence)} sure that {self.goal}"
        text += "" if self.prior == (1, 1) else ", from the prior ({:g}, {:g})".format(*self.prior)
        return (
            text if self.removal is None else f"{text}, believing that removal is {self.removal:g}"
        )

    @property
    def goal(self) -> Goal:
        return Goal.checked(self.at_most, self.share)


Stop = StopRule | Mapping[str, Any] | str | None


def as_rule(stop: Stop) -> StopRule | None:
    if stop is None or isinstance(stop, StopRule):
        return stop
    if stop is True or (isinstance(stop, str) and stop == "posterior"):
        return StopRule()
    options = [option.name for option in fields(StopRule)]
    if isinstance(stop, Mapping) and stop.keys() <= {*options}:
        return StopRule(**stop)
    raise InputError(
        f"stop is {stop!r}. Give 'posterior', or a StopRule or dict with any of {listed(options)}."
    )
