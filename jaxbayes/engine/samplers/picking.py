"""Picking the rows whose density is furthest from quadratic, as a pass over them goes by.

It is priority sampling (Duffield, Lund and Thorup, 2007): each row's key is a uniform number over
its importance, and the rows with the smallest keys are kept.
"""

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine import cluster, splitmix
from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.blocks import Blocks, Load
from jaxbayes.engine.devices import Placement, Program
from jaxbayes.engine.geometry import Whitening
from jaxbayes.engine.rows import WEIGHT, Chunk
from jaxbayes.engine.subsample import Subsample
from jaxbayes.engine.target import Target
from jaxbayes.engine.transforms import Array
from jaxbayes.threads import core_count, each_on_cores

Picked = list[np.ndarray]  # the rows' numbers within a load, their keys and their importance
Terms = Callable[[Tree], jax.Array]

_DIRECTIONS, _REACH = 3, 1.5  # in which each row is tried, and how many sds apart


class Picker:
    def __init__(
        self, target: Target, whitening: Whitening, size: int, rng: np.random.Generator
    ) -> None:
        self._target, self._size, self._parts = target, size, list[Subsample]()
        self._seed, self._largest_key = int(rng.integers(2**63)), math.inf
        z = _REACH * rng.standard_normal((_DIRECTIONS, whitening.size))
        self._positions = whitening.position(np.vstack([0 * z[:1], -z, z, 2 * z]))

    def visit(self, index: int, load: Load) -> None:
        placement, supply = self._target.placement, self._target.supply
        assert supply is not None
        for place, (own, share) in enumerate(zip(placement.local, load.shares, strict=True)):
            if not (count := int(share.span[1])):
                continue
            blocks = load.blocks
            if placement.split:
                blocks = jax.tree.map(lambda a, k=place: a.addressable_shards[k].data, blocks)
            weights = share.weights[:count].ravel()
            seed = [self._seed, index, placement.devices.index(own.devices[0])]
            rows, keys, importance = self._target.checkpoint.recall(
                (seed, supply.cuts, self._positions),
                partial(self._pick, own, blocks, weights, np.random.default_rng(seed)),
            )
            block, lane = np.divmod(rows, share.weights.shape[1])
            columns: Chunk = {name: c[block, ..., lane] for name, c in share.columns.items()}
            columns |= {WEIGHT: weights[rows], Picker: importance}
            self._parts.append(Subsample(self._size + 1, keys, columns))
            if sum(map(len, self._parts)) > 2 * (self._size + 1):
                self._parts = [Subsample.merged(self._parts)]
                self._largest_key = self._parts[0].keys.max()

    def sample(self) -> Subsample:
        """It has one row more than was asked for, whose key gives the others their weights."""
        split = self._target.placement.split
        shares = cluster.gathered(lambda: self._parts) if split else [self._parts]
        return Subsample.merged([part for share in shares for part in share])

    def _pick(
        self, own: Placement, blocks: Blocks, weights: np.ndarray, rng: np.random.Generator
    ) -> Picked:
        program = picking_program(self._target, own, self._size).result()
        data, stream = own.put(self._target.data), rng.integers(2**64, dtype=np.uint64)

        def call(part: Blocks) -> Picked:
            with jax.enable_x64(True):  # the setting is per thread
                return [*map(np.asarray, program(self._positions, data, part, stream))]

        if own.accelerated:
            rows, keys, importance = call(blocks)
            return [each[keys < self._largest_key] for each in (rows, keys, importance)]
        parts = blocks.parts(core_count() if self._target.placement.threads is None else 1)
        tables = each_on_cores(lambda part: call(part)[0][slice(*np.asarray(part.span))], parts)
        importance = _importance(np, np.concatenate([*tables]).ravel(), weights)
        keys = rng.random(len(weights)) / importance
        if len(keys) > self._size + 1 and self._largest_key == math.inf:
            self._largest_key = np.partition(keys, self._size + 1)[self._size + 1]
        (rows,) = np.nonzero(keys < self._largest_key)
        return [rows, keys[rows], importance[rows]]


def weighted(picked: Subsample, count: int) -> Chunk:
    """The first `count` by priority, each weighted by one over its chance of being among them."""
    threshold = np.partition(picked.keys, count)[count] if count < len(picked) else math.inf
    rows = {name: column[picked.keys < threshold] for name, column in picked.columns.items()}
    return rows | {WEIGHT: rows[WEIGHT] / np.minimum(1, threshold * rows.pop(Picker))}


def picking_program(target: Target, own: Placement, size: int) -> Future[Program]:
    """An accelerator picks by itself. On a CPU NumPy does, since XLA sorts slowly there."""
    density, devices = target.density, len(target.placement.devices)
    kept = size + 1 if own.accelerated else 0

    def picking(positions: jax.Array, data: Tree, blocks: Blocks, stream: jax.Array) -> Tree:
        terms = density.row_terms(positions, data)
        return _foremost(terms, blocks, kept, stream) if kept else [_all_roughness(terms, blocks)]

    share = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct((len(a) // devices, *a.shape[1:]), a.dtype),
        target.arguments.blocks,
    )
    inputs = np.zeros((1 + 3 * _DIRECTIONS, target.size)), target.data, share, np.uint64(0)
    return replace(target, placement=own).program((Picker, kept), picking, *inputs)


def _all_roughness(terms: Terms, blocks: Blocks) -> jax.Array:
    def fill(index: jax.Array, table: jax.Array) -> jax.Array:
        return table.at[index].set(_roughness(terms(blocks.at(index)[0])))

    return jax.lax.fori_loop(blocks.span[0], blocks.span[1], fill, jnp.zeros(blocks.weights.shape))


def _foremost(terms: Terms, blocks: Blocks, size: int, stream: jax.Array) -> list[jax.Array]:
    def merge(index: jax.Array, best: list[jax.Array]) -> list[jax.Array]:
        columns, weights = blocks.at(index)
        rows = index.astype(np.int64) * len(weights) + jnp.arange(len(weights))
        importance = _importance(jnp, _roughness(terms(columns)), weights)
        bits = splitmix.output(stream, rows.astype(np.uint64)) >> np.uint64(11)
        found = rows, (bits + 0.5) * 2.0**-53 / importance, importance
        both = [jnp.concatenate(pair) for pair in zip(best, found, strict=True)]
        # Positive numbers are in the order of their bits, for which a GPU has a radix sort.
        ranks = jax.lax.bitcast_convert_type(both[1], np.uint64)
        _, order = jax.lax.sort_key_val(ranks, jnp.arange(len(ranks), dtype=np.int32))
        return [each[order[:size]] for each in both]

    nothing = [jnp.zeros(size, np.int64), jnp.full(size, np.inf), jnp.zeros(size)]
    return jax.lax.fori_loop(blocks.span[0], blocks.span[1], merge, nothing)


def _roughness(terms: jax.Array) -> jax.Array:
    """Each row's third differences, which are 0 for a quadratic."""
    before, after, beyond = jnp.split(terms[1:], 3)
    return jnp.abs(beyond - before + 3 * (terms[0] - after)).mean(axis=0)


def _importance(xp: ModuleType, roughness: Array, weights: Array) -> Array:
    roughness = xp.fmin(roughness, 1e100)  # also where it is not a number
    # A floor bounds the weight of a row that only seemed smooth.
    typical = xp.mean(xp.sqrt(xp.minimum(roughness[::7], 1.0))) ** 2
    return xp.abs(weights) * (roughness + typical + 1e-14)
