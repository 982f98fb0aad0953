"""Handing scenarios to the engine's batched Monte Carlo."""

import math
from functools import partial
from typing import Any

from jaxbayes.engine.monte_carlo import batch_size, monte_carlo, place_runs
from jaxbayes.engine.progress import Progress
from jaxbayes.engine.runs import Runs
from jaxbayes.playlist.process.simulator import Mode, simulate_batch
from jaxbayes.playlist.simulation.arrays import Room, padded_days, settings, shared_data
from jaxbayes.playlist.simulation.scenario import Scenario, require_finishable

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
    recorded = padded_days(scenario.days) if by_day and scenario.days else 0
    mode, data = _mode(scenario, recorded), shared_data([scenario], None)
    return monte_carlo(
        lambda keys, both: simulate_batch(keys, *both, mode=mode),
        runs=runs,
        data=(settings([scenario]), data),
        tally=dict.fromkeys(("bad_left_by_day", "heard_by_day") if recorded else (), scenario.days),
        vectorised=True,
        batch=_batch([scenario], runs, mode, data, device) if batch is None else batch,
        seed=seed,
        device=device,
        progress=progress,
    )


def run_family(
    scenarios: list[Scenario], runs: int, seed: int, device: str, progress: Progress, room: Room
) -> Runs:
    """Results are (scenario, run)."""
    mode, data = _mode(scenarios[0], 0), shared_data(scenarios, room)
    return monte_carlo(
        partial(simulate_batch, mode=mode),
        runs=runs,
        settings=settings(scenarios),
        data=data,
        vectorised=True,
        batch=_batch(scenarios, runs, mode, data, device),
        seed=seed,
        device=device,
        progress=progress,
    )


def _mode(scenario: Scenario, recorded_days: int) -> Mode:
    grouping = scenario.grouping
    rule = "posterior" if scenario.follows_posterior else "clean_run" if scenario.stop else None
    return Mode(grouping.kind, grouping.orders, scenario.removal < 1, rule, recorded_days)


def _batch(
    scenarios: list[Scenario], runs: int, mode: Mode, data: dict[str, Any], device: str
) -> int:
    width = len(data["sizes"]) // (64 if mode.kind == "songs" else 1)
    if mode.rule == "posterior":
        width = max(width, len(data["rule"]["start"]) // 4)
    fitting = min(_LARGEST_BATCH, _STATE_CELLS // width, _PATH_CELLS // max(1, mode.recorded_days))
    # A batch is always played in full, and on one core.
    total, work = runs * len(scenarios), max(scenario.work() for scenario in scenarios)
    fitting = min(fitting, max(total // 4, int(_WORTH_COMPILING / work)))
    return batch_size(place_runs(device, total), total, 2 ** int(math.log2(max(16, fitting))))
