"""Running scenarios in batches, with their arrays padded so that little recompiles."""

import math
from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from jaxbayes.engine.monte_carlo import batch_size, monte_carlo, place_runs
from jaxbayes.engine.progress import Progress
from jaxbayes.engine.runs import Runs
from jaxbayes.playlist.process.day import alias_table
from jaxbayes.playlist.process.simulator import (
    SharedArrays,
    SimulatorVariant,
    rule_tables,
    simulate_batch,
)
from jaxbayes.playlist.scenario import (
    Count,
    RandomCount,
    Scenario,
    largest,
    least,
    require_finishable,
)

_LARGEST_BATCH = 8192
_STATE_CELLS = 65_536  # groups times runs in a batch, to stay within the cache
_PATH_CELLS = 2**22
_WORTH_COMPILING = 5e8  # work in one batch, above which few runs get a smaller one


def run_one(
    scenario: Scenario,
    runs: int,
    seed: int,
    device: str = "auto",
    progress: bool = True,
    by_day: bool = False,
    batch: int | None = None,
) -> Runs:
    """Results are (run,). `by_day` adds tallies of each day's counts."""
    require_finishable(runs * scenario.work(), f"A simulation of {runs:,} runs")
    recorded = _padded_days(scenario.days) if by_day and scenario.days else 0
    variant, data = _variant(scenario, recorded), _shared_arrays([scenario], None)
    return monte_carlo(
        lambda keys, both: simulate_batch(keys, *both, variant=variant),
        runs=runs,
        data=(_settings([scenario]), data),
        tally=dict.fromkeys(("bad_left_by_day", "heard_by_day") if recorded else (), scenario.days),
        vectorised=True,
        batch=_batch([scenario], runs, variant, data, device) if batch is None else batch,
        seed=seed,
        device=device,
        progress=progress,
    )


def run_many(
    scenarios: list[Scenario],
    runs: int,
    seed: int,
    device: str,
    progress: Progress,
    sizes: "ArraySizes",
) -> Runs:
    """Results are (scenario, run)."""
    variant, data = _variant(scenarios[0], 0), _shared_arrays(scenarios, sizes)
    return monte_carlo(
        partial(simulate_batch, variant=variant),
        runs=runs,
        settings=_settings(scenarios),
        data=data,
        vectorised=True,
        batch=_batch(scenarios, runs, variant, data, device),
        seed=seed,
        device=device,
        progress=progress,
    )


def _variant(scenario: Scenario, recorded_days: int) -> SimulatorVariant:
    grouping = scenario.grouping
    rule = "posterior" if scenario.follows_posterior else "clean_run" if scenario.stop else None
    return SimulatorVariant(
        grouping.kind, grouping.orders, scenario.removal < 1, rule, recorded_days
    )


def _batch(
    scenarios: list[Scenario], runs: int, variant: SimulatorVariant, data: SharedArrays, device: str
) -> int:
    width = len(data["sizes"]) // (16 if variant.kind == "songs" else 1)  # four sets, as bits
    if variant.rule == "posterior":
        width = max(width, len(data["rule"]["start"]) // 4)
    fitting = min(
        _LARGEST_BATCH, _STATE_CELLS // width, _PATH_CELLS // max(1, variant.recorded_days)
    )
    # A batch is always played in full, and on one core.
    total, work = runs * len(scenarios), max(scenario.work() for scenario in scenarios)
    fitting = min(fitting, max(total // 4, int(_WORTH_COMPILING / work)))
    return batch_size(place_runs(device, total), total, 2 ** int(math.log2(max(16, fitting))))


class ArraySizes(NamedTuple):
    """The largest sizes that the arrays of some scenarios need."""

    groups: int
    songs: int
    bad: int
    plays: int

    @classmethod
    def for_all(cls, scenarios: list[Scenario]) -> "ArraySizes":
        needs = [
            (
                len(s.grouping.sizes),
                s.songs + 1,
                largest(s.bad) + 1,
                min(s.songs, largest(s.plays)) + 1,
            )
            for s in scenarios
        ]
        return cls(*np.max(needs, axis=0).tolist())


def batch_key(scenario: Scenario) -> Hashable:
    """Scenarios with one key differ only in plain numbers, and can share a batch."""
    by_size = scenario.follows_posterior or scenario.grouping.kind in ("tiers", "songs", "artists")
    return (
        scenario.shuffle,
        scenario.stop,
        scenario.removal < 1,
        scenario.songs if by_size else None,
        scenario.believed_removal if scenario.follows_posterior else None,
        _identity(scenario.bad),
        _identity(scenario.plays),
    )


def _settings(scenarios: list[Scenario]) -> dict[str, np.ndarray]:
    """The numbers in which the scenarios of a batch differ."""
    return {
        "songs": np.array([scenario.songs for scenario in scenarios]),
        "bad": np.array([least(scenario.bad) for scenario in scenarios]),
        "plays": np.array([least(scenario.plays) for scenario in scenarios]),
        "days": np.array([scenario.days for scenario in scenarios]),
        "removal": np.array([scenario.removal for scenario in scenarios]),
    }


def _shared_arrays(scenarios: list[Scenario], sizes: ArraySizes | None) -> SharedArrays:
    """What the scenarios have in common. `sizes` are those of the whole sweep, if any."""
    needs = ArraySizes.for_all(scenarios)
    sizes = ArraySizes(*map(_fitted, needs, sizes or needs))
    first, grouping = scenarios[0], scenarios[0].grouping
    groups = len(grouping.sizes)
    spare = 0 if grouping.kind == "recent" else sizes.groups - groups
    if grouping.kind == "songs":
        spare += -(groups + spare) % 64
    data: dict[str, Any] = {
        "sizes": np.pad(grouping.sizes, (0, spare)),
        "weights": np.pad(grouping.weights, (0, spare), "edge"),
        "clustering": float(grouping.clustering),
        "cdfs": {},
    }
    if grouping.kind == "songs":
        data["by_weight"] = alias_table(grouping.weights, groups + spare)
        data["evenly"] = alias_table(np.ones(groups), groups + spare)
    for name, count in (("bad", first.bad), ("plays", first.plays)):
        if isinstance(count, RandomCount):
            ones = np.ones(2 ** len(count.cdf).bit_length() - len(count.cdf))
            data["cdfs"][name] = np.append(count.cdf, ones)
    if isinstance(first.plays, np.ndarray):
        days = max(scenario.days for scenario in scenarios)
        data["schedule"] = np.resize(first.plays, _padded_days(days))
    if first.stop is not None and first.follows_posterior:
        used, shape = ((each.plays, each.bad, each.songs) for each in (needs, sizes))
        data["rule"] = rule_tables(
            first.stop, first.songs, first.believed_removal, used, shape, first.belief
        )
    elif first.stop is not None:
        data["clean_run"] = first.stop.clean_run
    return cast(SharedArrays, data)


def _padded_days(days: int) -> int:
    return max(64, _padded(days))


def _identity(count: Count | np.ndarray) -> Hashable:
    if isinstance(count, np.ndarray):
        return count.tobytes()
    return id(count) if isinstance(count, RandomCount) else None


def _fitted(size: int, most: int) -> int:
    """The size for the largest setting of a sweep, unless a quarter of that would do."""
    while most >= 4 * size:
        most = -(-most // 4)
    return _padded(most)


def _padded(size: int) -> int:
    """Up to the next of four sizes in each doubling."""
    step = 2 ** max(0, size.bit_length() - 3)
    return -(-size // step) * step
