"""Hamiltonian Monte Carlo with a fixed number of steps, for posteriors that are roughly normal.

A whitened normal moves a particle in circles, and a quarter of a circle gives an independent draw.
The program is far quicker to compile than NUTS, and under `vmap` no chain waits for another.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.devices import Program
from jaxbayes.engine.diagnostics import LEAST_ESS
from jaxbayes.engine.geometry import Surface, Whitening, is_light_tailed
from jaxbayes.engine.modes import TALL_ROWS
from jaxbayes.engine.posterior import Posterior
from jaxbayes.engine.samplers.base import Declined, Draws, Problem, is_sound
from jaxbayes.engine.target import Target
from jaxbayes.engine.transforms import Array
from jaxbayes.threads import each_on_cores

Gradient = Callable[[jax.Array, Tree], tuple[jax.Array, jax.Array]]

STEPS = (2, 6)  # in a transition, at the first attempt and the second
BLOCK, _BURN_IN = 64, 24  # transitions
_MOST_WORK = 2_000_000  # in a gradient; beyond it, compiling NUTS is the lesser cost
_MOST_MISFIT = 2.0
_LEAST_ACCEPTANCE = 0.7
# An error in the energy this large marks a place that the steps are too long for.
_LARGE_ERROR, _MOST_LARGE_ERRORS = 6.0, 0.005


class Point(NamedTuple):
    """Of a chain, in whitened coordinates."""

    z: Array
    value: Array
    gradient: Array


class Transitions(NamedTuple):
    """Each is (..., chain, draw), and `z` has its own axis after those."""

    z: Array
    value: Array
    energy_error: Array

    def as_draws(self, whitening: Whitening, interrupted: bool = False) -> Draws | Declined:
        acceptance = np.exp(-np.maximum(self.energy_error, 0))
        stuck = (self.energy_error > _LARGE_ERROR).mean() > _MOST_LARGE_ERRORS
        if stuck or acceptance.mean(axis=1).min() < _LEAST_ACCEPTANCE:
            return Declined("Fixed steps were too long for parts of the posterior.")
        stats = {"lp": self.value.copy(), "acceptance_rate": acceptance}
        return Draws("hmc", whitening.position(self.z), stats, interrupted=interrupted)


class Hmc:
    def prepare(self, problem: Problem) -> None:
        if _is_small(problem.target) and problem.target.rows < 2 * TALL_ROWS:
            _program(problem.target)

    def run(self, problem: Problem) -> Draws | Declined:
        target, rng = problem.target, problem.rng
        if not _is_small(target):
            return Declined("The model is too large.")
        (region, *rivals), found = problem.landscape.regions, Declined("The tails are heavy.")
        if rivals or problem.landscape.funnel or not region.roughly_normal:
            return Declined("The posterior is not roughly normal.")
        top = target(region.whitening.centre)[0]
        region = region.recentred(target)
        if region.misfit > _MOST_MISFIT or not is_light_tailed(target, region.whitening, top):
            return found
        program, whitening = _program(target).result(), region.whitening

        def one_chain(steps: int, inputs: tuple[Point, np.ndarray, np.ndarray]) -> Tree:
            with jax.enable_x64(True):  # the setting is per thread
                settings = whitening.centre, whitening.scale, target.arguments, np.uint32(steps)
                return jax.tree.map(np.asarray, program(*inputs, *settings))

        def advance(steps: int, point: Point, *chances: np.ndarray) -> Tree:
            inputs = zip(map(Point, *point), *chances, strict=True)
            threads = 1 if target.cheap else None
            return jax.tree.map(
                _stacked, *each_on_cores(partial(one_chain, steps), inputs, threads)
            )

        # More steps make better draws, and for a cheap density cost next to nothing.
        for steps in STEPS[target.cheap :]:
            problem.progress.stage("Sampling", problem.draws)
            z, blocks = problem.landscape.starts(problem.chains, rng), list[Transitions]()
            try:
                for block in walk(
                    partial(advance, steps), target, whitening, z, [rng], problem.draws
                ):
                    blocks.append(block)
                    problem.progress.advance(BLOCK)
            except KeyboardInterrupt:
                if not blocks:
                    raise
                return joined(blocks, problem.draws).as_draws(whitening, interrupted=True)
            drawn = joined(blocks, problem.draws).as_draws(whitening)
            if isinstance(drawn, Draws) and mixes_well(problem.judge(drawn)):
                return drawn
        return Declined("Fixed steps did not mix.")


def mixes_well(posterior: Posterior) -> bool:
    """If a run is too short to be ok, it must at least have done as well as NUTS would."""
    found, total = posterior.diagnostics, posterior.stats["lp"].size
    least = min(found.min_ess_bulk, found.min_ess_tail)
    return is_sound(posterior) and least > min(LEAST_ESS, total / 3)


def walk(
    advance: Callable[[Point, np.ndarray, np.ndarray], tuple[Point, Transitions]],
    density: Surface,
    whitening: Whitening,
    z: np.ndarray,
    rngs: list[np.random.Generator],
    draws: int,
) -> Iterator[Transitions]:
    """Block by block from ([data set,] chain, z), with a generator for each data set."""
    whitened = whitening.whitened(density)
    z = z * np.isfinite(whitened(z)[0])[..., None]
    point, shape = Point(z, *whitened(z)), (z.shape[-2], BLOCK, z.shape[-1])
    for _ in range(0, _BURN_IN + draws, BLOCK):
        # NumPy draws normals faster than XLA does on a CPU.
        momenta = np.array([rng.standard_normal(shape) for rng in rngs]).reshape(
            *z.shape[:-2], *shape
        )
        allowances = np.array([rng.exponential(size=shape[:2]) for rng in rngs])
        point, block = advance(point, momenta, allowances.reshape(momenta.shape[:-1]))
        yield jax.tree.map(np.asarray, block)


def joined(blocks: list[Transitions], draws: int) -> Transitions:
    axis = blocks[0].value.ndim - 1
    kept = (slice(None),) * axis + (slice(_BURN_IN, _BURN_IN + draws),)
    return Transitions(*(np.concatenate(part, axis)[kept] for part in zip(*blocks, strict=True)))


def block(
    gradient: Gradient,
    point: Point,
    momenta: jax.Array,
    allowances: jax.Array,
    centre: jax.Array,
    scale: jax.Array,
    arguments: Tree,
    steps: jax.Array,
) -> tuple[Point, Transitions]:
    """For one chain. A move is taken if its error in the energy is allowed."""
    whitened = whitened_gradient(gradient, centre, scale, arguments)

    def transition(held: Point, chance: tuple[jax.Array, jax.Array]) -> tuple[Point, Transitions]:
        momentum, allowance = chance
        offered, final = jax.lax.fori_loop(
            np.uint32(0),
            steps,
            lambda _, state: leapfrog(
                whitened, state[0], state[1], np.pi / 2 / steps.astype(float)
            ),
            (held, momentum),
        )
        error = held.value - offered.value + 0.5 * (final**2 - momentum**2).sum()
        error = jnp.where(jnp.isfinite(error), error, jnp.inf)
        held = jax.tree.map(partial(jax.lax.select, error < allowance), offered, held)
        return held, Transitions(held.z, held.value, error)

    return jax.lax.scan(transition, point, (momenta, allowances))


def whitened_gradient(
    gradient: Gradient, centre: jax.Array, scale: jax.Array, arguments: Tree
) -> Callable[[jax.Array], tuple[jax.Array, jax.Array]]:
    """`Whitening.whitened`, in compiled code."""

    def at(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        value, slope = gradient(centre + (scale @ z if scale.ndim == 2 else scale * z), arguments)
        return value, slope @ scale if scale.ndim == 2 else slope * scale

    return at


def leapfrog(
    density: Callable[[Array], tuple[Array, Array]], point: Point, momentum: Array, angle: Array
) -> tuple[Point, Array]:
    """A step that is exact for a standard normal: three shears turn its phase space by `angle`.

    Plain leapfrog errs even there, by more with every parameter, and so must take shorter steps.
    """
    kick = jnp.tan(angle / 2)
    momentum = momentum + kick * point.gradient
    z = point.z + jnp.sin(angle) * momentum
    value, gradient = density(z)
    return Point(z, value, gradient), momentum + kick * gradient


def _is_small(target: Target) -> bool:
    on_one_cpu = not (target.placement.accelerated or target.placement.split or target.streamed)
    return on_one_cpu and target.dense and target.work < _MOST_WORK


def _program(target: Target) -> Future[Program]:
    vector, momenta = np.zeros(target.size), np.zeros((BLOCK, target.size))
    inputs = (
        Point(vector, np.zeros(()), vector),
        momenta,
        momenta[:, 0],
        vector,
        np.eye(target.size),
    )
    function = partial(block, target.gradient)
    return target.program(
        Hmc, function, *inputs, target.arguments, np.uint32(0), effort=target.effort
    )


def _stacked(*arrays: np.ndarray) -> np.ndarray:
    return np.stack(arrays)
