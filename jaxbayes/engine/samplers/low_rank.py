"""Hamiltonian Monte Carlo for more parameters than a dense whitening can serve.

In a large hierarchy a diagonal whitening is right in all but a few directions, such as the one in
which the intercept rises and every effect falls. Lanczos' method finds those from the gradient, and
a correction of low rank whitens them too. A few fixed steps then give an independent draw.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.climbing import climb
from jaxbayes.engine.geometry import Surface, Whitening, is_light_tailed
from jaxbayes.engine.modes import Region
from jaxbayes.engine.samplers.base import Declined, Draws, Problem
from jaxbayes.engine.samplers.hmc import Gradient, Point, Transitions, block, mixes_well
from jaxbayes.engine.target import Target
from jaxbayes.engine.transforms import Array
from jaxbayes.threads import each_on_cores

_VECTORS_AT_ONCE, _ROUNDS, _DIFFERENCE = 4, 24, 0.25  # of Lanczos' method; the last is in sds
_RANKS = (16, 32, 64)
_HARMLESS, _BEARABLE = 1.6, 3.0  # curvatures within these factors of the usual one
_BLOCK, _BURN_IN_BLOCKS = 16, 2  # of transitions
_FIRST_STEPS, _MOST_STEPS = 2, 24
_ENERGY_ERROR = 0.5  # the root mean square aimed for, at which 4 moves in 5 are taken
_DIVERGENT = 8.0  # an error that marks a place which the steps are too long for, such as a neck
_MOST_MISFIT = 0.25  # for the root of each parameter
_UNSUITED = Declined("Fixed steps did not suit the posterior.")


@dataclass(frozen=True)
class LowRankWhitening(Whitening):
    """The diagonal one, after z is stretched along a few orthonormal `axes`, as (axis, z)."""

    axes: np.ndarray
    stretches: np.ndarray

    @classmethod
    def of(cls, density: Surface, diagonal: Whitening) -> "LowRankWhitening | None":
        """By the Hessian at the centre, unless the diagonal is wrong in too many directions."""
        curvatures, axes = _extreme_curvatures(diagonal.whitened(density), diagonal.size)
        if not curvatures.min() > 0:
            return None
        usual = np.median(curvatures)
        order = np.argsort(-(factors := np.maximum(curvatures / usual, usual / curvatures)))
        rank = next((n for n in _RANKS if factors[order[n]] < _HARMLESS), _RANKS[-1])
        if factors[order[rank]] > _BEARABLE:
            return None
        stretches = (curvatures[order[:rank]] / usual) ** -0.5
        return cls(diagonal.centre, diagonal.scale * usual**-0.5, axes[order[:rank]], stretches)

    def about_the_mean(self, density: Surface) -> "LowRankWhitening | None":
        """An sd's mass can lie far from the mode, which the density averaged over draws shows."""
        z = np.random.default_rng(0).standard_normal((2, self.size))
        z -= z @ self.axes.T @ self.axes  # too few to average over, so they would only add noise
        offsets = self.position(np.vstack([z, -z])) - self.centre

        def averaged(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = density(positions[..., None, :] + offsets)
            return values.mean(axis=-1), gradients.mean(axis=-2)

        (centre,), _ = climb(averaged, self, np.zeros((1, self.size)))
        moved = self.axes @ ((centre - self.centre) / self.scale) / self.stretches
        if (moved**2).sum() < 1:
            return self
        return self.of(averaged, Whitening(centre, self.scale))

    def position(self, z: np.ndarray) -> np.ndarray:
        return super().position(_stretched(z, self.axes, self.stretches))

    def pull_back(self, gradients: np.ndarray) -> np.ndarray:
        return _stretched(super().pull_back(gradients), self.axes, self.stretches)


class LowRank:
    def prepare(self, problem: Problem) -> None:
        """Nothing, since the program depends on the rank."""

    def run(self, problem: Problem) -> Draws | Declined:
        target = problem.target
        if target.dense or target.streamed or target.placement.split:
            return Declined("A dense whitening is affordable, or the rows are not in one place.")
        if (whitening := _roughly_normal(problem)) is None:
            return Declined("The posterior is not roughly normal.")
        chains, kept, thinning = _Chains(problem, whitening), list[Transitions](), 1
        if not chains.warm_up():
            return _UNSUITED
        while True:
            interrupted, count = False, sum(part.value.shape[1] for part in kept)
            problem.progress.stage("Sampling", thinning * (problem.draws - count))
            try:
                for _ in range(count, problem.draws, _BLOCK // thinning):
                    if (found := chains.advance()).energy_error.max() > _DIVERGENT:
                        return _UNSUITED
                    kept.append(_joined([found], slice(None, None, thinning)))
            except KeyboardInterrupt:
                if not kept:
                    raise
                interrupted = True
            draws = _joined(kept, slice(problem.draws)).as_draws(whitening, interrupted)
            if isinstance(draws, Declined) or interrupted or mixes_well(problem.judge(draws)):
                return draws
            # A run that falls short is continued, while that promises to be cheaper than NUTS.
            share = problem.judge(draws).diagnostics.min_ess_bulk / draws.stats["lp"].size
            thinning, kept = 2 * thinning, [_joined(kept, slice(None, None, 2))]
            if thinning * chains.steps > _MOST_STEPS or not share > thinning / 100:
                return _UNSUITED


def _joined(parts: list[Transitions], chosen: slice) -> Transitions:
    return Transitions(*(np.hstack(each)[:, chosen].copy() for each in zip(*parts, strict=True)))


def _roughly_normal(problem: Problem) -> LowRankWhitening | None:
    """The search may have taken the misfit of its diagonal for a funnel, so this judges afresh."""
    target, (region, *rivals) = problem.target, problem.landscape.regions
    (top,), slope = region.whitening.whitened(target)(np.zeros((1, target.size)))
    if rivals or not (slope**2).sum() < 1:
        return None
    if (whitening := LowRankWhitening.of(target, region.whitening)) is None:
        return None
    if not is_light_tailed(target, whitening, top):
        return None
    whitening = whitening.about_the_mean(target)
    if whitening is None or Region.of(target, whitening).misfit > _MOST_MISFIT * target.size**0.5:
        return None
    return whitening


class _Chains:
    """On threads on a CPU, and side by side on an accelerator."""

    def __init__(self, problem: Problem, whitening: LowRankWhitening) -> None:
        self._problem, self.steps, target = problem, _FIRST_STEPS, problem.target
        z = problem.rng.standard_normal((problem.chains, target.size))
        self._point = Point(z, *whitening.whitened(target)(z))
        self._run = _runner(target, whitening, problem.chains)

    def warm_up(self) -> bool:
        """Find how many steps make a quarter of a turn, if a few do."""
        while self.steps <= _MOST_STEPS:
            self._problem.progress.stage("Warming up", _BURN_IN_BLOCKS * _BLOCK)
            errors = [self.advance() for _ in range(_BURN_IN_BLOCKS)][-1].energy_error
            if (errors**2).mean() < _ENERGY_ERROR**2:
                return True
            self.steps = math.ceil(self.steps * 1.5)
        return False

    def advance(self) -> Transitions:
        rng, (chains, size) = self._problem.rng, self._point.z.shape
        allowances = rng.exponential(size=(chains, _BLOCK))
        momenta = rng.standard_normal((chains, _BLOCK, size))
        found = self._problem.target.checkpoint.recall(
            [self.steps, allowances, *self._point],
            partial(self._run, self.steps, self._point, momenta, allowances),
        )
        self._point = Point(*found[:3])
        self._problem.progress.advance(_BLOCK)
        return Transitions(*found[3:])


def _runner(target: Target, whitening: LowRankWhitening, chains: int) -> Callable[..., Tree]:
    """From the steps and every chain's inputs, to the parts of their new points and transitions."""
    together, size = target.placement.accelerated, target.size
    function, shape = partial(_block, target.gradient), (chains,) * together
    if together:
        function = jax.vmap(function, (0, 0, 0, None, None, None))
    vector, momenta = np.zeros((*shape, size)), np.zeros((*shape, _BLOCK, size))
    arrays = whitening.centre, whitening.scale, whitening.axes, whitening.stretches
    shared = target.placement.put(arrays), target.arguments
    inputs = Point(vector, vector[..., 0], vector), momenta, momenta[..., 0], *shared, np.uint32(0)
    program = target.program(LowRank, function, *inputs, effort=target.effort)

    def run(steps: int, point: Point, *chances: np.ndarray) -> list[np.ndarray]:
        def call(own: Tree) -> list[np.ndarray]:
            with jax.enable_x64(True):  # the setting is per thread
                found = program.result()(*own, *shared, np.uint32(steps))
                return [*map(np.asarray, jax.tree.leaves(found))]

        if together:
            return call((point, *chances))
        each = each_on_cores(call, zip(map(Point, *point), *chances, strict=True))
        return [*map(np.stack, zip(*each, strict=True))]

    return run


def _block(
    gradient: Gradient,
    point: Point,
    momenta: jax.Array,
    allowances: jax.Array,
    whitening: Tree,
    arguments: Tree,
    steps: jax.Array,
) -> tuple[Point, Transitions]:
    centre, scale, *turn = whitening

    def whitened(z: jax.Array, arguments: Tree) -> tuple[jax.Array, jax.Array]:
        value, slope = gradient(centre + scale * _stretched(z, *turn), arguments)
        return value, _stretched(slope * scale, *turn)

    return block(whitened, point, momenta, allowances, 0 * centre, scale**0, arguments, steps)


def _stretched(z: Array, axes: Array, stretches: Array) -> Array:
    return z + (z @ axes.T * (stretches - 1)) @ axes


def _extreme_curvatures(density: Surface, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Ritz values and vectors of the negative Hessian at 0. The extreme ones come out first."""
    basis, products = np.zeros((2, _ROUNDS * _VECTORS_AT_ONCE, size))
    rng = np.random.default_rng(0)
    fresh = np.zeros((_VECTORS_AT_ONCE, size))
    for start in range(0, len(basis), _VECTORS_AT_ONCE):
        known, new = basis[:start], slice(start, start + _VECTORS_AT_ONCE)
        fresh = fresh + 1e-8 * rng.standard_normal(fresh.shape)  # in case nothing else is left
        for _ in range(2):
            fresh = fresh - fresh @ known.T @ known
        basis[new] = np.linalg.qr(fresh.T)[0].T
        rising, falling = density(_DIFFERENCE * np.array([-basis[new], basis[new]]))[1]
        fresh = products[new] = (rising - falling) / (2 * _DIFFERENCE)
    projected = products @ basis.T
    curvatures, turn = np.linalg.eigh((projected + projected.T) / 2)
    return curvatures, turn.T @ basis
