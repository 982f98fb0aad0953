"""One model fitted to many small data sets, compiled once."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import jax
import numpy as np

from jaxbayes.engine.arrays import as_data
from jaxbayes.engine.chains import Runner
from jaxbayes.engine.choice import sound_corrected_draws
from jaxbayes.engine.devices import clear_failures, place
from jaxbayes.engine.journal import Journal
from jaxbayes.engine.mending import sample_until_sound
from jaxbayes.engine.mode import refine
from jaxbayes.engine.model import Model
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.progress import Progress
from jaxbayes.engine.run import Labels, Params, Run
from jaxbayes.engine.search import find_regions
from jaxbayes.engine.target import Target
from jaxbayes.engine.tracing import trace_density
from jaxbayes.engine.whitening import Frame
from jaxbayes.errors import ConvergenceWarning, InputError
from jaxbayes.threads import core_count, each_on_cores

_PROPOSALS_A_DRAW = (3, 16)  # which let corrected draws serve a roughly normal posterior
_WIDENING = 1.12


def sample_many(
    logdensity: Callable[..., Any],
    init: Params | Sequence[Params],
    datasets: Iterable[Any],
    *,
    bounds: Mapping[str, Any] | None = None,
    derived: Callable[..., Mapping[str, Any]] | None = None,
    labels: Labels | None = None,
    keep: Callable[[Posterior], Any] | None = None,
    chains: int = 4,
    draws: int = 1000,
    seed: int = 0,
    progress: bool = True,
) -> list[Any]:
    """A Posterior of `logdensity(params, data)` for each `data` in `datasets`.

    Args:
        datasets: each is arrays in any nesting, and all have the same shapes.
        derived: as in `sample`, but it is called as `derived(draws, data)`.
        keep: what to keep of each Posterior, if all their draws would take too much memory.

    The other arguments are those of `sample`.
    """
    sets = map(as_data, () if isinstance(datasets, Mapping) else datasets)
    if (first := next(sets, None)) is None:
        raise InputError("datasets is not a list of data sets. Give one like [{'y': a}, {'y': b}].")
    with jax.enable_x64(True), clear_failures(), np.errstate(all="ignore"):
        run = Run(init, bounds, None, labels, chains, draws, seed, "cpu", None, progress)
        model = Model(run.layout, trace_density("logdensity", logdensity, run.params, data=first))
        placement = place("auto", large=False)

        def prepared(index: int, data: Any) -> tuple[Target, Callable[..., Any]]:
            if _shapes(data) != _shapes(first):
                raise InputError(f"datasets[{index}] differs in shape from the first. Pad it.")
            target = Target(model, data, None, placement, run.chains, Journal())
            if not np.isfinite(target(run.starts[0])[0]):
                raise InputError(f"The log density is not finite at init for datasets[{index}].")
            return target, partial(run.report, derived=derived and (lambda p: derived(p, data)))

        target, report = prepared(0, first)
        target.programs.values  # noqa: B018  (which starts to compile in the background)
        regions = find_regions(target, run.starts, report, np.random.default_rng(seed))
        frame = regions[0].frame if len(regions) == 1 and target.dense else None

    def fit(item: tuple[int, Any]) -> tuple[bool, Any]:
        with jax.enable_x64(True), clear_failures(), np.errstate(all="ignore"):
            (target, report), rng = prepared(*item), np.random.default_rng([seed, item[0]])
            runner, posterior = Runner(target, run.chains, rng, Progress(False)), None
            if frame is not None and (mode := refine(target, frame)).reached:
                wider = Frame(mode.frame.centre, _WIDENING * mode.frame.scale)
                tries = (
                    sound_corrected_draws(runner, wider, report, run.draws, n)
                    for n in _PROPOSALS_A_DRAW
                )
                posterior = next((found for found in tries if found is not None), None)
            if posterior is None:
                regions = find_regions(target, run.starts, report, rng)
                posterior = sample_until_sound(runner, regions, report, run.draws)
        if posterior.interrupted:
            raise KeyboardInterrupt
        posterior = run.labelled(posterior)
        return posterior.diagnostics.ok, posterior if keep is None else keep(posterior)

    results, failed = [], 0
    count = len(datasets) if isinstance(datasets, Sequence) else None
    with Progress.for_stage(progress, "Fitting", count) as bar:
        for ok, result in each_on_cores(fit, enumerate(chain([first], sets)), core_count()):
            results.append(result)
            failed += not ok
            bar.advance(1)
    if failed:
        message = f"{failed:,} of {len(results):,} fits did not converge. See their diagnostics."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return results


def _shapes(data: Any) -> Any:
    return jax.tree.map(lambda leaf: f"{leaf.shape} {leaf.dtype}", data)
