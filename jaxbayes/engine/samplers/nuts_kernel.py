"""A block of BlackJAX NUTS transitions in whitened coordinates, with jumps between modes.

Warm-up, sampling and every retry run this one program: all that varies is an argument.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.samplers.hmc import Gradient, Point, leapfrog, whitened_gradient
from jaxbayes.engine.splitmix import key_from
from jaxbayes.engine.transforms import Array

# Recorded for each transition, all but the last under ArviZ's names.
STATS = ("lp", "acceptance_rate", "diverging", "n_steps", "energy", "step_size", "mode")
# NUTS stops after half a turn of a normal. This is just long enough for that to take 3 steps.
LONGEST_STEP = 1.08
# The fields of BlackJAX's dual averaging, which travel as one vector.
STEPPING = ("log_step_size", "log_step_size_avg", "step", "avg_error", "mu")
_CLAIM_DF, _CLAIM_TAIL = 8, 1e-4


class Chain(NamedTuple):
    point: Point
    mode: Array  # whose whitening the point is in
    stepping: Array
    key: Array


class Modes(NamedTuple):
    """Each field has an entry for each mode."""

    centre: Array
    scale: Array
    step_size: Array
    inverse: Array  # of the scale
    log_volume: Array
    share: Array  # of the jumps that are proposed: the root of the mode's mass

    def log_claim(self, mode: jax.Array, z: jax.Array) -> jax.Array:
        """The log of the part of the density at `z` that belongs to `mode`, and not to the others.

        Without it, a basin that the chains can reach from two modes would count twice. The parts
        go by the modes' normals, with a trace of a Student t, which leaves each its own far tails.
        """
        times = jnp.matvec if self.scale.ndim == 3 else jnp.multiply
        offsets = self.centre[mode] + times(self.scale[mode], z) - self.centre
        squares = (times(self.inverse, offsets) ** 2).sum(axis=1)
        heavy = np.log(_CLAIM_TAIL) - (_CLAIM_DF + z.size) / 2 * jnp.log1p(squares / _CLAIM_DF)
        heavy += z.size / 2 * (np.log1p(z.size / _CLAIM_DF) - 1)  # level with the normal's bulk
        logs = jnp.logaddexp(-squares / 2, heavy) - self.log_volume
        return jax.nn.log_softmax(logs + 2 * jnp.log(self.share))[mode]


def longest_block(size: int) -> int:
    return max(1, min(250, 250_000 // size))


def block(
    gradient: Gradient,
    chain: Chain,
    modes: Modes,
    first: jax.Array,
    count: jax.Array,
    acceptance: jax.Array,
    arguments: Tree,
) -> tuple[Chain, jax.Array]:
    """Make `count` transitions, tuning the step to `acceptance` unless that is 0.

    Random numbers depend on the iteration alone, so how a run is cut into blocks changes nothing.
    """
    # Importing BlackJAX takes long, and starts the backend.
    from blackjax.adaptation import step_size as tuning
    from blackjax.mcmc import hmc, integrators, nuts

    size, several = chain.point.z.size, len(modes.share) > 1
    _, adapt, _ = tuning.dual_averaging_adaptation(acceptance)

    def claimed(point: Point, mode: jax.Array, sign: int = 1) -> Point:
        if not several:
            return point
        value, slope = jax.value_and_grad(partial(modes.log_claim, mode))(point.z)
        return Point(point.z, point.value + sign * value, point.gradient + sign * slope)

    def whitened(mode: jax.Array) -> Callable[[jax.Array], tuple[jax.Array, jax.Array]]:
        index = mode if several else 0
        density = whitened_gradient(gradient, modes.centre[index], modes.scale[index], arguments)
        return lambda z: claimed(Point(z, *density(z)), mode)[1:]

    def integrator(density: Callable[..., Tree], *_: object) -> Callable[..., Tree]:
        def step(
            state: integrators.IntegratorState, angle: jax.Array
        ) -> integrators.IntegratorState:
            point = Point(state.position, state.logdensity, state.logdensity_grad)
            (z, value, slope), momentum = leapfrog(density, point, state.momentum, angle)
            # NUTS rejects NaN and -inf by itself, but would never leave +inf.
            value = jnp.where(value < jnp.inf, value, -jnp.inf)
            return state._replace(
                position=z, momentum=momentum, logdensity=value, logdensity_grad=slope
            )

        return step

    def transition(index: jax.Array, carry: tuple[Chain, jax.Array]) -> tuple[Chain, jax.Array]:
        (point, mode, stepping, words), records = carry
        point, key = claimed(point, mode), jax.random.fold_in(key_from(words), first + index)
        before = tuning.DualAveragingAdaptationState(**dict(zip(STEPPING, stepping, strict=True)))
        learnt = jnp.minimum(jnp.exp(before.log_step_size), LONGEST_STEP)
        step_size = jnp.where(acceptance > 0, learnt, modes.step_size[mode if several else 0])
        state = hmc.HMCState(
            position=point.z, logdensity=point.value, logdensity_grad=point.gradient
        )
        kernel = nuts.build_kernel(integrator)
        state, info = kernel(key, state, whitened(mode), step_size, jnp.ones(size))
        point = Point(state.position, state.logdensity, state.logdensity_grad)
        after = adapt(before, info.acceptance_rate)
        if several:
            point, mode = _jump(jax.random.fold_in(key, 2**31), point, mode, modes, whitened)
        point = claimed(point, mode, -1)
        stats = {
            "lp": point.value,
            "acceptance_rate": info.acceptance_rate,
            "diverging": info.is_divergent,
            "n_steps": info.num_integration_steps,
            "energy": info.energy,
            "step_size": step_size,
            "mode": mode,
        }
        record = jnp.concatenate(
            [point.z, point.gradient, *(stats[s].astype(float)[None] for s in STATS)]
        )
        stepping = jnp.stack([getattr(after, name) for name in STEPPING])
        return Chain(point, mode, stepping, words), records.at[index].set(record)

    records = jnp.zeros((longest_block(size), 2 * size + len(STATS)))
    return jax.lax.fori_loop(np.uint32(0), count, transition, (chain, records))


def _jump(
    key: jax.Array, point: Point, home: jax.Array, modes: Modes, whitened: Callable[..., Tree]
) -> tuple[Point, jax.Array]:
    """A Metropolis move to the same z in another mode's whitening.

    NUTS alone would stay in one mode, or weigh the modes by how many chains began in each.
    """
    pick, chance = jax.random.uniform(key, (2,))
    away = (modes.share.cumsum() < pick * modes.share.sum()).sum().astype(home.dtype)
    offered, weight = (
        Point(point.z, *whitened(away)(point.z)),
        modes.log_volume - jnp.log(modes.share),
    )
    gain = offered.value + weight[away] - point.value - weight[home]
    taken = (gain > jnp.log(chance)) & jnp.isfinite(gain + offered.gradient.sum())
    return jax.tree.map(partial(jax.lax.select, taken), (offered, away), (point, home))
