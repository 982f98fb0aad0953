"""The result of `simulate`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbayes.digits import to_precision
from jaxbayes.engine.runs import Runs, Tally
from jaxbayes.errors import InputError
from jaxbayes.playlist.display import Displayed
from jaxbayes.playlist.rules import StopRule
from jaxbayes.playlist.simulation.outcomes import estimates, is_wrong
from jaxbayes.playlist.simulation.scenario import (
    Scenario,
)
from jaxbayes.report.numbers import percent

if TYPE_CHECKING:
    import pandas as pd

MOST_TALLY_CELLS = 50_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Displayed):
    """Arrays have one entry for each run, at its end."""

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
        return is_wrong(self.runs, self._rule)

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
        from jaxbayes.playlist.simulation.launch import run_one

        return run_one(self.scenario, len(self.heard), self.seed, self.device, by_day=True).tallies

    def _all(self, value: Any) -> np.ndarray:
        return np.full(len(self.bad_left), value)
