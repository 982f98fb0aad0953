"""The target: a density compiled, with its data on the devices."""

import math
import time
from collections.abc import Callable, Generator, Hashable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.engine import cluster
from jaxbayes.engine.arrays import Tree
from jaxbayes.engine.blocks import Blocks, Load, Supply
from jaxbayes.engine.checkpoint import Arrays, Checkpoint
from jaxbayes.engine.corrections import Coordinates, Quadratic
from jaxbayes.engine.density import Density
from jaxbayes.engine.devices import Effort, Placement, Program, place
from jaxbayes.engine.rows import WEIGHT, Chunk, Rows
from jaxbayes.engine.tracing import compiled, shapes_of
from jaxbayes.threads import each_on_cores

ALWAYS_DENSE = 128  # parameters
_CHEAP_WORK = 10_000  # below this, a whole run takes less time than compiling it
_THREADED_WORK, _WORTH_A_GPU_PROGRAM = 10_000_000, 100_000_000
_CALL_WORK, _MOST_AT_ONCE = 2**30, 4096  # for values on an accelerator, where each call is a wait
_PILOT_ROWS, _FEWEST_PILOT_PACKS = 16_384, 64
WIDE = 32  # parameters, from which many gradients at once are worth a program of their own


class Arguments(NamedTuple):
    """All that a compiled sampler needs besides its own state."""

    data: Tree
    blocks: Blocks | None
    correction: Quadratic | None


@dataclass(frozen=True, eq=False)
class Target:
    """Calling it on (..., position) gives log densities and their gradients."""

    density: Density
    data: Tree
    placement: Placement
    supply: Supply | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    correction: Quadratic | None = None
    compiling: list[Future[Program]] = field(default_factory=list)
    pass_seconds: list[float] = field(default_factory=list)  # of each pass over streamed rows

    @cached_property
    def size(self) -> int:
        return self.density.layout.size

    @property
    def rows(self) -> int:
        """Of the user's. Each that the density sees may be a pack of several."""
        return self.packs * self.density.row_size

    @property
    def packs(self) -> int:
        return self.supply.rows.total if self.supply else 0

    @property
    def streamed(self) -> bool:
        return self.supply is not None and self.supply.streamed

    @cached_property
    def work(self) -> float:
        return self.density.cost(self.packs).work

    @property
    def cheap(self) -> bool:
        return self.work < _CHEAP_WORK

    @property
    def effort(self) -> Effort:
        """For compiling a sampler."""
        return "light" if self.cheap else "full"

    @property
    def dense(self) -> bool:
        """A dense whitening costs size^2 a step: worth it unless that outweighs the density."""
        return self.size <= ALWAYS_DENSE or self.size**2 <= min(self.work, 1024**2)

    @cached_property
    def arguments(self) -> Arguments:
        blocks = self.supply.example() if self.supply else None
        return Arguments(self.placement.put(self.data), blocks, self.placement.put(self.correction))

    @cached_property
    def gradient(self) -> Callable[[jax.Array, Arguments], tuple[jax.Array, jax.Array]]:
        """The value and gradient at one position, for use inside a compiled sampler."""
        density, placement = self.density, self.placement
        summed = placement.summed(lambda *arguments: density.value_and_gradient(*arguments))
        exact = compiled((Target, density, placement), lambda: jax.jit(summed))

        def corrected(position: jax.Array, arguments: Arguments) -> tuple[jax.Array, jax.Array]:
            value, gradient = exact(position, *arguments[:2])
            if (correction := arguments.correction) is None:
                return value, gradient

            def point_at(at: jax.Array) -> jax.Array:
                own = correction.coordinates
                return at if own is None else own.at(at, density.row_inputs(at, arguments.data))

            point, pull_back = jax.vjp(point_at, position)
            more, slope = correction.at(point)
            return value + more, gradient + pull_back(slope)[0]

        return corrected

    def program(
        self, key: object, function: Program, *inputs: Tree, effort: Effort = "full"
    ) -> Future[Program]:
        """`function`, compiled in the background for `inputs`, and kept for targets like this."""
        placement = self.placement
        key = key, self.density, placement, placement.accelerated, shapes_of(inputs), effort
        start = partial(placement.compile_in_background, effort=effort)
        self.compiling.append(compiled(key, lambda: start(placement.lower(function, *inputs))))
        return self.compiling[-1]

    def __call__(
        self, positions: np.ndarray, visit: Callable[[int, Load], None] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A value is -inf wherever it or the gradient is not finite. NaN positions cost nothing.

        All take one pass over the rows, in which `visit` sees each load of them.
        """
        wanted = np.isfinite(positions).all(axis=-1)
        values, gradients = np.full(wanted.shape, -np.inf), np.zeros(positions.shape)
        if len(some := positions[wanted]):
            value, gradient = self._over_rows(
                partial(self._gradients, some), "gradients", some, visit
            )
            if self.correction is not None:
                more = self._correction_at(some)
                value, gradient = value + more[0], gradient + more[1]
            usable = np.isfinite(value + gradient.sum(axis=-1))
            values[wanted] = np.where(usable, value, -np.inf)
            gradients[wanted] = np.where(usable[:, None], gradient, 0.0)
        return values, gradients

    def unguarded_value(self, position: np.ndarray) -> float:
        """As the density gave it, for a message."""
        found = self._over_rows(
            partial(self._gradients, position[None]), "gradients", position[None]
        )
        return float(found[0][0])

    def values(
        self,
        positions: np.ndarray,
        first: int = 0,
        advance: Callable[[float], None] = lambda _: None,
    ) -> Generator[np.ndarray, None, None]:
        """Batch by batch, without gradients. Streamed rows give the `first` few, then the rest."""
        program, size = self.values_program.result(), self._values_at_once

        def batch(some: np.ndarray, blocks: Blocks) -> Arrays:
            with jax.enable_x64(True):
                found = program(np.resize(some, (size, self.size)), self.arguments.data, blocks)
                return [np.asarray(found)[: len(some)]]

        def in_batches(some: np.ndarray, function: Program) -> Generator[Arrays, None, None]:
            batches = (some[start : start + size] for start in range(0, len(some), size))
            return each_on_cores(function, batches, self.placement.threads)

        def over_load(some: np.ndarray, blocks: Blocks) -> Arrays:
            return [np.hstack(list(in_batches(some, partial(batch, blocks=blocks))))[0]]

        def over_held(some: np.ndarray) -> Arrays:
            [found] = self._over_rows(partial(batch, some), "values", some)
            return [found + self._correction_at(some)[0] if self.correction else found]

        if self.supply and self.streamed:
            for some in filter(len, np.split(positions, [first])):
                share = len(some) / self.supply.load_count
                visit = partial(lambda share, *_: advance(share), share)
                yield self._over_rows(partial(over_load, some), "values", some, visit)[0]
            return
        with closing(in_batches(positions, over_held)) as batches:
            for (values,) in batches:
                yield values
                advance(len(values))

    @cached_property
    def values_program(self) -> Future[Program]:
        density, positions = self.density, np.zeros((self._values_at_once, self.size))
        values = self.placement.summed(lambda *arguments: density.values(*arguments))
        return self.program("values", values, positions, *self.arguments[:2])

    def row_inputs(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the rows are given at each position, as a vector; and its Jacobian."""
        density, host = self.density, place("auto", large=False)

        def with_jacobian(position: jax.Array, data: Tree) -> tuple[jax.Array, jax.Array]:
            twice = jax.jacfwd(lambda at: (density.row_inputs(at, data),) * 2, has_aux=True)
            return twice(position)[::-1]

        build = partial(host.on_demand, jax.vmap(with_jacobian, (0, None)), "least")
        program, count = compiled((Coordinates, density), build), len(positions)
        padded = np.resize(positions, (-(-count // 8), 8, self.size))
        inputs, jacobians = zip(*(program(some, self.data) for some in padded), strict=True)
        return np.concatenate(inputs)[:count], np.concatenate(jacobians)[:count]

    def in_coordinates(
        self, coordinates: Coordinates, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The points, and how they move, as (point, position, coordinate)."""
        inputs, jacobians = self.row_inputs(positions)
        return coordinates.at(positions, inputs), coordinates.at(np.eye(self.size), jacobians.mT)

    def prepare_gradients(self) -> None:
        """Start compiling them."""
        _ = self._one_by_one, self._has_wide_rows and self._side_by_side

    def on_sample(self, sample: Chunk, name: Hashable) -> "Target":
        """The same density over a few rows that every process holds.

        An accelerator would need programs for each size of sample, so it leaves most to the host.
        """
        assert self.supply is not None
        columns = {name: column for name, column in sample.items() if name is not WEIGHT}
        rows = Rows(columns, sample[WEIGHT], math.inf)
        placement = self.placement
        if placement.accelerated and self.density.cost(rows.total).work < _WORTH_A_GPU_PROGRAM:
            placement = place("auto", large=False)
        if placement.split:
            rows.share_out()
        kept = self.checkpoint.part((name, sample[WEIGHT].sum()))  # another seed picks other rows
        supply = self.supply.of(rows, placement)
        return replace(self, placement=placement, supply=supply, checkpoint=kept)

    @cached_property
    def pilot(self) -> "Target | None":
        """On a uniform sample weighted to stand for all rows, if a search there would save time."""
        wanted = max(_PILOT_ROWS, 100 * self.size) // self.density.row_size
        wanted = max(wanted, _FEWEST_PILOT_PACKS)
        if self.supply is None or not (self.streamed or self.packs >= 4 * wanted):
            return None
        sample = self.supply.rows.sample
        step = math.ceil(len(sample[WEIGHT]) / wanted)
        sample = {name: column[::step] for name, column in sample.items()}
        weights = sample[WEIGHT] * self.packs / len(sample[WEIGHT])
        return self.on_sample(sample | {WEIGHT: weights}, "pilot")

    def _correction_at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.correction is not None
        if self.correction.coordinates is None:
            return self.correction.at(positions)
        points, jacobians = self.in_coordinates(self.correction.coordinates, positions)
        values, slopes = self.correction.at(points)
        return values, np.matvec(jacobians, slopes)

    @property
    def _values_at_once(self) -> int:
        if self.placement.accelerated:
            return 2 ** int(math.log2(np.clip(_CALL_WORK / (1 + self.work), 32, _MOST_AT_ONCE)))
        # On a CPU, the intermediate values for this many positions still fit the cache.
        return 1024 if self.cheap else 32 if self.size >= WIDE else 8

    def _over_rows(
        self,
        of_load: Callable[[Blocks | None], Arrays],
        kind: str,
        positions: np.ndarray,
        visit: Callable[[int, Load], None] | None = None,
    ) -> Arrays:
        def add_up() -> Arrays:
            assert self.supply is not None
            began, parts = time.perf_counter(), []
            for index, load in enumerate(self.supply.loads()):
                key = kind, self.supply.cuts, index, positions
                parts.append(recall(key, partial(of_load, load.blocks)))
                parts = [[np.sum(terms, axis=0) for terms in zip(*parts, strict=True)]]
                if visit:
                    visit(index, load)
            self.pass_seconds.append(time.perf_counter() - began)
            return parts[0]

        recall = self.checkpoint.recall
        if visit and kind == "gradients":  # what the visitor finds is not in the checkpoint
            return add_up()
        whole = add_up if self.streamed else partial(of_load, self.arguments.blocks)
        # An accelerator's sums may differ in their last bits when they are taken again.
        repeated = self.cheap and not (self.streamed or self.placement.accelerated)
        return whole() if repeated else recall((kind, positions), whole)

    def _gradients(self, positions: np.ndarray, blocks: Blocks | None) -> Arrays:
        threads = self.placement.threads if self.work * len(positions) > _THREADED_WORK else 1
        together = self._has_wide_rows and len(positions) >= 4
        program = (self._side_by_side if together else self._one_by_one).result()
        room, parts = WIDE if together else self._gradients_at_once, [blocks]
        if threads is None and blocks is not None:
            parts = [*blocks.parts(cluster.cores())]
        step = 1 if threads is None and blocks is None else room

        def at(task: tuple[int, Blocks | None]) -> Arrays:
            some = positions[task[0] : task[0] + step]
            padded = np.concatenate([some, np.broadcast_to(some[0], (room - len(some), self.size))])
            with jax.enable_x64(True):  # the setting is per thread
                found = program(padded, np.int32(len(some)), self.arguments.data, task[1])
                return [np.asarray(found)[: len(some)]]

        tasks = [(start, part) for part in parts for start in range(0, len(positions), step)]
        found = np.concatenate([each for (each,) in each_on_cores(at, tasks, threads)])
        total = found.reshape(len(parts), len(positions), -1).sum(axis=0)
        return [total[:, 0], total[:, 1:]]

    @property
    def _has_wide_rows(self) -> bool:
        return self.supply is not None and self.density.row_size == 1 and self.size >= WIDE

    @property
    def _gradients_at_once(self) -> int:
        return max(1, min(16, 2**14 // self.size))

    @cached_property
    def _one_by_one(self) -> Future[Program]:
        gradient = self.gradient

        def gradients(positions: jax.Array, count: jax.Array, *given: Tree) -> jax.Array:
            def fill(index: jax.Array, table: jax.Array) -> jax.Array:
                value, slope = gradient(positions[index], Arguments(given[0], given[1], None))
                return table.at[index].set(jnp.append(value, slope))

            blank = jnp.zeros((len(positions), 1 + positions.shape[1]))
            return jax.lax.fori_loop(np.int32(0), count, fill, blank)

        inputs = np.zeros((self._gradients_at_once, self.size)), np.int32(0), *self.arguments[:2]
        return self.program(
            "gradients", gradients, *inputs, effort="least" if self.cheap else "full"
        )

    @cached_property
    def _side_by_side(self) -> Future[Program]:
        """Products of wide rows with many positions are far quicker than with each in turn."""
        gradient = jax.vmap(self.gradient, (0, None))

        def gradients(positions: jax.Array, _count: jax.Array, *given: Tree) -> jax.Array:
            return jnp.column_stack(gradient(positions, Arguments(given[0], given[1], None)))

        inputs = np.zeros((WIDE, self.size)), np.int32(0), *self.arguments[:2]
        return self.program("gradients side by side", gradients, *inputs)
