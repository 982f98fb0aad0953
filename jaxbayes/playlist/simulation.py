"""`simulate`: many listeners in one setting, and estimates from their runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxbayes.checks import interval_level, whole_number
from jaxbayes.digits import percent, to_precision
from jaxbayes.engine.runs import Runs, Tally, describe, standard_error
from jaxbayes.errors import InputError
from jaxbayes.playlist.display import Displayed
from jaxbayes.playlist.distribution import Discrete, Law
from jaxbayes.playlist.options import Stop, StopRule
from jaxbayes.playlist.scenario import (
    MOST_RUNS,
    CountDistribution,
    DayLengths,
    Scenario,
    Shuffle,
    check_scenario,
)

if TYPE_CHECKING:
    import pandas as pd

    from jaxbayes.canvas import Panel

MOST_TALLY_CELLS = 50_000_000
_FREE_TALLY_CELLS = 2_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Displayed):
    """The result of `simulate`. Arrays have one entry for each run, at its end."""

    runs: Runs
    scenario: Scenario
    level: float
    seed: int
    device: str

    @property
    def bad_left(self) -> np.ndarray:
        return self.runs["bad_left"]

    @property
    def heard(self) -> np.ndarray:
        return self.runs["heard"]

    @property
    def days(self) -> np.ndarray:
        """Days played. A clean run can end part of the way through one."""
        return self.runs["days"] if self.scenario.stop else self._all(float(self.scenario.days))

    @property
    def stopped(self) -> np.ndarray:
        return self.runs["stopped"] if self.scenario.stop else self._all(False)

    @property
    def wrong(self) -> np.ndarray:
        """Whether the rule stopped the run before its goal was met."""
        return _is_wrong(self.runs, self._rule)

    @property
    def error_rate(self) -> float:
        """The share of the stopped runs that were stopped wrongly."""
        return float(self.wrong[self.stopped].mean()) if self.stopped.any() else np.nan

    @cached_property
    def by_day(self) -> pd.DataFrame:
        """At each day's end, over all runs. A run that has stopped keeps its last values."""
        import pandas as pd

        tail = (1 - self.level) / 2
        columns = {"day": np.arange(1, self.scenario.days + 1)}
        for key, tally in sorted(self.tallies.items()):
            name = key.removesuffix("_by_day")
            columns |= {f"{name}_mean": tally.mean(), f"{name}_se": tally.se()}
            for label, level in (("low", tail), ("median", 0.5), ("high", 1 - tail)):
                columns[f"{name}_{label}"] = tally.quantile(level)
        return pd.DataFrame(columns)

    def summary(self) -> pd.DataFrame:
        """A row for each outcome: its mean, that mean's standard error, its sd and quantiles."""
        import pandas as pd

        return pd.DataFrame.from_dict(self._estimates, orient="index")

    def __repr__(self) -> str:
        def estimate(name: str, share: bool = False) -> str:
            found, factor = self._estimates[name], 100 if share else 1
            mean, se = (
                to_precision(factor * found[k], 10 * factor * found["se"]) for k in ("mean", "se")
            )
            if share:
                return f"{mean}% (standard error {se})"
            spread = f"{percent(self.level)} of runs had {found['low']:g} to {found['high']:g}"
            return f"{mean} on average (standard error {se}); {spread}"

        scenario = self.scenario
        lines = [
            f"{len(self.bad_left):,} runs of {'up to ' if scenario.stop else ''}{scenario.days:,} "
            f"days, with {scenario.songs:,} songs and the shuffle {scenario.shuffle}.",
            f"Bad songs left: {estimate('bad_left')}.",
            f"Songs heard: {estimate('heard')}.",
            f"Runs that ended clean: {estimate('clean', share=True)}.",
        ]
        if scenario.stop:
            lines.append(
                f"The rule, {scenario.stop}, ended {np.mean(self.stopped):.1%} of the runs."
            )
        if self.stopped.any():
            lines.append(f"It was wrong in {estimate('error_rate', share=True)} of those.")
            lines.append(f"Days played: {estimate('days')}.")
        if scenario.follows_posterior and scenario.grouping.kind != "uniform":
            lines.append("The rule sees only daily counts, and assumes a uniform shuffle.")
        return "\n".join(lines)

    def _panels(self) -> list[Panel]:
        from jaxbayes.playlist import plots

        ended = plots.chances(
            Discrete.of(Law.from_runs(self.bad_left)), "Bad songs left at the end"
        )
        if not self.scenario.days:
            return [ended]
        # A rule may end every run long before the last day that was allowed.
        table = self.by_day.head(max(1, int(np.ceil(self.days.max()))))
        days, caption = table["day"].to_numpy(), f"Over {len(self.heard):,} runs."
        caption += " A run that has stopped keeps its last value." * bool(self.scenario.stop)
        found = []
        for name, title in ("heard", "Songs heard"), ("bad_left", "Bad songs left"):
            bands = [table[f"{name}_{part}"] for part in ("mean", "low", "high")]
            found.append(plots.fan(title, "Day", days, bands, caption, self.level))
        tally, levels = self.tallies["bad_left_by_day"], np.arange(1, 101) / 100
        clean = np.mean([tally.quantile(level)[: len(days)] == 0 for level in levels], axis=0)
        if clean.any():
            found.append(plots.by_when(days, clean, "The share of runs with no bad song left."))
        return [*found, ended]

    @cached_property
    def _estimates(self) -> dict[str, dict[str, float]]:
        found = estimates(
            {n: v[None] for n, v in self.runs.items()}, self.scenario.stop, self.level
        )
        return {
            name: {key: value.item() for key, value in row.items()} for name, row in found.items()
        }

    @property
    def _rule(self) -> StopRule:
        if self.scenario.stop is None:
            raise InputError("This simulation had no stopping rule. Give one with stop=.")
        return self.scenario.stop

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        """By day. Those too large to count unasked come from running the same runs again."""
        if self.runs.tallies or not self.scenario.days:
            return self.runs.tallies
        if (cells := self.scenario.tally_cells(len(self.heard))) > MOST_TALLY_CELLS:
            raise InputError(
                f"by_day would need {cells:,.0f} counts, and the limit is {MOST_TALLY_CELLS:,}. "
                "Simulate fewer days or runs."
            )
        from jaxbayes.playlist.process.batches import run_one

        return run_one(self.scenario, len(self.heard), self.seed, self.device, by_day=True).tallies

    def _all(self, value: float) -> np.ndarray:
        return np.full(len(self.bad_left), value)


def simulate(
    *,
    songs: int,
    bad: int | CountDistribution,
    plays_per_day: DayLengths,
    days: int | None = None,
    runs: int = 10_000,
    removal: float = 1.0,
    shuffle: Shuffle | str = "uniform",
    stop: Stop = None,
    plays_variance: float | None = None,
    level: float = 0.95,
    batch: int | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
) -> Simulation:
    """Simulate listeners who shuffle afresh each day and remove the bad songs that play.

    Args:
        songs: the size of the playlist at the start.
        bad: a number, or a distribution such as `bad_left` gives, drawn from for each run.
        plays_per_day: a number, a list that the days go through in turn, or a distribution.
        days: with a stopping rule, the most to play; it may then be left out.
        runs: the number of listeners.
        removal: the chance that a bad song is removed when it plays.
        shuffle: "uniform", "replacement", "weighted", "artists" or "fewer_repeats"; or a
            `Weighted`, `SpreadArtists` or `FewerRepeats` with options of your own.
        stop: "posterior", or a `StopRule`, or a dict of its options.
        plays_variance: makes day lengths negative binomial, with `plays_per_day` as their mean.
        level: the share of runs between the `low` and `high` of a summary.
        batch: runs in one compiled call. It changes only the speed.
        device: "cpu", "gpu", or "auto" for a GPU if there is one and the runs are many.

    Returns:
        How each run ended, with summaries over the runs and by day.

    Example:
        simulate(songs=960, bad=274, plays_per_day=40, stop="posterior").error_rate
    """
    scenario = check_scenario(
        songs, bad, plays_per_day, days, removal, shuffle, stop, plays_variance
    )
    runs, level = whole_number("runs", runs, least=1, most=MOST_RUNS), interval_level(level)
    from jaxbayes.playlist.process.batches import run_one

    by_day = scenario.tally_cells(runs) < _FREE_TALLY_CELLS
    results = run_one(scenario, runs, seed, device, progress, by_day, batch)
    return Simulation(results, scenario, level, seed, device)


# Estimates, with standard errors, from the runs of one or many settings.


def _is_wrong(runs: Mapping[str, np.ndarray], rule: StopRule) -> np.ndarray:
    """Whether the rule stopped a run whose goal was not met."""
    return runs["stopped"] & (runs["bad_left"] > rule.goal.most_among(runs["songs_left"]))


def estimates(
    runs: Mapping[str, np.ndarray], rule: StopRule | None, level: float
) -> dict[str, dict[str, np.ndarray]]:
    """From arrays of (setting, run): for each outcome, its statistics by setting."""
    found = {name: describe(runs[name], level) for name in ("bad_left", "heard")}
    count = runs["bad_left"].shape[1]
    found["clean"] = _share(runs["bad_left"] == 0, count)
    if rule is not None:
        found["days"] = describe(runs["days"], level)
        found["stopped"] = _share(runs["stopped"], count)
        found["error_rate"] = _share(_is_wrong(runs, rule), runs["stopped"].sum(axis=1))
    return found


def _share(hits: np.ndarray, among: np.ndarray | int) -> dict[str, np.ndarray]:
    share = hits.sum(axis=1) / np.where(np.asarray(among) > 0, among, np.nan)
    return {"mean": share, "se": standard_error(share * (1 - share), among)}
