"""`sweep`: a grid of settings, many to a batch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from jaxbayes.checks import interval_level, one_of, whole_number
from jaxbayes.digits import plain
from jaxbayes.engine.progress import Progress
from jaxbayes.errors import InputError
from jaxbayes.files import PathLike, check_outputs
from jaxbayes.playlist.display import first_rows
from jaxbayes.playlist.options import Stop
from jaxbayes.playlist.scenario import (
    MOST_RUNS,
    CountDistribution,
    DayLengths,
    Scenario,
    Shuffle,
    check_scenario,
    largest,
    require_finishable,
    typical,
)
from jaxbayes.playlist.simulation import estimates

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxbayes.canvas import Panel

Setting = TypeVar("Setting")
Values: TypeAlias = Setting | Sequence[Setting] | np.ndarray

# The columns of a setting. One that may follow from others comes after them.
_OPTIONS = (
    "songs",
    "bad",
    "schedule",
    "plays_per_day",
    "removal",
    "shuffle",
    "stop",
    "plays_variance",
    "days",
)
_TITLES = {
    "bad_left_mean": "Bad songs left",
    "days_mean": "Days played",
    "error_rate": "Stopped wrongly",
    "clean": "Runs that ended clean",
    "heard_mean": "Songs heard",
}
MOST_SETTINGS = 200_000
_RUNS_AT_ONCE = 2**22  # bounds the memory


class Sweep(pd.DataFrame):
    """The result of `sweep`: a frame that has heat maps, as do its copies and any of its rows."""

    @property
    def _constructor(self) -> type[Sweep]:
        return Sweep

    @property
    def plot(self) -> SweepPlots:
        return SweepPlots(self)

    def report(self, path: PathLike) -> None:
        """Write the heat maps and their numbers to `path`, as one HTML page that works offline."""
        check_outputs([], page=path)
        from jaxbayes.report.page import Block, Grid, Pictures, Verdict, write_page

        panels, caption = self._heat_maps()
        shown, cut = first_rows(len(self))
        table = self[[*self._varied(), *self._titles()]].iloc[shown].fillna("")
        rows = [[c if isinstance(c, str) else plain(c) for c in row] for row in table.to_numpy()]
        fixed = [name for name in self.loc[:, :"runs"] if self[name].nunique(dropna=False) == 1]
        shared = "; ".join(f"{name} = {self[name].iloc[0]}" for name in fixed)
        blocks: list[Block] = [
            Verdict(f"Settings simulated: {len(self):,}.", [f"All have {shared}."]),
            Pictures(panels, caption),
            Grid([*table], rows, cut, folded="The numbers"),
        ]
        write_page(path, "Playlist sweep", {"": blocks})

    def _has_maps(self) -> bool:
        return bool(len(self) and self._titles()) and {"songs", "bad", "runs"} <= {*self}

    def _titles(self) -> dict[str, str]:
        return {name: title for name, title in _TITLES.items() if name in self}

    def _varied(self) -> list[str]:
        """The options that tell the rows apart."""
        varied: list[str] = []
        distinct = 1
        for name in filter(self.__contains__, _OPTIONS):
            if (more := len(self[[*varied, name]].drop_duplicates())) > distinct:
                varied, distinct = [*varied, name], more
        return varied

    def _heat_maps(self, outcome: str | None = None) -> tuple[list[Panel], str]:
        if not self._has_maps():
            raise InputError("Heat maps need rows of the sweep with all their columns. Keep those.")
        from jaxbayes.playlist.plots import heat_maps

        titles = self._titles()
        if outcome is not None:
            one_of("outcome", outcome, [*self.loc[:, "runs":]][1:])
            titles = {outcome: titles.get(outcome, outcome)}
        return heat_maps(self.sort_index(), self._varied(), titles)


class SweepPlots(pd.plotting.PlotAccessor):
    def __call__(self, *arguments: object, outcome: str | None = None, **options: object) -> Figure:
        """Heat maps of `outcome`, or of the main ones. Any other argument means pandas' plot."""
        if arguments or options or not (outcome or self._parent._has_maps()):
            return super().__call__(*arguments, **options)
        from jaxbayes.canvas import figure

        return figure(self._parent._heat_maps(outcome)[0], across=2)


def sweep(
    *,
    songs: Values[int],
    bad: Values[int | CountDistribution],
    plays_per_day: Values[DayLengths],
    days: Values[int | None] = None,
    runs: int = 1000,
    removal: Values[float] = 1.0,
    shuffle: Values[Shuffle | str] = "uniform",
    stop: Values[Stop] = None,
    plays_variance: Values[float | None] = None,
    level: float = 0.95,
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
) -> Sweep:
    """Simulate each combination of the options of `simulate`, any of which may be a list.

    Every setting uses the same random numbers, so its row is what `simulate` gives for that seed.

    Returns:
        A frame with a row for each setting: its options, then the summary of its runs.

    Example:
        sweep(songs=960, bad=[100, 274], plays_per_day=[20, 40, 80], days=60).plot()
    """

    options = (songs, bad, plays_per_day, days, removal, shuffle, stop, plays_variance)
    axes: list[Any] = [[option] if _is_single(option) else option for option in options]
    count = math.prod(map(len, axes))
    if not 0 < count <= MOST_SETTINGS:
        raise InputError(f"The grid has {count:,} settings. Give from 1 to {MOST_SETTINGS:,}.")
    runs, level = whole_number("runs", runs, least=1, most=MOST_RUNS), interval_level(level)
    grid = list(product(*axes))
    scenarios, work = [], 0.0
    for setting in grid:
        scenarios.append(check_scenario(*setting))
        work += runs * scenarios[-1].work()
        require_finishable(work, f"Already at setting {len(scenarios):,} of {count:,}, the grid")

    columns = {
        "songs": [scenario.songs for scenario in scenarios],
        "bad": [typical(scenario.bad) for scenario in scenarios],
        "plays_per_day": [typical(scenario.plays) for scenario in scenarios],
        "days": [scenario.days for scenario in scenarios],
        "removal": [scenario.removal for scenario in scenarios],
        "shuffle": [str(scenario.shuffle) for scenario in scenarios],
    }
    if any(scenario.stop for scenario in scenarios):
        columns["stop"] = [scenario.stop and str(scenario.stop) for scenario in scenarios]
    if any(isinstance(scenario.plays, np.ndarray) for scenario in scenarios):
        columns["schedule"] = [", ".join(map(str, s[2])) if np.ndim(s[2]) else None for s in grid]
    if plays_variance is not None:
        columns["plays_variance"] = [setting[-1] for setting in grid]
    with Progress.for_stage(progress, "Sweeping", count * runs) as bar:
        found = _run_all(scenarios, runs, level, seed, device, bar)
    return Sweep(columns | {"runs": runs} | found)


def _is_single(option: object) -> bool:
    return (
        isinstance(option, str | Mapping)
        or not isinstance(option, Sized)
        or getattr(option, "ndim", 1) == 0
    )


def _run_all(
    scenarios: list[Scenario], runs: int, level: float, seed: int, device: str, progress: Progress
) -> dict[str, np.ndarray]:
    from jaxbayes.playlist.process.batches import ArraySizes, batch_key, run_many

    by_key, by_shuffle = defaultdict(list), defaultdict(list)
    for index, scenario in enumerate(scenarios):
        by_key[batch_key(scenario)].append(index)
        by_shuffle[scenario.shuffle].append(scenario)
    sizes = {shuffle: ArraySizes.for_all(alike) for shuffle, alike in by_shuffle.items()}
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(scenarios), np.nan))
    at_once = max(1, _RUNS_AT_ONCE // runs)
    for members in by_key.values():
        # A batch takes as long as its longest run, so like goes with like.
        members.sort(key=lambda i: (scenarios[i].days, largest(scenarios[i].plays)))
        for start in range(0, len(members), at_once):
            rows = members[start : start + at_once]
            some = [scenarios[i] for i in rows]
            results = run_many(some, runs, seed, device, progress, sizes[some[0].shuffle])
            for outcome, found in estimates(results, some[0].stop, level).items():
                for statistic, values in found.items():
                    plain = statistic == "mean" and "sd" not in found
                    columns[outcome if plain else f"{outcome}_{statistic}"][rows] = values
    return dict(columns)
