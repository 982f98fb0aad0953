"""Handing scenarios to the engine: numbers as data, and arrays padded so that little recompiles."""

import math
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from jaxbayes.engine.batches import monte_carlo
from jaxbayes.engine.progress import Progress
from jaxbayes.engine.runs import Runs
from jaxbayes.playlist import belief, song_sets
from jaxbayes.playlist.process import Mode, simulate_batch
from jaxbayes.playlist.scenario import Count, Random, Scenario, largest

_LARGEST_BATCH = 8192
_STATE_CELLS = 65_536  # groups times runs in a batch, to stay within the cache
_PATH_CELLS = 2**22


def family(scenario: Scenario) -> Hashable:
    """Scenarios of one family differ only in plain numbers, and can share a batch."""
    by_size = scenario.follows_posterior or scenario.grouping.kind in ("tiers", "songs", "artists")
    return (
        scenario.shuffle,
        scenario.stop,
        scenario.removal < 1,
        scenario.songs if by_size else None,
        scenario.believed_removal if scenario.follows_posterior else None,
        *(
            None if isinstance(count, int) else id(count)
            for count in (scenario.bad, scenario.plays)
        ),
    )


def launch(
    scenarios: list[Scenario],
    runs: int,
    seed: int,
    progress: bool | Progress,
    by_day: bool = False,
    batch: int | None = None,
) -> Runs:
    """Simulate one family. With `by_day` it is one scenario, and results have no setting axis."""
    first = scenarios[0]
    rule = "posterior" if first.follows_posterior else None if first.stop is None else "clean_run"
    recorded = max(64, _padded(first.days)) if by_day and first.days else 0
    mode = Mode(first.grouping.kind, first.grouping.orders, first.removal < 1, rule, recorded)
    data = _shared_data(scenarios)
    if batch is None:
        width = max(
            first.grouping.width, len(data["rule"]["start"]) // 4 if rule == "posterior" else 1
        )
        fitting = min(_LARGEST_BATCH, _STATE_CELLS // width, _PATH_CELLS // max(1, recorded))
        batch = 2 ** int(math.log2(max(16, fitting)))
    setting = {
        "songs": np.array([scenario.songs for scenario in scenarios]),
        "bad": np.array([_least(scenario.bad) for scenario in scenarios]),
        "plays": np.array([_least(scenario.plays) for scenario in scenarios]),
        "days": np.array([scenario.days for scenario in scenarios]),
        "removal": np.array([scenario.removal for scenario in scenarios]),
    }
    run = partial(
        monte_carlo, runs=runs, vectorised=True, batch=batch, seed=seed, progress=progress
    )
    if not by_day:
        return run(partial(simulate_batch, mode=mode), settings=setting, data=data)
    tally = dict.fromkeys(("bad_left_by_day", "heard_by_day") if recorded else (), first.days)
    return run(
        lambda keys, both: simulate_batch(keys, *both, mode=mode), data=(setting, data), tally=tally
    )


def _shared_data(scenarios: list[Scenario]) -> dict[str, Any]:
    first, grouping = scenarios[0], scenarios[0].grouping
    groups = len(grouping.sizes)
    spare = 0 if grouping.kind == "recent" else _padded(groups) - groups
    if grouping.kind == "songs":
        spare += -(groups + spare) % 64
    data: dict[str, Any] = {
        "sizes": np.pad(grouping.sizes, (0, spare)),
        "weights": np.pad(grouping.weights, (0, spare), "edge"),
        "clustering": float(grouping.clustering),
    }
    if grouping.kind == "songs":
        data["by_weight"] = song_sets.alias_table(grouping.weights, groups + spare)
        data["evenly"] = song_sets.alias_table(np.ones(groups), groups + spare)
    for name, count in (("bad", first.bad), ("plays", first.plays)):
        if isinstance(count, Random):
            room = 2 ** len(count.cdf).bit_length() - len(count.cdf)
            data[f"{name}_cdf"] = np.append(count.cdf, np.ones(room))
    if isinstance(first.plays, np.ndarray):
        days = max(scenario.days for scenario in scenarios)
        data["schedule"] = np.resize(first.plays, max(64, _padded(days)))
    if first.stop is not None and first.follows_posterior:
        most_bad = max(largest(scenario.bad) for scenario in scenarios)
        longest = min(first.songs, max(largest(scenario.plays) for scenario in scenarios))
        rows = 1 if first.believed_removal == 1 else _padded(most_bad + 1)
        shape = rows, _padded(longest + 1), _padded(first.songs + 1)
        data["rule"] = belief.tables(first.stop, first.songs, first.believed_removal, shape)
    elif first.stop is not None:
        data["rule"] = first.stop.clean_run
    return data


def _least(count: Count | np.ndarray) -> int:
    return count.low if isinstance(count, Random) else count if isinstance(count, int) else 0


def _padded(size: int) -> int:
    """Up to the next of four sizes in each doubling."""
    step = 2 ** max(0, size.bit_length() - 3)
    return -(-size // step) * step
