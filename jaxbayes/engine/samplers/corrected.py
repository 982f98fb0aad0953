"""Corrected draws for tall data: independence Metropolis, with proposals from the mode's normal.

The proposals do not depend on the chain, so all of them are judged in batched passes that need no
gradient. The target is exact whatever the proposal. A poor one would only make the chain stick,
so it is looked for, and the sampler declines.
"""

from contextlib import closing

import numpy as np
from scipy.special import gammaln

from jaxbayes.engine.geometry import NEGLIGIBLE_TAIL, Whitening, margin_probes
from jaxbayes.engine.modes import TALL_ROWS
from jaxbayes.engine.samplers.base import Declined, Draws, Problem

_HOPELESS = 1.2  # a misfit that moving the centre will not mend
_WIDE_SHARE, _WIDE_DF = 0.03, 4  # of proposals, from a Student t, which bounds weights in the tails
_PROBES = (3.0, 4.5, 8.0, 16.0)  # in sds, along each parameter's own direction
_HEAVIEST_WEIGHT = 8.0  # over the median; a chain stays at a point about this many draws
_LEAST_ACCEPTANCE = 0.7
_BURN_IN = 10
_POOR = Declined("Independence Metropolis was not used, as the posterior is not normal.", True)


class Corrected:
    def prepare(self, problem: Problem) -> None:
        # Just under the limit too, so that a refit on a few more rows compiles nothing.
        if problem.target.dense and (
            problem.target.rows > TALL_ROWS / 2 or problem.target.streamed
        ):
            _ = problem.target.values_program

    def run(self, problem: Problem) -> Draws | Declined:
        target = problem.target
        if not (target.dense and (target.rows >= TALL_ROWS or target.streamed)):
            return Declined("There are too few rows, or too many parameters.")
        region, *rivals = problem.landscape.regions
        if not (rivals or region.clearly_normal) and region.misfit < _HOPELESS:
            region = region.recentred(target)
        if rivals or not region.nearly_normal:
            return Declined("The posterior is not nearly normal.")
        return _draw(problem, region.whitening)


def _draw(problem: Problem, whitening: Whitening) -> Draws | Declined:
    target, chains, rng = problem.target, problem.chains, problem.rng
    probes = margin_probes(whitening, _PROBES)
    z = np.concatenate([probes, _propose(rng, chains * (_BURN_IN + problem.draws), target.size)])
    positions, log_proposal = whitening.position(z), _log_proposal(z)
    problem.progress.stage("Sampling", len(z))
    values, done, checked = np.empty(len(z)), 0, len(probes) + 64
    try:
        with closing(target.values(positions, checked, problem.progress.advance)) as batches:
            for batch in batches:
                values[done : done + len(batch)] = np.where(np.isfinite(batch), batch, -np.inf)
                done += len(batch)
                if done >= min(checked, len(z)):  # at doubling intervals, to give up early
                    log_weights, checked = (values - log_proposal)[:done], 2 * done
                    limit = np.median(log_weights[len(probes) :]) + np.log(_HEAVIEST_WEIGHT)
                    far = values[: len(probes)] < values[:done].max() - NEGLIGIBLE_TAIL
                    log_weights[: len(probes)][far] = -np.inf
                    if not log_weights.max() < limit:
                        return _POOR
    except KeyboardInterrupt:
        if done < len(probes) + chains * (_BURN_IN + 1):
            raise
    offered = np.arange(len(probes), done - (done - len(probes)) % chains).reshape(-1, chains)
    found = _metropolis(values - log_proposal, offered, rng)
    kept, acceptance = (np.ascontiguousarray(part[:, _BURN_IN:]) for part in found)
    if acceptance.mean() < _LEAST_ACCEPTANCE:
        return _POOR
    stats = {"lp": values[kept], "acceptance_rate": acceptance}
    return Draws("corrected", positions[kept], stats, interrupted=kept.shape[1] < problem.draws)


def _propose(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    stretch = np.sqrt(_WIDE_DF / rng.chisquare(_WIDE_DF, count))
    stretch[rng.random(count) >= _WIDE_SHARE] = 1.0
    return rng.standard_normal((count, size)) * stretch[:, None]


def _log_proposal(z: np.ndarray) -> np.ndarray:
    size, squares, df = z.shape[1], (z**2).sum(axis=1), _WIDE_DF
    normal = -0.5 * (squares + size * np.log(2 * np.pi))
    student = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
    student = student - (df + size) / 2 * np.log1p(squares / df)
    return np.logaddexp(np.log1p(-_WIDE_SHARE) + normal, np.log(_WIDE_SHARE) + student)


def _metropolis(
    log_weights: np.ndarray, offered: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """From proposals' indices as (step, chain): those held and the chances, as (chain, step)."""
    own, held = log_weights[offered], []
    bars = own + rng.exponential(size=own.shape)  # a proposal is taken if the weight held is lower
    for weights, limits in zip(own.T.tolist(), bars.T.tolist(), strict=True):
        step = 0
        held.append(
            [step := new if weights[step] <= bar else step for new, bar in enumerate(limits)]
        )
    kept = np.take_along_axis(offered.T, np.array(held), axis=1)
    gain = own.T - log_weights[np.hstack([kept[:, :1], kept[:, :-1]])]
    return kept, np.exp(np.minimum(np.nan_to_num(gain, nan=0.0), 0))
