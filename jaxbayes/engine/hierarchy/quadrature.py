"""Adaptive Gauss-Hermite quadrature, for many small integrals side by side.

Newton's method finds each integrand's peak and curvature, and the nodes are laid over that normal
(Liu and Pierce, 1994). The rule is data, so one compiled program serves any number of nodes.
Arrays have the entries of a group's vector on their first axes, and the groups on the others.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.hierarchy.hoisting import hoisted
from jaxbayes.engine.transforms import Array

Integrand = Callable[[jax.Array], jax.Array]  # from each group's vector to its log density

MOST_NODES = 2048
_LADDER = (2, 3, 5, 7, 9, 13, 19, 27, 39, 57, 83, 121)  # nodes along each axis
_MOST_NEWTON_STEPS = 40
_NEAR_PEAK = 0.15  # in sds: a shorter step is taken without looking where it lands
_OFF_ZERO = 1e-9 * np.sqrt([2, 3, 5, 7])
_RESOLVED = 1e-12  # of a peak's place: nodes any closer together are lost in rounding


@dataclass(frozen=True)
class Rule:
    """A product of Gauss-Hermite rules."""

    width: int
    points: int  # along each axis
    normal: bool = False  # every integrand is a normal density, so one Newton step is exact

    @property
    def count(self) -> int:
        return int(self.points**self.width)

    @property
    def axis(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes along one axis, and their chances under a standard normal."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(self.points)
        return nodes, weights / weights.sum()

    @property
    def nodes(self) -> np.ndarray:
        return np.array([*itertools.product(self.axis[0], repeat=self.width)])

    def finer(self, rungs: int = 1) -> "Rule | None":
        more = [n for n in _LADDER if n > self.points and n**self.width <= MOST_NODES][:rungs]
        return Rule(self.width, more[-1]) if more else None

    def arrays(self) -> dict[str, np.ndarray]:
        """Padded to one of a few lengths, since each length is a program of its own."""
        room = next(
            n for n in (32, 128, 512, MOST_NODES) if n >= max(self.count, 10 * self.width**2)
        )
        nodes, chances = self.axis
        logs = np.log(chances) + (nodes**2 + np.log(2 * np.pi)) / 2
        log_weights = np.sum([*itertools.product(logs, repeat=self.width)], axis=1)
        return {
            "nodes": np.resize(self.nodes, (room, self.width)),
            "log_weights": np.resize(log_weights, room),
            "count": np.array([self.count]),
            "near_peak": np.array([np.inf if self.normal else _NEAR_PEAK]),
        }


class Peak(NamedTuple):
    """A normal for each group: vector = centre + scale z, with `scale` lower triangular."""

    centre: Array
    scale: Array

    def at(self, z: Array) -> Array:
        return self.centre + sum(self.scale[:, k] * z[k] for k in range(len(self.centre)))

    @property
    def log_volume(self) -> jax.Array:
        sds = jnp.stack([self.scale[k, k] for k in range(len(self.centre))])
        return jnp.where(sds > _RESOLVED * jnp.abs(self.centre), jnp.log(sds), -jnp.inf).sum(axis=0)


def log_integrals(integrand: Integrand, start: jax.Array, rule: Tree) -> jax.Array:
    """Of exp(integrand), for each group. Its gradient is the quadrature of the exact gradient."""
    function, shared = hoisted(integrand, start)
    peak = _peak(partial(function, jax.lax.stop_gradient(shared)), start, rule)
    return _log_sum(function, shared, peak, rule) + peak.log_volume


def conditional(
    integrand: Integrand, start: jax.Array, rule: Tree
) -> tuple[Peak, jax.Array, jax.Array]:
    """Where the nodes lie, the log of each one's share of the integral, and the log integral."""
    function, shared = hoisted(integrand, start)
    peak = _peak(partial(function, shared), start, rule)
    total, table = _over_nodes(partial(function, shared), peak, rule)
    return peak, table - total, total + peak.log_volume


def newton_step(slope: jax.Array, curvature: jax.Array, floor: Array = 0.0) -> Peak:
    """The normal with this log density's slope and negative Hessian at 0.

    No conditional precision is taken to be below `floor`, and a negative one counts by its size.
    """
    width, floor = len(slope), jnp.broadcast_to(floor, slope.shape)
    # The curvature is root' root with a lower root, whose inverse is then the lower scale.
    root = [[jnp.zeros_like(slope[0])] * width for _ in range(width)]
    for j in reversed(range(width)):
        for i in reversed(range(j + 1)):
            rest = curvature[i, j] - sum(root[k][i] * root[k][j] for k in range(j + 1, width))
            own = jnp.sqrt(jnp.maximum(jnp.abs(rest), floor[j])) if i == j else None
            root[j][i] = rest / root[j][j] if own is None else own
    scale = [[jnp.zeros_like(slope[0])] * width for _ in range(width)]
    for i in range(width):
        for j in range(i + 1):
            known = sum(root[i][k] * scale[k][j] for k in range(j, i))
            scale[i][j] = (float(i == j) - known) / root[i][i]
    normal = Peak(jnp.zeros_like(slope), jnp.array(scale))
    return normal._replace(centre=normal.at(_dot(normal.scale, slope[:, None])))


def derivatives(integrand: Integrand, vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each group's slope and negative Hessian."""
    width = len(vectors)
    axes = np.eye(width).reshape(width, width, *[1] * (vectors.ndim - 1))
    along = [jnp.broadcast_to(axis, vectors.shape) for axis in axes]

    def slope(i: int, at: jax.Array) -> jax.Array:
        return jax.jvp(integrand, (at,), (along[i],))[1]

    pairs = itertools.combinations_with_replacement(range(width), 2)
    found = {(i, j): jax.jvp(partial(slope, i), (vectors,), (along[j],)) for i, j in pairs}
    hessian = [[found[min(i, j), max(i, j)][1] for j in range(width)] for i in range(width)]
    return jnp.array([found[i, i][0] for i in range(width)]), -jnp.array(hessian)


class _Search(NamedTuple):
    point: jax.Array
    step: Peak  # Newton's, from there
    decrement: jax.Array  # the square of its length, in sds
    share: jax.Array  # of it, to try next
    steps: jax.Array


def _peak(integrand: Integrand, start: jax.Array, rule: Tree) -> Peak:
    def searching(state: _Search) -> jax.Array:
        return (state.decrement > rule["near_peak"][0] ** 2) & (state.share > 1e-30)

    def advance(state: _Search) -> _Search:
        trial = state.point + state.share * state.step.centre
        slope, curvature = derivatives(integrand, trial)
        step = newton_step(slope, curvature)
        decrement, onward = _dot(slope, step.centre), _dot(slope, state.step.centre)
        # A step may pass the peak only if the slope there is gentler, which needs no values.
        better = searching(state) & (onward > -0.7 * state.decrement) & jnp.isfinite(decrement)
        taken = better | (state.steps == 0)
        kept = jax.tree.map(partial(jnp.where, taken), (trial, step, decrement), state[:3])
        # Down a wall of exp, Newton's steps all have one length and leave 1/e of the slope.
        crawling = (onward > 0.1 * state.decrement / state.share) & (decrement > 100)
        longer = jnp.where(crawling & better, 2 * jnp.maximum(state.share, 1), 1.0)
        shorter = state.share / jnp.where(onward > -1e6 * state.decrement, 3, 30)
        return _Search._make([*kept, jnp.where(taken, longer, shorter), state.steps + 1])

    def unfinished(state: _Search) -> jax.Array:
        return (state.steps == 0) | (state.steps < _MOST_NEWTON_STEPS) & searching(state).any()

    still = Peak(jnp.zeros_like(start), jnp.zeros((len(start), *start.shape)))
    ones = jnp.ones(start.shape[1:])
    # A smooth density that is written with `abs` or `maximum` has false derivatives at exactly 0.
    start = start + _OFF_ZERO[: len(start)].reshape(-1, *[1] * ones.ndim)
    found = jax.lax.while_loop(unfinished, advance, _Search(start, still, ones, ones, jnp.int32(0)))
    last_step = jnp.where(found.decrement > rule["near_peak"][0] ** 2, 0.0, found.step.centre)
    return Peak(found.point + last_step, found.step.scale)


def _over_nodes(integrand: Integrand, peak: Peak, rule: Tree) -> tuple[jax.Array, jax.Array]:
    """The log of the weighted sum, and of each of its terms."""

    def add(node: jax.Array, state: Tree) -> Tree:
        top, total, table = state
        term = integrand(peak.at(rule["nodes"][node])) + rule["log_weights"][node]
        term = jnp.where(jnp.isfinite(term), term, -jnp.inf)
        ratio = jnp.exp(-jnp.abs(term - top))
        total = jnp.where(term > top, total * ratio + 1, total + ratio)
        return jnp.maximum(top, term), total, table.at[node].set(term)

    shape = peak.centre.shape[1:]
    blank = jnp.full(shape, -1e300), jnp.zeros(shape), jnp.zeros((len(rule["nodes"]), *shape))
    top, total, table = jax.lax.fori_loop(0, rule["count"][0], add, blank)
    return top + jnp.log(total), table


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _log_sum(function: Callable[..., jax.Array], shared: Tree, peak: Peak, rule: Tree) -> jax.Array:
    return _over_nodes(partial(function, shared), peak, rule)[0]


def _forward(function: Callable[..., jax.Array], *arguments: Tree) -> tuple[jax.Array, Tree]:
    shared, peak, rule = jax.custom_derivatives.custom_vjp_primal_tree_values(arguments)
    total, table = _over_nodes(partial(function, shared), peak, rule)
    moving = {k: each.value for k, each in enumerate(arguments[0]) if each.perturbed}
    return total, (shared, moving, peak, rule, total, table)


def _backward(function: Callable[..., jax.Array], kept: Tree, cotangent: jax.Array) -> Tree:
    shared, moving, peak, rule, total, table = kept

    def add(node: jax.Array, sums: Tree) -> Tree:
        share = jnp.exp(table[node] - total)
        # A node with no share may have no finite slope either.
        vectors = jnp.where(share > 0, peak.at(rule["nodes"][node]), peak.centre)

        def at_node(moved: Tree) -> jax.Array:
            return function([moved.get(k, each) for k, each in enumerate(shared)], vectors)

        return jax.tree.map(jnp.add, sums, jax.vjp(at_node, moving)[1](share * cotangent)[0])

    sums = jax.lax.fori_loop(0, rule["count"][0], add, jax.tree.map(jnp.zeros_like, moving))
    return [sums.get(k) for k in range(len(shared))], None, None


_log_sum.defvjp(_forward, _backward, symbolic_zeros=True)


def _dot(left: jax.Array, right: jax.Array) -> jax.Array:
    """Along the first axis, which is short. Written out, it fuses with what surrounds it."""
    return sum((left[k] * right[k] for k in range(1, len(left))), left[0] * right[0])
