"""`forecast`: what uniform daily shuffles will do, given the number of bad songs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, cast

import numpy as np

from jaxbayes.checks import fraction, seed_number
from jaxbayes.errors import InputError
from jaxbayes.playlist.display import Displayed
from jaxbayes.playlist.distribution import Discrete, Law
from jaxbayes.playlist.exact.chains import RemovalChain, run_days
from jaxbayes.playlist.exact.heard import distinct_heard
from jaxbayes.playlist.exact.stopping import days_until
from jaxbayes.playlist.options import bad_count, day_count, day_length, song_count
from jaxbayes.playlist.scenario import check_scenario

if TYPE_CHECKING:
    from jaxbayes.canvas import Panel

_AFFORDABLE = 5e8  # cells of a chain to update, a few seconds' work
_RUNS = 40_000


@dataclass(frozen=True, repr=False)
class Forecast(Displayed):
    """Each distribution is worked out when first used. Means and sds are always exact."""

    songs: int
    bad: int
    plays_per_day: int
    days: int
    removal: float
    seed: int

    def __repr__(self) -> str:
        lines = [
            f"Bad songs left after {self.days:,} days: {self.bad_left}.",
            f"Songs heard by then: {self.heard}.",
        ]
        if self.removal:
            lines.append(f"Days from the start until no bad song is left: {self.days_to_clean}.")
        return "\n".join(lines)

    @cached_property
    def bad_left(self) -> Discrete:
        def law() -> Law:
            ((low, mass),) = self._chain.after(self.bad, [self.days])
            return Law.starting_at(low, mass[0])

        return Discrete(law)

    @cached_property
    def heard(self) -> Discrete:
        """Different songs heard, removed ones included."""
        if not (self.bad and self.removal):
            plays = self._chain.plays
            return cast(
                Discrete, distinct_heard(self.songs, self.days * plays, plays_per_day=plays)
            )
        return Discrete(self._heard_law, self._heard_moments)

    @cached_property
    def days_to_clean(self) -> Discrete:
        if self.bad and not self.removal:
            raise InputError("removal is 0, so the playlist never becomes clean. Raise it.")
        return Discrete(self._days_law, lambda: self._chain.days_to_clean_moments(self.bad))

    def _panels(self) -> list[Panel]:
        from jaxbayes.playlist import plots

        days, left, heard = plots.curve_points(self.days), [], []
        for low, mass in self._chain.after(self.bad, days, with_unheard=True):
            left.append(plots.band(Discrete.of(Law.starting_at(low, mass[0]))))
            mean, variance = self._chain.heard_moments(self.bad, mass)
            heard.append((mean + np.array([0, -1.96, 1.96]) * variance**0.5).clip(0, self.songs))
        fans = (
            ("Songs heard", heard, "The exact mean, and 1.96 sds on either side."),
            ("Bad songs left", left, "The exact mean and 95% interval."),
        )
        found = [plots.fan(title, "Day", days, np.array(y).T, text) for title, y, text in fans]
        if self.removal:
            caption = "The chance that no bad song is left by each day."
            found.append(plots.waiting(self.days_to_clean, caption))
        return found

    @cached_property
    def _chain(self) -> RemovalChain:
        return RemovalChain(
            self.songs - self.bad, min(self.plays_per_day, self.songs), self.removal
        )

    def _heard_moments(self) -> tuple[float, float]:
        ((_, mass),) = self._chain.after(self.bad, [self.days], with_unheard=True)
        return self._chain.heard_moments(self.bad, mass)

    def _heard_law(self) -> Law:
        good, plays = self._chain.good, self._chain.plays
        busy_days = min(self.days, 5 * self.songs / plays)  # after which little is left to happen
        cells = _width(self.bad) * (_width(good) + plays) + 2000
        if self.removal == 1 and busy_days * plays * cells < _AFFORDABLE:
            joint = run_days(
                (self.bad, good), repeat(plays, self.days), lambda _: good, lambda _, g: g
            )
            return joint.law_of(lambda bad, unheard: self.songs - bad - unheard)
        from jaxbayes.playlist.process.batches import run_one

        scenario = check_scenario(self.songs, self.bad, plays, self.days, self.removal)
        runs = int(np.clip(2e9 / (1 + self.days * plays), 2000, _RUNS))
        return Law.from_runs(run_one(scenario, runs, self.seed)["heard"])

    def _days_law(self) -> Law:
        chain = self._chain
        if not self.bad:
            return Law.starting_at(0, np.ones(1))
        days = self.songs / (chain.plays * self.removal) * (math.log(self.bad) + 35)
        if days * (8000 + _width(self.bad) * _width(chain.plays) / 5) > _AFFORDABLE:
            most, bad, good = np.full((_RUNS, 3), (0, self.bad, chain.good)).T
            rng = np.random.default_rng(self.seed)
            return Law.from_runs(days_until(most, bad, good, chain.plays, self.removal, rng))
        unclean = []
        for low, mass in chain.days(self.bad):
            unclean.append(mass[0, int(low == 0) :].sum() / mass.sum())
            if unclean[-1] < 1e-15:
                break
        return Law.starting_at(0, -np.diff(unclean, prepend=1.0).clip(max=0))


def forecast(
    *, songs: int, bad: int, plays_per_day: int, days: int, removal: float = 1.0, seed: int = 0
) -> Forecast:
    """What uniform daily shuffles will do to a playlist with a known number of bad songs.

    Args:
        songs, bad: the size of the playlist, and the bad songs in it.
        plays_per_day, days: how much is played.
        removal: the chance that a bad song is removed when it plays.
        seed: for a distribution with too many states, which is simulated and says so.

    Returns:
        The distributions of the bad songs left, the songs heard and the days until it is clean.

    Example:
        forecast(songs=960, bad=274, plays_per_day=40, days=20).bad_left.mean()  # 106.6
    """
    songs = song_count(songs)
    return Forecast(
        songs,
        bad_count(bad, songs),
        day_length(plays_per_day),
        day_count(days),
        fraction("removal", removal, ends=True),
        seed_number(seed),
    )


def _width(count: int) -> float:
    """How many values a count that runs down from this size can plausibly have on one day."""
    return min(count + 1, 10 * math.sqrt(count))
