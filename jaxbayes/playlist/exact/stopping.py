"""`should_stop`: is the playlist clean enough, and if not, how long will it take?"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxbayes.checks import seed_number
from jaxbayes.digits import percent
from jaxbayes.errors import InputError
from jaxbayes.playlist.display import Displayed
from jaxbayes.playlist.distribution import Discrete, Law
from jaxbayes.playlist.exact.remaining import BadLeft, bad_left
from jaxbayes.playlist.exact.uneven import fit_weights
from jaxbayes.playlist.logs import LogLike
from jaxbayes.playlist.options import Goal, Prior, StopRule, day_length

if TYPE_CHECKING:
    from jaxbayes.canvas import Panel

_LEAST_REMOVAL = 1e-3
_WORTH_ORDER = 0.1  # with less removal than this, the order of play hardly matters


@dataclass(frozen=True, repr=False)
class Decision(Displayed):
    """The result of `should_stop`. It is true if you can stop."""

    stop: bool
    probability: float  # that the goal is met now
    days_left: int  # more days of shuffling that make the goal as sure as was asked
    days_to_goal: Discrete  # until the goal is in fact met
    days_without_shuffling: int  # the same as days_left, when playing straight through
    bad_left: BadLeft
    rule: StopRule
    plays_per_day: int

    def __bool__(self) -> bool:
        return self.stop

    def __repr__(self) -> str:
        verdict = "You can stop" if self.stop else "Keep going"
        wanted = percent(self.rule.confidence)
        chance = f"{_rounded_down(self.probability)} sure that {self.rule.goal}"
        if self.rule.clean_run is None:
            lines = [f"{verdict}: it is {chance}, and you asked for {wanted}."]
        else:
            lines = [
                f"{verdict}, by the rule of {self.rule.clean_run:,} clean plays: you have had "
                f"{self.bad_left.log.clean_run:,}. From the whole log it is {chance}."
            ]
        lines.append(self.bad_left.finding)
        if self.days_left:
            lines.append(
                f"At {self.plays_per_day:,} songs a day, it will be {wanted} sure in another "
                f"{_days(self.days_left)}.\n"
                f"Days until the goal is truly reached: {self.days_to_goal}."
            )
        return "\n".join([*lines, *filter(None, [self.advice]), self.bad_left.assumptions])

    @property
    def advice(self) -> str | None:
        """A quicker way than shuffling, if there is one."""
        if self.days_without_shuffling >= self.days_left:
            return None
        left, takes = self.bad_left, f"That takes {_days(self.days_without_shuffling)}."
        if left.removal < 1:
            return f"Quicker: play the playlist through in order, again if need be. {takes}"
        if left.unheard is not None:
            return f"Quicker: work through the {left.unheard:,} unheard songs, once each. {takes}"
        return (
            "Quicker: play the unheard songs once each. If you cannot tell which they are, work "
            f"through all {left.songs_left:,} without reshuffling. {takes}"
        )

    def _tone(self) -> str:
        return "good" if self.stop else "doubtful"

    def _panels(self) -> list[Panel]:
        from jaxbayes.playlist import plots

        caption = (
            f"The chance that {self.rule.goal}, counting days from now, at "
            f"{self.plays_per_day:,} songs a day."
        )
        return [*self.bad_left._panels(), plots.waiting(self.days_to_goal, caption)]


def should_stop(
    songs: int,
    log: LogLike,
    *,
    at_most: int = 0,
    share: float | None = None,
    confidence: float = 0.95,
    prior: Prior = (1, 1),
    removal: float | str = 1.0,
    clean_run: int | None = None,
    plays_per_day: int | None = None,
    seed: int = 0,
) -> Decision:
    """Stop once the whole log makes the goal as sure as `confidence`.

    Args:
        songs, log, prior, removal: as in `bad_left`.
        at_most, share: the goal. At most this many bad songs left, or a share of them below this.
        confidence: how sure to be that the goal is met.
        clean_run: stop instead after this many plays without a removal. That misleads while
            curating, and the result's `probability` shows by how much.
        plays_per_day: for the days to come. By default, the log's average.
        seed: for the simulation of those days.

    Returns:
        The decision, its probability, and the days that are still needed.

    Example:
        should_stop(960, [(40, 12), (40, 10)], share=0.01).days_left
    """
    rule = StopRule(
        at_most=at_most, share=share, confidence=confidence, prior=prior, clean_run=clean_run
    )
    rng = np.random.default_rng(seed_number(seed))
    left = bad_left(songs, log, prior=prior, removal=removal)
    if left.removal < _LEAST_REMOVAL:
        raise InputError(
            f"removal is {left.removal:g}, so the end is out of sight. "
            f"Give at least {_LEAST_REMOVAL}."
        )
    plays = left.log.usual_day() if plays_per_day is None else day_length(plays_per_day)
    if plays is None:
        raise InputError("The log has no plays to forecast from. Give plays_per_day.")
    probability = float(left.cdf(rule.goal.most_among(left.songs_left)))
    sure = probability >= rule.confidence * (1 - 1e-12)
    runs = int(np.clip(200 / (1 - rule.confidence), 10_000, 200_000))

    def time_to_goal(simulate: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Discrete:
        return Discrete(lambda: _time_law(left, rule.goal, probability, runs, simulate))

    def shuffling(most: np.ndarray, bad: np.ndarray) -> np.ndarray:
        if left.log.named is None or not left.uneven_plays or plays >= left.songs_left:
            return days_until(most, bad, left.songs_left - bad, plays, left.removal, rng)
        size = left.songs_left + left.removed
        share = (left.removed + left.mean() + 1) / (size + 2)
        weights = fit_weights(left.log.named, size, share, left.removal)
        return weights.days_until(most, bad, plays, left.removal, rng)

    days_to_goal = time_to_goal(shuffling)
    days_left = days_in_order = 0 if sure else int(days_to_goal.ppf(rule.confidence))
    if not sure and left.removal >= _WORTH_ORDER:
        pool = left.unheard if left.unheard and left.removal == 1 else left.songs_left
        in_order = time_to_goal(
            lambda most, bad: _plays_in_order(most, bad, pool, left.removal, rng)
        )
        days_in_order = min(days_left, math.ceil(in_order.ppf(rule.confidence) / plays))
    return Decision(
        stop=sure if rule.clean_run is None else left.log.clean_run >= rule.clean_run,
        probability=probability,
        days_left=days_left,
        days_to_goal=days_to_goal,
        days_without_shuffling=days_in_order,
        bad_left=left,
        rule=rule,
        plays_per_day=plays,
    )


def _time_law(
    left: BadLeft, goal: Goal, met: float, runs: int, simulate: Callable[..., np.ndarray]
) -> Law:
    """The chance that the goal is met already is exact, so only the other cases are simulated."""
    if met >= 1:
        return Law.starting_at(0, np.ones(1))
    bad = left.ppf(met + (1 - met) * (np.arange(runs) + 0.5) / runs)
    bad = bad.clip(min=goal.most_among(left.songs_left) + 1)
    time = Law.from_runs(simulate(goal.most_beside(left.songs_left - bad), bad))
    return Law(np.append(0, time.values), np.append(met, (1 - met) * time.chances), time.method)


def _rounded_down(probability: float) -> str:
    if 0 < probability < 0.001 or 0.999 < probability < 1:
        return "under 0.1%" if probability < 0.5 else "over 99.9%"
    return f"{math.floor(1000 * probability + 1e-9) / 10:g}%"  # down, so 94.96 never reads as 95


def _days(count: int) -> str:
    return f"{count:,} day{'' if count == 1 else 's'}"


# How long a goal takes, simulated in NumPy in a time that hardly grows with the playlist.
# Arrays have one entry for each run.


_LONGEST_LEAP = 0.05  # as a share of the time that a bad song typically survives


def days_until(
    most: np.ndarray,
    bad: np.ndarray,
    good: np.ndarray,
    plays: int,
    removal: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The first day that ends with at most `most` bad songs left.

    Where one day changes little, several are taken at once: as one long day, less the plays that
    would have repeated a good song. A leap of one day is the exact process.
    """
    days = np.zeros(len(bad), np.int64)
    (active,) = (bad > most).nonzero()
    most, bad, good = most[active], bad[active], good[active]
    while len(active):
        size = good + bad
        length = np.minimum(plays, size)
        leap = np.maximum(1, _LONGEST_LEAP * size / (length * removal)).astype(np.int64)
        attentive = rng.binomial(leap * length, removal)  # plays that would remove a bad song
        on_other_days = ((1 - 1 / leap) * attentive / size).clip(1e-300)  # plays for each song
        repeated = 1 + np.expm1(-on_other_days) / on_other_days
        repeats = rng.binomial(attentive, good / size * repeated)
        removed = rng.hypergeometric(bad, good, np.minimum(attentive - repeats, size))
        done = removed >= bad - most
        leap[done] = np.ceil(leap[done] * _share_needed((bad - most)[done], removed[done], rng))
        days[active] += leap
        active, most, bad, good = (part[~done] for part in (active, most, bad - removed, good))
    return days


def _plays_in_order(
    most: np.ndarray, bad: np.ndarray, pool: int, removal: float, rng: np.random.Generator
) -> np.ndarray:
    """The plays needed when going through `pool` songs without reshuffling, again if need be."""
    plays, good = np.zeros(len(bad), np.int64), pool - bad
    while (going := bad > most).any():
        removed, size = rng.binomial(bad * going, removal), (good + bad) * going
        done, needed = going & (removed >= bad - most), bad - most
        share = _share_needed(needed[done], removed[done], rng)
        size[done] = needed[done] + rng.binomial((size - removed)[done], share)
        plays, bad = plays + size, bad - removed
    return plays


def _share_needed(needed: np.ndarray, removed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How far through a stretch, whose removals fall at random, the last one needed comes."""
    return rng.beta(needed, removed - needed + 1)
