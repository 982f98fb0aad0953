"""Hierarchies in whichever form they were written, by whitening each group given the rest.

A funnel arises where some parameters, the hyperparameters, set the scale of many others. Newton's
method gives the mode and curvature of those others for any value of the hyperparameters, and the
sampler moves them in units of that (Kleppe, 2019). It is a change of variables with its Jacobian,
so it is exact for any model, and for a normal hierarchy it removes the funnel altogether.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.climbing import climb
from jaxbayes.engine.density import Density
from jaxbayes.engine.geometry import Whitening
from jaxbayes.engine.modes import Landscape, Region
from jaxbayes.engine.samplers.base import (
    Declined,
    Draws,
    Problem,
    Sampler,
    first_sound,
)
from jaxbayes.engine.target import Target
from jaxbayes.engine.tracing import compiled, shapes_of, trace
from jaxbayes.engine.transforms import Array, Layout

_MOST_PARAMETERS, _LARGEST_GROUP, _LARGEST_NORMAL_GROUP = 4000, 8, 50
_NORMAL_SKEW = 1e-6  # the relative change in a curvature, below which it is constant
_DIFFERENCE = 0.01  # of a parameter's width
_NEWTON_STEPS = 3  # where one is not exact
_MAPPED_AT_ONCE = 256


class Groups(NamedTuple):
    """Groups of coordinates that are independent given the others. Arrays are (group, member)."""

    places: Array  # in the position; its size, which is no place, pads a small group
    reference: Array  # where Newton's method starts
    step: Array  # for differences


@dataclass(frozen=True)
class NonCentred:
    samplers: Sequence[Sampler]
    last_resort: bool = False  # for when NUTS has failed though the search saw no funnel

    def prepare(self, problem: Problem) -> None:
        pass

    def run(self, problem: Problem) -> Draws | Declined:
        target, placement = problem.target, problem.target.placement
        awkward = target.streamed or placement.split or target.density.cost(0).open_ended
        if awkward or target.size > _MOST_PARAMETERS:
            return Declined("The model is too awkward to whiten by groups.")
        region, *rivals = problem.landscape.regions
        if rivals or problem.landscape.funnel == self.last_resort:
            return Declined("There is no funnel, or it has been tried.")
        if (found := _find(target, region.whitening, problem.rng)) is None:
            return Declined("No groups are independent given a few other parameters.")
        groups, steps = found
        density, size = target.density, target.size
        data = target.data, target.supply and target.supply.filled(), groups

        def logdensity(params: Tree, data: Tree) -> jax.Array:
            position, log_jacobian = _to_position(density, steps, params["z"], data)
            return density.value(position, *data[:2]) + log_jacobian

        start = region.whitening.centre.copy()
        start[groups.places[groups.places < size]] = 0.0
        key = NonCentred, density, steps, shapes_of(data)
        traced = compiled(key, lambda: trace(logdensity, {"z": start}, data))
        mapping = jax.vmap(lambda z, data: _to_position(density, steps, z, data), (0, None))
        program = target.program((key, "back"), mapping, np.zeros((_MAPPED_AT_ONCE, size)), data)

        def mapped(z: np.ndarray) -> list[np.ndarray]:
            flat, shape = z.reshape(-1, size), (_MAPPED_AT_ONCE, size)
            parts = (flat[k : k + _MAPPED_AT_ONCE] for k in range(0, len(flat), _MAPPED_AT_ONCE))
            both = zip(
                *(program.result()(np.resize(part, shape), data) for part in parts), strict=True
            )
            positions, terms = (np.concatenate(part)[: len(flat)] for part in both)
            return [positions.reshape(z.shape), terms.reshape(z.shape[:-1])]

        inner = Target(Density(Layout.of({"z": start}, None), traced), data, placement)
        inner = replace(inner, checkpoint=target.checkpoint.part(NonCentred.__name__))
        # The search for modes would find little here, and warm-up learns the rest.
        widths = np.minimum(1, region.whitening.widths)
        widths[groups.places[groups.places < size]] = 1.0
        known = Landscape([Region(Whitening.diagonal(start, widths, inner.dense))])
        whitened = replace(problem, target=inner, starts=start[None], known=known)
        whitened.report = lambda z: problem.report(mapped(z)[0])
        if not np.isfinite(inner(start)[0]):
            return Declined("The groups have no mode to whiten them by.")
        if isinstance(draws := first_sound(whitened, self.samplers), Declined):
            return draws
        positions, log_jacobians = mapped(draws.positions)
        names = np.array([p.name for p in density.layout.parameters for _ in range(p.size)])
        moved = ", ".join(dict.fromkeys(names[np.sort(groups.places[groups.places < size])]))
        note = f"The posterior has a funnel, so {moved} was sampled in units of its own spread."
        stats = draws.stats | {"lp": draws.stats["lp"] - log_jacobians}
        return replace(draws, positions=positions, stats=stats, notes=(note, *draws.notes))


def _to_position(
    density: Density, steps: int, z: jax.Array, data: Tree
) -> tuple[jax.Array, jax.Array]:
    """The position, and the log Jacobian, from hyperparameters as they are and whitened groups."""
    places, reference, step = data[2]
    members, real = places.shape[1], places < z.size
    shifts = np.eye(members + 1, members, k=-1)[:, None] * step

    def placed(values: jax.Array) -> jax.Array:
        return z.at[places].set(values, mode="drop")

    def newton(state: tuple[jax.Array, jax.Array], _: None) -> tuple[Tree, None]:
        gradient = jax.grad(lambda values: density.value(placed(values), *data[:2]))
        slopes = jax.vmap(gradient)(state[0] + shifts)
        curvature = jnp.moveaxis(slopes[0] - slopes[1:], 0, -1) / step[:, None]
        curvature += ~real[:, None] * np.eye(members)
        root = _cholesky(jnp.abs(curvature) if members == 1 else curvature)
        return (state[0] + _solve(root, _solve(root, slopes[0]), transposed=True), root), None

    state = reference, jnp.zeros((*places.shape, members))
    mode, root = (
        newton(state, None)[0] if steps == 1 else jax.lax.scan(newton, state, None, steps)[0]
    )
    spread = _solve(root, z.at[places].get(mode="fill", fill_value=0.0), transposed=True)
    return placed(mode + spread), -jnp.log(root.diagonal(0, 1, 2)).sum()


def _cholesky(matrices: jax.Array) -> jax.Array:
    """LAPACK takes one small matrix at a time, and so a hundred times as long as these formulas."""
    if matrices.shape[-1] == 1:
        return matrices**0.5
    if matrices.shape[-1] > 2:
        return jnp.linalg.cholesky(matrices)
    first = matrices[:, 0, 0] ** 0.5
    below = matrices[:, 1, 0] / first
    entries = [first, 0 * first, below, (matrices[:, 1, 1] - below**2) ** 0.5]
    return jnp.stack(entries, axis=-1).reshape(matrices.shape)


def _solve(root: jax.Array, vectors: jax.Array, transposed: bool = False) -> jax.Array:
    if root.shape[-1] > 2:
        return jax.scipy.linalg.solve_triangular(root, vectors[..., None], int(transposed), True)[
            ..., 0
        ]
    direct = vectors / root.diagonal(0, 1, 2)
    if root.shape[-1] == 1:
        return direct
    later = int(not transposed)
    return direct.at[:, later].add(-root[:, 1, 0] * direct[:, 1 - later] / root[:, later, later])


def _find(target: Target, near: Whitening, rng: np.random.Generator) -> tuple[Groups, int] | None:
    """From which entries of the Hessian are 0. Also gives the Newton steps that are needed."""
    from scipy.sparse import csgraph, csr_array  # slow to import

    size, widths = target.size, near.widths
    point = near.position(0.3 * rng.standard_normal((1, size)))
    values, gradients = target(
        point + 0.1 * np.vstack([0 * widths, np.diag(widths), -np.diag(widths)])
    )
    if not np.isfinite(values).all():
        return None
    up, down = np.split(gradients[1:] - gradients[0], 2)
    linked = np.abs(up - down) > 1e-12 * np.abs(gradients[0])
    linked = csr_array((linked | linked.T) & ~np.eye(size, dtype=bool))
    skew = np.abs((up + down).diagonal()) / (np.abs((up - down).diagonal()) + 1e-300)
    degree = linked.sum(axis=1)
    order = np.lexsort((-skew, -degree))[: np.count_nonzero(degree)]
    # The hyperparameters are the most linked ones: as few as leave separate, small groups.
    drops = np.flatnonzero(np.diff(degree[order])) + 1
    best: tuple[int, np.ndarray, np.ndarray] | None = None
    for hubs in sorted({*range(1, min(len(order), 24)), *drops[:64].tolist()}):
        rest = order[hubs:]
        count, labels = csgraph.connected_components(linked[rest][:, rest], directed=False)
        if np.bincount(labels).max() <= _LARGEST_GROUP and (count > 1 or hubs == 1):
            best = count, rest, labels
            if count > 1:
                break
    # Failing that, those that are normal given the rest, as under a horseshoe, make one group.
    (normal,) = np.nonzero((skew < _NORMAL_SKEW) & (degree > 0))
    if best is None and 2 <= len(normal) <= min(size - 1, _LARGEST_NORMAL_GROUP):
        best = 1, normal, np.zeros(len(normal), int)
    if best is None:
        return None
    count, rest, labels = best
    places = np.full((count, np.bincount(labels).max()), size)
    for group in range(count):
        places[group, : np.count_nonzero(labels == group)] = rest[labels == group]
    moves = np.isin(np.arange(size), rest)
    if not _narrows(target, near.centre, widths, moves, np.argsort(-skew * ~moves)[:16]):
        return None
    given_the_rest = Whitening(near.centre, widths * moves)
    (top,), _ = climb(target, given_the_rest, np.zeros((1, size)))
    reference, step = np.append(top, 0.0)[places], _DIFFERENCE * np.append(widths, 1.0)[places]
    return Groups(places, reference, step), 1 if skew[rest].max() < _NORMAL_SKEW else _NEWTON_STEPS


def _narrows(
    target: Target, centre: np.ndarray, widths: np.ndarray, moves: np.ndarray, suspects: np.ndarray
) -> bool:
    """Whether one of the `suspects`, within its own range, much changes the width of the groups."""
    shifts = 3 * (suspects[:, None] == np.arange(len(centre))) * widths * ~moves
    points = centre + np.array([shifts, -shifts])
    slopes = target(np.array([points, points + _DIFFERENCE * widths * moves]))[1][..., moves]
    curvatures = np.log(np.abs(slopes[1] - slopes[0]))
    return bool((np.quantile(np.abs(curvatures[0] - curvatures[1]), 0.9, axis=-1) > 0.7).any())
