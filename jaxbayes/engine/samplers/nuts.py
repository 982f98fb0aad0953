"""NUTS: warm-up for each region, a first run, and more careful ones if that falls short."""

import math
from dataclasses import dataclass, replace

import numpy as np

from jaxbayes.engine.diagnostics import Diagnostics
from jaxbayes.engine.geometry import Whitening, fit_to_draws
from jaxbayes.engine.modes import Region
from jaxbayes.engine.samplers.base import Declined, Draws, Problem, is_sound
from jaxbayes.engine.samplers.chains import Chains, Tuning
from jaxbayes.engine.samplers.nuts_kernel import LONGEST_STEP, STATS
from jaxbayes.engine.target import Target
from jaxbayes.errors import InputError

Block = tuple[np.ndarray, np.ndarray]  # positions and stats, each (chain, iteration, ...)

_BURN_IN, _JUMPING_BURN_IN = 20, 50
_WINDOWS, _LAST_WINDOW = (20, 30, 50, 100, 200), 100
_ACCEPTANCES = (0.8, 0.95, 0.99, 0.998)
_DIAGONAL_ACCEPTANCE, _FUNNEL_ACCEPTANCE = 0.92, 0.85
_HOPELESS_STEPS, _HOPELESS_RHAT = 200, 1.1  # together, a retry would take very long for nothing
_EASY_SHARE = 1 / 6  # of the draws, that are effective
_MOST_RETRIES, _MOST_THINNING = 3, 9
_NEAR_MISS = 1.02  # an R-hat that chance can give a well-tuned run
_FEWEST_STEPS = 7  # in a transition, for a posterior that is not normal


@dataclass(frozen=True)
class Plan:
    acceptance: float = _ACCEPTANCES[0]
    warmup_length: int = 1
    thinning: int = 1

    def more_careful(self, found: Diagnostics, chains: int, draws: int) -> "Plan":
        """The same plan if nothing is wrong that another run could cure."""
        plan, slow = self, found.mixes_slowly(chains, draws)
        if found.interrupted or found.faults:
            return plan
        near_miss = slow and not found.divergences and found.max_rhat < _NEAR_MISS
        if near_miss and plan.warmup_length == 1 and plan.thinning <= 4:
            return replace(plan, thinning=2 * plan.thinning)
        if found.divergences:
            plan = replace(plan, acceptance=_ACCEPTANCES[_ACCEPTANCES.index(plan.acceptance) + 1])
        if slow:
            plan = replace(plan, thinning=min(3 * plan.thinning, _MOST_THINNING))
        return replace(plan, warmup_length=2) if found.divergences or slow else plan

    def __str__(self) -> str:
        changes = ["a longer warm-up"] if self.warmup_length > 1 else []
        if self.acceptance > _ACCEPTANCES[0]:
            changes.append(f"smaller steps (acceptance {self.acceptance})")
        if self.thinning > 1:
            changes.append(f"{self.thinning} transitions a draw")
        return f"The first run fell short and was taken further, with {', '.join(changes)}."


class NutsIfEasy:
    """A hierarchy with much data has a neck but no mass in it, and then plain NUTS is quickest.

    Where the neck matters, NUTS diverges or mixes slowly, and this declines at the first sign.
    """

    def prepare(self, problem: Problem) -> None:
        pass

    def run(self, problem: Problem) -> Draws | Declined:
        if problem.target.streamed or not problem.landscape.funnel:
            return Declined("There is no funnel.")
        regions, hard = problem.landscape.regions, Declined("The funnel's neck holds mass.")
        chains = Chains(problem, problem.target, len(regions))
        plan = Plan(_FUNNEL_ACCEPTANCE, thinning=3 if problem.target.cheap else 1)
        _tune(problem, chains, [replace(region, misfit=np.inf) for region in regions], plan)
        blocks = list[Block]()
        for more in (1, 2, 4):  # a run that falls just short is continued
            longer = replace(plan, thinning=more * plan.thinning)
            draws = _draw(problem, chains, blocks, longer, until_divergence=True)
            found = (posterior := problem.judge(draws)).diagnostics
            share = min(found.min_ess_bulk, found.min_ess_tail) / (problem.chains * problem.draws)
            if draws.interrupted or (is_sound(posterior) and share > _EASY_SHARE):
                return draws
            if found.divergences or share < more * _EASY_SHARE / 4:
                break
        return hard


class Nuts:
    def prepare(self, problem: Problem) -> None:
        """Nothing, since compiling NUTS would hold up the quicker samplers."""

    def run(self, problem: Problem) -> Draws | Declined:
        target, regions = _in_memory(problem), problem.landscape.regions
        chains, blocks = Chains(problem, target, len(regions)), list[Block]()
        # Three transitions a draw add a third to the tail ESS, and here cost next to nothing.
        plan = Plan(thinning=3 if target.cheap else 1)
        if len(regions) > 1:  # then the lesser ones are seldom normal enough, whatever a trial says
            regions = [r if r.nearly_normal else replace(r, misfit=np.inf) for r in regions]
        tunings = _tune(problem, chains, regions, plan)
        draws = _draw(problem, chains, blocks, plan)
        unadapted = tunings[0].whitening is regions[0].whitening
        for _ in range(_MOST_RETRIES + unadapted):
            found = problem.judge(draws).diagnostics
            if (careful := plan.more_careful(found, problem.chains, problem.draws)) == plan:
                break
            steps = draws.stats["n_steps"].mean() / plan.thinning
            far_off = found.max_rhat > _HOPELESS_RHAT or (found.divergences and plan.thinning > 3)
            if steps > _HOPELESS_STEPS and far_off and not unadapted:
                break
            adapting = careful.warmup_length > 1
            # A run that had no warm-up first gets the usual one.
            plan = plan if adapting and unadapted else careful
            try:
                if adapting:
                    pairs = zip(regions, tunings, strict=True)
                    regions = [Region(t.whitening, log_mass=r.log_mass) for r, t in pairs]
                    tunings, blocks, unadapted = _tune(problem, chains, regions, plan), [], False
                retried = _draw(problem, chains, blocks, plan)
            except KeyboardInterrupt:
                return replace(draws, interrupted=True)
            if retried.interrupted:
                return replace(draws, interrupted=True)
            draws = replace(retried, notes=(*retried.notes, *[str(plan)] * (plan == careful)))
        return draws


def gather(blocks: list[Block], thinning: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Join blocks and keep every `thinning`-th draw, without losing a divergence in between."""
    positions, table = (np.concatenate(part, axis=1) for part in zip(*blocks, strict=True))
    kept = np.arange(0, positions.shape[1], thinning)
    stats = dict(zip(STATS, np.moveaxis(table, -1, 0), strict=True))
    totals = {name: np.add.reduceat(stats[name], kept, axis=1) for name in ("diverging", "n_steps")}
    return positions[:, kept], {name: stats[name][:, kept] for name in STATS[:-1]} | {
        "diverging": totals["diverging"] > 0,
        "n_steps": totals["n_steps"].astype(np.int64),
    }


def _draw(
    problem: Problem,
    chains: Chains,
    blocks: list[Block],
    plan: Plan,
    until_divergence: bool = False,
) -> Draws:
    """Adds to `blocks`, which may hold the transitions of a run that fell just short."""
    wanted = problem.draws * plan.thinning - sum(positions.shape[1] for positions, _ in blocks)
    problem.progress.stage("Sampling", wanted)
    interrupted, modes = False, len(problem.landscape.regions)
    try:
        for records in chains.blocks(wanted):
            blocks.append((chains.positions(records), records.stats))
            if until_divergence and records.stat("diverging").any():
                break
    except KeyboardInterrupt:
        if not blocks:
            raise
        interrupted = True
    notes = (f"The chains jumped between {modes} modes.",) * (modes > 1)
    return Draws("nuts", *gather(blocks, plan.thinning), notes, interrupted)


def _tune(problem: Problem, chains: Chains, regions: list[Region], plan: Plan) -> list[Tuning]:
    """The heaviest region is tuned last, which leaves the chains there."""
    tunings = list[Tuning]()
    for region in reversed(regions):
        z = problem.landscape.starts(chains.count, chains.rng) if len(regions) == 1 else None
        tunings.insert(
            0, _try_normal(chains, region, z) or _adapt(chains, region.whitening, z, plan)
        )
    if len(regions) > 1:
        masses = np.nan_to_num([region.log_mass for region in regions])
        shares = np.exp((masses - masses.max()) / 2)  # between equal ones and the masses' own
        chains.place(tunings, chains.z, [*np.maximum(shares, 0.03)])
        chains.run(_JUMPING_BURN_IN)
    return tunings


def _try_normal(chains: Chains, region: Region, z: np.ndarray | None) -> Tuning | None:
    """Use the whitening at the mode as it is, if a short trial bears it out.

    Half a turn takes 3 steps or 7. A step just long enough for the fewest of those gives twice the
    effective draws per gradient that dual averaging does.
    """
    for step_size in (LONGEST_STEP, 3 / 7 * LONGEST_STEP) if region.roughly_normal else ():
        tuning = Tuning(region.whitening, step_size)
        chains.progress.stage("Warming up", _BURN_IN)
        chains.place([tuning], z)
        trial = chains.run(_BURN_IN)
        if trial.stat("diverging").any():
            return None
        if trial.stat("acceptance_rate").mean() > _ACCEPTANCES[0]:
            return tuning
    return None


def _adapt(chains: Chains, whitening: Whitening, z: np.ndarray | None, plan: Plan) -> Tuning:
    """Learn the whitening and the step size from all chains together, in growing windows."""
    size, acceptance, length = whitening.size, plan.acceptance, plan.warmup_length
    chains.progress.stage("Warming up", length * (sum(_WINDOWS) + _LAST_WINDOW))
    if not whitening.dense:  # its stiffest direction limits the step, and diverges close to that
        acceptance = max(acceptance, _DIAGONAL_ACCEPTANCE)
    chains.place([Tuning(whitening, 0.5 * size**-0.25)], z)
    for window in _WINDOWS:
        records = chains.run(length * window, acceptance)
        flat = records.z.reshape(-1, size), records.gradients.reshape(-1, size)
        whitening, z = fit_to_draws(whitening, *flat)
        step_size = float(np.clip(chains.tuned_step_size, 1e-3, 1))
        chains.place([Tuning(whitening, step_size)], z.reshape(records.z.shape)[:, -1])
    chains.run(length * _LAST_WINDOW, acceptance)
    tuning = Tuning(whitening, chains.tuned_step_size)
    chains.place([tuning], chains.z)
    return tuning


def _in_memory(problem: Problem) -> Target:
    """NUTS reads the rows for every step."""
    target = problem.target
    if not (target.supply and target.streamed):
        return target
    if target.supply.fits:
        problem.target = replace(target, supply=target.supply.held())
        vars(problem).pop("search", None)
        return problem.target
    if not target.pass_seconds:
        target(problem.starts[0])
    passes, gib = (
        _FEWEST_STEPS * problem.chains * (problem.draws + 500),
        target.supply.bytes / 2**30,
    )
    raise InputError(
        f"This fit needs NUTS, and its {target.rows:,} rows ({gib:.3g} GiB) do not fit in "
        f"memory. It would read them {passes:,} times or more, for about "
        f"{passes * min(target.pass_seconds) / 3600:,.1f} hours. Allow more with "
        f"memory={math.ceil(110 * gib) / 100} if the machine has it, split the rows over "
        "several machines, or fit a random sample. sampler='auto' needs few passes, unless there "
        "are rival modes or thousands of parameters."
    )
