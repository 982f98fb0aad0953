"""Which sampler runs, and which programs are compiled for it."""

from concurrent.futures import wait

import numpy as np

from jaxbayes.engine.chains import Runner
from jaxbayes.engine.corrected import corrected_draws
from jaxbayes.engine.mending import sample_until_sound
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.search import Region, Report, find_regions
from jaxbayes.engine.target import Target

_TALL_ROWS = 1000
_CLEARLY_NORMAL = 0.1  # a misfit so small that similar data will suit corrected draws too


class Choice:
    """Where the choice is close, a model's first run compiles both samplers, so that a second
    run on similar data compiles nothing whichever it takes."""

    def __init__(self, target: Target, sampler: str) -> None:
        self._target, programs = target, target.programs
        self._first, programs.used = not programs.used, True
        rows = target.rows if sampler == "auto" and target.dense else 0
        self._tall = rows >= _TALL_ROWS
        self._compiling = [programs.values if self._tall else programs.nuts]
        if self._first and _TALL_ROWS / 2 < rows < _TALL_ROWS * 2:
            self._compiling += [programs.nuts, programs.values]

    def sample(
        self, runner: Runner, starts: list[np.ndarray], report: Report, draws: int
    ) -> Posterior:
        target, posterior = self._target, None
        regions = find_regions(target, starts, report, target.dense, runner.rng)
        if self._first and not regions[0].misfit < _CLEARLY_NORMAL:
            self._compiling.append(target.programs.nuts)
        if self._tall and len(regions) == 1 and regions[0].nearly_normal:
            posterior = _corrected(runner, regions[0], report, draws)
        if posterior is None:
            posterior = sample_until_sound(runner, regions, report, draws)
        if not posterior.interrupted:
            wait(self._compiling)
        return posterior


def _corrected(runner: Runner, region: Region, report: Report, draws: int) -> Posterior | None:
    found = corrected_draws(
        runner.target, region.frame, runner.count, draws, runner.rng, runner.progress
    )
    if found is None:
        return None
    positions, stats = found
    interrupted = positions.shape[1] < draws
    posterior = Posterior.measured(
        report(positions), stats, sampler="corrected", interrupted=interrupted
    )
    slow = not interrupted and posterior.diagnostics.mixes_slowly(runner.count, draws)
    return None if slow else posterior
